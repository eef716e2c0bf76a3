package gate

import (
	"context"
	"crypto/ed25519"
	"log/slog"
	"sync"

	"golang.org/x/crypto/ssh"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/review"
	"github.com/remit-exec/remit/internal/domain/connector"
	"github.com/remit-exec/remit/internal/domain/hostport"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/gate/authority"
	"github.com/remit-exec/remit/internal/gate/dial"
	"github.com/remit-exec/remit/internal/gate/mint"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/policies"
)

// Guard asks policy about connections and grants.
type Guard interface {
	// Egress evaluates policy for a connection or a request. A backstop that is not nil overrules an allow. The
	// returned function adds the decision to a batch, and returns the refusal if it is one.
	Egress(
		ctx context.Context, input policies.EgressInput, backstop *policies.Denial,
	) (policies.EgressDecision, func(*audit.Batch, audit.Entry) *client.Problem)
	// EgressRuling is Egress for a review, which records the decision itself.
	EgressRuling(ctx context.Context, input policies.EgressInput, backstop *policies.Denial) (policies.Ruling, policies.Evaluation)
	// ReadsSQL reports whether policy has any rule about SQL.
	ReadsSQL() bool
	// Connector decides whether a session gets a connector, and adds the decision to b.
	Connector(ctx context.Context, b *audit.Batch, entry audit.Entry, input policies.ConnectorInput) *client.Problem
}

// Review decides each use of a connector's secret, and each connection that policy has a question about. Either may need a
// person's approval.
type Review interface {
	Use(ctx context.Context, entry audit.Entry, destination string, input policies.ConnectorInput) review.Case
	Egress(audit.Entry, policies.EgressInput, func(granted bool) (policies.Ruling, policies.Evaluation)) review.Case
	SQL(ctx context.Context, entry audit.Entry, destination, exact, shown string, input policies.SQLInput) review.Case
	Decide(ctx context.Context, b *audit.Batch, c review.Case) (review.Outcome, error)
	AwaitApproval(ctx context.Context, id string) error
}

// AuditLog starts batches of audit records, and sums up what connections have carried.
type AuditLog interface {
	Begin() *audit.Batch
	Traffic(ctx context.Context, in scope.Scope, q client.AuditQuery) (*client.Traffic, error)
}

// SpaceChecker returns an error while the broker's disk is too full for more audit records.
type SpaceChecker interface {
	Check() error
}

// KeyDeriver returns 32 secret bytes for a purpose. They are the same after a restart, and on every replica.
type KeyDeriver interface {
	Derive(purpose string) []byte
}

// Config is what [New] needs.
type Config struct {
	Guard  Guard
	Audit  AuditLog
	Review Review
	Space  SpaceChecker
	Vault  KeyDeriver
	// Reach returns what the catalog gives a scope now.
	Reach  func(context.Context, scope.Scope) (connector.Reach, error)
	Dialer *dial.Dialer
	// PublicAPI is where callers reach the broker, if it has such a name. No sandbox may connect to it.
	PublicAPI hostport.Endpoint
	// Trust holds certificates in PEM that sandboxes trust besides the gate's own.
	Trust string
	// AskAboutHosts tells policy that a person is at hand, to say whether a host that is not listed may be reached.
	AskAboutHosts bool
	Logger        *slog.Logger
}

// Gate serves the outgoing connections of every live session.
type Gate struct {
	guard         Guard
	audit         AuditLog
	review        Review
	space         SpaceChecker
	keys          KeyDeriver
	reach         func(context.Context, scope.Scope) (connector.Reach, error)
	dialer        *dial.Dialer
	publicAPI     hostport.Endpoint
	askAboutHosts bool
	logger        *slog.Logger
	mint          *mint.Mint
	handlers      map[client.ConnectorType]handler

	// authority and hostKey are the gate's identity towards sandboxes, in TLS and in SSH.
	authority *authority.Authority
	hostKey   ssh.Signer
	// extraTrust and systemRoots are certificates in PEM for sandboxes to trust.
	extraTrust  string
	systemRoots func() string
	// nssDatabase holds the authority and extraTrust as Chromium reads them.
	nssDatabase func() ([]byte, error)

	mu sync.Mutex
	// serving counts the connections whose closing records are still to come. It counts no more once the gate is closed.
	serving  sync.WaitGroup
	isClosed bool
	sessions map[*Session]struct{}
}

// New returns a gate with no sessions.
func New(cfg Config) (*Gate, error) {
	ca, err := authority.New(cfg.Vault.Derive("gate authority 1"))
	if err != nil {
		return nil, err
	}
	hostKey, err := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(cfg.Vault.Derive("gate host key 1")))
	if err != nil {
		return nil, err
	}
	return &Gate{
		guard:         cfg.Guard,
		audit:         cfg.Audit,
		review:        cfg.Review,
		space:         cfg.Space,
		keys:          cfg.Vault,
		reach:         cfg.Reach,
		dialer:        cfg.Dialer,
		publicAPI:     cfg.PublicAPI,
		askAboutHosts: cfg.AskAboutHosts,
		logger:        cfg.Logger,
		mint:          mint.New(),
		handlers:      handlers(),
		authority:     ca,
		hostKey:       hostKey,
		extraTrust:    cfg.Trust,
		systemRoots:   sync.OnceValue(layout.Roots),
		nssDatabase: sync.OnceValues(func() ([]byte, error) {
			return authority.NSSDatabase(context.Background(), ca.PEM()+cfg.Trust)
		}),
		sessions: map[*Session]struct{}{},
	}, nil
}

// everywhere is the scope that contains all others.
const everywhere scope.Scope = ""

// sessionsIn returns a list, so that its caller works on the sessions without holding the gate's lock.
func (g *Gate) sessionsIn(in scope.Scope) []*Session {
	g.mu.Lock()
	defer g.mu.Unlock()
	var found []*Session
	for s := range g.sessions {
		if in.Contains(s.scope) {
			found = append(found, s)
		}
	}
	return found
}

// Recheck decides again all that the sessions within a scope have and do, and cuts what is now refused.
func (g *Gate) Recheck(ctx context.Context, in scope.Scope) {
	for _, s := range g.sessionsIn(in) {
		s.recheck(ctx)
	}
}

// Expire cuts the connections whose grant has lapsed with time. Call it every few seconds.
func (g *Gate) Expire(ctx context.Context) {
	for _, s := range g.sessionsIn(everywhere) {
		s.expire(ctx)
	}
}

// CutAll cuts every connection, for a broker that can no longer tell which are allowed. The sessions stay open.
func (g *Gate) CutAll(why *client.Problem) {
	for _, s := range g.sessionsIn(everywhere) {
		s.loseTrack(why)
	}
}

// Close closes every session, and waits for the records of their connections.
func (g *Gate) Close() {
	for _, s := range g.sessionsIn(everywhere) {
		s.Close()
	}
	g.mu.Lock()
	g.isClosed = true
	g.mu.Unlock()
	g.serving.Wait()
}

// countServing has Close wait until done is called.
func (g *Gate) countServing() (done func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.isClosed {
		return func() {}
	}
	g.serving.Add(1)
	return g.serving.Done
}
