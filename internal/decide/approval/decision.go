package approval

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
)

// decision is what a decision's audit record says about approvals.
type decision struct {
	Review client.Review `json:"review"`
	// Request is nil unless a person can lift the decision.
	Request *Request `json:"request"`
	// ID is the approval's, in the record of a question's expiry.
	ID string `json:"id"`
}

func decisionOf(record client.AuditRecord) (decision, error) {
	var payload struct {
		Details decision `json:"details"`
	}
	err := json.Unmarshal(record.Payload, &payload)
	if !strings.HasPrefix(record.Kind, "approval.") {
		payload.Details.ID = ""
	}
	return payload.Details, err
}

// Behind returns the approval that a decision asked for, was lifted by or went by. If there is none, its id is empty.
// It authorizes nothing.
func (s *Service) Behind(ctx context.Context, record client.AuditRecord) (client.Approval, error) {
	d, err := decisionOf(record)
	if err != nil {
		return client.Approval{}, err
	}
	a, err := s.madeOf(ctx, record, d)
	if id := cmp.Or(d.Review.GrantID, d.Review.DenialID, d.ID); err == nil && a.ID == "" && id != "" {
		a, err = s.find(ctx, id)
	}
	if client.CodeOf(err) == client.CodeNotFound { // it is older than approvals are kept
		return client.Approval{}, nil
	}
	return *view(a), err
}

// madeOf returns the latest approval that has come of a decision: the question that it opened or joined, or its lifting.
func (s *Service) madeOf(ctx context.Context, record client.AuditRecord, d decision) (latest store.Approval, _ error) {
	if d.Request == nil {
		return latest, nil
	}
	all, err := s.store.ApprovalsOf(ctx, d.Request.Binding, time.Time{})
	for _, a := range all {
		wasJoined := record.Verdict == client.VerdictAsk && a.SessionID == record.SessionID && wasOpenAt(a, record.Time)
		if (a.DecisionID == record.ID || wasJoined) && a.ID > latest.ID {
			latest = a
		}
	}
	return latest, err
}

// wasOpenAt reports whether an approval was a question at a time.
func wasOpenAt(a store.Approval, at time.Time) bool {
	if len(a.History) == 0 || a.History[0].Type != client.EventApprovalRequested || at.Before(a.CreatedAt) {
		return false
	}
	if len(a.History) == 1 {
		return at.Before(a.ExpiresAt)
	}
	return at.Before(a.History[1].Time)
}

// forDecision returns what an answer to a decision is about. That is the approval which has come of the decision, so
// that a decision is lifted only once. If there is none, or only a denial or an expiry, it is a question with no id, which is
// stored only if it is answered.
func (s *Service) forDecision(ctx context.Context, p guard.Principal, id string) (store.Approval, error) {
	page, err := s.audit.List(ctx, scope.Scope(p.Org), client.AuditQuery{ID: id, Limit: 1})
	if err != nil {
		return store.Approval{}, err
	}
	if len(page.Records) == 0 {
		return store.Approval{}, fault.NotFound("decision", id)
	}
	record := page.Records[0]
	d, err := decisionOf(record)
	switch {
	case err != nil:
		return store.Approval{}, err
	case d.ID != "":
		return s.find(ctx, d.ID)
	case d.Request == nil:
		problem := fault.New(client.CodeApprovalClosed, "the decision %s is not one that a person can lift", id)
		return store.Approval{}, fault.WithHint(problem, "Only a change to the policy alters it.")
	}
	made, err := s.madeOf(ctx, record, d)
	if state := stateOf(made); err != nil || (made.ID != "" && state != client.ApprovalDenied && state != client.ApprovalExpired) {
		return made, err
	}
	standing, err := s.Standing(ctx, d.Request.Binding, record.SessionID)
	if err != nil || (standing.ID != "" && standing.State != client.ApprovalDenied) {
		return standing, err
	}
	d.Review.DecisionID = id
	asker := audit.Entry{Principal: record.Principal, Scope: scope.Scope(record.Scope), SessionID: record.SessionID}
	a, err := s.newQuestion(ctx, asker, *d.Request, d.Review)
	a.Actor = record.Subject().Actor
	return a, err
}

// checkNotLifted returns [store.ErrChanged] if another replica has just lifted the decision that a new approval is for.
func checkNotLifted(ctx context.Context, tx store.Tx, lift store.Approval) error {
	if err := tx.Exclude(ctx, "approval "+lift.Binding); err != nil {
		return err
	}
	live, err := tx.ApprovalsOf(ctx, lift.Binding, store.Now())
	for _, a := range live {
		if a.DecisionID == lift.DecisionID && (a.State == client.ApprovalApproved || a.State == client.ApprovalUsed) {
			return store.ErrChanged
		}
	}
	return err
}
