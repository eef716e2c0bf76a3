package session

import (
	"context"
	"errors"
	"reflect"

	"golang.org/x/sync/errgroup"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/target"
	"github.com/remit-exec/remit/internal/target/disk"
	"github.com/remit-exec/remit/policies"
)

// A pause on request only suspends a session. Its processes are stopped after that is stored, and go on before the end
// of it is. So a broker that dies in between leaves a suspended session, which the next one suspends again.

// Pause ends a session's turn, and stops its processes where they are. Pausing it again changes nothing.
func (s *Service) Pause(ctx context.Context, p guard.Principal, id string) (*client.Session, error) {
	return s.pauseBy(ctx, p, id, s.pause)
}

// Stop is [Service.Pause] for a session that is to keep only its files.
func (s *Service) Stop(ctx context.Context, p guard.Principal, id string) (*client.Session, error) {
	return s.pauseBy(ctx, p, id, func(ctx context.Context, b *audit.Batch, p guard.Principal, id string) error {
		if err := s.pause(ctx, b, p, id); err != nil {
			return err
		}
		ses, found := s.held(id)
		if !found {
			return nil
		}
		ses.mu.Lock()
		err := ses.stop(ctx, b, p.String(), store.Ending{Reason: client.EndRequested})
		ses.mu.Unlock()
		if err != nil {
			return err
		}
		return ses.awaitStop(ctx)
	})
}

// pauseBy calls pause, if p may pause the session.
func (s *Service) pauseBy(
	ctx context.Context, p guard.Principal, id string, pause func(context.Context, *audit.Batch, guard.Principal, string) error,
) (*client.Session, error) {
	ref, err := s.Find(ctx, p, id)
	if err != nil {
		return nil, err
	}
	b := s.audit.Begin()
	defer b.Close(ctx)
	if err := s.guard.Check(ctx, b, p, ref.Request(policies.SessionPause)); err != nil {
		return nil, err
	}
	if err := pause(ctx, b, p, ref.ID); err != nil {
		return nil, err
	}
	if err := b.Commit(ctx, nil); err != nil {
		return nil, err
	}
	return s.viewOf(ctx, ref.ID)
}

func (s *Service) pause(ctx context.Context, b *audit.Batch, p guard.Principal, id string) error {
	unlock, err := s.runLocks.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	ses, row, err := s.locate(ctx, id)
	switch {
	case err != nil:
		return err
	case ses == nil && row.End.Ended():
		return goneProblem(row)
	case ses == nil:
		return nil
	case !ses.hasDisks():
		return errNoDisks(ses.ID)
	}
	wasActive, err := ses.storeSuspension(ctx, b, p.String())
	if err != nil {
		return err
	}
	if !wasActive { // this may be the retry of a pause whose save failed
		return ses.awaitSaved(ctx)
	}
	if err := ses.eachTarget(ctx, target.Target.Suspend); err != nil {
		_ = ses.proceed(context.WithoutCancel(ctx), b, audit.Broker) // if this fails too, the session stays paused
		return CallError(ctx, err)
	}
	return ses.saveDisks(ctx, disk.Meanwhile)
}

// awaitSaved returns once a paused session's files are saved, or else why they cannot be.
func (ses *session) awaitSaved(ctx context.Context) error {
	if ses.currentState() == stateSuspended {
		return ses.saveDisks(ctx, disk.Meanwhile)
	}
	return ses.awaitStop(ctx)
}

func errNoDisks(id string) error {
	problem := fault.New(client.CodeNotSupported, "the files of session %s do not outlive its sandbox", id)
	return fault.WithHint(problem,
		"That needs a broker that stays, and a session that was opened since its upgrade. `remit cp` copies the files out.")
}

// storeSuspension reports whether the session was active.
func (ses *session) storeSuspension(ctx context.Context, b *audit.Batch, by string) (bool, error) {
	ses.mu.Lock()
	defer ses.mu.Unlock()
	if ses.row.End.Ended() {
		return false, goneProblem(ses.row)
	}
	if ses.state != stateActive {
		return false, nil
	}
	if err := ses.storePause(ctx, b, by, store.Suspended, store.Ending{Reason: client.EndRequested}); err != nil {
		return false, err
	}
	ses.apply(eventSuspended)
	return true, nil
}

// suspendAtDeadline pauses an active session whose time is up, as a request would. The lock is held.
func (ses *session) suspendAtDeadline(ctx context.Context, b *audit.Batch) error {
	if err := ses.storePause(ctx, b, audit.Broker, store.Suspended, store.Ending{Reason: client.EndTimeout}); err != nil {
		return err
	}
	ses.apply(eventSuspended)
	ses.suspendAgain()
	return nil
}

// storeResumed stores that a session runs again, with the deadline that it then has.
func storeResumed(ctx context.Context, tx store.Tx, row store.Session, was store.RunState) error {
	if err := tx.UpdateSession(ctx, row, was); err != nil || row.Placement.SDK.Timeout == 0 {
		return err
	}
	return tx.SetSessionDeadline(ctx, row.ID, row.Deadline)
}

// storePause stores that the session is paused and has a run state, and ends its open turn. The lock is held.
func (ses *session) storePause(
	ctx context.Context, b *audit.Batch, by string, runState store.RunState, why store.Ending,
) error {
	row := ses.row
	row.RunState = runState
	endTurn := func(store.Tx) error { return nil }
	turnEnd := store.Ending{At: store.Now(), Reason: client.CodeSessionPaused}
	if ses.state == stateActive {
		why.At = turnEnd.At
		if why.Problem != nil {
			turnEnd = why
		}
		row.Pause = why
		endTurn = ses.endOpenTurn(ctx, b, by, turnEnd)
		audit.Add(b, ses.entry(string(client.EventSessionPaused), by, string(why.Reason)), pauseDetails{why.Reason, why.Problem})
	}
	err := b.Commit(ctx, func(tx store.Tx) error {
		return errors.Join(tx.UpdateSession(ctx, row, ses.row.RunState), endTurn(tx))
	})
	if err != nil {
		return err
	}
	ses.row = row
	if _, open := ses.openTurn(); open {
		ses.turn.End = turnEnd
		ses.execSide.EndTurn()
	}
	return nil
}

// eachTarget does something to all the session's targets at once. No lock is held.
func (ses *session) eachTarget(ctx context.Context, do func(target.Target, context.Context) error) error {
	var doing errgroup.Group
	for _, t := range ses.allTargets() {
		doing.Go(func() error {
			t.Locate()
			return do(t, ctx)
		})
	}
	return doing.Wait()
}

// adoptPaused takes over a session that an earlier broker had suspended, or was stopping. The lock is held.
func (ses *session) adoptPaused() {
	ses.apply(eventStored)
	ses.service.register(ses)
	close(ses.ready)
	if ses.row.RunState == store.Stopping {
		ses.beginStopping()
		return
	}
	ses.apply(eventSuspended)
	ses.suspendAgain()
}

// suspendAgain is for a suspended session whose runners may not know that it is.
func (ses *session) suspendAgain() {
	s := ses.service
	s.inBackground(func() {
		unlock, err := s.runLocks.Lock(s.life, ses.ID)
		if err != nil {
			return
		}
		defer unlock()
		if ses.currentState() == stateSuspended {
			_ = ses.eachTarget(s.life, target.Target.Suspend) // a device is told again when it is back
		}
	})
}

func (ses *session) currentState() state {
	ses.mu.Lock()
	defer ses.mu.Unlock()
	return ses.state
}

// resumeSuspended lets a suspended session's processes go on, if it would be placed today as it is, or if it cannot
// stop. Otherwise it begins to stop the session, which can then be woken. The run lock is held.
func (ses *session) resumeSuspended(ctx context.Context, b *audit.Batch, w waker) error {
	ses.mu.Lock()
	row := ses.row
	turn := ses.turn
	ses.mu.Unlock()
	placed := ses.service.beginPlacing(ses.chat)
	today, err := ses.service.placeAgain(ctx, b, w, seed{row: row, turn: turn, devices: usedDevices{}})
	if err == nil {
		err = b.Commit(ctx, nil) // the decision is on disk before any process acts on it
	}
	placed()
	if err != nil {
		return err
	}

	ses.mu.Lock()
	at, _ := nextDue(ses.row)
	isAlike := areAlike(today.row.Placement.Profile, row.Placement.Profile)
	cannotStop := ses.stopping.unsaved != nil
	mayProceed := ses.failure == nil && (cannotStop || (isAlike && store.Now().Before(at)))
	ses.stopping.isOutdated = mayProceed && !isAlike
	ses.mu.Unlock()
	if mayProceed {
		err := ses.proceed(ctx, b, w.principal.String())
		if !errors.Is(err, errCannotProceed) {
			return err
		}
	}
	ses.mu.Lock()
	defer ses.mu.Unlock()
	return ses.stop(ctx, b, w.principal.String(), ses.row.Pause)
}

// areAlike compares two profiles as they are after a round trip through the store.
func areAlike(a, b client.Profile) bool {
	return reflect.DeepEqual(guard.ProfileFacts(&a), guard.ProfileFacts(&b))
}

var errCannotProceed = errors.New("a runner did not let the processes go on")

// proceed ends a suspension. The run lock is held.
func (ses *session) proceed(ctx context.Context, b *audit.Batch, by string) error {
	if err := ses.eachTarget(ctx, target.Target.Continue); err != nil {
		return errCannotProceed
	}
	ses.mu.Lock()
	defer ses.mu.Unlock()
	if ses.state != stateSuspended {
		return nil // it has begun to stop, or has ended, meanwhile
	}
	row := ses.row
	row.RunState = store.Running
	row.Pause = store.Ending{}
	row.ActiveAt = store.Now()
	row.Deadline = deadlineOnResuming(row)
	b.Note(ses.entry(string(client.EventSessionResumed), by, "its processes go on"))
	if err := b.Commit(ctx, func(tx store.Tx) error { return storeResumed(ctx, tx, row, ses.row.RunState) }); err != nil {
		ses.suspendAgain()
		return err
	}
	ses.row = row
	ses.stopping.unsaved = nil
	ses.apply(eventContinued)
	ses.execSide.Start() // an earlier broker may have died while it was starting
	return nil
}
