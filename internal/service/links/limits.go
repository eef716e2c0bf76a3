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
// some of a session's room for work to its commands.
const (
	maxVisits = 48
	// A dev server's page asks for hundreds of modules at once.
	visitsPerSecond, visitsInABurst = 50, 2000
	enterWithin                     = 30 * time.Second
	// maxAudiences is far more than a broker has sessions running.
	maxAudiences = 10_000
)

// audience is those who share one set of bounds. Anonymous visitors are apart, so that they cannot lock members out.
type audience struct {
	sessionID string
	signedIn  bool
}

type visitLimit struct {
	open *semaphore.Weighted
	pace *rate.Limiter
}

type visitLimits struct {
	byAudience *lru.Cache[audience, visitLimit]
}

func newVisitLimits() visitLimits {
	cache, _ := lru.New[audience, visitLimit](maxAudiences) // the size is valid
	return visitLimits{cache}
}

func (all visitLimits) enter(ctx context.Context, who audience) (leave func(), _ error) {
	limit, known := all.byAudience.Get(who)
	if !known {
		limit = visitLimit{semaphore.NewWeighted(maxVisits), rate.NewLimiter(visitsPerSecond, visitsInABurst)}
		if earlier, found, _ := all.byAudience.PeekOrAdd(who, limit); found {
			limit = earlier
		}
	}
	ctx, cancel := context.WithTimeout(ctx, enterWithin)
	defer cancel()
	if !limit.pace.Allow() || limit.open.Acquire(ctx, 1) != nil {
		return nil, fault.WithHint(fault.New(client.CodeRateLimited, "this link has too many requests"), "Try again shortly.")
	}
	return func() { limit.open.Release(1) }, nil
}
