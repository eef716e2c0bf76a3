package approval

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/ids"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/policies"
)

const pageSize = 100

// List returns one page of approvals.
func (s *Service) List(ctx context.Context, p guard.Principal, q client.ApprovalQuery) (*client.ApprovalPage, error) {
	in, err := s.resolve(ctx, p, q.Scope)
	if err != nil {
		return nil, err
	}
	if err := s.guard.Authorize(ctx, p, guard.Request{Action: policies.ApprovalRead, Scope: in}); err != nil {
		return nil, err
	}
	filter := store.ApprovalFilter{In: in, Pending: q.Waiting, Before: q.Cursor}
	if !q.All || q.Waiting {
		filter.LiveAt = store.Now()
	}
	rows, err := s.store.Approvals(ctx, filter, pageSize)
	if err != nil {
		return nil, err
	}
	page := &client.ApprovalPage{Approvals: []client.Approval{}}
	for _, row := range rows.Rows {
		page.Approvals = append(page.Approvals, *view(row))
	}
	if rows.More {
		page.Next = rows.Last().ID
	}
	return page, nil
}

// Get returns an approval, or for a decision's id the one that came of it, or else that approving it would make.
func (s *Service) Get(ctx context.Context, p guard.Principal, id string) (*client.Approval, error) {
	a, err := s.lookUp(ctx, p, id)
	if err != nil {
		return nil, err
	}
	request := guard.Request{Action: policies.ApprovalRead, Scope: scope.Scope(a.Scope), Target: id}
	if err := s.guard.Authorize(ctx, p, request); err != nil {
		return nil, err
	}
	return view(a), nil
}

// lookUp returns an approval that p may know of, by its own id or by a decision's.
func (s *Service) lookUp(ctx context.Context, p guard.Principal, id string) (store.Approval, error) {
	if strings.HasPrefix(id, string(ids.Decision)+"_") {
		return s.forDecision(ctx, p, id)
	}
	return s.findFor(ctx, p, id)
}

// findFor returns an approval that p may know of.
func (s *Service) findFor(ctx context.Context, p guard.Principal, id string) (store.Approval, error) {
	a, err := s.find(ctx, id)
	if err == nil && !p.Reaches(scope.Scope(a.Scope)) {
		return store.Approval{}, fault.NotFound("approval", id)
	}
	return a, err
}

// Answer approves or denies a question. It also lifts a refusal by its decision's id.
func (s *Service) Answer(
	ctx context.Context, p guard.Principal, id string, verdict client.Verdict, answer client.Answer,
) (*client.Approval, error) {
	if verdict == client.VerdictAllow {
		return s.act(ctx, p, id, verdict, answer, s.approve)
	}
	return s.act(ctx, p, id, verdict, answer, s.deny)
}

// Revoke takes back an approval that still stands.
func (s *Service) Revoke(ctx context.Context, p guard.Principal, id string, answer client.Answer) (*client.Approval, error) {
	return s.act(ctx, p, id, client.VerdictDeny, answer, revoke)
}

// DenyOrRevoke makes sure that nothing more runs by an approval, whether or not it has been given yet.
func (s *Service) DenyOrRevoke(ctx context.Context, p guard.Principal, id string, answer client.Answer) (*client.Approval, error) {
	end := func(a *store.Approval, answer client.Answer) (client.ApprovalStep, error) {
		if a.State == client.ApprovalApproved {
			return revoke(a, answer)
		}
		return s.deny(a, answer)
	}
	a, err := s.act(ctx, p, id, client.VerdictDeny, answer, end)
	if err == nil && a.State == client.ApprovalRevoked {
		s.announce(client.EventApprovalDenied, *a) // by which alone a receiver written for the first release learns of it
	}
	return a, err
}

// May reports whether policy would let p give an answer.
func (s *Service) May(ctx context.Context, p guard.Principal, a client.Approval, verdict client.Verdict) bool {
	return s.guard.May(ctx, p, requestToAnswer(a, verdict))
}

func requestToAnswer(a client.Approval, verdict client.Verdict) guard.Request {
	request := guard.Request{
		Action:    policies.ApprovalDeny,
		Scope:     scope.Scope(a.Scope),
		SessionID: a.SessionID,
		Target:    cmp.Or(a.ID, a.DecisionID),
		Approval:  &policies.Approval{Kind: string(a.Subject.Kind), Code: string(a.Code)},
	}
	if device := a.Subject.Device; device != nil {
		request.Approval.Device = device.Name
		request.Approval.DeviceOwner = scope.Scope(device.Scope).Member()
	}
	if verdict == client.VerdictAllow {
		request.Action = policies.ApprovalApprove
	}
	return request
}

// action changes an approval as a person has asked, and returns the step for its history.
type action func(*store.Approval, client.Answer) (client.ApprovalStep, error)

// act carries out a person's action, if policy lets them give its verdict.
func (s *Service) act(
	ctx context.Context, p guard.Principal, id string, verdict client.Verdict, answer client.Answer, do action,
) (changed *client.Approval, _ error) {
	read := func() (store.Approval, error) { return s.lookUp(ctx, p, id) }
	a, err := read()
	if err != nil {
		return nil, err
	}
	b := s.audit.Begin()
	defer b.Close(ctx)
	if err := s.guard.Check(ctx, b, p, requestToAnswer(a.Approval, verdict)); err != nil {
		return nil, err
	}
	longest := s.settings().MaxGrant
	if answer.For < 0 || answer.For > longest || (answer.For != 0 && verdict != client.VerdictAllow) {
		return nil, fault.Invalid("only an approval takes a duration, of at most %s", longest)
	}
	if err := s.withdrawIfSessionStopped(ctx, a); err != nil {
		return nil, err
	}
	err = s.update(read, func(a store.Approval) error {
		a.History = historyOf(a)
		step, err := do(&a, answer)
		if err != nil {
			return err
		}
		step.By = p.String()
		step.Note = answer.Note
		a = addStep(a, step)
		var check func(store.Tx) error
		if a.ID == "" {
			a.ID = ids.New(ids.Approval)
			check = func(tx store.Tx) error { return checkNotLifted(ctx, tx, a) }
		}
		if step.Type != client.EventApprovalRevoked {
			a.AnsweredBy = step.By
			a.Note = answer.Note
		}
		changed = view(a)
		return s.commit(ctx, b, a, check)
	})
	if err != nil {
		return nil, err
	}
	return changed, nil
}

func (s *Service) approve(a *store.Approval, answer client.Answer) (client.ApprovalStep, error) {
	step := client.ApprovalStep{Type: client.EventApprovalApproved}
	if stateOf(*a) != client.ApprovalPending {
		return step, errClosed(*a)
	}
	a.State = client.ApprovalApproved
	a.Once = answer.For == 0
	a.ExpiresAt = store.Now().Add(time.Duration(cmp.Or(answer.For, s.settings().Timeout)))
	if !a.Once {
		step.Until = new(a.ExpiresAt)
	}
	return step, nil
}

func (s *Service) deny(a *store.Approval, _ client.Answer) (client.ApprovalStep, error) {
	step := client.ApprovalStep{Type: client.EventApprovalDenied}
	if stateOf(*a) != client.ApprovalPending {
		return step, errClosed(*a)
	}
	a.State = client.ApprovalDenied
	a.ExpiresAt = store.Now().Add(time.Duration(s.settings().Timeout))
	return step, nil
}

func revoke(a *store.Approval, _ client.Answer) (client.ApprovalStep, error) {
	step := client.ApprovalStep{Type: client.EventApprovalRevoked}
	switch stateOf(*a) {
	case client.ApprovalApproved:
	case client.ApprovalPending:
		problem := fault.New(client.CodeApprovalClosed, "nobody has approved that, so there is nothing to take back")
		return step, fault.WithHint(problem, "Deny it instead.")
	default:
		return step, errClosed(*a)
	}
	a.State = client.ApprovalRevoked
	a.ExpiresAt = store.Now()
	return step, nil
}

func errClosed(a store.Approval) error {
	shown := view(a)
	return fault.New(client.CodeApprovalClosed, "that was already %s (%s is %s)", shown.Story, a.ID, shown.State)
}
