package device

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/target"
	"github.com/remit-exec/remit/policies"
)

var kind = target.Kind{
	Interrupted: client.CodeDeviceInterrupted,
	ErrorCodes: map[devicelink.ErrorKind]client.Code{
		devicelink.KindRefused:     client.CodeDeviceRefused,
		devicelink.KindInterrupted: client.CodeDeviceInterrupted,
		devicelink.KindLinkLost:    client.CodeDeviceLinkLost,
	},
	HasOwner: true,
}

// Terms are what the catalog says now about a device, for one session.
type Terms struct {
	// Facts lack the presence and the turns, which only the hub knows.
	Facts *policies.Device
	// WaitLimit is how long a turn or a command waits for the device.
	WaitLimit client.Duration
	// Confinement is as the device's runner last reported it, or nil.
	Confinement *client.Confinement
}

// Target is the [target.Target] of one session on one device: the one that it runs on, or one that it operates.
type Target struct {
	hub       *Hub
	sessionID string
	pin       store.DevicePin
	terms     func(context.Context) (Terms, error)
	// gateRelay is nil for a device that the session only operates.
	gateRelay *gateRelay

	mu sync.Mutex
	// lastTerms are those of the last decision, or nil.
	lastTerms *Terms
	// policyWait is what policy last said to wait for, or nil. waitLimit is from the same moment.
	policyWait *client.Problem
	waitLimit  client.Duration
	// turnOpen says that a caller has begun a turn. turnSince is when, or when this broker took the session over.
	turnOpen  bool
	turnSince time.Time
	works     int
}

// Target returns a session's target on a device. terms is called for each decision.
func (h *Hub) Target(sessionID string, pin store.DevicePin, terms func(context.Context) (Terms, error)) *Target {
	return &Target{hub: h, sessionID: sessionID, pin: pin, terms: terms}
}

// device looks the device up each time, since the hub forgets one that has been idle.
func (t *Target) device() *Device { return t.hub.device(t.pin.ID) }

// Kind implements [target.Target].
func (*Target) Kind() target.Kind { return kind }

// Status implements [target.Target].
func (t *Target) Status() target.Status {
	status := target.Status{NeedsSlot: !t.device().hasSlot(t.sessionID)}
	if link, waiting := t.readyLink(); link != nil {
		status.BootID = link.Hello.BootID
		status.Proxied = usesGate(link) && !link.Hello.Captures
	} else {
		status.WaitingFor = waiting.Code
	}
	if waiting := t.turnWaitsFor(); waiting != nil {
		status.TurnWaitsFor = waiting.Code
	}
	return status
}

// Start implements [target.Target]. A device is started by its owner.
func (*Target) Start() {}

// AwaitStart implements [target.Target].
func (*Target) AwaitStart(context.Context) error { return nil }

// Locate implements [target.Target].
func (t *Target) Locate() { t.device().locate() }

// LocateAfresh is Locate for a caller that will not wait for the device later. It tries even if earlier tries failed.
func (t *Target) LocateAfresh() { t.device().locateAfresh() }

// Dirs returns the home and the session's work directory. They are empty while the device has no link.
func (t *Target) Dirs() (home, workDir string) {
	home = t.device().home()
	if home == "" {
		return "", ""
	}
	return home, layout.DeviceWorkDir(home, t.sessionID)
}

// Confinement returns the device's, or nil, as policy has last seen it. isKnown is false before the first decision.
func (t *Target) Confinement() (_ *client.Confinement, isKnown bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lastTerms == nil {
		return nil, false
	}
	return t.lastTerms.Confinement, true
}

// Describe implements [target.Target].
func (t *Target) Describe(ctx context.Context) (_ target.Description, err error) {
	home := t.device().home()
	place := policies.Place{
		Kind:    "device",
		Device:  t.pin.Name,
		Home:    home,
		WorkDir: layout.DeviceWorkDir(home, t.sessionID),
	}
	described := target.Description{Place: place, Device: &t.pin}
	link, _ := t.device().latest()
	described.Confined = link != nil && link.Hello.Device != nil && link.Hello.Device.Confinement != nil
	if t.gateRelay != nil && usesGate(link) {
		described.Placeholders, described.URLs, err = t.gateRelay.gate.Variables(ctx, client.SideExec)
	}
	return described, err
}

// LinkNow returns the device's link without a slot or a wait, for a question about what the session has done there.
func (t *Target) LinkNow() (_ *devicelink.Link, online bool) {
	link, _ := t.device().onlineLink()
	return link, link != nil
}

// BeginWork implements [target.Target].
func (t *Target) BeginWork(options target.WorkOptions) target.Work {
	t.mu.Lock()
	t.works++
	t.mu.Unlock()
	t.device().countWork(1)
	if options.AlreadySent {
		t.device().restoreSlot(t.sessionID)
	}
	w := &work{target: t, options: options}
	if t.gateRelay != nil {
		w.report = t.gateRelay.gate.Report(client.SideExec)
	}
	return w
}

// Halt implements [target.Target]. A runner that is away is told when it is back.
func (t *Target) Halt(ctx context.Context, stopped target.Stopped) {
	late := time.AfterFunc(target.ReportWithin, stopped.Abandon)
	t.device().halt(ctx, t.sessionID)
	t.awaitReports(stopped, late)
}

// Suspend implements [target.Target].
func (t *Target) Suspend(ctx context.Context) error {
	link, online := t.LinkNow()
	if !online {
		return fault.New(client.CodeDeviceOffline, "device %s is offline, so the processes there cannot be paused", t.pin.Name)
	}
	err := t.device().suspend(ctx, link, t.sessionID)
	if _, answered := errors.AsType[*devicelink.Error](err); answered {
		problem := fault.New(client.CodeNotSupported, "the runner on device %s is too old to pause processes", t.pin.Name)
		return fault.WithHint(problem, "Its owner can update it. An idle session that is persistent pauses all the same.")
	}
	return err
}

// Continue implements [target.Target]. A runner that is away goes on by itself when it is back.
func (t *Target) Continue(ctx context.Context) error {
	t.device().proceed(ctx, t.sessionID)
	return nil
}

// Leave implements [target.Target]. The runner is not told that the session is over, since it would then refuse it.
func (t *Target) Leave(ctx context.Context, _ *client.Problem, stopped target.Stopped) {
	t.Halt(ctx, stopped)
	t.gateRelay.close()
	t.device().releaseSlot(t.sessionID)
}

// Remove implements [target.Target].
func (t *Target) Remove(ctx context.Context, _ *client.Problem, stopped target.Stopped) {
	late := time.AfterFunc(target.ReportWithin, stopped.Abandon)
	t.awaitReports(stopped, late)
	t.device().finish(ctx, t.sessionID)
	t.gateRelay.close()
}

// awaitReports waits for stopped work to end. late abandons it after a while, which is of no use if there is no link.
func (t *Target) awaitReports(stopped target.Stopped, late *time.Timer) {
	if _, online := t.LinkNow(); !online {
		late.Stop()
		stopped.Abandon()
	}
	stopped.Await()
}

// work is the [target.Work] of a device.
type work struct {
	target  *Target
	options target.WorkOptions
	// report is nil if the target has no way to the gate.
	report target.Report
}

func (w *work) SetUp(ctx context.Context, link *devicelink.Link) error {
	return w.target.setUpGate(ctx, link)
}

// AwaitUpload does not wait, since a device's runner has no limit on its memory.
func (*work) AwaitUpload(context.Context) (func(), error) { return func() {}, nil }

func (w *work) Connections() client.Connections {
	if w.report == nil {
		return client.Connections{}
	}
	return w.report.Connections()
}

func (w *work) Silent(ctx context.Context, within time.Duration) bool {
	return !target.Answers(ctx, within, w.target.device().relink)
}

// Distrust cuts the link. The session goes on when the runner is back.
func (w *work) Distrust(*client.Problem) { w.target.device().cut() }

func (w *work) Link(ctx context.Context) (*devicelink.Link, error) {
	return w.target.awaitLink(ctx, w.options.AskAgain)
}

func (w *work) Relink(ctx context.Context, confirmed bool) (*devicelink.Link, error) {
	t := w.target
	if !confirmed {
		// A laptop that has just gone to sleep may never have got the command, so the caller is not kept for a whole
		// grace. It may also have started it, so a retry is not safe.
		problem := fault.New(client.CodeDeviceOffline,
			"device %s went offline as the command was sent, and did not say whether it started", t.pin.Name)
		problem.Retryable = false
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, time.Duration(t.currentWaitLimit()), problem)
		defer cancel()
	}
	link, err := t.device().relink(ctx)
	return link, w.orStopCause(err)
}

func (w *work) End() {
	if w.report != nil {
		w.report.Close()
	}
	t := w.target
	t.mu.Lock()
	t.works--
	t.mu.Unlock()
	t.device().countWork(-1)
	t.releaseIdleSlot()
}

// orStopCause gives the reason why the work was stopped, if it was, in the place of the failure that followed from it.
func (w *work) orStopCause(err error) error {
	if cause := w.options.StopCause(); cause != nil && err != nil && !errors.Is(err, fault.Stopping) {
		return cause
	}
	return err
}
