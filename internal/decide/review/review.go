// Package review is the chain that a command goes through: the rules, grants, what is known to be
// safe, the reviewers, and escalation. The first stage that decides ends it. A file call and a use of
// a connector go through the first two.
//
// A caller describes what it is about to do as a [Case] (cases.go, gatecases.go), and passes that to [Service.Decide] (chain.go). If
// the outcome names an approval, the caller awaits it, describes the case afresh, and has it decided once more.
package review

import (
	"context"
	"log/slog"
	"sync"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/approval"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/decide/reviewer"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/policies"
)

// Engine evaluates the rules.
type Engine interface {
	Command(ctx context.Context, input policies.CommandInput) (policies.Ruling, policies.Evaluation)
	File(ctx context.Context, input policies.FileInput) (policies.Ruling, policies.Evaluation)
	Connector(ctx context.Context, input policies.ConnectorInput) (policies.Ruling, policies.Evaluation)
	SQL(ctx context.Context, input policies.SQLInput) (policies.Ruling, policies.Evaluation)
}

// Guard asks policy what a caller may do.
type Guard interface {
	Check(ctx context.Context, b *audit.Batch, p guard.Principal, r guard.Request) error
	Authorize(ctx context.Context, p guard.Principal, r guard.Request) error
}

// Audit records each decision.
type Audit interface {
	Begin() *audit.Batch
}

// Approvals asks people, and has their grants.
type Approvals interface {
	Standing(ctx context.Context, binding, sessionID string) (store.Approval, error)
	Use(ctx context.Context, id string, by audit.Entry) (stands bool, _ error)
	Ask(ctx context.Context, b *audit.Batch, entry audit.Entry, req approval.Request, why client.Review) (string, error)
	Await(ctx context.Context, id string) error
	StateOf(ctx context.Context, id string) (client.ApprovalState, error)
	NoteOutdated(ctx context.Context, id, why string) error
	ExpectNoRetry(ctx context.Context, sessionID string)
}

// Config is what a [Service] works with.
type Config struct {
	Engine    Engine
	Guard     Guard
	Audit     Audit
	Approvals Approvals
	Settings  *File
	// Resolve returns a scope that a caller has named, if its org exists.
	Resolve func(context.Context, guard.Principal, string) (scope.Scope, error)
	// CheckSpace returns a problem if the broker's disk is too full for new work.
	CheckSpace func() error
	// BindingKey keeps a binding from giving away the values of variables.
	BindingKey []byte
	// Unattended says that nobody can reach the broker to approve anything.
	Unattended bool
	// InPerson says that questions go straight to a person, who has no command with which to lift a refusal.
	InPerson bool
	Logger   *slog.Logger
}

// Service takes commands, file calls and uses of connectors through the chain.
type Service struct {
	engine     Engine
	guard      Guard
	audit      Audit
	approvals  Approvals
	settings   *File
	resolve    func(context.Context, guard.Principal, string) (scope.Scope, error)
	checkSpace func() error
	bindingKey []byte
	unattended bool
	inPerson   bool
	logger     *slog.Logger

	panel     reviewer.Panel
	life      context.Context //nolint:containedctx // Observing outlives the request.
	stop      context.CancelFunc
	observing chan struct{}

	mu        sync.Mutex
	observers sync.WaitGroup
}

// New returns a service.
func New(cfg Config) *Service {
	s := &Service{
		engine:     cfg.Engine,
		guard:      cfg.Guard,
		audit:      cfg.Audit,
		approvals:  cfg.Approvals,
		settings:   cfg.Settings,
		resolve:    cfg.Resolve,
		checkSpace: cfg.CheckSpace,
		bindingKey: cfg.BindingKey,
		unattended: cfg.Unattended,
		inPerson:   cfg.InPerson,
		logger:     cfg.Logger,
		observing:  make(chan struct{}, maxObserved),
	}
	s.life, s.stop = context.WithCancel(context.Background())
	s.logSettingsWarning(s.life)
	return s
}

// Close cuts short what reviewers are observing.
func (s *Service) Close() {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.observers.Wait()
	s.panel.Close()
}

// AwaitApproval returns once the question of an [Outcome] has been answered. The case must then be decided again.
func (s *Service) AwaitApproval(ctx context.Context, id string) error {
	return s.approvals.Await(ctx, id)
}

// ExpectNoRetry says that a command of a session was killed, so that no question stays open for its connections.
func (s *Service) ExpectNoRetry(ctx context.Context, sessionID string) {
	s.approvals.ExpectNoRetry(ctx, sessionID)
}
