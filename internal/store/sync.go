package store

import (
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// syncer takes commits to the disk in SQLite's place, so that no writer waits behind another's sync,
// and one sync serves all the commits before it.
type syncer struct {
	// log is the write-ahead log, or nil if nothing is to be synced. SQLite keeps no lock on that
	// file, which closing it would drop.
	log     *os.File
	commits atomic.Int64

	mu     sync.Mutex
	synced int64
	// next is closed by the next sync.
	next chan struct{}
	// failure is for good: the kernel reports a failed write once, and then forgets the pages.
	failure atomic.Pointer[error]
}

func (s *syncer) err() error {
	if failure := s.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// reach returns once the first n commits are on disk.
func (s *syncer) reach(n int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.log == nil || s.synced >= n || s.err() != nil {
		return s.err()
	}
	upTo := s.commits.Load()
	if err := syncData(int(s.log.Fd())); err != nil {
		s.failure.Store(new(fmt.Errorf("the disk failed to keep the database; mend it and restart the broker: %w", err)))
	}
	close(s.next)
	s.synced, s.next = upTo, make(chan struct{})
	return s.err()
}

// shareWithin is how long a sync that nobody waits for gives another commit to make it needless.
const shareWithin = 20 * time.Millisecond

func (s *syncer) sync(urgent bool) error {
	n := s.commits.Load()
	if !urgent {
		s.mu.Lock()
		next := s.next
		s.mu.Unlock()
		select {
		case <-next:
		case <-time.After(shareWithin):
		}
	}
	return s.reach(n)
}
