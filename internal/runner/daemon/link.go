//go:build linux || darwin

package daemon

import (
	"context"
	"crypto/rand"
	"regexp"
	"time"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/lib/backoff"
	"github.com/remit-exec/remit/internal/runner"
)

// The delays between attempts to reach the broker.
const firstReconnect, longestReconnect = 100 * time.Millisecond, 24 * time.Second

// digits are what differs between two failures of one kind, as ports do.
var digits = regexp.MustCompile(`\d+`)

// goOnline keeps a link up until hangUp. Each time online is a boot of its own, as no command
// outlives one.
func (d *daemon) goOnline() {
	d.mu.Lock()
	confined := d.settings.Confinement
	d.mu.Unlock()
	d.beginConfinement(confined)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	d.mu.Lock()
	d.confinement = confined
	d.leaving = nil
	d.mu.Unlock()
	d.hangUp = func() {
		cancel()
		<-done
	}
	go func() {
		defer close(done)
		bootID := rand.Text()
		retry := backoff.New(firstReconnect, longestReconnect)
		for ctx.Err() == nil {
			if d.serveLink(ctx, bootID) {
				retry.Reset()
			}
			retry.Wait(ctx)
		}
	}()
}

// serveLink serves one link to its end, and reports whether the broker welcomed it.
func (d *daemon) serveLink(ctx context.Context, bootID string) (welcomed bool) {
	hello := d.Computer.Describe()
	hello.Sessions = d.state.names(sessionsDir)
	hello.Sessions = hello.Sessions[max(len(hello.Sessions)-devicelink.MaxSessions, 0):]
	d.mu.Lock()
	hello.Confinement = d.confinement
	hello.Ask = string(d.settings.Ask)
	d.mu.Unlock()
	if d.wantsUpdates() {
		hello.Digest = d.updater.digest
	}
	failure := "the link to the broker broke"
	uplink, err := d.dialer.connect(ctx, bootID, hello)
	if err == nil {
		stop := context.AfterFunc(ctx, func() { _ = uplink.Close() })
		link, ended := context.WithCancel(ctx)
		uplink.Serve(runner.Calls(func(caller devicelink.Caller, call devicelink.Call, c *devicelink.Channel) {
			switch call := call.(type) {
			case *devicelink.Welcome:
				d.welcomed(link, uplink, *call)
				runner.Answer(c, devicelink.End{})
			case *devicelink.Update:
				runner.Answer(c, devicelink.End{Error: d.updater.receive(ctx, d.wantsUpdates, *call, c.Body())})
			default:
				d.serve(caller, call, c)
			}
		}), func() {})
		ended()
		_ = stop()
		_ = uplink.Close()
	} else {
		failure = err.Error()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if digits.ReplaceAllString(failure, "") != digits.ReplaceAllString(d.failure, "") && d.leaving == nil &&
		len(d.refused) == 0 {
		d.Say("%s; trying again", failure)
	}
	welcomed = d.uplink != nil
	d.uplink = nil
	d.failure = failure
	return welcomed
}

func (d *daemon) welcomed(link context.Context, uplink *devicelink.Uplink, welcome devicelink.Welcome) {
	d.mu.Lock()
	before := d.welcome
	fresh := d.uplink != uplink && link.Err() == nil
	d.welcome = welcome
	if fresh {
		d.uplink = uplink
		d.linkedAt = time.Now()
		d.failure = ""
	}
	if welcome.Refusal != "" && len(d.refused) == 0 {
		d.refused <- Refused(welcome.Refusal)
	}
	d.mu.Unlock()
	if fresh {
		d.continueSessions()
	}
	if welcome.Refusal == "" {
		d.updater.settle()
	}
	switch {
	case welcome.Refusal != "":
		return
	case welcome.Disabled && (fresh || !before.Disabled):
		d.Say("connected as %s in %s, which is disabled", welcome.Name, welcome.Scope)
	case fresh || before.Disabled:
		d.Say("connected as %s in %s", welcome.Name, welcome.Scope)
		d.remember("")
	}
	if welcome.Epoch != before.Epoch {
		d.stopSessions(func(*session) *devicelink.Error { return errDisabled })
	}
}
