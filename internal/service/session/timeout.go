package session

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/policies"
)

// SetTimeout has a session end that long from now, however busy or idle it is, and at the latest at its profile's
// maxLife.
func (s *Service) SetTimeout(
	ctx context.Context, p guard.Principal, id string, timeout client.Duration,
) (*client.Session, error) {
	ref, err := s.Find(ctx, p, id)
	if err != nil {
		return nil, err
	}
	b := s.audit.Begin()
	defer b.Close(ctx)
	if err := s.guard.Check(ctx, b, p, ref.Request(policies.SessionSetTimeout)); err != nil {
		return nil, err
	}
	unlock, err := s.runLocks.Lock(ctx, ref.ID)
	if err != nil {
		return nil, err
	}
	defer unlock()
	deadline := store.Now().Add(time.Duration(timeout))
	for range maxAttempts {
		err = s.setDeadline(ctx, b, p, ref.ID, deadline)
		if client.CodeOf(err) != client.CodeSessionPaused { // or else it has stopped meanwhile
			break
		}
	}
	if err != nil {
		return nil, err
	}
	return s.viewOf(ctx, ref.ID)
}

// setDeadline leaves a paused session as it is. The run lock is held.
func (s *Service) setDeadline(ctx context.Context, b *audit.Batch, p guard.Principal, id string, deadline time.Time) error {
	ses, row, err := s.locate(ctx, id)
	if err != nil {
		return err
	}
	if ses != nil {
		ses.mu.Lock()
		defer ses.mu.Unlock()
		if err := ses.checkLive(); err != nil {
			return err
		}
		row = ses.row
	}
	if row.End.Ended() {
		return goneProblem(row)
	}
	row.Deadline = deadline
	b.Note(s.refOf(row).entry("session.timeout_set", p.String(), "ends by "+deadline.Format(time.RFC3339)))
	err = b.Commit(ctx, func(tx store.Tx) error {
		if err := tx.SetSessionDeadline(ctx, id, deadline); err != nil || ses != nil {
			return err
		}
		row.DueAt = warningAt(row)
		return tx.SetSessionDue(ctx, row)
	})
	if errors.Is(err, store.ErrChanged) {
		return pausedProblem(row)
	}
	if err == nil && ses != nil {
		ses.row.Deadline = deadline
	}
	return err
}

// rowAt returns the session's row, in which running work counts as activity at this moment. The lock is held.
func (ses *session) rowAt(now time.Time) store.Session {
	row := ses.row
	if len(ses.works) > 0 {
		row.ActiveAt = now
	}
	return row
}

// Sweep pauses or ends the sessions in memory whose time is up, and ends such turns. Call it about twice a second.
func (s *Service) Sweep(ctx context.Context, now time.Time) {
	for _, ses := range s.all() {
		ses.act(ctx, func(b *audit.Batch) error { return ses.sweep(ctx, b, now) })
	}
	s.storeActivity(ctx, now, storeActivityEvery)
}

// sweep is [Service.Sweep] for one session. The lock is held.
func (ses *session) sweep(ctx context.Context, b *audit.Batch, now time.Time) error {
	mayStop := !now.Before(ses.stopping.retryAt)
	if ses.failure != nil && ses.state != stateStopping && mayStop {
		return ses.actOnFailure(ctx, b)
	}
	if ses.state != stateStopping {
		if err := ses.tendTargets(ctx, b, now); err != nil {
			return err
		}
	}
	if status := ses.execSide.Status(); status.Starting || status.TurnWaitsFor != "" {
		ses.row.ActiveAt = now // waiting is not idleness
	}
	row := ses.rowAt(now)
	endsAt, endReason := expiry(row)
	if now.After(endsAt) {
		return ses.end(ctx, b, audit.Broker, store.Ending{Reason: endReason})
	}
	// Its end is not due, so if its time is up it pauses.
	if at, reason := nextDue(row); now.After(at) && mayStop {
		if reason == client.EndTimeout && ses.state == stateActive && !row.Placement.SDK.StopsAtDeadline {
			return ses.suspendAtDeadline(ctx, b)
		}
		return ses.stop(ctx, b, audit.Broker, store.Ending{Reason: reason})
	}
	if !now.Before(warningAt(row)) && !endsAt.Equal(ses.warnedOf) {
		ses.warnedOf = endsAt
		ses.auditExpiring(b, row)
		return b.Commit(ctx, nil)
	}
	turn, open := ses.openTurn()
	idleTooLong := now.Sub(ses.row.ActiveAt) > time.Duration(ses.Profile.Timeouts.TurnIdle)
	if open && idleTooLong && len(ses.worksInTurn(turn.ID)) == 0 {
		return ses.endTurn(ctx, b, audit.Broker, turn.ID, store.Ending{Reason: client.EndIdle})
	}
	return nil
}

func (r Ref) auditExpiring(b *audit.Batch, row store.Session) {
	at, reason := expiry(row)
	summary := fmt.Sprintf("ends at %s (%s)", at.UTC().Format(time.RFC3339), reason)
	audit.Add(b, r.entry(string(client.EventSessionExpiring), audit.Broker, summary), expiringDetails{reason, at.UTC()})
}

// SweepStopped warns of the stopped sessions whose time is nearly up, and ends those whose time is.
func (s *Service) SweepStopped(ctx context.Context, now time.Time) error {
	for ctx.Err() == nil {
		due, err := s.store.DueSessions(ctx, now, pageSize)
		for _, row := range due {
			err = errors.Join(err, s.sweepStopped(ctx, row.ID, now))
		}
		if err != nil || len(due) < pageSize {
			return err
		}
	}
	return nil
}

func (s *Service) sweepStopped(ctx context.Context, id string, now time.Time) error {
	unlock, err := s.runLocks.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	row, err := s.store.Session(ctx, id)
	if err != nil || row.DueAt.IsZero() || row.DueAt.After(now) {
		return err
	}
	b := s.audit.Begin()
	defer b.Close(ctx)
	if at, reason := expiry(row); at.After(now) {
		row.DueAt = at
		s.refOf(row).auditExpiring(b, row)
		err = b.Commit(ctx, func(tx store.Tx) error { return tx.SetSessionDue(ctx, row) })
	} else {
		err = s.endStopped(ctx, b, audit.Broker, row, reason)
	}
	if errors.Is(err, store.ErrChanged) { // another replica has woken it
		return nil
	}
	return err
}

// tendTargets lets each target do what is due, and ends a turn that is refused or has waited too long. The lock is held.
func (ses *session) tendTargets(ctx context.Context, b *audit.Batch, now time.Time) error {
	for _, t := range ses.targets() {
		err := t.Tend(ctx, now, func(ctx context.Context) error { return ses.askAgain(ctx, t, "") })
		if problem, endsTurn := errors.AsType[*client.Problem](err); endsTurn {
			err = ses.endTurn(ctx, b, audit.Broker, ses.turn.ID, endingWith(problem))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
