// Package keylock has a lock for each of any number of names. Unlike a mutex's, a wait for one can be given up.
package keylock

import (
	"context"
	"sync"
)

// Locks is a set of locks. The zero value is ready for use, and a lock takes memory only while it is held.
type Locks struct {
	mu sync.Mutex
	// held has a channel for each name that is locked, which is closed when that ends.
	held map[string]chan struct{}
}

// Lock waits until it has the lock with a name, or until ctx ends.
func (l *Locks) Lock(ctx context.Context, name string) (unlock func(), _ error) {
	for {
		released, taken := l.try(name)
		if taken {
			return func() { l.unlock(name) }, nil
		}
		select {
		case <-released:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (l *Locks) try(name string) (released <-chan struct{}, taken bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if released, isHeld := l.held[name]; isHeld {
		return released, false
	}
	if l.held == nil {
		l.held = map[string]chan struct{}{}
	}
	l.held[name] = make(chan struct{})
	return nil, true
}

func (l *Locks) unlock(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.held[name])
	delete(l.held, name)
}
