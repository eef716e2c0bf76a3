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
	key := s.recordOf(caller, w)
	return s.Snapshots.Watch(key, s.locate("."), s.Root.locateAll(w.Dirs))
}

func (s *Session) recordOf(caller devicelink.Caller, w *devicelink.Watch) snapshot.Key {
	if s.OneRecord {
		return snapshot.Key{Session: caller.SessionID, ID: caller.SessionID}
	}
	return snapshot.Key{Session: caller.SessionID, ID: w.ID}
}

// lookAtFiles answers the part of an Inspect that reads files as a command would.
func (s *Session) lookAtFiles(req *devicelink.Inspect) (*devicelink.Findings, error) {
	found := &devicelink.Findings{}
	if s.Confined != nil && (len(req.Scripts) > 0 || req.Resolve != "") {
		end, err := s.Confined.request(&devicelink.Inspect{Scripts: req.Scripts, Limit: req.Limit, Resolve: req.Resolve})
		if err != nil {
			return nil, err
		}
		return end.Findings, nil
	}
	for _, path := range req.Scripts {
		s.disk.take()
		found.Scripts = append(found.Scripts, script.Read(s.locate(path), req.Limit))
		s.disk.give()
	}
	if req.Resolve != "" {
		s.disk.take()
		found.Resolved = s.Root.name(tree.Resolve(s.locate(req.Resolve)))
		s.disk.give()
	}
	return found, nil
}

func (s *Session) inspect(caller devicelink.Caller, req *devicelink.Inspect) devicelink.End {
	found, err := s.lookAtFiles(req)
	if err != nil {
		return devicelink.End{Error: describe(err)}
	}
	if req.ScanAhead {
		s.Snapshots.ScanAhead(s.locate("."))
	}
	if w := req.Watch; w != nil {
		var removals []devicelink.Removal
		for _, removal := range req.Removals {
			removals = append(removals, s.Root.locateRemoval(removal))
		}
		key := s.recordOf(caller, w)
		found.Uncovered = s.Snapshots.Uncovered(key, s.locate("."), s.Root.locateAll(w.Dirs), removals)
	}
	return devicelink.End{Findings: found}
}

// History answers a call about what a session has changed.
func History(snapshots *snapshot.Store, caller devicelink.Caller, req *devicelink.History) devicelink.End {
	snapshots.Touch()
	changes, err := snapshots.History(caller.SessionID, *req)
	return devicelink.End{Changes: changes, Error: describe(err)}
}
