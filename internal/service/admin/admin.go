// Package admin is the service for what concerns the broker itself: its status and its audit log.
package admin

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/domain/version"
	"github.com/remit-exec/remit/internal/service/session"
	"github.com/remit-exec/remit/internal/state/alert"
	"github.com/remit-exec/remit/policies"
	"github.com/remit-exec/remit/runtime"
)

// Guard asks policy what a caller may do.
type Guard interface {
	Authorize(ctx context.Context, p guard.Principal, r guard.Request) error
	Watch(ctx context.Context, p guard.Principal, r guard.Request) (_ context.Context, stop func())
}

// Audit reads the audit log.
type Audit interface {
	List(ctx context.Context, in scope.Scope, q client.AuditQuery) (*client.AuditPage, error)
	Count(ctx context.Context, in scope.Scope, q client.AuditQuery, intervals int) (*client.AuditCounts, error)
	Earliest(ctx context.Context, in scope.Scope, q client.AuditQuery) (time.Time, error)
	WaitingSince(ctx context.Context, follower string) (time.Time, error)
	Traffic(ctx context.Context, in scope.Scope, q client.AuditQuery) (*client.Traffic, error)
	Tail(ctx context.Context, in scope.Scope, q client.AuditQuery, afterID string, each func([]client.AuditRecord) error) error
	Export(ctx context.Context, org string, since time.Time, each func(client.AuditLine) error) error
	Verify(ctx context.Context, org string, expect []string) (*client.AuditReport, error)
	Damage(ctx context.Context) ([]string, error)
}

// Catalog says what is configured.
type Catalog interface {
	Resolve(ctx context.Context, p guard.Principal, text string) (scope.Scope, error)
	RunModes(ctx context.Context) (bool, error)
}

// Config is what a [Service] works with.
type Config struct {
	Guard   Guard
	Audit   Audit
	Catalog Catalog
	Runtime func() runtime.Info
	// PolicyStatus describes the policy in force, and the shadow policy or nil.
	PolicyStatus func(guard.Principal) (client.PolicyStatus, *client.PolicyStatus)
	ReviewStatus func() client.ReviewStatus
	Webhooks     []alert.Settings
}

// Service serves the broker's status and its audit log.
type Service struct {
	guard        Guard
	audit        Audit
	catalog      Catalog
	runtime      func() runtime.Info
	policyStatus func(guard.Principal) (client.PolicyStatus, *client.PolicyStatus)
	reviewStatus func() client.ReviewStatus
	webhooks     []alert.Settings
}

// New returns a service.
func New(cfg Config) *Service {
	return &Service{
		guard:        cfg.Guard,
		audit:        cfg.Audit,
		catalog:      cfg.Catalog,
		runtime:      cfg.Runtime,
		policyStatus: cfg.PolicyStatus,
		reviewStatus: cfg.ReviewStatus,
		webhooks:     cfg.Webhooks,
	}
}

// Status describes the broker and the caller.
func (s *Service) Status(ctx context.Context, p guard.Principal) (*client.Status, error) {
	if err := s.guard.Authorize(ctx, p, guard.Request{Action: policies.StatusRead}); err != nil {
		return nil, err
	}
	runModes, err := s.catalog.RunModes(ctx)
	info := s.runtime()
	chain := s.reviewStatus()
	if p.Kind != client.PrincipalAdministrator {
		chain.Error = ""
		chain.Warning = ""
	}
	policy, shadow := s.policyStatus(p)
	return &client.Status{
		Version: version.String(), RunModes: runModes, Policy: policy, Shadow: shadow, Review: chain,
		Caller: client.Caller{Kind: p.Kind, Org: p.Org, Member: p.Member, Role: p.Role, Scope: string(p.Home())},
		Runtime: client.RuntimeStatus{
			Name:         info.Name,
			Version:      info.Version,
			DefaultImage: info.DefaultImage,
			Warnings:     session.Warnings(info),
		},
	}, err
}

// readAudit authorizes reading the log of a scope, whose org may have been deleted.
func (s *Service) readAudit(ctx context.Context, p guard.Principal, in string) (scope.Scope, error) {
	resolved, err := p.Resolve(in)
	if err != nil {
		return "", err
	}
	if _, err := s.catalog.Resolve(ctx, p, in); err != nil {
		// Asking after a misspelt org must not start a chain for it.
		page, listErr := s.audit.List(ctx, scope.Scope(resolved.Org()), client.AuditQuery{Limit: 1})
		if listErr != nil ||
			len(page.Records) == 0 {
			return "", err
		}
	}
	return resolved, s.guard.Authorize(ctx, p, guard.Request{Action: policies.AuditRead, Scope: resolved})
}

// readChains is readAudit for whole chains, which exist only for whole orgs.
func (s *Service) readChains(ctx context.Context, p guard.Principal, org string) (string, error) {
	if err := scope.CheckName(org); org != "" && err != nil {
		return "", fault.Invalid("%v", err)
	}
	in, err := s.readAudit(ctx, p, cmp.Or(org, p.Org))
	return in.Org(), err
}

// ListAudit returns one page of audit records.
func (s *Service) ListAudit(ctx context.Context, p guard.Principal, q client.AuditQuery) (*client.AuditPage, error) {
	in, err := s.readAudit(ctx, p, q.Scope)
	if err != nil {
		return nil, err
	}
	return s.audit.List(ctx, in, q)
}

// FollowAudit passes on new records until ctx ends, or p may no longer read them.
func (s *Service) FollowAudit(
	ctx context.Context, p guard.Principal, q client.AuditQuery, afterID string, each func([]client.AuditRecord) error,
) error {
	in, err := s.readAudit(ctx, p, q.Scope)
	if err != nil {
		return err
	}
	ctx, stop := s.guard.Watch(ctx, p, guard.Request{Action: policies.AuditRead, Scope: in})
	defer stop()
	return s.audit.Tail(ctx, in, q, afterID, each)
}

// AuditTraffic sums up connections by their hosts.
func (s *Service) AuditTraffic(ctx context.Context, p guard.Principal, q client.AuditQuery) (*client.Traffic, error) {
	in, err := s.readAudit(ctx, p, q.Scope)
	if err != nil {
		return nil, err
	}
	return s.audit.Traffic(ctx, in, q)
}

// CountAudit counts decisions over time.
func (s *Service) CountAudit(
	ctx context.Context, p guard.Principal, q client.AuditQuery, intervals int,
) (*client.AuditCounts, error) {
	in, err := s.readAudit(ctx, p, q.Scope)
	if err != nil {
		return nil, err
	}
	return s.audit.Count(ctx, in, q, intervals)
}

// CountAllAudit is [Service.CountAudit] for a query whose times are left open as they are in a listing.
func (s *Service) CountAllAudit(ctx context.Context, p guard.Principal, q client.AuditQuery, intervals int) (*client.AuditCounts, error) {
	in, err := s.readAudit(ctx, p, q.Scope)
	if err == nil && q.Since.IsZero() {
		q.Since, err = s.audit.Earliest(ctx, in, q)
	}
	if err != nil {
		return nil, err
	}
	return s.audit.Count(ctx, in, q, intervals)
}

// ExportAudit passes the chains of an org, or of all that p may see, to each.
func (s *Service) ExportAudit(
	ctx context.Context, p guard.Principal, org string, since time.Time, each func(client.AuditLine) error,
) error {
	org, err := s.readChains(ctx, p, org)
	if err != nil {
		return err
	}
	ctx, stop := s.guard.Watch(ctx, p, guard.Request{Action: policies.AuditRead, Scope: scope.Scope(org)})
	defer stop()
	return s.audit.Export(ctx, org, since, each)
}

// VerifyAudit checks the chains of an org, or of all that p may see. For the service administrator it first checks the
// whole database, which is work that no org may cause.
func (s *Service) VerifyAudit(
	ctx context.Context, p guard.Principal, org string, expect []string,
) (*client.AuditReport, error) {
	org, err := s.readChains(ctx, p, org)
	// Damage can keep the decision to allow this from being recorded. The administrator must still learn where it is.
	if p.Kind == client.PrincipalAdministrator && (err == nil || errors.Is(err, fault.ErrDamaged)) {
		err = cmp.Or(s.checkDatabase(ctx), err)
	}
	if err != nil {
		return nil, err
	}
	return s.audit.Verify(ctx, org, expect)
}

func (s *Service) checkDatabase(ctx context.Context) error {
	damage, err := s.audit.Damage(ctx)
	if err != nil || len(damage) == 0 {
		return err
	}
	return fault.New(client.CodeDatabaseDamaged, "%v: %s", fault.ErrDamaged, strings.Join(damage, "; "))
}
