package exec

import (
	"context"
	"errors"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/service/session"
	"github.com/remit-exec/remit/internal/state/store"
)

// Resume takes up the execs that an earlier broker left unfinished in a session. Policy may have changed since, so the
// session is rechecked before any exec is sent.
func (s *Service) Resume(ctx context.Context, sessionID string) error {
	var rows []store.Exec
	err := store.Persist(ctx, func() (err error) {
		rows, err = s.store.UnfinishedExecs(ctx, sessionID)
		return err
	})
	if err != nil {
		return err
	}
	var runs []*run
	for _, row := range rows {
		r, err := s.reload(ctx, row)
		if problem, sessionEnded := errors.AsType[*client.Problem](err); sessionEnded {
			err = store.Persist(ctx, func() error { return s.storeOrphan(ctx, row, problem) })
		} else if err == nil {
			runs = append(runs, r)
		}
		if err != nil {
			return err
		}
	}

	awaitHalts := s.sessions.RecheckSession(ctx, sessionID)
	for _, r := range runs {
		if r.request.Attach {
			s.inUse.expect(r.id, callerWaitAfterRestart)
		}
		s.track(r)
		s.launch(r)
	}
	awaitHalts()
	return nil
}

// reload makes a run of a stored exec. If its session has ended, the error is a problem that says so.
func (s *Service) reload(ctx context.Context, row store.Exec) (*run, error) {
	var stored devicelink.Offsets
	var work *session.Work
	err := store.Persist(ctx, func() (err error) {
		stored, err = s.storedOutput(ctx, row.ID)
		if err != nil {
			return err
		}
		work, err = s.sessions.TakeUp(ctx, row)
		return err
	})
	if err != nil {
		return nil, err
	}
	r := s.newRun(row, work, s.guard.Named(ctx, row.Principal, row.Org), callerWaitAfterRestart)
	r.stored.settle(nil)
	r.output.resumeAt(stored)
	// Where else the command may write is not stored, and matters only if it never reached its runner.
	r.watch = work.Watch(row.Request.Cwd)
	return r, nil
}

// storeOrphan ends an exec whose session ended while no broker followed it.
func (s *Service) storeOrphan(ctx context.Context, row store.Exec, why *client.Problem) error {
	stored, err := s.storedOutput(ctx, row.ID)
	if err != nil {
		return err
	}
	outcome := lost(why)
	outcome.Bytes = stored
	return s.storeEnd(ctx, endedRow(row, outcome), nil)
}

// storedOutput returns how far each of an exec's streams is stored.
func (s *Service) storedOutput(ctx context.Context, id string) (devicelink.Offsets, error) {
	var ends devicelink.Offsets
	for stream := range ends {
		end, err := s.store.OutputEnd(ctx, id, stream)
		if err != nil {
			return ends, err
		}
		ends[stream] = end
	}
	return ends, nil
}
