package console

import (
	"encoding/json"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/ids"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/policies"
)

// diff shows what a turn or an undo has changed.
func (c *Console) diff(v *visit) error {
	s, err := c.namedSession(v)
	if err != nil {
		return err
	}
	if s.State == client.SessionPaused && s.Device == "" && v.Query("device") == "" { // a look at a page must not wake it
		problem := fault.New(client.CodeSessionPaused, "the session is paused, and its changes are read in its sandbox")
		return fault.WithHint(problem, "Resume it first.")
	}
	data := struct {
		SessionID string
		Diff      *client.Diff
		// OfUndo says that the changes are an undo's, and Conflict that an undo of them was just refused.
		OfUndo, Conflict, MayUndo bool
		// MayGrow says that an undo could take back more than the page shows: the turn is open, and its runner is too old to check.
		MayGrow bool
		// Undone says that an undo of them is on record, and has not been taken back.
		Undone bool
	}{
		SessionID: s.ID,
		MayUndo:   v.May(string(policies.FileWrite), s.Scope, ""),
		Conflict:  v.Problem != nil && v.Problem.Code == client.CodeUndoConflict,
	}
	data.Diff, err = c.Files.Diff(v.ctx(), v.Who, s.ID, client.DiffQuery{ID: v.Query("of"), Device: v.Query("device"), Patch: true})
	if err != nil && client.CodeOf(err) != client.CodeSnapshotNotFound {
		return err
	}
	title := "Changes"
	if data.Diff != nil {
		data.MayGrow = data.Diff.Version == "" && data.Diff.ID == s.TurnID
		data.OfUndo = ids.PrefixOf(data.Diff.ID) == ids.Undo
		data.Undone, err = c.isUndone(v, s, data.Diff.ID)
		if unlessRefused(err) != nil {
			return err
		}
	}
	if data.OfUndo {
		title = "What an undo restored"
	}
	return show(v, "changes", title, data)
}

// isUndone reports whether the latest undo of a turn or an undo stands, and the turn has not gone on since.
func (c *Console) isUndone(v *visit, s *client.Session, id string) (bool, error) {
	query := client.AuditQuery{Scope: s.Scope, SessionID: s.ID, Kind: "turn.undone", Limit: auditPage}
	page, err := c.Admin.ListAudit(v.ctx(), v.Who, query)
	if err != nil || id == s.TurnID {
		return false, err
	}
	undone := map[string]bool{}
	for _, record := range page.Records { // newest first, so an undo's own fate is known when its turn comes
		var payload struct{ Details struct{ ID, UndoID string } }
		if json.Unmarshal(record.Payload, &payload) == nil && !undone[payload.Details.UndoID] {
			undone[payload.Details.ID] = true
		}
	}
	return undone[id], nil
}

func (c *Console) undo(v *visit) (outcome, error) {
	of, device := v.Query("of"), v.Query("device")
	pageOf := func(id string) string { return link("sessions/"+v.id()+"/changes", "of", id, "device", device) }
	now, err := c.Files.Diff(v.ctx(), v.Who, v.id(), client.DiffQuery{ID: of, Device: device})
	if err != nil {
		return outcome{}, err
	}
	if now.Restored {
		return nothingToDo(pageOf(of), "These paths were as before already.")
	}
	restored, err := c.Files.Undo(v.ctx(), v.Who, v.id(),
		client.UndoRequest{ID: of, Device: device, Force: v.field("force") != "", Version: v.field("was")})
	if err != nil {
		return outcome{}, err
	}
	paths, left := len(restored.Changes)+restored.Omitted, len(restored.NotCovered)
	switch {
	case paths == 0:
		return nothingToDo(pageOf(restored.ID), "No file was restored.")
	case left > 0:
		return done(pageOf(restored.ID), "Undone in part: %s restored, and %d left.", plain.Count(paths, "path"), left)
	}
	return done(pageOf(restored.ID), "Undone: %s restored.", plain.Count(paths, "path"))
}
