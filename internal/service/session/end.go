package session

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/target"
	"github.com/remit-exec/remit/internal/target/disk"
	"github.com/remit-exec/remit/policies"
)

// End ends a session, and returns once its sandboxes and its disks are gone. If it has ended already, only the disks that
// were kept go.
func (s *Service) End(ctx context.Context, p guard.Principal, id string, reason client.Code) (*client.Session, error) {
	ref, err := s.Find(ctx, p, id)
	if err != nil {
		return nil, err
	}
	b := s.audit.Begin()
	defer b.Close(ctx)
	if err := s.guard.Check(ctx, b, p, ref.Request(policies.SessionEnd)); err != nil {
		return nil, err
	}
	for range maxAttempts {
		err = s.endOnRequest(ctx, b, p, ref.ID, reason)
		if !errors.Is(err, store.ErrChanged) {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	return s.viewOf(ctx, ref.ID)
}

// maxAttempts bounds how often a request begins again because its session has stopped or woken meanwhile.
const maxAttempts = 5

// endOnRequest returns [store.ErrChanged] if the session has stopped or woken meanwhile.
func (s *Service) endOnRequest(ctx context.Context, b *audit.Batch, p guard.Principal, id string, reason client.Code) error {
	ses, row, err := s.locate(ctx, id)
	switch {
	case err != nil:
		return err
	case ses == nil && row.End.Ended():
		return s.deleteKeptDisks(ctx, b, p, row)
	case ses == nil:
		return s.endStopped(ctx, b, p.String(), row, reason)
	}
	ses.mu.Lock()
	err = store.ErrChanged
	if ses.state.live() {
		err = ses.end(ctx, b, p.String(), store.Ending{Reason: reason})
	}
	ses.mu.Unlock()
	if err == nil {
		ses.awaitGone(ctx)
	}
	return err
}

// deleteKeptDisks is for a request to end a session that has ended already.
func (s *Service) deleteKeptDisks(ctx context.Context, b *audit.Batch, p guard.Principal, row store.Session) error {
	if row.FilesKeptUntil.IsZero() {
		return b.Commit(ctx, nil)
	}
	b.Note(s.refOf(row).entry("disk.deleted", p.String(), "the files that were kept have been deleted on request"))
	var deleted []store.Disk
	err := b.Commit(ctx, func(tx store.Tx) (err error) {
		deleted, err = tx.DeleteDisksOf(ctx, row)
		return err
	})
	if err == nil {
		s.collect(ctx, deleted)
	}
	return err
}

func (s *Service) collect(ctx context.Context, deleted []store.Disk) {
	if s.disks != nil {
		s.disks.Collect(ctx, deleted)
	}
}

// EndWithin ends every session within a scope, and waits until their sandboxes are gone.
func (s *Service) EndWithin(ctx context.Context, in scope.Scope, reason client.Code) {
	var ended []*session
	for _, ses := range s.placedWithin(in) {
		ses.act(ctx, func(b *audit.Batch) error {
			if err := ses.end(ctx, b, audit.Broker, store.Ending{Reason: reason}); err != nil {
				return err
			}
			ended = append(ended, ses)
			return nil
		})
	}
	for _, ses := range ended {
		<-ses.gone
	}
	if err := s.SweepStopped(ctx, store.Now()); err != nil { // the scope's stopped sessions have been made due
		s.logger.WarnContext(ctx, "cannot end a scope's paused sessions yet", "error", err)
	}
}

// fail stops or ends a session whose sandbox did not start or was interrupted.
func (ses *session) fail(problem *client.Problem) {
	ctx := context.Background()
	ses.act(ctx, func(b *audit.Batch) error {
		ses.failure = cmp.Or(ses.failure, problem)
		return ses.actOnFailure(ctx, b)
	})
}

// actOnFailure stops or ends the session for its failure. The lock is held.
func (ses *session) actOnFailure(ctx context.Context, b *audit.Batch) error {
	if !ses.outlivesFailure() {
		return ses.end(ctx, b, audit.Broker, endingWith(ses.failure))
	}
	problem := *ses.failure
	if problem.Code == client.CodeSandboxInterrupted {
		problem.Hint = "The session is paused and keeps its files. The next turn, command or file call wakes it."
	}
	return ses.stop(ctx, b, audit.Broker, endingWith(&problem))
}

// outlivesFailure reports whether the session pauses for its failure, and does not end. The lock is held.
func (ses *session) outlivesFailure() bool {
	hadStarted := ses.failure.Code == client.CodeSandboxInterrupted || ses.failure.Code == client.CodeStorageFull
	switch {
	case ses.state != stateActive: // it is paused already
		return true
	case hadStarted:
		return ses.isPersistent()
	case !ses.row.WokenAt.IsZero(): // a waking that fails must cost nothing
		return true
	}
	return ses.isPersistent() && ses.hasRun()
}

// isPersistent reports whether the session pauses where another would end. The lock is held.
func (ses *session) isPersistent() bool { return ses.row.Placement.Profile.Persistent }

// hasRun reports whether the session may have done any work. The lock is held.
func (ses *session) hasRun() bool {
	if !ses.row.WokenAt.IsZero() || ses.placement.Device != nil {
		return true
	}
	return ses.execSide.Status().BootID != "" || ses.agentSide.Status().BootID != ""
}

// halt ends the work and the processes in one side's sandbox. The session goes on.
func (ses *session) halt(side client.Side, why *client.Problem) {
	ctx := context.Background()
	ses.mu.Lock()
	t := ses.targetOf(side)
	stopped := ses.worksOn(t)
	stopped.stop(why)
	ses.mu.Unlock()
	t.Halt(ctx, stopped)

	ses.act(ctx, func(b *audit.Batch) error {
		b.Note(ses.entry("session.halted", audit.Broker, why.Detail))
		return b.Commit(ctx, nil)
	})
}

// endingWith returns the end of a session or a turn that a problem has caused.
func endingWith(problem *client.Problem) store.Ending {
	return store.Ending{Reason: problem.Code, Problem: problem}
}

// end records the session's end, and clears up after it in the background. It commits b even if the session has ended
// already. The lock is held.
func (ses *session) end(ctx context.Context, b *audit.Batch, by string, end store.Ending) error {
	if !ses.state.live() {
		return b.Commit(ctx, nil)
	}
	end.At = store.Now()
	ended, err := ses.storeEnd(ctx, b, by, end)
	if err != nil {
		return err
	}
	ses.row = ended.row
	ses.apply(eventEndStored)
	ses.service.forget(ses)
	ses.stopping.giveUp()

	why := goneProblem(ses.row)
	stopped := ses.stopAllWork(why)
	begun := ses.service.inBackground(func() { ses.clearUp(why, stopped, ended) })
	if !begun { // the next broker's reaper removes its sandboxes
		ses.apply(eventClearedUp)
	}
	return nil
}

// storeEnd stores the session's end, and that of its open turn. The lock is held.
func (ses *session) storeEnd(ctx context.Context, b *audit.Batch, by string, end store.Ending) (ended, error) {
	turnEnd := store.Ending{At: end.At, Reason: client.CodeSessionEnded}
	if end.Reason == client.CodeDeviceNoLongerSelected {
		turnEnd = end
	}
	endTurn := ses.endOpenTurn(ctx, b, by, turnEnd)
	ses.auditEnd(b, by, end)
	result := ended{row: ses.row}
	err := b.Commit(ctx, func(tx store.Tx) error {
		if err := errors.Join(tx.EndSession(ctx, ses.ID, end), endTurn(tx)); err != nil {
			return err
		}
		return result.dispose(ctx, tx, end, ses.hasRun())
	})
	return result, err
}

func (r Ref) auditEnd(b *audit.Batch, by string, end store.Ending) {
	entry := r.entry(string(client.EventSessionEnded), by, string(end.Reason))
	audit.Add(b, entry, endDetails{EndReason: end.Reason, Problem: end.Problem})
}

// ended is a session's row after its end, and the records of the disks that went with that.
type ended struct {
	row     store.Session
	deleted []store.Disk
}

// dispose deletes the disks of a session whose end was asked for, or that never ran. It keeps those of any other.
func (e *ended) dispose(ctx context.Context, tx store.Tx, end store.Ending, hasRun bool) (err error) {
	e.row.End = end
	if e.row.Placement.Asked == nil {
		return nil
	}
	askedFor := []client.Code{client.EndRequested, client.EndRestarted, client.EndScopeRemoved, client.EndPrepared}
	if slices.Contains(askedFor, end.Reason) || !hasRun {
		e.deleted, err = tx.DeleteDisksOf(ctx, e.row)
		return err
	}
	until := end.At.Add(time.Duration(e.row.Placement.Profile.Timeouts.KeepFiles))
	kept, err := tx.KeepDisks(ctx, e.row.ID, until)
	if kept {
		e.row.FilesKeptUntil = until
	}
	return err
}

// endStopped ends a session that is in no broker's memory. It returns [store.ErrChanged] if it has been woken meanwhile.
func (s *Service) endStopped(ctx context.Context, b *audit.Batch, by string, row store.Session, reason client.Code) error {
	end := store.Ending{At: store.Now(), Reason: reason}
	ref := s.refOf(row)
	ref.auditEnd(b, by, end)
	result := ended{row: row}
	err := b.Commit(ctx, func(tx store.Tx) error {
		if err := tx.EndStoppedSession(ctx, row, end); err != nil {
			return err
		}
		const hasRun = true
		return result.dispose(ctx, tx, end, hasRun)
	})
	if err != nil {
		return err
	}
	s.collect(ctx, result.deleted)
	s.inBackground(func() { ref.clearUpDevices(s.life, goneProblem(result.row)) })
	return nil
}

// clearUpDevices tells the devices on which a stopped session has worked that it is over.
func (r Ref) clearUpDevices(ctx context.Context, why *client.Problem) {
	pins, _ := r.service.store.Operated(ctx, r.ID) // a runner also names its sessions whenever it connects
	if home := r.placement.Device; home != nil && !slices.Contains(pins, *home) {
		pins = append(pins, *home)
	}
	for _, pin := range pins {
		r.deviceTarget(pin).Remove(ctx, why, workList{})
	}
}

// clearUp removes the session from all its targets at once.
func (ses *session) clearUp(why *client.Problem, stopped map[target.Target]workList, end ended) {
	ctx := ses.service.life
	if !end.row.FilesKeptUntil.IsZero() {
		awaitAll(stopped)
		_ = ses.saveDisks(ctx, disk.Last) // if this fails, which is logged, the save before it is what is kept
	}
	var removing sync.WaitGroup
	for t, works := range stopped {
		removing.Go(func() { t.Remove(ctx, why, works) })
	}
	removing.Wait()
	ses.service.collect(ctx, end.deleted)
	ses.mu.Lock()
	defer ses.mu.Unlock()
	ses.apply(eventClearedUp)
}
