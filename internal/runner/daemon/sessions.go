//go:build linux || darwin

package daemon

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/internal/runner"
)

const (
	maxSessions, maxFinished = 512, 4096
	// reattachWithin is how long a linked broker has to ask for a command, before that counts as given up.
	reattachWithin = 20 * time.Second
)

var (
	sessionID = regexp.MustCompile(`^ses_[0-9a-z]{1,60}$`)

	errDisabled = &devicelink.Error{Kind: devicelink.KindInterrupted, Message: "the device has been disabled"}
	errEnded    = &devicelink.Error{Kind: devicelink.KindInterrupted, Message: "the session has ended"}
	errLinkLost = &devicelink.Error{
		Kind:    devicelink.KindLinkLost,
		Message: "the device had no link for too long, and ended the command",
	}
)

type session struct {
	*runner.Session
	gate *gateConnections
	// admitted holds each scope and trigger that may have left a process. The daemon's lock guards it.
	admitted map[devicelink.Caller]struct{}
}

// unwelcome returns why the owner would now refuse some of what the session has started, or nil.
func (s *session) unwelcome(settings Settings) *devicelink.Error {
	for caller := range s.admitted {
		if refusal := settings.refusal(caller); refusal != nil {
			clear(s.admitted)
			return refusal
		}
	}
	return nil
}

// serve serves a call for a session, if the owner consents to it.
func (d *daemon) serve(caller devicelink.Caller, call devicelink.Call, c *devicelink.Channel) {
	if d.serveBeside(caller, call, c) {
		return
	}
	d.count(&d.calls, 1)
	defer d.count(&d.calls, -1)
	done := d.Cores.Use()
	defer done()

	route, known := runner.RouteOf(call)
	if !known {
		runner.Answer(c, devicelink.End{Error: runner.ErrUnknownCall})
		return
	}
	opensSession := route.Access != runner.AccessHistory && route.Access != runner.AccessStop
	s, refusal := d.session(caller, opensSession)
	if refusal == nil {
		refusal = d.consent(caller, call, route, c)
	}
	if refusal != nil {
		route.Refuse(c, refusal)
		return
	}
	for _, note := range route.Notes {
		d.journal.add(caller, note.Action, note.Subject)
	}

	// Two calls concern what a session has left on the computer, so they are served even if it is not in memory.
	switch call := call.(type) {
	case devicelink.Finish:
		d.finish(caller.SessionID, s)
		runner.Answer(c, devicelink.End{})
	case *devicelink.History:
		runner.Answer(c, runner.History(d.snapshots, caller, call))
	default:
		switch {
		case s != nil:
			route.Serve(s.Session, caller, c)
		case route.Access == runner.AccessStop: // the session has no processes to stop
			runner.Answer(c, devicelink.End{})
		default:
			route.Refuse(c, errEnded)
		}
	}
}

// serveBeside serves the calls that start nothing and keep no update waiting, and reports whether the call is one.
func (d *daemon) serveBeside(caller devicelink.Caller, call devicelink.Call, c *devicelink.Channel) bool {
	withGate := func(serve func(*gateConnections)) {
		if s, _ := d.session(caller, false); s != nil {
			serve(s.gate)
		} else {
			runner.Answer(c, devicelink.End{Error: errEnded})
		}
	}
	switch call := call.(type) {
	case devicelink.Listen:
		withGate(func(gate *gateConnections) { gate.listen(c) })
	case devicelink.Take:
		done := d.Cores.Use()
		defer done()
		withGate(func(gate *gateConnections) { gate.take(call.ID, c) })
	case *devicelink.Report:
		entry := Entry{Caller: caller, Action: "refused", What: "run " + call.Command, Why: "by the broker: " + call.Reason}
		if call.Held {
			entry.Action = "held"
		}
		d.journal.write(entry)
		runner.Answer(c, devicelink.End{})
	default:
		return false
	}
	return true
}

// session returns a caller's session, or nil if there is none and none is to be opened.
func (d *daemon) session(caller devicelink.Caller, open bool) (*session, *devicelink.Error) {
	id := caller.SessionID
	if !sessionID.MatchString(id) {
		return nil, &devicelink.Error{Kind: devicelink.KindFailed, Message: "that is not the id of a session"}
	}
	d.mu.Lock()
	s := d.sessions[id]
	confined := d.confinement
	d.mu.Unlock()
	if s != nil || !open {
		return s, nil
	}
	s = d.newSession(caller, confined)
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.leaving != nil: // the next boot may have another confinement
		return nil, d.leaving
	case slices.Contains(d.finished, id) || d.confinement != confined:
		return nil, errEnded
	case len(d.sessions) >= maxSessions:
		return nil, &devicelink.Error{Kind: devicelink.KindFailed, Message: "the device has as many sessions as it takes"}
	}
	d.sessions[id] = cmp.Or(d.sessions[id], s)
	return d.sessions[id], nil
}

func (d *daemon) newSession(caller devicelink.Caller, confined *devicelink.Confinement) *session {
	id := caller.SessionID
	s := &session{admitted: map[devicelink.Caller]struct{}{}, gate: newGateConnections()}
	cfg := runner.Config{
		Root:      d.Computer.Root(),
		WorkDir:   filepath.Join(d.root, id),
		Admit:     d.admitCommand,
		Snapshots: d.snapshots,
	}
	if confined != nil {
		cfg.Confined = d.confine(caller, *confined, s.gate)
	} else {
		cfg.Env = [][]string{d.loginEnv, d.Computer.SessionEnv(d.loginEnv, d.tmuxDir(id))}
		cfg.Processes = d.Computer.Launcher(d.state.path(ledgersDir, id))
	}
	s.Session = runner.NewSession(cfg)
	return s
}

// finish ends a session, which is nil if it has not worked here since this runner started.
func (d *daemon) finish(id string, s *session) {
	d.mu.Lock()
	delete(d.sessions, id)
	d.finished = append(d.finished[max(len(d.finished)-maxFinished, 0):], id)
	d.mu.Unlock()
	if s != nil {
		s.Stop(*errEnded)
		s.Finish()
		s.Close()
		s.gate.endListening()
	}
	if err := errors.Join(runner.CleanUp(d.locateWorkDir(id)), tree.Remove(d.state.path(confinedDir, id))); err != nil {
		d.Say("cannot clean up after session %s: %v", id, err)
	}
	_ = os.RemoveAll(d.tmuxDir(id))
	_ = os.Remove(d.state.path(sessionsDir, id))
}

// locateWorkDir returns where this process finds a session's work directory.
func (d *daemon) locateWorkDir(id string) string {
	return d.Computer.Root().Locate(filepath.Join(d.root, id))
}

// tmuxDir is short, as a socket's path must be.
func (d *daemon) tmuxDir(id string) string { return d.state.path("tmux", id[max(len(id)-8, 0):]) }

// stopSessions ends the processes of each session for which why gives a reason.
func (d *daemon) stopSessions(why func(*session) *devicelink.Error) {
	var stopping sync.WaitGroup
	defer stopping.Wait()
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, s := range d.sessions {
		if reason := why(s); reason != nil {
			stopping.Go(func() { s.Stop(*reason) })
		}
	}
}

// continueSessions is for a new link. A session may have been resumed while there was none, and the broker suspends
// again those that are still paused.
func (d *daemon) continueSessions() {
	d.mu.Lock()
	sessions := slices.Collect(maps.Values(d.sessions))
	d.mu.Unlock()
	for _, s := range sessions {
		s.SetPaused(false)
	}
}

// endDeserted ends the commands that have outlived their grace, or that the broker has given up.
func (d *daemon) endDeserted() {
	d.mu.Lock()
	sessions := slices.Collect(maps.Values(d.sessions))
	grace := d.welcome.Grace
	if d.uplink != nil && time.Since(d.linkedAt) > reattachWithin {
		grace = min(grace, reattachWithin)
	}
	d.mu.Unlock()
	for _, s := range sessions {
		s.EndDeserted(time.Now().Round(0).Add(-grace), *errLinkLost)
	}
}
