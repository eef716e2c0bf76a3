package sandbox

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/target"
	"github.com/remit-exec/remit/policies"
	"github.com/remit-exec/remit/runtime"
)

// Target is the [target.Target] of one side of a session that runs in a sandbox. It starts the sandbox on first use.
type Target struct {
	// A sandbox is the session's own, so there is no slot to wait for.
	target.NoDevice

	manager *Manager
	owner   Owner
	spec    runtime.Spec
	uploads UploadSlots

	mu sync.Mutex
	// sandbox is nil until the target has been started.
	sandbox *Sandbox
	saving  saving
}

// Target returns a target whose sandbox has not been started.
func (m *Manager) Target(owner Owner, spec runtime.Spec, uploads UploadSlots) *Target {
	return &Target{manager: m, owner: owner, spec: spec, uploads: uploads}
}

// Adopt gives the target the sandbox that an earlier broker started for it. Call it before anything else.
func (t *Target) Adopt(row store.Sandbox) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sandbox = t.manager.adopt(t.owner, row)
	t.saving.noteChange()
}

// Start implements [target.Target].
func (t *Target) Start() { t.startOnce() }

func (t *Target) startOnce() *Sandbox {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sandbox == nil {
		t.sandbox = t.manager.start(t.owner, t.spec)
	}
	return t.sandbox
}

func (t *Target) current() (_ *Sandbox, started bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.sandbox, t.sandbox != nil
}

// Kind implements [target.Target].
func (*Target) Kind() target.Kind {
	return target.Kind{Interrupted: client.CodeSandboxInterrupted, LimitsMemory: true, Removable: true}
}

// Status implements [target.Target].
func (t *Target) Status() target.Status {
	if s, started := t.current(); started {
		status := s.status()
		status.Warnings = slices.Concat(status.Warnings, t.saveWarnings())
		return status
	}
	return target.Status{WaitingFor: client.CodeSandboxStarting}
}

// Locate implements [target.Target]. A sandbox is always linked to the broker that holds its session.
func (*Target) Locate() {}

// BeginTurn implements [target.Target]. A turn never waits for a sandbox; only its commands do.
func (*Target) BeginTurn() {}

// EndTurn implements [target.Target].
func (*Target) EndTurn() {}

// Tend implements [target.Target].
func (t *Target) Tend(_ context.Context, now time.Time, _ target.AskAgain) error {
	t.saveIfDue(now)
	return nil
}

// AwaitStart implements [target.Target].
func (t *Target) AwaitStart(ctx context.Context) error {
	s, started := t.current()
	if !started {
		return nil
	}
	_, err := s.awaitLink(ctx)
	return err
}

// Describe implements [target.Target].
func (t *Target) Describe(ctx context.Context) (target.Description, error) {
	home, workDir := t.manager.Dirs()
	placeholders, urls, err := t.owner.Gate.Variables(ctx, t.owner.Side)
	return target.Description{
		Place:        policies.Place{Kind: "sandbox", Home: home, WorkDir: workDir},
		Placeholders: placeholders,
		URLs:         urls,
	}, err
}

// BeginWork implements [target.Target].
func (t *Target) BeginWork(target.WorkOptions) target.Work {
	t.countWork(1)
	return &work{target: t, sandbox: t.startOnce(), report: t.owner.Gate.Report(t.owner.Side)}
}

// Halt implements [target.Target]. A sandbox that cannot be reached for that fails, and so is destroyed instead.
func (t *Target) Halt(ctx context.Context, stopped target.Stopped) {
	s, started := t.current()
	if !started {
		return
	}
	// A command that was on its way may start after the first, so all is killed again once the work has ended.
	err := s.tell(ctx, devicelink.KillAll{})
	if err == nil {
		stopped.Await()
		err = s.tell(ctx, devicelink.KillAll{})
	}
	if err != nil && !errors.Is(err, fault.Stopping) {
		t.owner.Failed(fault.New(client.CodeSandboxInterrupted,
			"the session's processes had to be ended, and its runner did not answer: %v", err))
	}
}

// Suspend implements [target.Target]. It waits a while for a sandbox that is starting.
func (t *Target) Suspend(ctx context.Context) error {
	s, started := t.current()
	if !started {
		return nil
	}
	late := fault.New(client.CodeSandboxStarting, "the session's sandbox is not ready, so it cannot be paused yet")
	starting, cancel := context.WithTimeoutCause(ctx, answerWithin, late)
	defer cancel()
	if _, err := s.awaitLink(starting); err != nil {
		return err
	}
	return s.tell(ctx, devicelink.Suspend{})
}

// Continue implements [target.Target].
func (t *Target) Continue(ctx context.Context) error {
	s, started := t.current()
	if !started {
		return nil
	}
	return s.tell(ctx, devicelink.Continue{})
}

// Leave implements [target.Target]. The disk outlives the sandbox either way.
func (t *Target) Leave(ctx context.Context, why *client.Problem, stopped target.Stopped) {
	t.Remove(ctx, why, stopped)
}

// Remove implements [target.Target].
func (t *Target) Remove(ctx context.Context, why *client.Problem, stopped target.Stopped) {
	s, started := t.current()
	if !started {
		return
	}
	stopped.Await() // so that the commands end with a status, and not as lost
	if len(t.spec.Mounts) > 0 && why.Code != client.CodeSandboxInterrupted {
		// A mounted project outlives the sandbox, so the runner first takes Remit's own files out of it.
		_ = s.tell(ctx, devicelink.Finish{})
	}
	s.destroy(ctx, why)
}

// work is the [target.Work] of a sandbox.
type work struct {
	target  *Target
	sandbox *Sandbox
	report  target.Report
}

func (w *work) Link(ctx context.Context) (*devicelink.Link, error) { return w.sandbox.awaitLink(ctx) }

func (w *work) Relink(ctx context.Context, _ bool) (*devicelink.Link, error) {
	return w.sandbox.awaitLink(ctx)
}

func (w *work) SetUp(ctx context.Context, link *devicelink.Link) error {
	owner := w.target.owner
	setup, err := owner.Gate.Setup(ctx, owner.Side, link.Hello.Traits)
	if err != nil {
		return err
	}
	w.sandbox.setUp(link, setup)
	return nil
}

func (w *work) AwaitUpload(ctx context.Context) (func(), error) {
	return w.target.uploads.take(ctx, w.target.owner.SessionID)
}

func (w *work) Connections() client.Connections { return w.report.Connections() }

func (w *work) Silent(ctx context.Context, within time.Duration) bool {
	return w.sandbox.silent(ctx, within)
}

// Distrust ends the session, since a sandbox has only the one runner.
func (w *work) Distrust(why *client.Problem) { w.target.owner.Failed(why) }

func (w *work) End() {
	w.report.Close()
	w.target.countWork(-1)
}
