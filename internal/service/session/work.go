package session

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/target"
)

// Work is a command, a file call or a connection to a port that is in progress. It keeps its session from going idle.
type Work struct {
	Ref
	// TurnID is the turn of a command. It is empty for other work.
	TurnID string
	// Waking is set in the first command since the session was woken.
	Waking store.Waking
	// Stopped ends when the work must stop. Its cause is a problem that says why.
	Stopped context.Context //nolint:containedctx // It is the work's life, not a request's.
	// Abandoned ends, with the same cause, when the runner has not reported the stop in time.
	Abandoned context.Context //nolint:containedctx // The same.

	session  *session
	side     client.Side
	target   target.Target
	onTarget target.Work
	// turn is the one that was open when the work began, or zero. asker is on whose behalf it runs.
	turn  store.Turn
	asker store.Asker

	// ready is closed once the work may be sent, as far as the session's onStart goes. It is nil if that is no matter.
	ready <-chan struct{}

	execID atomic.Pointer[string]

	stop, abandon context.CancelCauseFunc
	done          chan struct{}
}

// RunsExec says that the work is an exec that is about to start, so that the gate puts its connections down to that.
func (w *Work) RunsExec(id string) {
	if w.target == w.session.execSide || w.side == client.SideAgent { // a device that is only operated has no gate
		w.execID.Store(&id)
		w.session.gate.BeginExec(w.side, id)
	}
}

// Stop tells the work to stop.
func (w *Work) Stop(why *client.Problem) { w.stop(why) }

// Abandon stops the work, and has it end without a word from its runner.
func (w *Work) Abandon(why *client.Problem) {
	w.stop(why)
	w.abandon(why)
}

// Done must be called once, when the work is over.
func (w *Work) Done() {
	w.session.mu.Lock()
	defer w.session.mu.Unlock()
	w.session.endWork(w)
}

// endWork is [Work.Done] with the lock held.
func (ses *session) endWork(w *Work) {
	delete(ses.works, w)
	ses.row.ActiveAt = store.Now()
	w.onTarget.End()
	if id := w.execID.Load(); id != nil {
		ses.gate.EndExec(w.side, *id)
	}
	w.stop(nil)
	close(w.done)
}

// Stored notes the output that the work has left in the store, and reports whether it is time to delete what is past
// the session's limit. Finding that out reads all the session's execs, so it is done once for each sixteenth of the
// limit.
func (w *Work) Stored(bytes int64) (trim bool) {
	ses := w.session
	limit := int64(w.Profile.Limits.SessionOutput)
	ses.mu.Lock()
	defer ses.mu.Unlock()
	ses.untrimmedBytes += bytes
	if ses.untrimmedBytes < limit/16 {
		return false
	}
	ses.untrimmedBytes = 0
	return limit > 0 // a session that an earlier release stored has no limit
}

// Bind returns a context that also ends, with the same cause, when other does.
func Bind(parent, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	unbind := context.AfterFunc(other, func() { cancel(context.Cause(other)) })
	return ctx, func() {
		unbind()
		cancel(nil)
	}
}

// workList is some of a session's work. Once stopped, it is a [target.Stopped].
type workList []*Work

// worksInTurn returns the commands of a turn. The lock is held.
func (ses *session) worksInTurn(turnID string) workList {
	var works workList
	for w := range ses.works {
		if w.TurnID == turnID {
			works = append(works, w)
		}
	}
	return works
}

// worksOn returns the work on one target. The lock is held.
func (ses *session) worksOn(t target.Target) workList {
	var works workList
	for w := range ses.works {
		if w.target == t {
			works = append(works, w)
		}
	}
	return works
}

// stopAllWork stops all the session's work, and returns it for each target, also for those with none. The lock is held.
func (ses *session) stopAllWork(why *client.Problem) map[target.Target]workList {
	stopped := map[target.Target]workList{}
	for _, t := range ses.targets() {
		stopped[t] = ses.worksOn(t)
		stopped[t].stop(why)
	}
	return stopped
}

// awaitAll waits until the work on each target is over, for at most [target.ReportWithin] in all.
func awaitAll(stopped map[target.Target]workList) {
	slices.Concat(slices.Collect(maps.Values(stopped))...).Await()
}

func (works workList) stop(why *client.Problem) {
	for _, w := range works {
		w.Stop(why)
	}
}

// Await implements [target.Stopped]. The session's lock must not be held.
func (works workList) Await() {
	timeout := time.After(target.ReportWithin)
	for _, w := range works {
		select {
		case <-w.done:
		case <-timeout:
			return
		}
	}
}

// Abandon implements [target.Stopped].
func (works workList) Abandon() {
	for _, w := range works {
		w.abandon(context.Cause(w.Stopped))
	}
}
