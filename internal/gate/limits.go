package gate

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
)

// waitLimit is how long a connection waits for room, so that a burst is slowed and not refused.
const waitLimit = 2 * time.Second

// bytesPerDecision is what a connection or a request may write to the audit log before it counts as several against
// the session's rate.
const bytesPerDecision = 4 << 10

// limits bound what one session can make the gate keep open, and write to the audit log.
type limits struct {
	connections, requests slots
	decisions             *rate.Limiter
	auditBudget           client.Size
	auditWritten          atomic.Int64
	// uploadBudget is 0 if the session may send any amount.
	uploadBudget client.Size
	uploaded     atomic.Int64

	// mu guards the last record of a refusal for being over a limit. A minute's refusals share that record, and the
	// next record says how many they were.
	mu         sync.Mutex
	recordID   string
	recordedAt time.Time
	unrecorded int
}

func newLimits(l client.Limits) *limits {
	return &limits{
		connections:  make(slots, l.Connections),
		requests:     make(slots, l.Connections),
		decisions:    rate.NewLimiter(rate.Limit(l.ConnectionsPerMinute)/60, int(l.ConnectionsPerMinute)),
		auditBudget:  l.GateAudit,
		uploadBudget: l.Upload,
	}
}

// charge counts bytes that have been written to the audit log.
func (l *limits) charge(bytes int) {
	l.auditWritten.Add(int64(bytes))
	l.decisions.ReserveN(time.Now(), min(bytes/bytesPerDecision, l.decisions.Burst()))
}

// slots is a semaphore.
type slots chan struct{}

// takeSlot takes one of the slots, which the caller must free. what names the things that they count.
func (c *connection) takeSlot(s slots, what string) (free func(), _ *client.Problem) {
	select {
	case s <- struct{}{}:
		return func() { <-s }, nil
	case <-time.After(waitLimit):
		return nil, c.refuseOverLimit(client.CodeTooManyConnections,
			fmt.Sprintf("the session has %d %s open, which is its limit", cap(s), what))
	}
}

// throttle waits until the session may cause another audit record, or refuses. Call it before each write to the audit
// log that a sandbox can cause.
func (c *connection) throttle() *client.Problem {
	if err := c.gate.space.Check(); err != nil {
		return c.report(fault.From(err))
	}
	l := c.session.limits
	if l.auditWritten.Load() > int64(l.auditBudget) {
		return c.refuseOverLimit(client.CodeAuditLimit,
			fmt.Sprintf("the session's connections have put %s in the audit log, which is their limit", l.auditBudget))
	}
	ctx, cancel := context.WithTimeout(context.Background(), waitLimit)
	defer cancel()
	if err := l.decisions.Wait(ctx); err != nil {
		return c.refuseOverLimit(client.CodeTooManyConnections,
			fmt.Sprintf("the session is over its limit of %d connections and requests a minute", l.decisions.Burst()))
	}
	return nil
}

// refuseOverLimit reports and returns a refusal, and audits at most one such refusal a minute. It holds the lock while
// it writes, so that no refusal names a record that is not on disk yet.
func (c *connection) refuseOverLimit(code client.Code, reason string) *client.Problem {
	l := c.session.limits
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.recordedAt) < time.Minute {
		l.unrecorded++
	} else {
		b := c.gate.audit.Begin()
		recorded := c.recordRefusal(b, fault.New(code, "%s, as for %d since the last such record", reason, l.unrecorded))
		l.recordID = recorded.DecisionID
		l.recordedAt = time.Now()
		l.unrecorded = 0
		b.Close(c.ctx)
	}
	problem := fault.New(code, "%s", reason)
	problem.DecisionID = l.recordID
	return c.report(problem)
}
