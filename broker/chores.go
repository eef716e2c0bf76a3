package broker

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/fault"
	"github.com/remit-exec/remit/internal/store"
	"github.com/remit-exec/remit/policies"
)

// historyRetention is how long an ended session is kept, with its turns, execs and idempotency keys.
const historyRetention = 30 * 24 * time.Hour

// startChores starts what a broker does by the clock.
func (b *Broker) startChores(engine *policies.Engine) {
	ctx, stop := context.WithCancel(context.Background())
	var chores sync.WaitGroup
	b.afterClose(func() {
		stop()
		chores.Wait()
	})
	every := func(interval time.Duration, name string, chore func(context.Context) error) {
		chores.Go(func() {
			for ctx.Err() == nil {
				if err := chore(ctx); err != nil && ctx.Err() == nil {
					b.cfg.Logger.WarnContext(ctx, "cannot "+name+" now", "error", err)
				}
				select {
				case <-ctx.Done():
				case <-time.After(interval):
				}
			}
		})
	}

	sessions := b.services.Sessions
	// Reload logs its own failures.
	chores.Go(func() { engine.Watch(ctx, 300*time.Millisecond, func() { _ = b.ReloadPolicy(ctx) }) })
	if b.cfg.ReviewFile != "" {
		every(300*time.Millisecond, "load the review settings", b.services.Review.Reload)
	}
	every(500*time.Millisecond, "sweep", func(ctx context.Context) error {
		sessions.Space.Tend()
		sessions.Sweep(ctx, time.Now())
		return nil
	})
	if b.cfg.Ephemeral {
		return
	}
	every(30*time.Second, "reap sandboxes", func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
		defer cancel()
		return sessions.Sandboxes.Reap(ctx)
	})
	every(time.Minute, "sign the audit log", sessions.Audit.Checkpoint)
	every(min(max(b.cfg.OutputRetention/2, time.Second), 10*time.Minute), "prune old output", func(ctx context.Context) error {
		return errors.Join(b.prune(ctx, store.Tx.PruneOutput, b.cfg.OutputRetention), b.prune(ctx, store.Tx.PruneSessions, max(historyRetention, b.cfg.OutputRetention)),
			b.prune(ctx, store.Tx.PruneApprovals, historyRetention))
	})
}

// prune deletes a little at a time, so that commands are not held up.
func (b *Broker) prune(ctx context.Context, some func(store.Tx, context.Context, time.Time, int) (int64, error), age time.Duration) (err error) {
	const batch = 20
	for deleted := int64(1); deleted > 0 && err == nil && ctx.Err() == nil; {
		err = b.state.Write(ctx, func(tx store.Tx) (err error) {
			deleted, err = some(tx, ctx, time.Now().Add(-age), batch)
			return err
		})
	}
	return err
}

// ready returns why the broker cannot take new work, if it cannot.
func (b *Broker) ready(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	if _, err := b.driver.List(ctx); err != nil {
		return fault.New(client.CodeRuntimeUnavailable, "the runtime does not answer")
	}
	if _, err := b.services.Catalog.RunModes(ctx); err != nil {
		return err
	}
	return b.services.Sessions.Space.Check()
}
