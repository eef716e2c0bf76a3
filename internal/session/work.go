package session

import (
	"context"
	"errors"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/audit"
	"github.com/remit-exec/remit/internal/fault"
	"github.com/remit-exec/remit/internal/gate"
	"github.com/remit-exec/remit/internal/guard"
	"github.com/remit-exec/remit/internal/sandbox"
	"github.com/remit-exec/remit/internal/store"
	"github.com/remit-exec/remit/policies"
)

const (
	// maxWorks bounds a session's running commands and file transfers.
	maxWorks = 128
	// stopWithin is how long stopped commands get to report their end.
	stopWithin = 3 * time.Second
)

// Work is a command or a transfer in progress. It keeps its session from going idle.
type Work struct {
	Ref
	// TurnID is empty for a transfer.
	TurnID  string
	Sandbox *sandbox.Sandbox
	// Gate gathers what goes wrong there for that sandbox meanwhile.
	Gate *gate.Report
	// Stopped ends when the work must stop. Its cause is a problem that says why.
	Stopped context.Context //nolint:containedctx // It is the work's life, not a request's.

	side client.Side
	stop context.CancelCauseFunc
	done chan struct{}
}

// Stop tells the work to stop.
func (w *Work) Stop(why *client.Problem) { w.stop(why) }

// Bind returns a context that also ends, with the same cause, when the work must stop.
func (w *Work) Bind(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	unbind := context.AfterFunc(w.Stopped, func() { cancel(context.Cause(w.Stopped)) })
	return ctx, func() {
		unbind()
		cancel(nil)
	}
}

// SetUp gives the runner at the end of a link the connectors that the session has now.
func (w *Work) SetUp(ctx context.Context, link *devicelink.Link) error {
	setup, err := w.session.way.Setup(ctx, w.side, link.Hello.Traits)
	if err == nil {
		w.Sandbox.SetUp(link, setup)
	}
	return err
}

// Distrust ends the session, because its runner broke the protocol.
func (w *Work) Distrust(cause error) *client.Problem {
	problem := fault.New(client.CodeSandboxInterrupted, "the sandbox's runner misbehaved: %v", cause)
	w.session.fail(problem)
	return problem
}

// Done must be called once, when the work is over.
func (w *Work) Done() {
	w.session.mu.Lock()
	defer w.session.mu.Unlock()
	delete(w.session.works, w)
	w.session.row.ActiveAt = store.Now()
	w.Gate.Close()
	w.stop(nil)
	close(w.done)
}

// admit checks that the session can take more work. The lock is held.
func (ses *session) admit(side client.Side) error {
	if side != client.SideExec && side != client.SideAgent {
		return fault.Invalid("%.80q is not a side", side)
	}
	if problem := ses.endedProblem(); problem != nil {
		return problem
	}
	if len(ses.works) >= maxWorks {
		return fault.New(client.CodeTooManyExecs, "session %s has %d commands and transfers running, which is its limit", ses.id, maxWorks)
	}
	return nil
}

func (ses *session) addWork(turnID string, side client.Side) *Work {
	w := &Work{Ref: ses.ref(), TurnID: turnID, Sandbox: ses.sandbox(side), side: ses.container(side), done: make(chan struct{})}
	w.Gate = ses.way.Report(w.side)
	w.Stopped, w.stop = context.WithCancelCause(context.Background())
	ses.works[w] = struct{}{}
	return w
}

// Use begins work that belongs to no turn. A session that policy has come to deny can still be read
// from, but is not written to and starts no sandbox.
func (r Ref) Use(ctx context.Context, p guard.Principal, side client.Side, writes bool) (*Work, error) {
	ses := r.session
	b := ses.service.Audit.Begin()
	defer b.Close(ctx)
	ses.service.deciding.RLock()
	defer ses.service.deciding.RUnlock()
	ses.mu.Lock()
	defer ses.mu.Unlock()
	err := ses.admit(side)
	if err == nil && (writes || ses.sandboxes[side] == nil) {
		if err = ses.checkPlacement(ctx, b, policies.PhaseRecheck, p.String(), ses.lastAsker()); err == nil {
			err = b.Commit(ctx, nil)
		}
	}
	if err != nil {
		return nil, err
	}
	return ses.addWork("", side), nil
}

// Join begins a command's work in a turn. With no turn named it joins the open one, or opens one.
func (r Ref) Join(ctx context.Context, b *audit.Batch, p guard.Principal, turnID string, side client.Side) (*Work, error) {
	ses := r.session
	ses.service.deciding.RLock()
	defer ses.service.deciding.RUnlock()
	ses.mu.Lock()
	defer ses.mu.Unlock()
	err := ses.admit(side)
	switch open := ses.openTurn(); {
	case err != nil:
	case turnID != "" && (open == nil || open.ID != turnID):
		err = ses.whyNotOpen(ctx, turnID)
	case open == nil:
		err = ses.nextTurn(ctx, b, p, store.Turn{Implicit: true, Asker: ses.askerFor(p)})
	case open.Implicit:
		// Nobody marks where one message ends here, so each command is checked as a turn would be.
		err = ses.checkPlacement(ctx, b, policies.PhaseTurn, p.String(), ses.askerFor(p))
	}
	if err != nil {
		return nil, err
	}
	return ses.addWork(ses.turn.ID, side), nil
}

// lastAsker returns on whose behalf the session last worked. The lock is held.
func (ses *session) lastAsker() store.Asker {
	if ses.turn != nil {
		return ses.turn.Asker
	}
	return ses.row.Placement.OpenedBy
}

// askerFor returns the asker of an implicit turn. It goes on with the last turn's trigger and actor,
// so that work cannot shed what policy judged, unless the platform itself has closed that turn.
func (ses *session) askerFor(p guard.Principal) store.Asker {
	asker := ses.lastAsker()
	if p.Kind == client.PrincipalAgent {
		return asker
	}
	if ses.turn != nil && (ses.turn.End.Reason == client.EndRequested || ses.turn.End.Reason == client.EndCancelled) {
		asker = store.Asker{Trigger: client.TriggerMessage}
	}
	asker.Principal = p.Facts()
	return asker
}

func (ses *session) whyNotOpen(ctx context.Context, turnID string) error {
	turn, err := ses.service.Store.Turn(ctx, turnID)
	switch {
	case err != nil && !errors.Is(err, store.ErrNotFound):
		return err
	case turn.SessionID != ses.id:
		return fault.New(client.CodeNotFound, "session %s has no turn %q", ses.id, turnID)
	}
	return fault.New(client.CodeTurnEnded, "turn %s has ended (%s)", turnID, turn.End.Reason)
}

// Resume takes up a command that an earlier broker accepted. If the session has ended since, the
// error is a problem that says so.
func (s *Service) Resume(ctx context.Context, exec store.Exec) (*Work, error) {
	ses, err := s.lookup(ctx, exec.SessionID)
	if err != nil {
		return nil, err
	}
	turn, err := s.Store.Turn(ctx, exec.TurnID)
	if err != nil {
		return nil, err
	}
	ses.mu.Lock()
	defer ses.mu.Unlock()
	if problem := ses.endedProblem(); problem != nil {
		return nil, problem
	}
	w := ses.addWork(exec.TurnID, exec.Request.Side)
	if turn.End.Problem != nil {
		w.Stop(turn.End.Problem)
	}
	return w, nil
}

// anyTurn selects the work of every turn, and that of none.
const anyTurn = "*"

func (ses *session) worksOf(turnID string) []*Work {
	var works []*Work
	for w := range ses.works {
		if turnID == anyTurn || w.TurnID == turnID {
			works = append(works, w)
		}
	}
	return works
}

func (ses *session) stopWorks(turnID string, why *client.Problem) []*Work {
	works := ses.worksOf(turnID)
	for _, w := range works {
		w.Stop(why)
	}
	return works
}

// awaitWorks waits a little for stopped work to be done. No session's lock may be held.
func awaitWorks(works []*Work) {
	timeout := time.After(stopWithin)
	for _, w := range works {
		select {
		case <-w.done:
		case <-timeout:
			return
		}
	}
}
