package session

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/audit"
	"github.com/remit-exec/remit/internal/fault"
	"github.com/remit-exec/remit/internal/guard"
	"github.com/remit-exec/remit/internal/sandbox"
	"github.com/remit-exec/remit/internal/scope"
	"github.com/remit-exec/remit/internal/store"
	"github.com/remit-exec/remit/policies"
)

// End ends a session, and returns once its sandboxes are gone. Ending it again changes nothing.
func (s *Service) End(ctx context.Context, p guard.Principal, id string, reason client.Code) (*client.Session, error) {
	ref, err := s.Find(ctx, p, id)
	if err != nil {
		return nil, err
	}
	b := s.Audit.Begin()
	defer b.Close(ctx)
	if err := s.Guard.Check(ctx, b, p, ref.Request(policies.SessionEnd)); err != nil {
		return nil, err
	}
	ses := ref.session
	ses.mu.Lock()
	err = ses.end(ctx, b, p.String(), store.Ending{Reason: reason})
	ses.mu.Unlock()
	if err != nil {
		return nil, err
	}
	select {
	case <-ses.removed:
	case <-ctx.Done():
	}
	return ses.view(ctx), nil
}

// end records the session's end, and removes its sandboxes in the background. The lock is held.
func (ses *session) end(ctx context.Context, b *audit.Batch, by string, end store.Ending) error {
	if ses.row.End.Ended() {
		return b.Commit(ctx, nil)
	}
	end.At = store.Now()
	open := ses.openTurn()
	turnEnd := store.Ending{At: end.At, Reason: client.CodeSessionEnded}
	audit.Add(b, ses.entry("session.ended", by, string(end.Reason)), end.Problem)
	if err := b.Commit(ctx, func(tx store.Tx) error {
		if err := tx.EndSession(ctx, ses.id, end); err != nil || open == nil {
			return err
		}
		return tx.EndTurn(ctx, open.ID, turnEnd)
	}); err != nil {
		return err
	}
	ses.row.End = end
	s, why := ses.service, ses.endedProblem()
	s.forget(ses)
	stopped, boxes := ses.stopWorks(anyTurn, why), slices.Collect(maps.Values(ses.sandboxes))

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed { // the next broker's reaper removes them
		close(ses.removed)
		return nil
	}
	s.removals.Go(func() {
		defer close(ses.removed)
		awaitWorks(stopped) // so that they end with a status, and not as lost
		var removing sync.WaitGroup
		for _, box := range boxes {
			removing.Go(func() { box.Destroy(ctx, why) })
		}
		removing.Wait()
	})
	return nil
}

// act runs one of the broker's own changes to a live session, under its lock.
func (ses *session) act(ctx context.Context, change func(*audit.Batch) error) {
	s := ses.service
	b := s.Audit.Begin()
	defer b.Close(ctx)
	ses.mu.Lock()
	defer ses.mu.Unlock()
	if ses.row.End.Ended() {
		return
	}
	if err := change(b); err != nil {
		s.Logger.ErrorContext(ctx, "cannot update a session", "session", ses.id, "error", err)
	}
}

// fail ends a session whose sandbox did not start or was interrupted. If the store fails too, Sweep
// tries again.
func (ses *session) fail(problem *client.Problem) {
	ctx := context.Background()
	ses.act(ctx, func(b *audit.Batch) error {
		ses.failure = problem
		return ses.expire(ctx, b, store.Now())
	})
}

// Sweep ends the sessions and turns whose time is up.
func (s *Service) Sweep(ctx context.Context, now time.Time) {
	for _, ses := range s.all() {
		ses.act(ctx, func(b *audit.Batch) error { return ses.expire(ctx, b, now) })
	}
}

func (ses *session) expire(ctx context.Context, b *audit.Batch, now time.Time) error {
	if ses.failure != nil {
		return ses.end(ctx, b, audit.Broker, store.Ending{Reason: ses.failure.Code, Problem: ses.failure})
	}
	if ses.sandboxes[client.SideExec].Status().BootID == "" {
		ses.row.ActiveAt = now // a slow start is not idleness
	}
	if at, reason := ses.expiry(now); now.After(at) {
		return ses.end(ctx, b, audit.Broker, store.Ending{Reason: reason})
	}
	open := ses.openTurn()
	if open != nil && len(ses.worksOf(open.ID)) == 0 && now.Sub(ses.row.ActiveAt) > time.Duration(ses.profile.Timeouts.TurnIdle) {
		return ses.endTurn(ctx, b, audit.Broker, *open, store.Ending{Reason: client.EndIdle})
	}
	return nil
}

// EndWithin ends every session within a scope, and waits until their sandboxes are gone.
func (s *Service) EndWithin(ctx context.Context, in scope.Scope, reason client.Code) {
	s.deciding.Lock()
	sessions := slices.DeleteFunc(s.all(), func(ses *session) bool { return !in.Contains(ses.scope) })
	s.deciding.Unlock()
	var removed []chan struct{}
	for _, ses := range sessions {
		ses.act(ctx, func(b *audit.Batch) error {
			err := ses.end(ctx, b, audit.Broker, store.Ending{Reason: reason})
			if err == nil {
				removed = append(removed, ses.removed)
			}
			return err
		})
	}
	for _, done := range removed {
		<-done
	}
}

// Recheck asks policy about every live session again, and its connections. One that is now denied loses its turn and all
// its processes. It keeps its files, since the policy may be the mistake. The caller must
// call wait, which returns once those processes are dead.
func (s *Service) Recheck(ctx context.Context) (wait func()) {
	s.deciding.Lock()
	sessions := s.all()
	s.deciding.Unlock()
	s.Gate.Recheck(ctx, "")
	var halting sync.WaitGroup
	for _, ses := range sessions {
		ses.act(ctx, func(b *audit.Batch) error {
			err := ses.checkPlacement(ctx, b, policies.PhaseRecheck, audit.Broker, ses.lastAsker())
			refusal, refused := errors.AsType[*client.Problem](err)
			switch {
			case !refused:
				return err
			case refusal.Code == client.CodeUnknownOrg: // a broker died while deleting it
				return ses.end(ctx, b, audit.Broker, store.Ending{Reason: client.EndScopeRemoved})
			}
			ses.way.Shut(refusal)
			stopped := ses.stopWorks(anyTurn, refusal)
			for _, box := range ses.sandboxes {
				halting.Go(func() {
					awaitWorks(stopped)
					ses.killAll(ctx, box)
				})
			}
			if open := ses.openTurn(); open != nil {
				return ses.endTurn(ctx, b, audit.Broker, *open, store.Ending{Reason: refusal.Code, Problem: refusal})
			}
			return nil
		})
	}
	return halting.Wait
}

// killAll ends a sandbox's processes. One that cannot be reached for that is destroyed instead.
func (ses *session) killAll(ctx context.Context, box *sandbox.Sandbox) {
	if box.Status().BootID == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	c, err := box.Call(ctx, devicelink.Message{KillAll: true})
	if err == nil {
		_, err = c.Answer()
	}
	if err != nil && !errors.Is(err, sandbox.ErrClosed) {
		ses.fail(fault.New(client.CodeSandboxInterrupted, "policy now denies this session, and its runner did not answer: %v", err))
	}
}
