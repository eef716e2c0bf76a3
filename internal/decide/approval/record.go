package approval

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/change"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
)

// maxSteps bounds the part of a history that requests can cause. A person's answer is always added.
const maxSteps = 50

// maxTries bounds how often a change begins again because another replica has changed the record.
const maxTries = 10

// find returns an approval as it is stored.
func (s *Service) find(ctx context.Context, id string) (store.Approval, error) {
	a, err := s.store.Approval(ctx, id)
	if errors.Is(err, store.ErrNotFound) {
		return a, fault.NotFound("approval", id)
	}
	return a, err
}

// stateOf returns an approval's state now. The stored one may not show yet that its time is up.
func stateOf(a store.Approval) client.ApprovalState {
	canExpire := a.State == client.ApprovalPending || a.State == client.ApprovalApproved
	if canExpire && !time.Now().Before(a.ExpiresAt) {
		return client.ApprovalExpired
	}
	return a.State
}

// StateOf returns the state of the approval with an id.
func (s *Service) StateOf(ctx context.Context, id string) (client.ApprovalState, error) {
	a, err := s.find(ctx, id)
	return stateOf(a), err
}

// view returns an approval as the API shows it.
func view(a store.Approval) *client.Approval {
	shown := a.Approval
	shown.State = stateOf(a)
	shown.History = historyOf(a)
	if shown.State != client.ApprovalPending {
		shown.Subject = shown.Subject.WithoutValues()
	}
	if shown.ID != "" {
		shown.Story = story(shown)
	}
	return &shown
}

func (s *Service) lockBinding(binding string) (unlock func()) {
	s.bindingLocks.Lock(binding)
	return func() { _ = s.bindingLocks.Unlock(binding) } // it fails only for a name that is not locked
}

// update calls modify with what read finds, under the lock of its binding, and again if another replica came between.
func (s *Service) update(read func() (store.Approval, error), modify func(store.Approval) error) error {
	a, err := read() // only the record says what its binding is
	if err != nil {
		return err
	}
	unlock := s.lockBinding(a.Binding)
	defer unlock()
	for range maxTries {
		a, err = read()
		if err == nil {
			err = modify(a)
		}
		if !errors.Is(err, store.ErrChanged) {
			return err
		}
	}
	return fault.New(client.CodeUnavailable, "others keep changing the approval %s", a.ID)
}

// updateByID is [Service.update] for the approval with an id.
func (s *Service) updateByID(ctx context.Context, id string, modify func(store.Approval) error) error {
	return s.update(func() (store.Approval, error) { return s.find(ctx, id) }, modify)
}

// addStep returns an approval with one more step in its history.
func addStep(a store.Approval, step client.ApprovalStep) store.Approval {
	step.Time = store.Now()
	a.History = append(historyOf(a), step)
	return a
}

// commit stores an approval whose last step is new, in one commit with b and with that step's audit record. Then it
// tells those who wait for it. check, unless it is nil, can still refuse in the transaction.
func (s *Service) commit(ctx context.Context, b *audit.Batch, a store.Approval, check func(store.Tx) error) error {
	step := a.History[len(a.History)-1]
	if a.State != client.ApprovalPending {
		a.Subject = a.Subject.WithoutValues()
	}
	auditStep(b, a, step)
	err := b.Commit(ctx, func(tx store.Tx) error {
		if check != nil {
			if err := check(tx); err != nil {
				return err
			}
		}
		if err := tx.PutApproval(ctx, a); err != nil {
			return err
		}
		return tx.Announce(ctx, change.Approvals{})
	})
	if err != nil {
		return err
	}
	s.Wake()
	if step.Type != client.EventApprovalUsed && step.Type != client.EventApprovalOutdated {
		s.announce(step.Type, *view(a))
	}
	return nil
}

func auditStep(b *audit.Batch, a store.Approval, step client.ApprovalStep) {
	entry := audit.Entry{
		Kind:         string(step.Type),
		Principal:    step.By,
		Scope:        scope.Scope(a.Scope),
		SessionID:    a.SessionID,
		Conversation: a.Conversation,
		Summary:      fmt.Sprintf("%s: %s", a.ID, plain.Cut(a.Subject.Action, 200)),
	}
	details := a.Approval
	details.Subject = details.Subject.WithoutValues()
	details.History = []client.ApprovalStep{step} // each earlier step has its own record
	if step.Type == client.EventApprovalExpired { // to the request this is a refusal, so it must be found among those
		entry.Verdict = client.VerdictDeny
		entry.Summary += fmt.Sprintf(": nobody answered in time [%s]", client.CodeApprovalExpired)
		details.Code = client.CodeApprovalExpired
	}
	audit.Add(b, entry, details)
}
