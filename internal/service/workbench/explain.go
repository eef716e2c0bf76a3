package workbench

import (
	"cmp"
	"context"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/decide/replay"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/policies"
)

// Record returns one audit record.
func (s *Service) Record(ctx context.Context, p guard.Principal, id string) (client.AuditRecord, error) {
	page, err := s.audit.List(ctx, scope.Scope(p.Org), client.AuditQuery{ID: id, Limit: 1})
	if err != nil || id == "" || len(page.Records) == 0 {
		return client.AuditRecord{}, cmp.Or(err, error(fault.NotFound("record", id)))
	}
	record := page.Records[0]
	return record, s.guard.Authorize(ctx, p, guard.Request{
		Action: policies.AuditRead,
		Scope:  scope.Scope(record.Scope),
		Target: id,
	})
}

// Explain explains a recorded decision by the policy that made it.
func (s *Service) Explain(ctx context.Context, p guard.Principal, id string) (*client.Explanation, error) {
	record, err := s.Record(ctx, p, id)
	if err != nil {
		return nil, err
	}
	if record.Verdict == "" {
		return nil, fault.Invalid("%s is no decision", id)
	}
	r, err := replay.Read(record)
	if err != nil {
		return nil, err
	}
	was := r.Details
	e := &client.Explanation{
		Package:  was.Package,
		Revision: was.Revision,
		Input:    was.Input,
		Outcome:  string(record.Verdict),
		Rules:    []client.FiredRule{},
	}
	policy, err := s.revision(ctx, was.Revision)
	switch {
	case err != nil:
		return nil, err
	case record.Erased():
		e.Note = "Its details have been erased, as it is older than the audit log's retention."
	case was.Package == "":
		e.Note = "The broker decided this by itself, and no policy changes that."
	case policy == nil:
		e.Note = "The policy of that revision was not kept."
	default:
		e = replay.Explain(ctx, policy, was.Package, was.Input, record.Time, p.Kind == client.PrincipalAdministrator)
		e.Overruled = was.Overruled
		if was.Overruled {
			e.Note = "The broker refused this whatever a policy says."
		} else if string(e.Verdict) != was.Result.Verdict() {
			e.Note = "The same policy decides otherwise now: it goes by chance, or it ran out of time then."
		}
	}
	if was.Review.Stage != "" {
		e.Review = &was.Review
	}
	e.DecisionID = id
	e.Summary = r.Summary
	e.Verdict = record.Verdict
	approval, err := s.approvals.Behind(ctx, record)
	e.ApprovalID = approval.ID
	e.Answer = approval.Story
	return e, err
}

// WhatIf explains an input that somebody has made up, by the policy in force.
func (s *Service) WhatIf(ctx context.Context, p guard.Principal, req client.WhatIf) (*client.Explanation, error) {
	if err := s.guard.Authorize(ctx, p, guard.Request{Action: policies.PolicyExplain}); err != nil {
		return nil, err
	}
	input, err := policies.CompleteInput(req.Package, req.Input)
	if err != nil {
		return nil, fault.Invalid("%v", err)
	}
	return replay.Explain(ctx, s.engine.Policy(), req.Package, input, time.Time{}, true), nil
}
