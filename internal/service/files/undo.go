package files

import (
	"cmp"
	"context"
	"fmt"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/diffs"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/ids"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/policies"
)

// Diff returns what a turn has changed. It has no patch for a file that policy would not let be read.
func (s *Service) Diff(
	ctx context.Context, p guard.Principal, sessionID string, q client.DiffQuery,
) (*client.Diff, error) {
	return s.history(ctx, p, policies.FileRead, sessionID, q.Device, devicelink.History{ID: q.ID, Patch: q.Patch})
}

// Undo restores what a turn has changed.
func (s *Service) Undo(
	ctx context.Context, p guard.Principal, sessionID string, req client.UndoRequest,
) (*client.Diff, error) {
	// Once it has been asked for it happens, so it is seen through to its record.
	return s.history(context.WithoutCancel(ctx), p, policies.FileWrite, sessionID, req.Device, devicelink.History{
		ID:      req.ID,
		UndoID:  ids.New(ids.Undo),
		Force:   req.Force,
		Version: req.Version,
	})
}

func (s *Service) history(
	ctx context.Context, p guard.Principal, action policies.Action, sessionID, device string, req devicelink.History,
) (*client.Diff, error) {
	ref, err := s.sessions.Find(ctx, p, sessionID)
	if err != nil {
		return nil, err
	}
	request := ref.Request(action)
	of := cmp.Or(req.ID, "the latest changes")
	request.Side = client.SideExec
	request.Device = device
	request.Target = "diff of " + of
	if req.UndoID != "" {
		request.Target = "undo of " + of
	}
	if err := s.guard.Authorize(ctx, p, request); err != nil {
		return nil, err
	}
	history, err := ref.History(ctx, p, device, req)
	if err != nil {
		return nil, err
	}
	if history.Changes.Outdated {
		return nil, fault.New(client.CodeDiffOutdated, "the turn has changed more since that diff")
	}
	diff := diffs.FromSnapshots(history.Changes)
	reader := &reviewed{Service: s, at: history.Origin, op: devicelink.OpRead}
	for i := range diff.Changes {
		if change := &diff.Changes[i]; change.Patch != "" && !reader.passes(ctx, false, change.Path) {
			change.Patch = ""
			change.Note = "policy keeps its content from being shown"
		}
	}
	if req.UndoID == "" {
		return diff, nil
	}
	b := s.audit.Begin()
	summary := fmt.Sprintf("%s: %s, %s restored and %d left", req.UndoID, request.Target,
		plain.Count(len(diff.Changes)+diff.Omitted, "path"), len(diff.NotCovered))
	audit.Add(b, audit.Entry{
		Kind:      "turn.undone",
		Principal: p.String(),
		Scope:     ref.Scope,
		SessionID: ref.ID,
		Summary:   summary,
	}, req)
	return diff, b.Commit(ctx, nil)
}
