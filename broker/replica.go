package broker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/netutil"

	"github.com/remit-exec/remit/internal/domain/change"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/version"
	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/replica"
	"github.com/remit-exec/remit/internal/state/store"
)

// ReplicaConfig is for a broker with a [Config.Database].
type ReplicaConfig struct {
	// Listen is the address at which the other replicas reach this one. The default is a free port on loopback,
	// which does for replicas on one machine.
	Listen string
	// Lease is how long the others wait for one that has died. The default is 10 seconds.
	Lease time.Duration
}

// replicated is the [deployment] of a broker that shares a PostgreSQL database with others.
type replicated struct {
	*Broker
	// node and peers, the listener for the other replicas, are set by join.
	node  *replica.Node
	peers net.Listener
}

func (d *replicated) openState(ctx context.Context) (err error) {
	if err := d.inDataDir(func() error { return d.lockDataDir(ctx) }); err != nil {
		return err
	}
	if _, err := os.Stat(filepath.Join(d.dir, databaseFile)); err == nil {
		return fmt.Errorf("%s has a SQLite database; move it to PostgreSQL with `remit database import`, "+
			"or use another folder", d.dir)
	}
	d.state, err = store.OpenShared(ctx, d.cfg.Database)
	if err != nil {
		return err
	}
	d.records = d.state
	d.onClose(d.state.Close)
	d.keys, err = sharedKeys(ctx, d.state, d.cfg.KeysDir)
	return err
}

// sharesSandboxes reports whether every replica reaches every sandbox. Otherwise a sandbox is reached only from its
// site: the data folder on the machine that started it.
func (d *replicated) sharesSandboxes() bool { return d.cfg.Runtime.Name == RuntimeKubernetes }

func (d *replicated) installation(ctx context.Context) (string, error) {
	own := installationID(d.dir, d.keys.link)
	if !d.sharesSandboxes() {
		return own, nil
	}
	return d.state.Agree(ctx, installationSetting, own)
}

func (d *replicated) site() string { return d.node.Self().Site }

func (d *replicated) join(ctx context.Context) (replica.Cluster, error) {
	site, err := siteID(d.dir)
	if err != nil {
		return nil, err
	}
	listener, err := d.listenForPeers(ctx)
	if err != nil {
		return nil, err
	}
	siteWait := d.cfg.Runtime.Lease
	if d.sharesSandboxes() {
		siteWait = 0
	}
	// The folder's lock proves that the last replica to have had it is dead, so nobody need wait for its lease.
	path := filepath.Join(d.dir, replicaFile)
	last, _ := os.ReadFile(path)
	predecessor, _ := strconv.ParseInt(strings.TrimPrefix(string(last), site+" "), 10, 64)

	d.node, err = replica.Join(ctx, replica.Config{
		Store:       d.state,
		Self:        store.Replica{Address: listener.Addr().String(), Site: site, Version: version.String()},
		Predecessor: predecessor,
		Key:         d.vault().Derive("replicas 1"),
		Lease:       d.cfg.Replica.Lease,
		SiteWait:    siteWait,
		Logger:      d.cfg.Logger,
	})
	if err != nil {
		return nil, err
	}
	d.whenClosing(func() { d.node.Leave(context.WithoutCancel(ctx)) })
	d.peers = d.node.Secure(netutil.LimitListener(listener, maxConnections+maxLinks))
	return d.node, tree.WriteFile(path, 0o600, strings.NewReader(fmt.Sprint(site, " ", d.node.Self().ID)))
}

func (d *replicated) listenForPeers(ctx context.Context) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", d.cfg.Replica.Listen)
	if err != nil {
		return nil, fmt.Errorf("cannot listen for the other replicas: %w", err)
	}
	d.whenClosing(func() { _ = listener.Close() })
	d.keepOut(listener)
	if address, isTCP := listener.Addr().(*net.TCPAddr); isTCP && address.IP.IsUnspecified() {
		return nil, errors.New("the address for the other replicas must name this machine, as in 10.0.0.5:7402, " +
			"since they are told it")
	}
	return listener, nil
}

func (d *replicated) openAuditLog(ctx context.Context) (*audit.Log, error) {
	return replicaLog(ctx, d.state, d.keys, d.node.Self().Slot, d.dir, d.cfg.Logger, audit.WithObserver(d.metrics.Record))
}

// takeOver starts the chores by which the replica follows the others, and claims its share of the sessions that have
// lost their holder.
func (d *replicated) takeOver(_ context.Context, c *chores) error {
	c.start(func(ctx context.Context) {
		d.node.Listen(ctx, func(ctx context.Context, heard change.Change) {
			finish := d.changes.Publish(ctx, heard)
			c.start(func(context.Context) { finish() }) // a slow runner must not hold up the next change
		})
	})
	c.every(100*time.Millisecond, "take over sessions", func(ctx context.Context) error {
		err := d.node.Claim(ctx, d.adoptClaimed)
		if errors.Is(err, fault.ErrDatabase) {
			return nil // the outage has been logged, and backing off would delay the takeover after it
		}
		return err
	})
	c.every(time.Minute, "prune leases", d.asLeader(func(ctx context.Context) error {
		return d.state.Write(ctx, func(tx store.Tx) error {
			return errors.Join(tx.DropLeases(ctx, time.Now().Add(-time.Minute)), tx.PruneNotices(ctx, 10*time.Minute))
		})
	}))
	return nil
}

// adoptClaimed keeps the lease of a session that it cannot load, or each replica in turn would fail on it.
func (d *replicated) adoptClaimed(ctx context.Context, lease store.SessionLease) {
	if err := d.adopt(ctx, lease); err != nil && ctx.Err() == nil {
		d.cfg.Logger.ErrorContext(ctx, "cannot load a session", "session", lease.SessionID, "error", err)
	}
}

// servePeers goes on taking requests while the open ones drain, since nobody else can serve the broker's sessions
// until it has let go of them.
func (d *replicated) servePeers(doors frontDoors) (drain func()) {
	var open openRequests
	byPurpose := map[replica.Purpose]http.Handler{
		replica.ForCaller:        open.count(d.forwarding(doors.forTokens(), replica.AlreadyForwarded)),
		replica.ForAdministrator: open.count(d.forwarding(doors.forAdministrator, replica.AlreadyForwarded)),
	}
	grace := d.cfg.API.ShutdownGrace
	shutDown := d.startServer(d.peers, min(grace, time.Second), func(s *http.Server) {
		s.Handler = d.node.Handler(byPurpose, d.devices.ServeRelay)
	})
	d.whenClosing(shutDown) // once the API has drained too
	return func() { open.drain(grace) }
}

// openRequests counts the requests that began before a drain.
type openRequests struct {
	mu       sync.Mutex
	draining bool
	open     sync.WaitGroup
}

func (o *openRequests) count(door http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		o.mu.Lock()
		if !o.draining {
			o.open.Add(1)
			defer o.open.Done()
		}
		o.mu.Unlock()
		door.ServeHTTP(w, r)
	})
}

// drain waits for the requests that are open now, for at most grace.
func (o *openRequests) drain(grace time.Duration) {
	o.mu.Lock()
	o.draining = true
	o.mu.Unlock()
	wait := atMost(grace, o.open.Wait)
	wait()
}

func (d *replicated) addGauges() {
	d.addGauge("remit_replicas", "Replicas that hold a lease.", func() int { return len(d.node.Members()) })
	d.addGauge("remit_device_links", "Devices' links that this replica holds.", d.devices.HeldLinks)
}
