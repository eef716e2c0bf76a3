package httplimit

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/remit-exec/remit/internal/lib/fair"
)

const (
	// assuredBytes is what an org can hold whatever the others do.
	assuredBytes = 4 << 20
	// stalledAfter is how long a reader can take nothing and keep its room. The kernel tells of a slow reader's progress only
	// every few seconds.
	stalledAfter = 10 * time.Second
	// lookEvery is how often a request that waits for room looks for some.
	lookEvery = 20 * time.Millisecond
)

// budget counts the memory that waits for readers.
type budget struct {
	limit  int
	logger *slog.Logger
	// askers puts each org's requests in line.
	askers *fair.Queue

	mu    sync.Mutex
	holds map[*hold]struct{}
	total int
	byOrg map[string]int
}

// hold is memory that waits for one reader.
type hold struct {
	org   string
	bytes int
	// since is when the reader last took something.
	since time.Time
	cut   func()
}

func newBudget(limit, slotsOfOrg int, logger *slog.Logger) *budget {
	return &budget{
		limit:  limit,
		logger: logger,
		askers: fair.NewQueue(fair.AnyNumber, slotsOfOrg),
		holds:  map[*hold]struct{}{},
		byOrg:  map[string]int{},
	}
}

// awaitRoom waits until an org may hold more. Until leave is called, the caller has one of the org's slots.
func (b *budget) awaitRoom(ctx context.Context, org string) (leave func(), _ error) {
	ctx, cancel := context.WithTimeout(ctx, waitLimit)
	defer cancel()
	leave, err := b.askers.Enter(ctx, org)
	if err != nil {
		return nil, errNoRoom()
	}
	for !b.makeRoom(org) {
		select {
		case <-time.After(lookEvery):
		case <-ctx.Done():
			leave()
			return nil, errNoRoom()
		}
	}
	return leave, nil
}

// makeRoom cuts off as many stalled readers as an org's next request needs, and reports whether that was enough.
func (b *budget) makeRoom(org string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.total >= b.limit && b.byOrg[org] >= assuredBytes {
		stalled := b.firstToCut()
		if stalled == nil {
			return false
		}
		b.logger.Warn("a caller that does not read is cut off, since another needs its room", "org", stalled.org)
		stalled.cut()
		b.forget(stalled)
	}
	return true
}

// firstToCut returns the longest stalled hold of the org that holds the most, or nil.
func (b *budget) firstToCut() (first *hold) {
	for h := range b.holds {
		switch {
		case time.Since(h.since) < stalledAfter || b.byOrg[h.org] <= assuredBytes:
		case first == nil, b.byOrg[h.org] > b.byOrg[first.org], h.org == first.org && h.since.Before(first.since):
			first = h
		}
	}
	return first
}

func (b *budget) hold(org string, bytes int, cut func()) *hold {
	h := &hold{org: org, bytes: bytes, since: time.Now(), cut: cut}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.holds[h] = struct{}{}
	b.total += bytes
	b.byOrg[org] += bytes
	return h
}

func (b *budget) noteProgress(h *hold) {
	b.mu.Lock()
	defer b.mu.Unlock()
	h.since = time.Now()
}

func (b *budget) release(h *hold) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.forget(h)
}

func (b *budget) forget(h *hold) {
	if _, isHeld := b.holds[h]; !isHeld {
		return
	}
	delete(b.holds, h)
	b.total -= h.bytes
	b.byOrg[h.org] -= h.bytes
	if b.byOrg[h.org] == 0 {
		delete(b.byOrg, h.org)
	}
}
