//go:build linux || darwin

package snapshot

import (
	"slices"
	"time"

	"github.com/remit-exec/remit/devicelink"
)

// record is what one turn or undo has changed in one root.
type record struct {
	Key     Key
	Changes map[string]*change
	Gaps    []devicelink.Omission
	// Lost is by the path of each .git from the root.
	Lost map[string]*lostRefs
	// Used is when it last watched, and Changed when it last saw a change.
	Used, Changed time.Time
	// Open says that the saved tree may not show all that it has done.
	Open bool

	running int
	// due says that a call has ended, at endedAt, and that no scan has followed.
	due     bool
	endedAt time.Time
	// pauses are the times between its calls that no scan has followed.
	pauses [][2]int64
	// superseded says that its session has gone on to another turn.
	superseded bool
	dirty      bool
}

// change holds nil where there is nothing at its path.
type change struct {
	Before, After *version
	// Mixed says that somebody else may have had a part in it.
	Mixed bool
}

func (rec *record) watching() bool { return (rec.running > 0 || rec.due) && !rec.superseded }

// weight is 1 if the record has anything to show or undo, and otherwise 0.
func (rec *record) weight() int { return min(len(rec.Changes)+len(rec.Lost), 1) }

func (rec *record) note(left devicelink.Omission) {
	if len(rec.Gaps) < maxReported && !slices.Contains(rec.Gaps, left) {
		rec.Gaps = append(rec.Gaps, left)
		rec.dirty = true
	}
}

func (rec *record) add(path string, before, after *node) {
	c := rec.Changes[path]
	if c == nil || !same(c.After, before.what()) && same(c.Before, before.what()) { // or it has been undone
		c = &change{Before: before.what()}
	} else if !same(c.After, before.what()) && !same(c.After, after.what()) {
		c.Mixed = true
	}
	if rec.running == 0 && (rec.endedAt.IsZero() ||
		after != nil && !after.Version.Mode.IsDir() && after.CTime > rec.endedAt.UnixNano()) {
		c.Mixed = true
	}
	if after != nil && !after.Version.Mode.IsDir() &&
		slices.ContainsFunc(rec.pauses, func(p [2]int64) bool { return p[0] < after.CTime && after.CTime < p[1] }) {
		c.Mixed = true
	}
	c.After = after.what()
	if same(c.Before, c.After) {
		delete(rec.Changes, path)
	} else {
		rec.Changes[path] = c
	}
	rec.Changed = time.Now()
	rec.dirty = true
}
