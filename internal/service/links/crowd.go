package links

import (
	"context"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
)

// Visitors have no token, so they get bounds of their own. They cannot use up their org's quota of requests, and leave
// half of a session's room for work to its commands.
const (
	maxVisits = 64
	// A dev server's page asks for hundreds of modules at once.
	visitsPerSecond, visitsInABurst = 50, 2000
	enterWithin                     = 30 * time.Second
	// maxCrowds is far more than a broker has sessions running.
	maxCrowds = 10_000
)

// crowd is the visitors to all of one session's links.
type crowd struct {
	open *semaphore.Weighted
	pace *rate.Limiter
}

// crowds holds them by the session's id.
type crowds struct{ bySession *lru.Cache[string, crowd] }

func newCrowds() crowds {
	cache, _ := lru.New[string, crowd](maxCrowds) // the size is valid
	return crowds{cache}
}

func (all crowds) enter(ctx context.Context, sessionID string) (leave func(), _ error) {
	c, known := all.bySession.Get(sessionID)
	if !known {
		c = crowd{semaphore.NewWeighted(maxVisits), rate.NewLimiter(visitsPerSecond, visitsInABurst)}
		if earlier, found, _ := all.bySession.PeekOrAdd(sessionID, c); found {
			c = earlier
		}
	}
	ctx, cancel := context.WithTimeout(ctx, enterWithin)
	defer cancel()
	if !c.pace.Allow() || c.open.Acquire(ctx, 1) != nil {
		return nil, fault.WithHint(fault.New(client.CodeRateLimited, "this link has too many requests"), "Try again shortly.")
	}
	return func() { c.open.Release(1) }, nil
}
