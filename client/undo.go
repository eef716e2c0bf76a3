package client

import (
	"context"
	"net/http"
	"net/url"
)

// FileChangeKind says what happened to a path.
type FileChangeKind string

// The kinds of change.
const (
	FileAdded    FileChangeKind = "added"
	FileModified FileChangeKind = "modified"
	FileDeleted  FileChangeKind = "deleted"
)

// FileChange is one path that a turn or an undo has changed.
type FileChange struct {
	Path    string         `json:"path"`
	Kind    FileChangeKind `json:"kind" enum:"added,modified,deleted"`
	OldMode string         `json:"oldMode,omitempty" doc:"As ls shows it, with L for a symlink."`
	NewMode string         `json:"newMode,omitempty"`
	Patch   string         `json:"patch,omitempty" doc:"Unified, for text and for a symlink's target."`
	Note    string         `json:"note,omitempty" doc:"Why there is no patch."`
}

// Omission is a path that a snapshot does not cover, or that an undo has left as it was.
type Omission struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

// Diff is what one turn, or one undo, has changed.
type Diff struct {
	ID         string       `json:"id" doc:"The turn's or the undo's. The session's stands for file calls outside any turn."`
	Roots      []string     `json:"roots" doc:"The folders that were watched."`
	Changes    []FileChange `json:"changes"`
	Omitted    int          `json:"omitted,omitempty" doc:"How many more there are."`
	NotCovered []Omission   `json:"notCovered,omitempty"`
	Version    string       `json:"version,omitempty" doc:"It changes whenever the diff does. A device with an old runner gives none."`
	Restored   bool         `json:"restored,omitempty" doc:"All these paths are as they were before, as after an undo."`
}

// DiffQuery selects a turn's changes.
type DiffQuery struct {
	// ID is the id of a turn or of an undo. If it is empty, the latest turn or undo that changed anything is selected.
	ID string
	// Device selects the changes on a device that the session has operated.
	Device string
	Patch  bool
}

// UndoRequest asks to take back a turn's changes, or an undo's.
type UndoRequest struct {
	ID      string `json:"id,omitempty" maxLength:"64" doc:"Without it, the latest that has changed anything."`
	Device  string `json:"device,omitempty" maxLength:"64"`
	Force   bool   `json:"force,omitempty" doc:"Also overwrite what somebody has changed since."`
	Version string `json:"version,omitempty" maxLength:"64" doc:"A diff's. If the turn has changed more since, nothing is undone."`
}

// Diff returns what a turn has changed.
func (c *Client) Diff(ctx context.Context, sessionID string, q DiffQuery) (*Diff, error) {
	query := url.Values{"of": {q.ID}, "device": {q.Device}, "patch": {flag(q.Patch)}}
	return call[Diff](ctx, c, request{method: http.MethodGet, path: pathOf("sessions", sessionID, "diff"), query: query})
}

// Undo restores the paths that a turn has changed. It returns the changes that the undo made, and you can pass their ID
// to Undo to take those back too.
func (c *Client) Undo(ctx context.Context, sessionID string, req UndoRequest) (*Diff, error) {
	return send[Diff](ctx, c, pathOf("sessions", sessionID, "undo"), req)
}
