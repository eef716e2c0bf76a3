package replica

import (
	"context"
	"sync"
	"time"

	"github.com/remit-exec/remit/internal/domain/change"
	"github.com/remit-exec/remit/internal/lib/backoff"
	"github.com/remit-exec/remit/internal/state/store"
)

const (
	// lookEvery is well within the second in which a change must reach every replica.
	lookEvery = 100 * time.Millisecond
	// claimAtOnce is small, so that a dead replica's sessions spread over the others.
	claimAtOnce = 8
)

// Listen passes on the changes that other replicas announce, and those of this replica's own standing, until ctx
// ends. A slow change holds up no other. One that is repeated while it is being handled is passed on once more.
func (n *Node) Listen(ctx context.Context, handle func(context.Context, change.Change)) {
	d := dispatcher{handle: handle, repeated: map[change.Change]bool{}}
	defer d.running.Wait()
	// This has its own goroutine, because the loop below may be stuck in the database.
	d.running.Go(func() { n.watchOwnLease(ctx, &d) })

	mark := n.noticesFrom
	outages := n.store.Outages()
	for ; ctx.Err() == nil; backoff.Sleep(ctx, lookEvery) {
		outagesNow := n.store.Outages()
		changes, next, err := n.store.Notices(ctx, mark)
		mark = next
		if err == nil && outagesNow != outages {
			outages = outagesNow
			changes = append(changes, change.DatabaseRecovered{})
		}
		for _, c := range changes {
			d.pass(ctx, c)
		}
	}
}

func (n *Node) watchOwnLease(ctx context.Context, d *dispatcher) {
	for wasLapsed := false; ctx.Err() == nil; backoff.Sleep(ctx, lookEvery) {
		lapsed := n.Lapsed()
		if lapsed && !wasLapsed {
			d.pass(ctx, change.LeaseLapsed{})
		}
		wasLapsed = lapsed
	}
}

// dispatcher handles each distinct change in one goroutine at a time.
type dispatcher struct {
	handle  func(context.Context, change.Change)
	running sync.WaitGroup

	mu sync.Mutex
	// repeated holds the changes that are being handled, and whether each has come again since.
	repeated map[change.Change]bool
}

func (d *dispatcher) pass(ctx context.Context, c change.Change) {
	d.mu.Lock()
	defer d.mu.Unlock()
	_, beingHandled := d.repeated[c]
	d.repeated[c] = beingHandled
	if beingHandled {
		return
	}
	d.running.Go(func() {
		d.handle(ctx, c)
		for d.takeRepeat(c) {
			d.handle(ctx, c)
		}
	})
}

// takeRepeat reports whether a change must be handled again. If not, the dispatcher forgets it.
func (d *dispatcher) takeRepeat(c change.Change) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.repeated[c] {
		delete(d.repeated, c)
		return false
	}
	d.repeated[c] = false
	return true
}

func (n *Node) setAdopting(leases []store.SessionLease) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.adopting = leases
}

// Claim takes some of the sessions that no replica holds, and has adopt load each. It has one caller at a time.
func (n *Node) Claim(ctx context.Context, adopt func(context.Context, store.SessionLease)) error {
	if found, err := n.store.AnyClaimable(ctx, n.siteWait); err != nil || !found {
		return err
	}
	var leases []store.SessionLease
	defer n.setAdopting(nil)
	if err := n.store.Write(ctx, func(tx store.Tx) (err error) {
		leases, err = tx.ClaimSessions(ctx, n.siteWait, claimAtOnce)
		n.setAdopting(leases) // before the commit, after which a request could find them here
		return err
	}); err != nil || len(leases) == 0 {
		return err
	}
	var adopting sync.WaitGroup
	for _, lease := range leases {
		adopting.Go(func() { adopt(ctx, lease) })
	}
	adopting.Wait()
	n.logger.InfoContext(ctx, "took over sessions", "count", len(leases))
	return nil
}
