package httplimit

import (
	"context"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/remit-exec/remit/internal/lib/fair"
)

const (
	// stalledBudget is how much memory may wait for slow readers. Past it, the org that holds the most loses its oldest.
	stalledBudget = 48 << 20
	// stalledAfter is how long a write must have waited for its reader to take one piece to count as stalled.
	stalledAfter = 200 * time.Millisecond
	// light is what a request can hold without being counted.
	light = 64 << 10

	// LinkWindow is how much of a runner's stream piles up in the broker while its reader waits.
	LinkWindow = 2 << 20
)

// Shares bounds the memory that all callers together can make the broker hold, and divides it between their orgs.
type Shares struct {
	pacer  *fair.Pacer
	logger *slog.Logger
	// largeBodies has a slot for each large body that is being read into memory.
	largeBodies *fair.Queue
	// answers has a slot for each answer that is being made, and may turn out large.
	answers *fair.Queue

	mu sync.Mutex
	// writes are those under way, and held is their weight together. sweeping says that a look at them is due.
	writes   map[*write]struct{}
	held     int
	sweeping bool
}

// write is one that waits for its reader.
type write struct {
	org    string
	weight int
	// since is when its reader last took a piece.
	since time.Time
	cut   func()
}

// NewShares returns shares of which nothing is taken.
func NewShares(pacer *fair.Pacer, logger *slog.Logger) *Shares {
	const slots, slotsOfOneOrg = 8, 3
	return &Shares{
		pacer:       pacer,
		logger:      logger,
		largeBodies: fair.NewQueue(slots, slotsOfOneOrg),
		answers:     fair.NewQueue(2*slots, slotsOfOneOrg),
		writes:      map[*write]struct{}{},
	}
}

// Wrap gives each write of a handler a deadline, and counts what it holds.
func (s *Shares) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		e := &exchange{ResponseWriter: w, control: http.NewResponseController(w), shares: s, made: func() {}}
		defer e.finish()
		next.ServeHTTP(e, r.WithContext(context.WithValue(r.Context(), exchangeKey{}, e)))
	})
}

// count has a write counted until [Shares.uncount].
func (s *Shares) count(w *write) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writes[w] = struct{}{}
	s.held += w.weight
	s.sweepSoon()
}

// uncount and noteProgress take nil for a write that is too light to be counted.
func (s *Shares) uncount(w *write) {
	if w != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.forget(w)
	}
}

func (s *Shares) noteProgress(w *write) {
	if w != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		w.since = time.Now()
	}
}

func (s *Shares) forget(w *write) {
	if _, isCounted := s.writes[w]; isCounted {
		delete(s.writes, w)
		s.held -= w.weight
	}
}

func (s *Shares) sweepSoon() {
	if s.held > stalledBudget && !s.sweeping {
		s.sweeping = true
		time.AfterFunc(stalledAfter/4, s.sweep)
	}
}

// sweep cuts stalled writes off until the rest fit the budget.
func (s *Shares) sweep() {
	s.mu.Lock()
	defer s.mu.Unlock()
	stalled, weights, total := map[string][]*write{}, map[string]int{}, 0
	for w := range s.writes {
		if time.Since(w.since) >= stalledAfter {
			stalled[w.org] = append(stalled[w.org], w)
			weights[w.org] += w.weight
			total += w.weight
		}
	}
	for _, writes := range stalled {
		slices.SortFunc(writes, func(a, b *write) int { return a.since.Compare(b.since) })
	}
	cut := map[string]int{}
	for total > stalledBudget {
		org := heaviest(weights)
		oldest := stalled[org][0]
		stalled[org] = stalled[org][1:]
		weights[org] -= oldest.weight
		total -= oldest.weight
		oldest.cut()
		s.forget(oldest)
		cut[org]++
	}
	for org, callers := range cut {
		s.logger.Warn("too much waits for callers that do not read, so some are cut off", "org", org, "callers", callers)
	}
	s.sweeping = false
	s.sweepSoon()
}

func heaviest(weights map[string]int) (org string) {
	most := -1
	for name, weight := range weights {
		if weight > most {
			org, most = name, weight
		}
	}
	return org
}
