//go:build linux || darwin

package runner

import (
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/internal/runner/script"
	"github.com/remit-exec/remit/internal/runner/snapshot"
)

// watch takes the snapshot that a call asks for, if any. It comes before each command and each file call.
func (s *Session) watch(caller devicelink.Caller, w *devicelink.Watch) (done func()) {
	defer s.Snapshots.Touch()
	if w == nil {
		return func() {}
	}
	key := snapshot.Key{Session: caller.SessionID, ID: w.ID}
	return s.Snapshots.Watch(key, s.locate("."), s.Root.locateAll(w.Dirs))
}

func (s *Session) inspect(caller devicelink.Caller, req *devicelink.Inspect) *devicelink.Findings {
	found := &devicelink.Findings{}
	for _, path := range req.Scripts {
		s.disk.take()
		found.Scripts = append(found.Scripts, script.Read(s.locate(path), req.Limit))
		s.disk.give()
	}
	if req.ScanAhead {
		s.Snapshots.ScanAhead(s.locate("."))
	}
	if req.Resolve != "" {
		s.disk.take()
		found.Resolved = s.Root.name(tree.Resolve(s.locate(req.Resolve)))
		s.disk.give()
	}
	if w := req.Watch; w != nil {
		var removals []devicelink.Removal
		for _, removal := range req.Removals {
			removals = append(removals, s.Root.locateRemoval(removal))
		}
		key := snapshot.Key{Session: caller.SessionID, ID: w.ID}
		found.Uncovered = s.Snapshots.Uncovered(key, s.locate("."), s.Root.locateAll(w.Dirs), removals)
	}
	return found
}

// History answers a call about what a session has changed.
func History(snapshots *snapshot.Store, caller devicelink.Caller, req *devicelink.History) devicelink.End {
	snapshots.Touch()
	changes, err := snapshots.History(caller.SessionID, *req)
	return devicelink.End{Changes: changes, Error: describe(err)}
}
