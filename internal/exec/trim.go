package exec

import (
	"context"
	"sync"
	"time"

	"github.com/remit-exec/remit/internal/store"
)

// spared counts, for each exec, the callers who are waiting for its output or reading it.
type spared struct {
	mu      sync.Mutex
	callers map[string]int
	// promised holds what uncounts a reader that is yet to come.
	promised map[string]func()
}

// promise counts a reader until it has come, or for as long as patience.
func (s *spared) promise(id string, patience time.Duration) {
	done := s.add(id)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.promised[id] = done
	time.AfterFunc(patience, func() {
		done() // a retry may have taken its place
		s.settle(id)
	})
}

func (s *spared) settle(id string) {
	s.mu.Lock()
	done := s.promised[id]
	delete(s.promised, id)
	s.mu.Unlock()
	if done != nil {
		done()
	}
}

func (s *spared) add(id string) (done func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.callers[id]++
	return sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.callers[id]--; s.callers[id] == 0 {
			delete(s.callers, id)
		}
	})
}

func (s *spared) has(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.callers[id] > 0
}

// trim keeps the session's stored output to its limit, once this exec has ended. What is spared now goes another time.
func (r *run) trim(ctx context.Context) {
	r.mu.Lock()
	var kept int64
	for _, s := range r.streams {
		kept += min(s.limit, s.held.End())
	}
	r.mu.Unlock()
	if !r.work.Stored(kept) {
		return
	}
	s := r.service
	surplus, err := s.Store.SurplusOutput(ctx, r.sessionID, int64(r.work.Profile.Limits.SessionOutput))
	for i := 0; i < len(surplus) && err == nil && ctx.Err() == nil; i++ { // one at a time, so that commands are not held up
		if id := surplus[i]; !s.spared.has(id) {
			err = s.Store.Write(ctx, func(tx store.Tx) error { return tx.DeleteOutput(ctx, id) })
		}
	}
	if err != nil && ctx.Err() == nil {
		s.Logger.WarnContext(ctx, "cannot delete a session's oldest output now", "session", r.sessionID, "error", err)
	}
}
