//go:build linux || darwin

package daemon

import (
	"cmp"
	"context"
	"os"
	"strings"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/runner"
)

// consent returns why the owner does not accept a call now, or nil.
func (d *daemon) consent(
	caller devicelink.Caller, call devicelink.Call, route runner.Route, c *devicelink.Channel,
) *devicelink.Error {
	work := Entry{Caller: caller, Action: "look"}
	if len(route.Notes) > 0 {
		work.Action, work.What = route.Notes[0].Action, route.Notes[0].Subject
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	isAsked := d.asksAboutCall(caller, call)
	if isAsked {
		go func() {
			<-c.Done()
			cancel()
		}()
	}
	switch route.Access {
	case runner.AccessStop, runner.AccessGate:
		return nil
	case runner.AccessCommand:
		return nil // admitCommand is asked when it starts
	case runner.AccessHistory:
		return d.allow(ctx, work, isAsked, func() *devicelink.Error { return nil })
	default:
		// A confinement has the work directory mounted.
		s, _ := d.session(caller, false)
		return d.admit(ctx, work, route.NeedsWorkDir || (s != nil && s.Confined != nil), isAsked)
	}
}

// refusal returns why the device takes no call of a caller's now, or nil. The lock is held.
func (d *daemon) refusal(caller devicelink.Caller) *devicelink.Error {
	refusal := cmp.Or(d.leaving, d.settings.refusal(caller))
	if refusal == nil && (d.welcome.Disabled || d.welcome.Refusal != "") {
		return errDisabled
	}
	return refusal
}

// allow returns why some work is not done, and logs that if it is the owner's choice. With isAsked it waits for the owner.
// Otherwise, or once they have approved, it calls accept with the lock held.
func (d *daemon) allow(ctx context.Context, work Entry, isAsked bool, accept func() *devicelink.Error) (refusal *devicelink.Error) {
	check := func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		refusal = d.refusal(work.Caller)
		if refusal == nil {
			refusal = accept()
		}
	}
	check()
	if refusal == nil && isAsked {
		refusal = d.askOwner(ctx, work)
		if refusal == nil {
			check() // much can change while a person thinks
		}
	}
	if refusal != nil && refusal.Kind == devicelink.KindRefused {
		what := strings.TrimSpace(work.Action + " " + work.What)
		d.journal.write(Entry{Caller: work.Caller, Action: "refused", What: what, Dir: work.Dir, Why: refusal.Message})
	}
	return refusal
}

// admit is allow for work in a live session. If that needs its directory, the directory is made.
func (d *daemon) admit(ctx context.Context, work Entry, needsDir, isAsked bool) *devicelink.Error {
	caller := work.Caller
	refusal := d.allow(ctx, work, isAsked, func() *devicelink.Error {
		s := d.sessions[caller.SessionID]
		if s == nil {
			return errEnded
		}
		s.admitted[devicelink.Caller{Scope: caller.Scope, Trigger: caller.Trigger}] = struct{}{}
		return nil
	})
	if refusal != nil || !needsDir {
		return refusal
	}
	cleanUpMarker := d.state.path(sessionsDir, caller.SessionID)
	_, err := os.Stat(cleanUpMarker)
	if err != nil {
		err = os.WriteFile(cleanUpMarker, nil, 0o600)
	}
	if err == nil {
		err = os.MkdirAll(d.locateWorkDir(caller.SessionID), 0o700)
	}
	if err != nil {
		return &devicelink.Error{Kind: devicelink.KindFailed, Message: "cannot make the work directory: " + err.Error()}
	}
	return nil
}
