package broker

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/crypto/ssh"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/review"
	"github.com/remit-exec/remit/internal/gate"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/replica"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/state/vault"
	"github.com/remit-exec/remit/internal/transport/telemetry"
	"github.com/remit-exec/remit/policies"
	"github.com/remit-exec/remit/runtime"
)

// Broker is a running broker. It opens the parts, joins them and closes them.
type Broker struct {
	cfg        Config
	deployment deployment
	metrics    *telemetry.Metrics

	// These are set in this order as the broker opens.
	outside        gate.Config
	reviewSettings *review.File
	policy, shadow *policies.Engine
	// dir is the installation's own folder. records holds the audit log, and is state unless the broker is ephemeral.
	dir            string
	state, records *store.Store
	keys           keys
	hostKey        ssh.Signer
	driver         runtime.Driver
	// url is where the API listens, and linkAddress where devices' links are taken.
	url, linkAddress string
	cluster          replica.Cluster
	parts
	client *client.Client

	probe   probe
	closers []func() error
	closing sync.Once
	// hurried ends when open requests are to get no more grace.
	hurried context.Context //nolint:containedctx // It is a signal, not a request's.
	hurry   context.CancelFunc
}

// deployment holds the steps of opening a broker that depend on where it keeps its state: [lone], [ephemeral] or
// [replicated]. Once the broker is open, the services see the difference only through [replica.Cluster].
type deployment interface {
	// openState takes the data folder, and sets the broker's dir, stores and keys.
	openState(ctx context.Context) error
	// installation returns the id that marks the sandboxes which this broker may touch.
	installation(ctx context.Context) (string, error)
	// site names the data folder among those of the replicas, once the broker has joined them. It is empty without any.
	site() string
	join(ctx context.Context) (replica.Cluster, error)
	openAuditLog(ctx context.Context) (*audit.Log, error)
	setUpAdminToken(ctx context.Context) error
	// takeOver takes over the sessions that no broker holds, at once or as a chore.
	takeOver(ctx context.Context, c *chores) error
	// servePeers serves the other replicas. drain waits for the requests that they have open here.
	servePeers(doors frontDoors) (drain func())
	addGauges()
}

// Open starts a broker, which takes over the sessions and commands that an earlier one left in the same folder. It is
// serving when Open returns. ctx bounds only the start.
func Open(ctx context.Context, cfg Config) (*Broker, error) {
	cfg, err := cfg.complete()
	if err != nil {
		return nil, err
	}
	b := &Broker{cfg: cfg, metrics: telemetry.NewMetrics()}
	b.hurried, b.hurry = context.WithCancel(context.Background())
	switch {
	case cfg.Database != "":
		b.deployment = &replicated{Broker: b}
	case cfg.Ephemeral:
		b.deployment = ephemeral{lone{b}}
	default:
		b.deployment = lone{b}
	}
	if err := b.open(ctx); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// open goes from what is cheap to undo to what is not: a mistake in the settings, or an address that is taken, stops the
// broker before it touches any session.
func (b *Broker) open(ctx context.Context) error {
	if err := b.loadSettings(ctx); err != nil {
		return err
	}
	if err := b.deployment.openState(ctx); err != nil {
		return err
	}
	if err := b.openDriver(ctx); err != nil {
		return err
	}
	listeners, err := b.listen(ctx)
	if err != nil {
		return err
	}
	b.cluster, err = b.deployment.join(ctx)
	if err != nil {
		return err
	}
	if err := b.assemble(ctx); err != nil {
		return err
	}
	if b.cfg.API.Listen != "" {
		if err := b.deployment.setUpAdminToken(ctx); err != nil {
			return err
		}
	}
	if err := b.startChores(ctx); err != nil {
		return err
	}
	return b.serve(listeners)
}

func (b *Broker) loadSettings(ctx context.Context) (err error) {
	b.outside, err = b.cfg.outside()
	if err != nil {
		return err
	}
	b.reviewSettings, err = review.Load(b.cfg.ReviewFile)
	if err != nil {
		return fmt.Errorf("the review settings cannot be loaded: %w", err)
	}
	return b.openPolicies(ctx)
}

func (b *Broker) openDriver(ctx context.Context) (err error) {
	b.hostKey, err = ssh.NewSignerFromKey(b.keys.link)
	if err != nil {
		return err
	}
	installation, err := b.deployment.installation(ctx)
	if err != nil {
		return err
	}
	cfg := b.cfg
	cfg.Runtime.Name, err = b.runtimeOfLiveSandboxes(ctx)
	if err != nil {
		return err
	}
	b.driver, err = openRuntime(ctx, cfg, installation, b.dir)
	if err != nil && cfg.Runtime.Name != b.cfg.Runtime.Name {
		return fmt.Errorf("%w\nthe live sandboxes are on that runtime; start it, or name another runtime to give them up", err)
	}
	if err != nil {
		return err
	}
	b.onClose(b.driver.Close)
	if cluster, ok := b.driver.(runtime.Cluster); ok {
		b.outside.Dialer.InCluster = cluster.Has
	}
	record := runRecord{installation, Runtime(b.driver.Info().Name)}
	if b.driver.Info().EndsWithProcess {
		return nil
	}
	if b.cfg.Ephemeral {
		return record.write(b.dir)
	}
	if last, _ := readRunRecord(b.dir); last != record {
		_ = record.write(b.dir) // a full disk must not keep the broker from starting
	}
	return b.checkSandboxesAreKnown(ctx)
}

func (b *Broker) vault() *vault.Vault { return (*vault.Vault)(b.keys.vault.Seed()) }

// onClose adds a step to [Broker.Close], which takes them in reverse order.
func (b *Broker) onClose(undo func() error) { b.closers = append(b.closers, undo) }

// whenClosing is onClose for a step that cannot fail.
func (b *Broker) whenClosing(undo func()) {
	b.onClose(func() error {
		undo()
		return nil
	})
}

// URL returns where the API listens, or "" if it does not.
func (b *Broker) URL() string { return b.url }

// AdminTokenPath returns the file that a broker that listens writes the first token into.
func (b *Broker) AdminTokenPath() string {
	if b.cfg.Ephemeral { // its token is of no use to the other brokers in its DataDir
		return filepath.Join(b.dir, adminTokenFile)
	}
	return filepath.Join(b.cfg.KeysDir, adminTokenFile)
}

// Runtime describes what runs the broker's sandboxes.
func (b *Broker) Runtime() runtime.Info { return b.sandboxes.Runtime() }

// Client returns a client that reaches the broker within this process, as its service administrator.
func (b *Broker) Client() *client.Client { return b.client }

// ReloadPolicy loads the policy and its shadow now. If one is broken, the last good one stays.
func (b *Broker) ReloadPolicy(ctx context.Context) error {
	return errors.Join(b.workbench.Reload(ctx), b.workbench.ReloadShadow(ctx))
}

// Expelled is closed if the broker is a replica that the others have taken for dead. It then refuses all work, and
// must be closed. Another can be opened in its place.
func (b *Broker) Expelled() <-chan struct{} { return b.state.Fenced() }

// Shutdown is [Broker.Close], but open requests are cut as soon as ctx ends. It always clears up before it returns.
func (b *Broker) Shutdown(ctx context.Context) error {
	stop := context.AfterFunc(ctx, b.hurry)
	defer stop()
	return b.Close()
}

// Close stops the broker. Unless it is ephemeral, its sandboxes and their commands run on until their lease ends or
// another broker takes them over.
func (b *Broker) Close() (err error) {
	b.closing.Do(func() {
		for _, undo := range slices.Backward(b.closers) {
			err = errors.Join(err, undo())
		}
	})
	return err
}
