package gate

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/fault"
)

// patience is how long a connection waits for room, so that a burst is slowed and not refused.
const patience = 2 * time.Second

// limits bound what one session can make the gate hold, and write to the audit log.
type limits struct {
	connections, requests slots
	decisions             *rate.Limiter

	mu sync.Mutex
	// A minute's refusals share one audit record, and the next one says how many they were.
	recordID   string
	recordedAt time.Time
	unrecorded int
}

func newLimits(l client.Limits) *limits {
	return &limits{
		connections: make(slots, l.Connections), requests: make(slots, l.Connections),
		decisions: rate.NewLimiter(rate.Limit(l.ConnectionsPerMinute)/60, int(l.ConnectionsPerMinute)),
	}
}

type slots chan struct{}

// occupy takes one of the slots, which the caller must free.
func (c *connection) occupy(s slots, what string) (free func(), _ *client.Problem) {
	select {
	case s <- struct{}{}:
		return func() { <-s }, nil
	case <-time.After(patience):
		return nil, c.overLimit(fmt.Sprintf("the session has %d %s open, which is its limit", cap(s), what))
	}
}

// pace must come before each write to the audit log that a sandbox can cause.
func (c *connection) pace() *client.Problem {
	if err := c.session.gate.Space.Check(); err != nil {
		return c.report(fault.From(err))
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if decisions := c.session.limits.decisions; decisions.Wait(ctx) != nil {
		return c.overLimit(fmt.Sprintf("the session is over its limit of %d connections and requests a minute", decisions.Burst()))
	}
	return nil
}

func (c *connection) overLimit(reason string) *client.Problem {
	l, problem := c.session.limits, fault.New(client.CodeTooManyConnections, "%s", reason)
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.recordedAt) < time.Minute {
		l.unrecorded++
	} else {
		b := c.session.gate.Audit.Begin()
		l.recordID = c.record(b, fault.New(problem.Code, "%s, as for %d since the last such record", reason, l.unrecorded)).DecisionID
		l.recordedAt, l.unrecorded = time.Now(), 0
		b.Close(c.life)
	}
	problem.DecisionID = l.recordID
	return c.report(problem)
}
