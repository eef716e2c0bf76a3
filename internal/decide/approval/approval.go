// Package approval keeps the questions that wait for a person, and their answers.
//
// A question, a grant and a denial are one record at different times, and its history only grows. The record has a
// binding, which is a digest of all that it is for. A question belongs to the session that asked it, and a single approval
// to that session's conversation. A grant for a period, a denial, and the approval of a hook's decision hold for every
// request with the binding.
//
// # Lifecycle
//
//		pending  -> approved | denied | expired | withdrawn
//		approved -> used | revoked | expired
//
//	 1. A review whose verdict is to ask calls [Service.Ask]. That opens a pending question, or joins the one that the
//	    session has open for the same binding, and tells the org's webhooks.
//	 2. The request waits in [Service.Await]. If nothing waits any more, the question is withdrawn (wait.go).
//	 3. A person approves or denies it, through [Service.Answer] or a signed webhook. If nobody does, it expires.
//	 4. The request is reviewed again, and finds the answer through [Service.Standing]. [Service.Use] spends an approval
//	    that was for one time. A grant stands until it expires, or until [Service.Revoke] takes it back.
//
// # Locks
//
// A binding's lock is held from reading its record until the change is stored. Only identical requests take the same
// one. It does not keep out other replicas, so a write replaces a record only if that is still as it was read.
// Service.mu comes after it, and is held only to read or change fields.
package approval

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/moby/locker"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/transport/outbound"
)

// Settings are the service administrator's.
type Settings struct {
	// Timeout is how long a question waits, and how long a single approval or a denial stands.
	Timeout  client.Duration `json:"timeout"`
	MaxGrant client.Duration `json:"maxGrant"`
	Webhooks []Webhook       `json:"webhooks"`
}

// Store keeps the records.
type Store interface {
	Approval(ctx context.Context, id string) (store.Approval, error)
	Approvals(ctx context.Context, f store.ApprovalFilter, limit int) (store.Page[store.Approval], error)
	ApprovalsOf(ctx context.Context, binding string, after time.Time) ([]store.Approval, error)
	Session(ctx context.Context, id string) (store.Session, error)
	LastTurn(ctx context.Context, sessionID string) (store.Turn, error)
	Write(ctx context.Context, change func(store.Tx) error) error
	pendingLister
}

// Audit records each change, and has the refusals that a person can lift.
type Audit interface {
	Begin() *audit.Batch
	List(ctx context.Context, in scope.Scope, q client.AuditQuery) (*client.AuditPage, error)
}

// Guard asks policy who may see and answer a question.
type Guard interface {
	Check(ctx context.Context, b *audit.Batch, p guard.Principal, r guard.Request) error
	Authorize(ctx context.Context, p guard.Principal, r guard.Request) error
	May(ctx context.Context, p guard.Principal, r guard.Request) bool
	WithRole(ctx context.Context, p guard.Principal) (guard.Principal, error)
}

// Config is what a [Service] works with.
type Config struct {
	Store Store
	Audit Audit
	Guard Guard
	// Settings returns those in force.
	Settings func() Settings
	// Resolve returns a scope that a caller has named, if its org exists.
	Resolve func(context.Context, guard.Principal, string) (scope.Scope, error)
	Logger  *slog.Logger
}

// Service asks people, and keeps what they answer.
type Service struct {
	store    Store
	audit    Audit
	guard    Guard
	settings func() Settings
	resolve  func(context.Context, guard.Principal, string) (scope.Scope, error)
	logger   *slog.Logger

	bindingLocks *locker.Locker

	life       context.Context //nolint:containedctx // Deliveries outlive the requests that cause them.
	stop       context.CancelFunc
	clients    outbound.Clients
	deliveries sync.WaitGroup
	backlog    chan struct{}

	mu      sync.Mutex
	changed chan struct{}    // closed and replaced at each change to any record
	waits   map[string]*wait // by the question's id
}

// New returns a service, which announces again the questions that are still open.
func New(ctx context.Context, cfg Config) (*Service, error) {
	open, err := cfg.Store.PendingApprovals(ctx, "", store.Now())
	if err != nil {
		return nil, err
	}
	s := &Service{
		store:        cfg.Store,
		audit:        cfg.Audit,
		guard:        cfg.Guard,
		settings:     cfg.Settings,
		resolve:      cfg.Resolve,
		logger:       cfg.Logger,
		bindingLocks: locker.New(),
		backlog:      make(chan struct{}, maxBacklog),
		changed:      make(chan struct{}),
		waits:        map[string]*wait{},
	}
	s.life, s.stop = context.WithCancel(context.Background())
	for _, a := range open {
		s.announce(client.EventApprovalRequested, *view(a))
	}
	return s, nil
}

// Close gives up on the webhooks that have not been delivered.
func (s *Service) Close() {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.deliveries.Wait()
	s.clients.Close()
}

// MaxGrant returns the longest period that a person can approve something for.
func (s *Service) MaxGrant() client.Duration { return s.settings().MaxGrant }

// Wake has those who wait for an answer look again.
func (s *Service) Wake() {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.changed)
	s.changed = make(chan struct{})
}

// Forget deletes all within a scope that has been removed, so that no later scope of its name inherits a grant.
func (s *Service) Forget(ctx context.Context, in scope.Scope) {
	if err := s.store.Write(ctx, func(tx store.Tx) error { return tx.DeleteApprovals(ctx, in) }); err != nil {
		s.logger.ErrorContext(ctx, "cannot delete the approvals of a removed scope", "scope", in, "error", err)
	}
}
