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
}

// Target is the [target.Target] of one session on one device: the one that it runs on, or one that it operates.
type Target struct {
	hub       *Hub
	sessionID string
	pin       store.DevicePin
	terms     func(context.Context) (Terms, error)

	mu sync.Mutex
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

// Describe implements [target.Target].
func (t *Target) Describe(context.Context) (target.Description, error) {
	home := t.device().home()
	place := policies.Place{
		Kind:    "device",
		Device:  t.pin.Name,
		Home:    home,
		WorkDir: layout.DeviceWorkDir(home, t.sessionID),
	}
	return target.Description{Place: place, Device: &t.pin}, nil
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
	return &work{target: t, options: options}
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
	t.device().releaseSlot(t.sessionID)
}

// Remove implements [target.Target].
func (t *Target) Remove(ctx context.Context, _ *client.Problem, stopped target.Stopped) {
	late := time.AfterFunc(target.ReportWithin, stopped.Abandon)
	t.awaitReports(stopped, late)
	t.device().finish(ctx, t.sessionID)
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
}

// SetUp sends nothing, since a device's commands use its own logins.
func (*work) SetUp(context.Context, *devicelink.Link) error { return nil }

// AwaitUpload does not wait, since a device's runner has no limit on its memory.
func (*work) AwaitUpload(context.Context) (func(), error) { return func() {}, nil }

// Connections has nothing to say, since a device's commands use its own network.
func (*work) Connections() client.Connections { return client.Connections{} }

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
