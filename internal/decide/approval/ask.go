package approval

import (
	"context"
	"errors"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/ids"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/lib/redact"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
)

// Bounds on open questions.
const maxPerSession, maxPerOrg = 32, 1000

// maxIntent is how much of a turn's intent a question holds.
const maxIntent = 1000

// Request is what a decision's audit record holds, so that a person can approve it later.
type Request struct {
	Binding string         `json:"binding"`
	Subject client.Subject `json:"subject"`
}

// Standing returns what counts for a session's request with a binding: an approval that serves it, or else its own
// question, or else a denial. If there is none, its id is empty. A hook's request has no session.
func (s *Service) Standing(ctx context.Context, binding, sessionID string) (store.Approval, error) {
	live, err := s.store.ApprovalsOf(ctx, binding, store.Now())
	if err != nil || len(live) == 0 {
		return store.Approval{}, err
	}
	conversation, err := s.conversationOf(ctx, sessionID)
	if err != nil {
		return store.Approval{}, err
	}
	var question, denial store.Approval
	for _, a := range live {
		isOwn := a.SessionID == sessionID || (conversation != "" && a.Conversation == conversation)
		switch {
		case a.State == client.ApprovalApproved && (isOwn || !a.Once || a.SessionID == ""):
			return a, nil
		case a.State == client.ApprovalPending && a.SessionID == sessionID:
			question = a
		case a.State == client.ApprovalDenied && denial.ID == "":
			denial = a
		}
	}
	if question.ID != "" {
		return question, nil
	}
	return denial, nil
}

func (s *Service) conversationOf(ctx context.Context, sessionID string) (string, error) {
	session, err := s.store.Session(ctx, sessionID)
	if errors.Is(err, store.ErrNotFound) {
		return "", nil
	}
	return session.Conversation, err
}

// Ask opens a question, or joins the one that the session has open for the same thing, and returns its id. It commits b.
func (s *Service) Ask(
	ctx context.Context, b *audit.Batch, entry audit.Entry, req Request, why client.Review,
) (string, error) {
	unlock := s.lockBinding(req.Binding)
	defer unlock()
	standing, err := s.Standing(ctx, req.Binding, entry.SessionID)
	if err != nil {
		return "", err
	}
	if standing.ID != "" { // if it has just been answered, waiting for it shows that
		return standing.ID, join(ctx, b, standing)
	}

	// Room is checked here so that a refused question leaves no record, and again in the transaction, where no other
	// question can come between.
	if err := checkRoom(ctx, s.store, entry); err != nil {
		return "", err
	}
	a, err := s.newQuestion(ctx, entry, req, why)
	if err == nil {
		err = s.addOpenTurn(ctx, &a)
	}
	if err != nil {
		return "", err
	}
	a.ID = ids.New(ids.Approval)
	a = addStep(a, client.ApprovalStep{Type: client.EventApprovalRequested, By: entry.Principal})
	return a.ID, s.commit(ctx, b, a, func(tx store.Tx) error { return checkRoom(ctx, tx, entry) })
}

// addOpenTurn notes on a question for whom its session is working, and at what.
func (s *Service) addOpenTurn(ctx context.Context, a *store.Approval) error {
	turn, err := s.store.LastTurn(ctx, a.SessionID)
	if errors.Is(err, store.ErrNotFound) || turn.End.Ended() {
		return nil
	}
	a.Actor = turn.Asker.Actor
	a.Intent = plain.Cut(redact.Command(turn.Intent), maxIntent)
	return err
}

// join counts one more request for an approval, and commits b.
func join(ctx context.Context, b *audit.Batch, a store.Approval) error {
	a.Requests++
	err := b.Commit(ctx, func(tx store.Tx) error { return tx.PutApproval(ctx, a) })
	if errors.Is(err, store.ErrChanged) { // another replica has had the answer, so the count no longer matters
		return b.Commit(ctx, nil)
	}
	return err
}

// pendingLister is the store, or a transaction.
type pendingLister interface {
	PendingApprovals(ctx context.Context, in scope.Scope, now time.Time) ([]store.Approval, error)
}

// checkRoom returns why an entry's session or org can have no further question, or nil.
func checkRoom(ctx context.Context, from pendingLister, entry audit.Entry) error {
	open, err := from.PendingApprovals(ctx, scope.Scope(entry.Scope.Org()), store.Now())
	if err != nil {
		return err
	}
	ofSession := 0
	for _, a := range open {
		if a.SessionID == entry.SessionID {
			ofSession++
		}
	}
	if ofSession >= maxPerSession || len(open) >= maxPerOrg {
		return fault.New(client.CodeTooManyApprovals, "%d of this session's approvals are open, and %d of the org's",
			ofSession, len(open))
	}
	return nil
}

// newQuestion returns a pending question that has no id yet.
func (s *Service) newQuestion(ctx context.Context, asker audit.Entry, req Request, why client.Review) (store.Approval, error) {
	now := store.Now()
	conversation, err := s.conversationOf(ctx, asker.SessionID)
	return store.Approval{Binding: req.Binding, Approval: client.Approval{
		Scope:        string(asker.Scope),
		SessionID:    asker.SessionID,
		Conversation: conversation,
		AskedBy:      asker.Principal,
		State:        client.ApprovalPending,
		Subject:      req.Subject,
		Requests:     1,
		Code:         why.Code,
		Reason:       why.Reason,
		DecisionID:   why.DecisionID,
		CreatedAt:    now,
		ExpiresAt:    now.Add(time.Duration(s.settings().Timeout)),
	}}, err
}

// Use reports whether an approval still stands for a request, and notes that use. It spends one that is for one time.
func (s *Service) Use(ctx context.Context, id string, by audit.Entry) (stands bool, _ error) {
	err := s.updateByID(ctx, id, func(a store.Approval) error {
		stands = stateOf(a) == client.ApprovalApproved
		if !stands {
			return nil
		}
		a.Uses++
		if len(a.History) < maxSteps || a.Once {
			a = addStep(a, client.ApprovalStep{Type: client.EventApprovalUsed, By: by.Principal, SessionID: by.SessionID})
		}
		if !a.Once { // the decision that a grant allows names it, so that use needs no record of its own
			return s.store.Write(ctx, func(tx store.Tx) error { return tx.PutApproval(ctx, a) })
		}
		a.State = client.ApprovalUsed
		return s.commit(ctx, s.audit.Begin(), a, nil)
	})
	return stands && err == nil, err
}

// NoteOutdated adds to an approval's history that a request which had waited for it was refused all the same.
func (s *Service) NoteOutdated(ctx context.Context, id, why string) error {
	return s.updateByID(ctx, id, func(a store.Approval) error {
		if a.State != client.ApprovalApproved || len(a.History) >= maxSteps {
			return nil
		}
		a = addStep(a, client.ApprovalStep{Type: client.EventApprovalOutdated, By: audit.Broker, Note: plain.Cut(why, 200)})
		return s.commit(ctx, s.audit.Begin(), a, nil)
	})
}
