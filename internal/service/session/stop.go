package session

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/lib/backoff"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/target"
	"github.com/remit-exec/remit/internal/target/disk"
)

// A session stops in these steps, and a broker that takes it over in the middle begins again at the second:
//
//  1. It is stored as stopping, and its work is told to stop.
//  2. Its disks are saved, if they need that. If this fails, it goes back to being suspended, and tries again later.
//  3. It leaves its targets, which destroys its sandboxes and settles their disks.
//  4. It is stored as stopped, and leaves memory.

// retryStopAfter is the pause after a stop whose disks could not be saved.
const retryStopAfter = time.Minute

// stopping is what a session knows of its attempts to stop. The session's lock guards it.
type stopping struct {
	// cancel, unless it is nil, ends the attempt that is under way.
	cancel context.CancelFunc
	// unsaved is why the last attempt failed, or nil. The sweep makes no other until retryAt.
	unsaved *client.Problem
	retryAt time.Time
	// isOutdated says that the session runs on under a profile that has since changed, so that its user can mend what
	// keeps it from being saved. Its gate stays shut meanwhile.
	isOutdated bool
}

func (s *stopping) giveUp() {
	if s.cancel != nil {
		s.cancel()
	}
}

// stop pauses the session if it is not paused yet, and has it give up its targets in the background. The lock is held.
func (ses *session) stop(ctx context.Context, b *audit.Batch, by string, why store.Ending) error {
	if !transitions.Allows(ses.state, eventStopStored) {
		return nil
	}
	if err := ses.storePause(ctx, b, by, store.Stopping, why); err != nil {
		return err
	}
	ses.beginStopping()
	return nil
}

// beginStopping is stop for a session that is stored as stopping. The lock is held.
func (ses *session) beginStopping() {
	ses.apply(eventStopStored)
	ses.stopping.unsaved = nil
	why := pausedProblem(ses.row)
	stopped := ses.stopAllWork(why)
	ctx, cancel := context.WithCancel(ses.service.life)
	ses.stopping.cancel = cancel
	ses.service.inBackground(func() { // or else the next broker does it
		defer cancel()
		awaitAll(stopped)
		if err := ses.saveDisks(ctx, disk.Last); err != nil {
			ses.keepSandboxes(ctx, fault.From(err))
			return
		}
		ses.gate.Shut(why)
		leave(ctx, why, stopped)
		ses.storeStopped(ctx)
	})
}

func leave(ctx context.Context, why *client.Problem, stopped map[target.Target]workList) {
	var leaving sync.WaitGroup
	for t, works := range stopped {
		leaving.Go(func() { t.Leave(ctx, why, works) })
	}
	leaving.Wait()
}

var errUnsaved = fault.WithHint(
	fault.New(client.CodeSessionPaused, "the session has no network until its files have been saved"),
	"Mend what its warning names, and then pause and resume it.")

// keepSandboxes is for a session whose sandboxes have the only copy of some files.
func (ses *session) keepSandboxes(ctx context.Context, unsaved *client.Problem) {
	ses.mu.Lock()
	defer ses.mu.Unlock()
	if ses.state == stateStopping && ctx.Err() == nil {
		ses.stopping = stopping{unsaved: unsaved, retryAt: store.Now().Add(retryStopAfter)}
		ses.apply(eventNotSaved)
		ses.gate.Shut(errUnsaved) // its processes are stopped only if its runner is honest
		ses.suspendAgain()
	}
}

// storeStopped keeps trying until the store takes it, the session ends or the broker stops.
func (ses *session) storeStopped(ctx context.Context) {
	for retry := backoff.New(250*time.Millisecond, 5*time.Second); ctx.Err() == nil; retry.Wait(ctx) {
		ses.act(ctx, func(b *audit.Batch) error {
			if ses.state != stateStopping {
				return nil
			}
			row := ses.row
			row.RunState = store.Stopped
			row.DueAt = dueAt(row, ses.warnedOf)
			err := b.Commit(ctx, func(tx store.Tx) error { return tx.UpdateSession(ctx, row, store.Stopping) })
			// If the row has changed, an earlier try took effect although it seemed to fail.
			if err != nil && !errors.Is(err, store.ErrChanged) {
				return err
			}
			ses.row = row
			ses.service.forget(ses)
			ses.apply(eventClearedUp)
			return nil
		})
		if ses.currentState() != stateStopping {
			return
		}
	}
}

// makeRoom stops the org's session that has been suspended longest, and reports whether there was one. A paused session
// must not keep a new one from opening.
func (s *Service) makeRoom(ctx context.Context, org string) bool {
	type candidate struct {
		*session
		pausedAt time.Time
	}
	var paused []candidate
	for _, ses := range s.all() {
		ses.mu.Lock()
		if ses.Scope.Org() == org && (ses.state == stateStopping || (ses.state == stateSuspended && ses.stopping.unsaved == nil)) {
			paused = append(paused, candidate{ses, ses.row.Pause.At})
		}
		ses.mu.Unlock()
	}
	if len(paused) == 0 {
		return false
	}
	oldest := slices.MinFunc(paused, func(a, b candidate) int { return a.pausedAt.Compare(b.pausedAt) })
	oldest.act(ctx, func(b *audit.Batch) error {
		if oldest.state != stateSuspended {
			return nil
		}
		return oldest.stop(ctx, b, audit.Broker, oldest.row.Pause)
	})
	return oldest.awaitStop(ctx) == nil
}

// stopWithin is how long a request waits for its session to have stopped.
const stopWithin = 2 * time.Minute

// awaitStop waits while the session is stopping, and returns why it could not stop, if so.
func (ses *session) awaitStop(ctx context.Context) error {
	late := fault.New(client.CodeUnavailable, "session %s is still saving its files", ses.ID)
	ctx, cancel := context.WithTimeoutCause(ctx, stopWithin, late)
	defer cancel()
	for {
		ses.mu.Lock()
		current, changed, unsaved := ses.state, ses.changed, ses.stopping.unsaved
		ses.mu.Unlock()
		if current == stateSuspended && unsaved != nil {
			return unsaved
		}
		if current != stateStopping {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
