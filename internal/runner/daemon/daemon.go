//go:build linux || darwin

// Package daemon is the runner of a device: it keeps the link to the broker, serves each session
// through a keeper of its own, and does as the computer's owner says.
//
// # Lifecycle
//
// [State.Enrol] turns an invitation into a key that the broker knows. [State.Run] then stays online: it dials the
// broker, is welcomed, serves calls, and dials again whenever the link breaks. Commands outlive a broken link for the
// grace that the broker has named. Each time online is one boot, which ends, with all its processes, when the owner
// pauses or stops the runner or changes its confinement, when it updates, or when the broker turns it away.
//
// Each call for a session passes the owner's consent and is written to the owner's log, in sessions.go. Some
// wait for the owner's approval (ask.go), and a session may be confined (confine.go).
package daemon

import (
	"cmp"
	"context"
	"errors"
	"os"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/runner"
	"github.com/remit-exec/remit/internal/runner/process"
	"github.com/remit-exec/remit/internal/runner/snapshot"
)

// Options are what [State.Run] needs.
type Options struct {
	Computer Computer
	// Cores may be nil.
	Cores *runner.Cores
	// Reload yields when the runner should read its settings and write its status. [State.Configure] and
	// [State.Status] ask for that with SIGUSR1.
	Reload <-chan os.Signal
	// Say tells the owner something.
	Say func(format string, args ...any)
	// Again are the arguments with which an updated runner takes this one's place.
	Again []string
}

// daemon is one run. The goroutine of [State.Run] alone starts and ends its time online.
type daemon struct {
	Options
	state     State
	dialer    dialer
	journal   *journal
	updater   *updater
	snapshots *snapshot.Store
	refused   chan Refused
	// hangUp ends the time online. It is nil while the runner is paused.
	hangUp func()
	// root holds the work directories.
	root     string
	loginEnv []string

	mu       sync.Mutex
	settings Settings
	// confinement is that of this boot, or nil.
	confinement *devicelink.Confinement
	questions   map[string]*openQuestion
	welcome     devicelink.Welcome
	uplink      *devicelink.Uplink // nil until it has been welcomed
	linkedAt    time.Time
	// failure is why the last link ended. leaving is what calls are told while the runner is going.
	failure  string
	leaving  *devicelink.Error
	sessions map[string]*session
	// finished holds the latest sessions to have ended, so that a late call revives none.
	finished []string
	// commands counts those that are running, and calls those that are being served.
	commands int
	calls    int
}

// Run serves the broker until ctx ends, or the broker refuses the device with a [Refused].
func (s State) Run(ctx context.Context, opts Options) error {
	d, err := newDaemon(s, opts)
	if err != nil {
		return err
	}
	held, err := s.lock()
	if err != nil {
		return err
	}
	defer held.Close()
	for _, name := range s.names(ledgersDir) {
		process.Sweep(s.path(ledgersDir, name))
	}
	d.updater.buryFailed()
	d.loginEnv = d.Computer.LoginEnv(ctx, opts.Say)
	defer d.Computer.KeepAwake(false)
	d.reload()
	if d.hangUp == nil {
		d.Say("paused: %v", errPaused)
	}
	go d.snapshots.Tidy()
	tick := time.Tick(500 * time.Millisecond)
	hourly := time.Tick(time.Hour)
	for {
		select {
		case <-ctx.Done():
			d.leave(devicelink.Stopped)
			return nil
		case refusal := <-d.refused:
			d.leave(devicelink.Stopped)
			d.remember(string(refusal))
			return refusal
		case <-d.Reload:
			d.reload()
		case <-hourly:
			go d.snapshots.Tidy()
		case <-tick:
			d.endDeserted()
			d.keepAwake()
			d.update()
		}
	}
}

func newDaemon(s State, opts Options) (*daemon, error) {
	e, err := s.enrolled()
	if err != nil {
		return nil, err
	}
	home := opts.Computer.Describe().Home
	if home == "" {
		return nil, errors.New("$HOME is not defined")
	}
	d := &daemon{
		Options:   opts,
		state:     s,
		dialer:    dialer{enrolment: e, computer: opts.Computer},
		journal:   &journal{state: s, say: opts.Say},
		updater:   newUpdater(opts.Computer, opts.Say),
		refused:   make(chan Refused, 1),
		root:      layout.DeviceWorkDir(home, ""),
		sessions:  map[string]*session{},
		questions: map[string]*openQuestion{},
		snapshots: snapshot.New(s.path(snapshotsDir), opts.Computer.Root().Locate(home)),
	}
	d.settings, err = s.Settings()
	return d, err
}

// remember keeps the broker's refusal, or that it has none, for `status` and the next enrolment.
func (d *daemon) remember(refusal string) {
	if e, err := d.state.enrolled(); err == nil && e.Refusal != refusal {
		e.Refusal = refusal
		_ = save(d.state, enrolmentFile, e) // the broker would say it again
	}
}

var errPaused = errors.New("`remit-runner resume` goes on")

// reload acts on the owner's settings, and writes the status. Settings that cannot be read pause it.
func (d *daemon) reload() {
	at := time.Now()
	settings, err := d.state.Settings()
	settings.Paused = settings.Paused || err != nil
	d.mu.Lock()
	before := d.settings
	uplink := d.uplink
	d.settings = settings
	d.mu.Unlock()
	d.snapshots.SetLimit(int64(settings.SnapshotLimit))
	switch {
	case settings.Paused && d.hangUp != nil:
		d.leave(devicelink.Paused)
		d.Say("paused: %v", cmp.Or(err, errPaused))
	case !settings.Paused && d.hangUp == nil:
		d.goOnline()
	case !settings.Paused && !reflect.DeepEqual(settings.Confinement, before.Confinement):
		d.leave(devicelink.Stopped) // no process may keep what it had
		d.goOnline()
	case uplink != nil && ((settings.Updates && !before.Updates) || settings.Ask != before.Ask):
		_ = uplink.Close() // a new link tells the broker, and is offered any update
	}
	d.serveRequests()
	if !slices.Equal(before.Scopes, settings.Scopes) || !slices.Equal(before.Triggers, settings.Triggers) {
		d.stopSessions(func(s *session) *devicelink.Error { return s.unwelcome(settings) })
	}
	d.keepAwake()
	status := d.status(at)
	if err != nil {
		status.Detail = err.Error()
	}
	if err := save(d.state, statusFile, status); err != nil {
		d.Say("cannot write the status: %v", err)
	}
}

func (d *daemon) status(at time.Time) Status {
	d.mu.Lock()
	defer d.mu.Unlock()
	status := Status{
		Device:    d.dialer.Name,
		Scope:     d.dialer.Scope,
		Broker:    d.dialer.Broker.URL,
		State:     "connected",
		Detail:    d.failure,
		Commands:  d.commands,
		Sessions:  len(d.sessions),
		Update:    d.updater.status(),
		Awake:     d.Computer.AwakeStatus(),
		Settings:  d.settings,
		Questions: d.openQuestions(),
		At:        at,
	}
	switch {
	case d.settings.Paused:
		status.State = "paused"
	case d.uplink == nil:
		status.State = "connecting"
	case d.welcome.Disabled:
		status.State = "disabled"
	}
	return status
}

func (d *daemon) keepAwake() {
	d.mu.Lock()
	wanted := !d.settings.Paused && (d.settings.KeepAwake == Always ||
		(d.settings.KeepAwake == WhenBusy && d.commands > 0))
	d.mu.Unlock()
	d.Computer.KeepAwake(wanted)
}

// leave says goodbye, ends all processes and hangs up.
func (d *daemon) leave(goodbye devicelink.Goodbye) {
	if d.hangUp == nil {
		return
	}
	why := &devicelink.Error{Kind: devicelink.KindInterrupted, Message: "the device's runner is " + string(goodbye)}
	d.mu.Lock()
	uplink := d.uplink
	d.leaving = why
	d.mu.Unlock()
	var stopping sync.WaitGroup
	stopping.Go(func() { d.stopSessions(func(*session) *devicelink.Error { return why }) })
	heard := uplink != nil && uplink.Say(goodbye)
	stopping.Wait()
	// A moment lets the commands report how they ended.
	for deadline := time.Now().Add(time.Second); heard && time.Now().Before(deadline) && d.count(&d.calls, 0) > 0; {
		time.Sleep(5 * time.Millisecond)
	}
	d.hangUp()
	d.mu.Lock()
	sessions := d.sessions
	d.sessions = map[string]*session{}
	d.hangUp = nil
	d.failure = ""
	d.mu.Unlock()
	for _, s := range sessions {
		s.Close()
	}
	d.snapshots.Flush()
}

// count changes one of the counters, and returns it.
func (d *daemon) count(counter *int, by int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	*counter += by
	return *counter
}
