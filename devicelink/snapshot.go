package devicelink

// Watch has the runner keep what a call changes, so that it can be undone.
type Watch struct {
	// ID is the turn's.
	ID string `json:"id"`
	// Dirs are where it may write. The work directory is watched, and any git work tree that one is in.
	Dirs []string `json:"dirs,omitempty"`
}

// Inspect asks what a review needs to know.
type Inspect struct {
	// ScanAhead takes the snapshot that a sandbox's first command will need. It is only for a sandbox that has no mounts.
	ScanAhead bool `json:"scanAhead,omitempty"`
	// Scripts are paths to read up to Limit bytes of.
	Scripts []string `json:"scripts,omitempty"`
	Limit   int      `json:"limit,omitempty"`
	// Resolve is a path to follow the symlinks of.
	Resolve string `json:"resolve,omitempty"`
	// Removals are to be held against the snapshot that Watch takes.
	Removals []Removal `json:"removals,omitempty"`
	Watch    *Watch    `json:"watch,omitempty"`
}

// Removal is a folder with all in it, or with Pattern just the paths in it that match.
type Removal struct {
	Path    string `json:"path"`
	Pattern string `json:"pattern,omitempty"`
}

// Findings answer an [Inspect], in its order.
type Findings struct {
	Scripts   []Script `json:"scripts,omitempty"`
	Resolved  string   `json:"resolved,omitempty"`
	Uncovered []bool   `json:"uncovered,omitempty"`
}

// Script is the start of a file. The zero value is one that cannot be read.
type Script struct {
	Text string `json:"text,omitempty"`
	// Digest is the SHA-256 of all of it.
	Digest string `json:"digest,omitempty"`
	Cut    bool   `json:"cut,omitempty"`
	// Binary is set, alone, for a compiled program.
	Binary bool `json:"binary,omitempty"`
}

// History asks what a turn or an undo has changed, or to undo that. It works after the session's end too.
type History struct {
	// ID is empty for the latest that has changed anything.
	ID    string `json:"id,omitempty"`
	Patch bool   `json:"patch,omitempty"`
	// UndoID, if it is set, asks for an undo, and is the id that its own changes get.
	UndoID string `json:"undoId,omitempty"`
	Force  bool   `json:"force,omitempty"`
	// Version, if it is set, has an undo refused unless the changes still have that version.
	Version string `json:"version,omitempty"`
}

// Changes answer a [History].
type Changes struct {
	ID         string     `json:"id"`
	Roots      []string   `json:"roots"`
	Changes    []Change   `json:"changes"`
	Omitted    int        `json:"omitted,omitempty"`
	NotCovered []Omission `json:"notCovered,omitempty"`
	// Version changes whenever the changes do. A runner of the first release gives none.
	Version string `json:"version,omitempty"`
	// Restored says that there are changes, and that an undo would find nothing left to do.
	Restored bool `json:"restored,omitempty"`
	// Outdated says that an undo was not carried out, because it named another version.
	Outdated bool `json:"outdated,omitempty"`
}

// Change is one path's. A mode is empty where there is nothing.
type Change struct {
	Path    string `json:"path"`
	OldMode string `json:"oldMode,omitempty"`
	NewMode string `json:"newMode,omitempty"`
	Patch   string `json:"patch,omitempty"`
	Note    string `json:"note,omitempty"`
}

// Omission is something that a snapshot does not cover, or that an undo has left.
type Omission struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}
