package broker

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/change"
	"github.com/remit-exec/remit/internal/domain/fault"
)

// runnersWithin is how long a change to devices waits for their runners to act on it.
const runnersWithin = time.Second

func (b *Broker) startReconciler() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() { b.changes.Serve(ctx, b.reconcile) })
	return func() {
		cancel()
		serving.Wait()
	}
}

// reconcile is the broker's [change.Reconciler]: the one place that says what follows from each change, whether it was
// made here or on another replica.
func (b *Broker) reconcile(ctx context.Context, c change.Change) (finish func()) {
	switch c := c.(type) {
	case change.Access:
		b.guard.Recheck(ctx)

	case change.Quotas:
		b.guard.ForgetQuotas(c.Org)

	case change.Reach:
		b.gate.Recheck(ctx, c.Org)

	case change.Approvals:
		b.approvals.Wake()

	case change.Policy:
		return b.recheckEverything(ctx)

	case change.PeerPolicy:
		// Each replica loads the policy from its source. That logs its own failures, and publishes a change.Policy.
		if c.Revision != b.policy.Status().Revision {
			_ = b.ReloadPolicy(ctx)
		}

	case change.ScopeRemoved:
		// The scope's tokens and profiles are gone, so it takes no new work already.
		return func() {
			b.sessions.EndWithin(ctx, c.Scope, client.EndScopeRemoved)
			b.approvals.Forget(ctx, c.Scope)
			if b.disks != nil {
				_ = b.disks.Reap(ctx) // which removes the scope's files, and is a chore too
			}
		}

	case change.Devices:
		awaitHalts := b.sessions.RecheckDeviceUsers(ctx, c.Org)
		awaitWelcomes := b.devices.Refresh(ctx, c.Org)
		return atMost(runnersWithin, awaitHalts, awaitWelcomes)

	case change.DeviceConnected:
		return b.sessions.RecheckConnected(ctx, c)

	case change.SessionStarted:
		return func() { b.execs.RunOnStart(c.SessionID) }

	case change.DeviceLease:
		b.devices.LeaseChanged(c.DeviceID)

	case change.LeaseLapsed:
		// None of these asks the database, which is most likely what has failed.
		why := fault.From(fault.ErrDatabase)
		b.guard.CutAll(why)
		b.gate.CutAll(why)
		b.devices.CutAll()

	case change.DatabaseRecovered:
		b.approvals.Wake()
		awaitHalts := b.recheckEverything(ctx)
		awaitWelcomes := b.devices.Refresh(ctx, "")
		return func() {
			awaitHalts()
			awaitWelcomes()
		}

	default:
		b.cfg.Logger.ErrorContext(ctx, "a change has no case in the reconciler", "type", fmt.Sprintf("%T", c))
	}
	return func() {}
}

// recheckEverything decides every open request, connection and session again.
func (b *Broker) recheckEverything(ctx context.Context) (awaitHalts func()) {
	b.guard.Recheck(ctx)
	b.gate.Recheck(ctx, "")
	return b.sessions.Recheck(ctx)
}

// atMost returns a function that waits for all the waits, until limit from now.
func atMost(limit time.Duration, waits ...func()) func() {
	late := time.After(limit)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for _, wait := range waits {
			wait()
		}
	}()
	return func() {
		select {
		case <-done:
		case <-late:
		}
	}
}
