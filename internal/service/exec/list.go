package exec

import (
	"context"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/policies"
)

const pageSize = 50

// List returns one page of a session's execs, newest first and without their output.
func (s *Service) List(ctx context.Context, p guard.Principal, sessionID, cursor string) (*client.ExecPage, error) {
	ref, err := s.sessions.Find(ctx, p, sessionID)
	if err != nil {
		return nil, err
	}
	if err := s.guard.Authorize(ctx, p, ref.Request(policies.ExecRead)); err != nil {
		return nil, err
	}
	rows, err := s.store.Execs(ctx, ref.Scope.Org(), ref.ID, cursor, pageSize)
	if err != nil {
		return nil, err
	}
	page := &client.ExecPage{Execs: []client.Exec{}}
	for _, row := range rows.Rows {
		// A policy may keep one side, or one device, from a caller who sees the others.
		if !s.guard.May(ctx, p, accessRequest(ref, policies.ExecRead, row.Request)) {
			continue
		}
		e, err := s.find(ctx, p.Party(), row.ID)
		if err != nil {
			return nil, err
		}
		view := e.view()
		view.Truncated, err = s.isTruncated(ctx, view, int64(ref.Profile.Limits.Output))
		if err != nil {
			return nil, err
		}
		page.Execs = append(page.Execs, *view)
	}
	if rows.More {
		page.Next = rows.Last().ID
	}
	return page, nil
}

// isTruncated reports whether an exec's own JSON would lack some of its output, without reading that output.
func (s *Service) isTruncated(ctx context.Context, view *client.Exec, limit int64) (bool, error) {
	longest := max(view.StdoutBytes, view.StderrBytes)
	if longest > min(limit, maxText) {
		return true, nil
	}
	if longest == 0 || !view.Ended() {
		return false, nil
	}
	stored, err := s.store.StoredOutput(ctx, view.ID) // which is less if it was deleted, or the disk was full
	return stored < view.StdoutBytes+view.StderrBytes, err
}
