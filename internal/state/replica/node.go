package replica

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/remit-exec/remit/internal/lib/backoff"
	"github.com/remit-exec/remit/internal/state/store"
)

// Config is what a [Node] works with.
type Config struct {
	Store *store.Store
	// Self has its address, site and version.
	Self store.Replica
	// Predecessor, unless it is 0, is a replica that is known to be dead.
	Predecessor int64
	// Key is the 32 bytes that all replicas have, and nobody else.
	Key   []byte
	Lease time.Duration
	// SiteWait is how long sandboxes that only another site can reach are left for a replica there.
	SiteWait time.Duration
	Logger   *slog.Logger
}

// Node is this broker among the replicas.
type Node struct {
	store    *store.Store
	self     store.Replica
	lease    time.Duration
	siteWait time.Duration
	logger   *slog.Logger
	// noticesFrom marks the moment of joining. Any earlier change is in what this replica reads from the store.
	noticesFrom store.Mark

	tls        *tls.Config
	transports map[Purpose]*http.Transport
	calls      *http.ServeMux
	stop       context.CancelFunc
	renewing   sync.WaitGroup
	// renewedAt is when the last renewal that succeeded began.
	renewedAt atomic.Pointer[time.Time]

	mu      sync.Mutex
	members []store.Replica
	// peers holds the life of each other replica that a request has been sent to.
	peers map[int64]peerLife
	// adopting holds the sessions that are this replica's, and are not loaded yet.
	adopting []store.SessionLease
}

// peerLife ends when another replica is found to be gone.
type peerLife struct {
	life context.Context //nolint:containedctx // It is the other replica's life.
	end  context.CancelFunc
}

// Join enters the broker among the replicas, and keeps it there until [Node.Leave].
func Join(ctx context.Context, cfg Config) (n *Node, err error) {
	n = &Node{
		store:    cfg.Store,
		lease:    cfg.Lease,
		siteWait: cfg.SiteWait,
		logger:   cfg.Logger,
		calls:    http.NewServeMux(),
		peers:    map[int64]peerLife{},
	}
	_, n.noticesFrom, err = n.store.Notices(ctx, "")
	if err != nil {
		return nil, err
	}
	if err := n.secure(cfg.Key); err != nil {
		return nil, err
	}
	n.renewedAt.Store(new(time.Now()))
	n.self, err = n.store.Join(ctx, cfg.Self, cfg.Lease, cfg.Predecessor)
	if err != nil {
		return nil, err
	}
	life, stop := context.WithCancel(context.Background())
	n.stop = stop
	n.renewing.Go(func() { n.keepLease(life) })
	return n, nil
}

func (n *Node) keepLease(ctx context.Context) {
	steadySince := time.Now()
	failing := false
	for ctx.Err() == nil {
		began := time.Now()
		if n.Lapsed() {
			steadySince = began
		}
		err := n.store.Renew(ctx, n.lease)
		if err == nil {
			n.renewedAt.Store(&began)
			// After an outage of the database every lease has run out, and the others get the time to renew theirs.
			err = n.refreshMembers(ctx, time.Since(steadySince) > n.lease/2)
		}
		switch {
		case ctx.Err() != nil || errors.Is(err, store.ErrFenced):
			return
		case err != nil && !failing:
			n.logger.ErrorContext(ctx, "cannot renew this replica's lease, so new work is refused", "error", err)
		case err == nil && failing:
			n.logger.InfoContext(ctx, "the database answers again")
		}
		failing = err != nil
		if failing {
			steadySince = time.Now()
		}
		backoff.Sleep(ctx, n.lease/10)
	}
}

// refreshMembers reads who is there, and cuts the requests to those who are not. With expel it also removes
// the replicas whose leases have run out.
func (n *Node) refreshMembers(ctx context.Context, expel bool) error {
	n.mu.Lock()
	known := slices.Collect(maps.Keys(n.peers)) // first, or one that joins now would be taken for gone
	n.mu.Unlock()
	members, expired, err := n.store.Replicas(ctx)
	if err != nil {
		return err
	}
	n.mu.Lock()
	n.members = members
	for _, id := range known {
		if d, ok := n.peers[id]; ok && !slices.ContainsFunc(members, func(m store.Replica) bool { return m.ID == id }) {
			d.end()
			delete(n.peers, id)
		}
	}
	n.mu.Unlock()
	if expired == 0 || !expel {
		return nil
	}
	n.logger.WarnContext(ctx, "a replica's lease has run out, so the others take over its sessions")
	return n.store.Write(ctx, func(tx store.Tx) error { return tx.ExpelExpired(ctx) })
}

// whileAlive returns a context that also ends when another replica is gone, as a frozen one would never answer.
func (n *Node) whileAlive(ctx context.Context, other int64) (context.Context, context.CancelFunc) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if _, ok := n.peers[other]; !ok {
		life, end := context.WithCancel(context.Background())
		n.peers[other] = peerLife{life, end}
	}
	ctx, cancel := context.WithCancel(ctx)
	unbind := context.AfterFunc(n.peers[other].life, cancel)
	return ctx, func() {
		unbind()
		cancel()
	}
}

// Lapsed implements [Cluster].
func (n *Node) Lapsed() bool { return time.Since(*n.renewedAt.Load()) > n.lease }

// Members returns the replicas, oldest first, as of the last renewal.
func (n *Node) Members() []store.Replica {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.members
}

// Self returns this replica.
func (n *Node) Self() store.Replica { return n.self }

// Leads implements [Cluster]. The oldest replica leads.
func (n *Node) Leads() bool {
	members := n.Members()
	return len(members) > 0 && members[0].ID == n.self.ID && !n.Lapsed()
}

// Leave hands all that the replica holds to the others. It must have let go of it.
func (n *Node) Leave(ctx context.Context) {
	n.stop()
	n.renewing.Wait()
	for _, transport := range n.transports {
		transport.CloseIdleConnections()
	}
	err := n.store.Write(ctx, func(tx store.Tx) error { return tx.Leave(ctx) })
	if err != nil &&
		!errors.Is(err, store.ErrFenced) {
		n.logger.WarnContext(ctx, "cannot hand over now, so the others take over when the lease runs out", "error", err)
	}
}
