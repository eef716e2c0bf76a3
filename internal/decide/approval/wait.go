package approval

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
)

// A question closes when nothing waits for it any more. For a command or a file call that is when its last request has
// gone. A network client usually times out long before a person answers, and tries again. So its question stays for that
// next try, until a command of the session is killed, or the session stops.

const (
	// rejoinWithin is how long the requests that have outlived a broker get to wait for their questions again.
	rejoinWithin = 30 * time.Second
	// closeWithin bounds the closing of a question whose request has gone.
	closeWithin = 10 * time.Second
	// recordExpiryWithin is how long after its time an expiry is still recorded.
	recordExpiryWithin = 10 * time.Minute
)

// Why a question is withdrawn.
const (
	requestGone   = "nothing waits for it any more"
	sessionEnded  = "its session has ended"
	processesGone = "its session's processes are gone"
	grantCovers   = "a grant covers it"
)

// wait is what this broker knows of who waits for a question.
type wait struct {
	sessionID string
	requests  int
	// awaitsRetry keeps the question open while it has no request.
	awaitsRetry bool
	// emptySince is when it was first seen with no request.
	emptySince time.Time
}

// waitFor returns the wait for a question. Service.mu is held.
func (s *Service) waitFor(a store.Approval) *wait {
	if s.waits[a.ID] == nil {
		isConnection := a.Subject.Kind != client.SubjectCommand && a.Subject.Kind != client.SubjectFile
		s.waits[a.ID] = &wait{sessionID: a.SessionID, awaitsRetry: isConnection, emptySince: time.Now()}
	}
	return s.waits[a.ID]
}

// Await returns once a question has been answered, or is covered by a grant. The request must then be decided again,
// which finds the answer. If no answer comes in time, Await returns that problem.
func (s *Service) Await(ctx context.Context, id string) error {
	// A request that has gone already must still close its question.
	a, err := s.find(context.WithoutCancel(ctx), id)
	if err != nil {
		return err
	}
	s.mu.Lock()
	w := s.waitFor(a)
	w.requests++
	s.mu.Unlock()

	err = s.awaitAnswer(ctx, id)

	s.mu.Lock()
	w.requests--
	w.emptySince = time.Now()
	wasLast := w.requests == 0 && !w.awaitsRetry
	s.mu.Unlock()
	// A command outlives its broker, and waits again under the next.
	if wasLast && ctx.Err() != nil && !errors.Is(context.Cause(ctx), fault.Stopping) {
		s.withdrawOrLog(ctx, id)
	}
	return err
}

func (s *Service) awaitAnswer(ctx context.Context, id string) error {
	for {
		s.mu.Lock()
		changed := s.changed
		s.mu.Unlock()
		a, err := s.find(ctx, id)
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err != nil:
			return err
		case stateOf(a) == client.ApprovalExpired && a.AnsweredBy == "":
			if err := s.expire(ctx, id); err != nil {
				return err
			}
			problem := fault.New(client.CodeApprovalExpired, "nobody answered the approval %s in time: %s", id, a.Reason)
			problem.DecisionID = a.DecisionID
			return problem
		case a.State != client.ApprovalPending:
			return nil
		}
		standing, err := s.Standing(ctx, a.Binding, a.SessionID)
		if err == nil && standing.State == client.ApprovalApproved && !standing.Once {
			return s.withdraw(ctx, id, grantCovers)
		}
		select {
		case <-changed:
		case <-time.After(time.Until(a.ExpiresAt)):
		case <-ctx.Done():
		}
	}
}

// ExpectNoRetry closes the questions of a session's connections that have gone, and has the others close when they go.
func (s *Service) ExpectNoRetry(ctx context.Context, sessionID string) {
	var gone []string
	s.mu.Lock()
	for id, w := range s.waits {
		if w.sessionID == sessionID && w.awaitsRetry {
			w.awaitsRetry = false
			if w.requests == 0 {
				gone = append(gone, id)
			}
		}
	}
	s.mu.Unlock()
	for _, id := range gone {
		s.withdrawOrLog(ctx, id)
	}
}

// withdrawOrLog is for a caller that has nobody to report to. The sweep tries again.
func (s *Service) withdrawOrLog(ctx context.Context, id string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeWithin)
	defer cancel()
	if err := s.withdraw(ctx, id, requestGone); err != nil && client.CodeOf(err) != client.CodeNotFound {
		s.logger.WarnContext(ctx, "cannot close a question yet", "approval", id, "error", err)
	}
}

// withdraw closes a question, unless it has moved on.
func (s *Service) withdraw(ctx context.Context, id, why string) error {
	return s.closeQuestion(ctx, id, client.ApprovalWithdrawn, client.ApprovalStep{Type: client.EventApprovalWithdrawn, Note: why})
}

// expire records that nobody has answered a question in time.
func (s *Service) expire(ctx context.Context, id string) error {
	return s.closeQuestion(ctx, id, client.ApprovalExpired, client.ApprovalStep{Type: client.EventApprovalExpired})
}

func (s *Service) closeQuestion(ctx context.Context, id string, state client.ApprovalState, step client.ApprovalStep) error {
	step.By = audit.Broker
	return s.updateByID(ctx, id, func(a store.Approval) error {
		if a.State != client.ApprovalPending {
			return nil
		}
		a.State = state
		return s.commit(ctx, s.audit.Begin(), addStep(a, step), nil)
	})
}

// withdrawIfSessionStopped closes a question whose session can have no request any more.
func (s *Service) withdrawIfSessionStopped(ctx context.Context, a store.Approval) error {
	if a.ID == "" || a.SessionID == "" || stateOf(a) != client.ApprovalPending {
		return nil
	}
	session, err := s.store.Session(ctx, a.SessionID)
	switch {
	case errors.Is(err, store.ErrNotFound) || session.End.Ended():
		return s.withdraw(ctx, a.ID, sessionEnded)
	case err == nil && session.RunState == store.Stopped:
		return s.withdraw(ctx, a.ID, processesGone)
	}
	return err
}

// Sweep closes the questions that no request has closed: those whose time is up, whose session has stopped, or whose
// request died with a broker. holds reports whether this broker has a session, and so would have its requests.
func (s *Service) Sweep(ctx context.Context, holds func(sessionID string) bool) error {
	open, err := s.store.PendingApprovals(ctx, "", store.Now().Add(-recordExpiryWithin))
	if err != nil {
		return err
	}
	for _, a := range open {
		switch {
		case stateOf(a) == client.ApprovalExpired:
			err = errors.Join(err, s.expire(ctx, a.ID))
		case !holds(a.SessionID):
			err = errors.Join(err, s.withdrawIfSessionStopped(ctx, a))
		case s.hasLostItsRequests(a):
			err = errors.Join(err, s.withdraw(ctx, a.ID, requestGone))
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.waits, func(id string, w *wait) bool {
		isOpen := slices.ContainsFunc(open, func(a store.Approval) bool { return a.ID == id })
		return !isOpen && w.requests == 0 && time.Since(w.emptySince) > rejoinWithin
	})
	return err
}

func (s *Service) hasLostItsRequests(a store.Approval) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := s.waitFor(a)
	return w.requests == 0 && !w.awaitsRetry && time.Since(w.emptySince) > rejoinWithin
}
