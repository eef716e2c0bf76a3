package broker

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/lib/backoff"
	"github.com/remit-exec/remit/internal/state/receipt"
	"github.com/remit-exec/remit/internal/state/space"
	"github.com/remit-exec/remit/internal/state/store"
)

// historyRetention is how long an ended session is kept, with its turns, execs and idempotency keys.
const historyRetention = 30 * 24 * time.Hour

// watchEvery is how often files are looked at for changes.
const watchEvery = 300 * time.Millisecond

// chores are what a broker does in the background until it closes.
type chores struct {
	life    context.Context //nolint:containedctx // It is theirs.
	running sync.WaitGroup
	logger  *slog.Logger
	cleanUp []func()
}

func (c *chores) start(chore func(context.Context)) { c.running.Go(func() { chore(c.life) }) }

// after has something done once all the chores have stopped.
func (c *chores) after(do func()) { c.cleanUp = append(c.cleanUp, do) }

// every repeats a chore, and waits longer after each failure in a row.
func (c *chores) every(interval time.Duration, name string, chore func(context.Context) error) {
	c.start(func(ctx context.Context) {
		longest := max(interval, 30*time.Second)
		retry := backoff.New(min(2*interval, longest), longest)
		for ctx.Err() == nil {
			wait := interval
			if err := chore(ctx); err != nil && ctx.Err() == nil {
				c.logger.WarnContext(ctx, "cannot "+name+" now", "error", err)
				wait = retry.Next()
			} else {
				retry.Reset()
			}
			backoff.Sleep(ctx, wait)
		}
	})
}

// asLeader makes a chore one that a single broker of the cluster does.
func (b *Broker) asLeader(chore func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		if !b.cluster.Leads() {
			return nil
		}
		return chore(ctx)
	}
}

func (b *Broker) startChores(ctx context.Context) error {
	life, stop := context.WithCancel(context.Background())
	c := &chores{life: life, logger: b.cfg.Logger}
	b.whenClosing(func() {
		stop()
		c.running.Wait()
		for _, do := range c.cleanUp {
			do()
		}
	})
	if err := b.deployment.takeOver(ctx, c); err != nil {
		return err
	}
	c.start(func(ctx context.Context) {
		b.policy.Watch(ctx, watchEvery, func() { _ = b.workbench.Reload(ctx) }) // Reload logs its own failures
	})
	if b.cfg.ReviewFile != "" {
		c.every(watchEvery, "load the review settings", b.review.Reload)
	}
	c.start(b.guardDisk)
	c.every(500*time.Millisecond, "sweep", func(ctx context.Context) error {
		b.sessions.Sweep(ctx, time.Now())
		return nil
	})
	c.every(2*time.Second, "close questions", func(ctx context.Context) error {
		return b.approvals.Sweep(ctx, b.sessions.Holds)
	})
	c.every(5*time.Second, "expire grants", func(ctx context.Context) error {
		b.gate.Expire(ctx)
		return nil
	})
	if b.cfg.Ephemeral { // it does not live long enough to need the rest
		return nil
	}
	b.tendSandboxes(ctx, c)
	b.tendDisks(c)
	b.tendRecords(c)
	return errors.Join(b.followDecisions(ctx, c), b.startAlerts(ctx, c))
}

// guardDisk keeps the last of the disk for the broker itself. It is apart from the sweep, which may wait for a write.
func (b *Broker) guardDisk(ctx context.Context) {
	for ctx.Err() == nil {
		if !b.cfg.Ephemeral {
			b.state.KeepRoom()
		}
		free, err := b.space.Free()
		if err == nil {
			b.sandboxes.StopWriters(ctx, free)
		}
		b.space.Tend()
		backoff.Sleep(ctx, space.LookAgainAfter(free))
	}
}

// tendSandboxes keeps sandboxes warm, and reaps those that belong to no session.
func (b *Broker) tendSandboxes(ctx context.Context, c *chores) {
	if each := b.cfg.Runtime.Warm; each > 0 && b.cfg.Runtime.Name != RuntimeNone {
		b.sessions.Expect(ctx, scope.DefaultOrg)
		c.start(func(ctx context.Context) { b.sandboxes.KeepWarm(ctx, each) })
	}
	c.every(30*time.Second, "reap sandboxes", func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
		defer cancel()
		return b.sandboxes.Reap(ctx)
	})
}

// tendRecords signs the audit log, and deletes what has been kept long enough.
func (b *Broker) tendRecords(c *chores) {
	c.every(time.Minute, "sign the audit log", b.audit.Checkpoint)
	keepOutput := b.cfg.OutputRetention
	pruneEvery := min(max(keepOutput/2, time.Second), 10*time.Minute)
	c.every(pruneEvery, "prune old output", b.asLeader(func(ctx context.Context) error {
		return errors.Join(
			b.prune(ctx, store.Tx.PruneOutput, keepOutput),
			b.prune(ctx, store.Tx.PruneSessions, max(historyRetention, keepOutput)),
			b.prune(ctx, store.Tx.PruneLinks, historyRetention),
			b.prune(ctx, store.Tx.PruneApprovals, historyRetention),
			b.prune(ctx, store.Tx.PruneReceipts, receipt.Lasts),
		)
	}))
	c.every(10*time.Second, "give the database's free room back", b.state.Shrink)
	if keep := b.cfg.AuditRetention; keep > 0 {
		c.every(min(keep/2, time.Hour), "erase old audit payloads", b.asLeader(func(ctx context.Context) error {
			return b.audit.Erase(ctx, time.Now().Add(-keep))
		}))
	}
}

// pruner deletes up to limit rows from before a time, and returns how many.
type pruner func(tx store.Tx, ctx context.Context, before time.Time, limit int) (int64, error)

// prune deletes a little at a time, so that commands are not held up.
func (b *Broker) prune(ctx context.Context, deleteSome pruner, age time.Duration) error {
	const batch = 20
	for ctx.Err() == nil {
		var deleted int64
		err := b.state.Write(ctx, func(tx store.Tx) (err error) {
			deleted, err = deleteSome(tx, ctx, time.Now().Add(-age), batch)
			return err
		})
		if err != nil || deleted == 0 {
			return err
		}
	}
	return nil
}
