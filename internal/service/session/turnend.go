package session

import (
	"context"
	"errors"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/target/disk"
	"github.com/remit-exec/remit/policies"
)

// EndTurn ends a turn. With cancel it also kills the turn's commands, even if the turn had ended before. In a
// persistent session it returns once the turn's files would outlive the sandbox.
func (s *Service) EndTurn(ctx context.Context, p guard.Principal, id string, cancel bool) (*client.Turn, error) {
	ref, err := s.findTurn(ctx, p, id)
	if err != nil {
		return nil, err
	}
	b := s.audit.Begin()
	defer b.Close(ctx)
	if err := s.guard.Check(ctx, b, p, ref.Request(policies.TurnEnd)); err != nil {
		return nil, err
	}
	var stopped workList
	ses, found := s.held(ref.ID)
	if found {
		stopped, err = ses.endTurnOnRequest(ctx, b, p.String(), id, cancel)
	} else {
		err = b.Commit(ctx, nil) // the turn ended with its session
	}
	if err != nil {
		return nil, err
	}
	stopped.Await()
	if found {
		if err := ses.saveAfterTurn(ctx); err != nil {
			return nil, err
		}
	}
	turn, err := s.store.Turn(ctx, id)
	return storedTurnView(turn), err
}

func (ses *session) saveAfterTurn(ctx context.Context) error {
	ses.mu.Lock()
	wanted := ses.state == stateActive && ses.isPersistent()
	ses.mu.Unlock()
	if !wanted {
		return nil
	}
	err := ses.saveDisks(ctx, disk.Meanwhile)
	if err != nil && ses.currentState() != stateActive { // it has paused meanwhile, which saves the files too
		return ses.awaitSaved(ctx)
	}
	return err
}

func (ses *session) endTurnOnRequest(
	ctx context.Context, b *audit.Batch, by, id string, cancel bool,
) (stopped workList, _ error) {
	ses.mu.Lock()
	defer ses.mu.Unlock()
	turn, err := ses.service.store.Turn(ctx, id)
	if err != nil {
		return nil, err
	}
	end := store.Ending{Reason: client.EndRequested}
	if cancel {
		end = endingWith(fault.New(client.EndCancelled, "the turn was cancelled"))
		stopped = ses.worksInTurn(id)
	}
	if turn.End.Ended() && len(stopped) == 0 {
		return nil, b.Commit(ctx, nil)
	}
	ses.row.ActiveAt = store.Now()
	return stopped, ses.endTurn(ctx, b, by, id, end)
}

// endTurn records a turn's end. If that has a problem, the turn's commands are killed with it. The lock is held.
func (ses *session) endTurn(ctx context.Context, b *audit.Batch, by, id string, end store.Ending) error {
	end.At = store.Now()
	if end.Problem != nil {
		// This comes first, so that it works even when the store does not.
		ses.worksInTurn(id).stop(end.Problem)
	}
	ses.auditTurnEnd(b, by, id, end)
	if err := b.Commit(ctx, func(tx store.Tx) error { return tx.EndTurn(ctx, id, end) }); err != nil {
		return err
	}
	if ses.turn != nil && ses.turn.ID == id {
		ses.turn.End = end
		ses.execSide.EndTurn()
	}
	return nil
}

// endOpenTurn adds the end of the open turn, if there is one, to b, and returns what stores it. The lock is held.
func (ses *session) endOpenTurn(ctx context.Context, b *audit.Batch, by string, end store.Ending) func(store.Tx) error {
	turn, open := ses.openTurn()
	if !open {
		return func(store.Tx) error { return nil }
	}
	ses.auditTurnEnd(b, by, turn.ID, end)
	return func(tx store.Tx) error { return tx.EndTurn(ctx, turn.ID, end) }
}

// findTurn returns the session of a turn that p may know of.
func (s *Service) findTurn(ctx context.Context, p guard.Principal, id string) (Ref, error) {
	turn, err := s.store.Turn(ctx, id)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return Ref{}, err
	}
	ref, err := s.Find(ctx, p, turn.SessionID)
	if client.CodeOf(err) == client.CodeNotFound {
		return Ref{}, fault.NotFound("turn", id)
	}
	return ref, err
}
