// Package target says what a session needs of whatever its work runs on. The packages beneath it have the two kinds:
// a sandbox, and a person's device.
//
// A [Target] belongs to one session. A device serves many sessions, and each of them has its own Target on it.
//
// A target's life follows its session's:
//
//	Start                       once the session is stored
//	BeginTurn ... EndTurn       around each turn that a caller began
//	Admit, BeginWork ... End    around each command, file call or connection to a port
//	Tend                        twice a second
//	Halt                        whenever policy comes to deny the session, which may later go on
//	Suspend ... Continue        around a pause that a caller asked for
//	Remove or Leave             once, when the session has ended, or is to go on later with new targets
package target

import (
	"context"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/lib/backoff"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/policies"
)

// Target is what one side of a session runs its work on.
type Target interface {
	// These may be called with or without the session's lock.

	// Kind says how this kind of target differs from others.
	Kind() Kind
	// Status says how the target stands now.
	Status() Status

	// These change what the session has of the target, so the session's lock is held.

	Admitter
	// Start begins to get the target ready, in the background. Calling it again does nothing.
	Start()
	// BeginTurn says that a caller has begun a turn, which keeps the session's slot until EndTurn.
	BeginTurn()
	// EndTurn says that the session has no such turn any more.
	EndTurn()
	// Tend frees a slot that is not used, and tries for one on behalf of a waiting turn. If it returns a
	// [*client.Problem], that turn must end with it.
	Tend(ctx context.Context, now time.Time, askAgain AskAgain) error
	// BeginWork starts the target if need be, and counts a piece of work until [Work.End].
	BeginWork(WorkOptions) Work

	// These may wait for the network, so no lock is held.

	// Locate brings what this broker knows of the target up to date. Call it before Admit.
	Locate()
	// AwaitStart waits until a target that is starting has started or failed.
	AwaitStart(ctx context.Context) error
	// Describe returns what a review needs to know.
	Describe(ctx context.Context) (Description, error)
	// Halt ends all the session's processes there, and leaves its files.
	Halt(ctx context.Context, stopped Stopped)
	// Suspend stops the session's processes there where they are, and lets no command start.
	Suspend(ctx context.Context) error
	// Continue undoes Suspend. If it fails, the target is of no further use.
	Continue(ctx context.Context) error
	// Leave is Remove for a session that pauses. A later target finds the files as they are.
	Leave(ctx context.Context, why *client.Problem, stopped Stopped)
	// Remove ends all the session's processes there, and clears up after it. why is what any waiting work is told.
	Remove(ctx context.Context, why *client.Problem, stopped Stopped)
}

// Admitter takes part in a placement decision.
type Admitter interface {
	// Admit calls decide with the facts of the target's device, or with nil if it is no device. With takeSlot, the
	// session also gets a slot if policy allows it and names nothing to wait for.
	//
	// decide runs under no lock that another session needs. So it is called again if the facts change meanwhile, and
	// only its last answer counts. sameWait says that this answer is to wait for the same thing as last time.
	Admit(ctx context.Context, takeSlot bool, decide Decide) (sameWait bool, _ error)
}

// Decide asks policy about a placement.
type Decide func(*policies.Device) policies.Placement

// NoDevice is the [Admitter] of a decision that concerns no device.
type NoDevice struct{}

// Admit implements [Admitter].
func (NoDevice) Admit(_ context.Context, _ bool, decide Decide) (bool, error) {
	decide(nil)
	return false, nil
}

// AskAgain has the session ask policy once more for the slot that it waits for. It returns policy's refusal.
type AskAgain func(context.Context) error

// Status is how a target stands at one moment.
type Status struct {
	// BootID names the boot of the runner that work can be sent to now. If it is empty, WaitingFor says why.
	BootID     string
	WaitingFor client.Code

	// HasSandbox says that a sandbox has been started. Starting says that its runner has not answered yet.
	HasSandbox, Starting bool
	// Unlinked says that a sandbox that has started has no link now, so that it may have died.
	Unlinked bool
	// Progress says what a slow start is doing.
	Progress string
	// Warnings name the protections that the sandbox lacks.
	Warnings []client.Warning
	// Proxied says that only programs that honour proxy variables reach the gate.
	Proxied bool

	// NeedsSlot says that new work must be admitted first, because the session has no slot on the device.
	NeedsSlot bool
	// TurnWaitsFor is what the open turn waits for before it has its slot, or "".
	TurnWaitsFor client.Code
}

// Description is what a review needs to know of a target.
type Description struct {
	// Place has no home for a device that has not been seen yet.
	Place policies.Place
	// Device is nil for a sandbox.
	Device *store.DevicePin
	// Confined says that the device's owner has set a confinement.
	Confined bool
	// Placeholders and URLs are the variables that connectors have set there.
	Placeholders []policies.Placeholder
	URLs         map[string]string
}

// WorkOptions are what a target needs to know of a piece of work.
type WorkOptions struct {
	// AskAgain is called with no lock held.
	AskAgain AskAgain
	// StopCause returns why the work has been told to stop, or nil.
	StopCause func() error
	// AlreadySent is set for a command that an earlier broker sent to the runner.
	AlreadySent bool
}

// Work is one command, file call or connection on a target.
type Work interface {
	// Link waits, for a bounded time, until the work may be sent. Its errors are final, unless they are ctx's.
	Link(ctx context.Context) (*devicelink.Link, error)
	// Relink is Link for a command that has been sent. confirmed says that its runner is known to have got it.
	Relink(ctx context.Context, confirmed bool) (*devicelink.Link, error)
	// SetUp gives the runner the connectors that the session has now.
	SetUp(ctx context.Context, link *devicelink.Link) error
	// AwaitUpload waits until the runner has the memory for one more upload. Call done when the upload is over.
	AwaitUpload(ctx context.Context) (done func(), _ error)
	// Connections returns what has gone wrong at the gate since the work began.
	Connections() client.Connections
	// Silent reports whether the runner gives no answer within a time. If so, the link that it had is closed.
	Silent(ctx context.Context, within time.Duration) bool
	// Distrust gives up on a runner that has broken the protocol, or is silent.
	Distrust(why *client.Problem)
	// End must be called once, with the session's lock held.
	End()
}

// Answers reports whether a runner answers a ping within a time, over any of the links that awaitLink yields.
func Answers(ctx context.Context, within time.Duration, awaitLink func(context.Context) (*devicelink.Link, error)) bool {
	deadline := time.Now().Add(within)
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	for retry := backoff.New(50*time.Millisecond, time.Second); ctx.Err() == nil; retry.Wait(ctx) {
		if link, err := awaitLink(ctx); err == nil && link.Answers(time.Until(deadline)) {
			return true
		}
	}
	return false
}

// ReportWithin is how long stopped commands get to report their end.
const ReportWithin = 3 * time.Second

// Stopped is the work on a target that has just been told to stop.
type Stopped interface {
	// Await waits until the work is over, for at most [ReportWithin].
	Await()
	// Abandon ends the work without a word from its runner.
	Abandon()
}
