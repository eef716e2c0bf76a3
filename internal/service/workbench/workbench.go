// Package workbench is the service for a broker's policy: loading it, explaining its decisions, and
// trying another in its shadow.
package workbench

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/change"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/policies"
)

// Guard asks policy what a caller may do.
type Guard interface {
	Authorize(ctx context.Context, p guard.Principal, r guard.Request) error
}

// Audit has the decisions to explain, and records each change of policy.
type Audit interface {
	Begin() *audit.Batch
	List(ctx context.Context, in scope.Scope, q client.AuditQuery) (*client.AuditPage, error)
	Wrote(r client.AuditRecord) bool
}

// Records keeps each policy that has been in force, beside the audit log.
type Records interface {
	Policy(ctx context.Context, revision string) ([]byte, error)
	Write(ctx context.Context, change func(store.Tx) error) error
}

// Approvals knows what people have made of decisions.
type Approvals interface {
	Behind(ctx context.Context, record client.AuditRecord) (client.Approval, error)
}

// Config is what a [Service] works with.
type Config struct {
	Engine *policies.Engine
	// Shadow is nil unless there is a shadow policy.
	Shadow    *policies.Engine
	Guard     Guard
	Audit     Audit
	Records   Records
	Approvals Approvals
	Changes   change.Publisher
	Logger    *slog.Logger
}

// Service loads policies, and explains their decisions.
type Service struct {
	engine    *policies.Engine
	shadow    *policies.Engine
	guard     Guard
	audit     Audit
	records   Records
	approvals Approvals
	changes   change.Publisher
	logger    *slog.Logger

	// reloading is held from loading a policy until it is in force everywhere in this broker.
	reloading sync.Mutex
	// restoring is held while an earlier policy is compiled, and restored is the last of those.
	restoring sync.Mutex
	restored  *policies.Policy
}

// New returns a service.
func New(cfg Config) *Service {
	return &Service{
		engine:    cfg.Engine,
		shadow:    cfg.Shadow,
		guard:     cfg.Guard,
		audit:     cfg.Audit,
		records:   cfg.Records,
		approvals: cfg.Approvals,
		changes:   cfg.Changes,
		logger:    cfg.Logger,
	}
}

// Status describes the policy in force, and the shadow policy or nil.
func (s *Service) Status(p guard.Principal) (policy client.PolicyStatus, shadow *client.PolicyStatus) {
	describe := func(current policies.Status) client.PolicyStatus {
		status := client.PolicyStatus{Revision: current.Revision, LoadedAt: current.LoadedAt}
		if current.Err != nil && p.Kind == client.PrincipalAdministrator {
			status.Error = current.Err.Error()
		}
		return status
	}
	if s.shadow != nil {
		shadow = new(describe(s.shadow.Status()))
	}
	return describe(s.engine.Status()), shadow
}

// RequestReload reloads the policies for a caller.
func (s *Service) RequestReload(ctx context.Context, p guard.Principal) (*client.PolicyStatus, error) {
	err := s.guard.Authorize(ctx, p, guard.Request{Action: policies.PolicyReload})
	if err == nil {
		err = cmp.Or(s.Reload(ctx), s.ReloadShadow(ctx))
	}
	status, _ := s.Status(p)
	return &status, err
}

// Reload loads the policy from its source.
func (s *Service) Reload(ctx context.Context) error {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	changed, err := s.engine.Reload(ctx)
	status := s.engine.Status()
	if err != nil {
		s.logger.ErrorContext(ctx, "the policy is broken, so the last good one stays", "revision", status.Revision,
			"error", err)
		err = fault.New(client.CodePolicyInvalid, "%v", err)
	}
	if !changed {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	s.logger.InfoContext(ctx, "policy reloaded", "revision", status.Revision)
	b := s.audit.Begin()
	b.Note(audit.Entry{Kind: "policy.loaded", Principal: audit.Broker, Summary: "revision " + status.Revision})
	err = cmp.Or(err, b.Commit(ctx, func(tx store.Tx) error {
		return tx.Announce(ctx, change.PeerPolicy{Revision: status.Revision})
	}), s.Keep(ctx))
	// Whatever the new policy denies stops at once.
	finish := s.changes.Publish(ctx, change.Policy{})
	finish()
	return err
}

// Keep stores the policy in force, so that its decisions can be explained when it no longer is.
func (s *Service) Keep(ctx context.Context) error {
	p := s.engine.Policy()
	if _, err := s.records.Policy(ctx, p.Revision()); !errors.Is(err, store.ErrNotFound) {
		return err
	}
	archive, err := p.Archive()
	if err != nil {
		return err
	}
	return s.records.Write(ctx, func(tx store.Tx) error { return tx.InsertPolicy(ctx, p.Revision(), archive) })
}

// revision returns a policy that has been in force, or nil if it was not kept.
func (s *Service) revision(ctx context.Context, revision string) (*policies.Policy, error) {
	if p := s.engine.Policy(); p.Revision() == revision {
		return p, nil
	}
	s.restoring.Lock()
	defer s.restoring.Unlock()
	if s.restored != nil && s.restored.Revision() == revision {
		return s.restored, nil
	}
	archive, err := s.records.Policy(ctx, revision)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil //nolint:nilnil // It was not kept.
	}
	if err == nil {
		s.restored, err = policies.Restore(ctx, archive)
	}
	return s.restored, err
}
