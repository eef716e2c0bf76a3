package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/lib/backoff"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/target"
	"github.com/remit-exec/remit/internal/target/disk"
	"github.com/remit-exec/remit/runtime"
)

const (
	// createWithin leaves time to pull a large image.
	createWithin    = 15 * time.Minute
	firstLinkWithin = time.Minute
	setUpWithin     = time.Minute
	answerWithin    = 10 * time.Second
	destroyWithin   = time.Minute
)

// Sandbox is one sandbox, and the link to its runner.
type Sandbox struct {
	manager *Manager
	id      string
	// owner is empty while the sandbox is warm.
	owner   atomic.Pointer[Owner]
	life    context.Context //nolint:containedctx // It is the sandbox's.
	stop    context.CancelCauseFunc
	keeping sync.WaitGroup
	// releaseVolume lets go of a volume that was made for the sandbox. It is set as the sandbox is created.
	releaseVolume func(context.Context)
	// destroyed is nil until destroy is called, and is closed when that is done. mu guards it.
	destroyed chan struct{}

	mu      sync.Mutex
	changed chan struct{} // closed and replaced at each change
	// row is zero until the sandbox has been recorded.
	row      store.Sandbox
	link     *devicelink.Link
	progress string
	// failure is why there will never be another link.
	failure error

	// settingUp guards the last setup that the runner took, and the link on which it did.
	settingUp sync.Mutex
	lastSetup *devicelink.Setup
	setUpOn   *devicelink.Link
}

func (s *Sandbox) status() target.Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	status := target.Status{
		BootID:     s.row.BootID,
		HasSandbox: true,
		Unlinked:   s.row.BootID != "" && (s.link == nil || s.link.Ended()),
		Progress:   s.progress,
		Warnings:   s.row.Warnings,
		Proxied:    s.link != nil && !s.link.Hello.Captures,
	}
	if s.row.BootID == "" {
		status.Starting = true
		status.WaitingFor = client.CodeSandboxStarting
	}
	return status
}

func (s *Sandbox) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	close(s.changed)
	s.changed = make(chan struct{})
}

// awaitLink waits until the runner is linked. Its errors are final, unless they are ctx's.
func (s *Sandbox) awaitLink(ctx context.Context) (*devicelink.Link, error) {
	for {
		s.mu.Lock()
		link := s.link
		failure := s.failure
		changed := s.changed
		s.mu.Unlock()
		if failure != nil {
			return nil, failure
		}
		if link != nil && !link.Ended() {
			return link, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// silent reports whether the runner gives no answer within a time, although its engine does. While the engine is
// down, a relay cannot be reached, and the runner behind it may be well.
func (s *Sandbox) silent(ctx context.Context, within time.Duration) bool {
	if target.Answers(ctx, within, s.awaitLink) {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, answerWithin)
	defer cancel()
	_, err := s.manager.driver.List(ctx)
	return err == nil
}

func (s *Sandbox) caller() devicelink.Caller {
	return devicelink.Caller{SessionID: s.owner.Load().SessionID}
}

// tell makes a call that has only an answer. A sandbox that never started has nothing to be told.
func (s *Sandbox) tell(ctx context.Context, call devicelink.Call) error {
	if s.status().Starting {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), answerWithin)
	defer cancel()
	link, err := s.awaitLink(ctx)
	if err != nil {
		return err
	}
	_, err = link.Request(ctx, s.caller(), call)
	return err
}

// setUp sends the runner its setup, unless it has just that. If this fails, as on a full disk, commands still run,
// and the next one tries again.
func (s *Sandbox) setUp(link *devicelink.Link, setup *devicelink.Setup) {
	s.settingUp.Lock()
	defer s.settingUp.Unlock()
	s.sendSetup(link, setup)
}

// sendSetup is setUp for a caller that holds settingUp.
func (s *Sandbox) sendSetup(link *devicelink.Link, setup *devicelink.Setup) {
	sameLink := s.setUpOn == link
	if sameLink && reflect.DeepEqual(s.lastSetup, setup) {
		return
	}
	call := *setup
	if sameLink && s.lastSetup.Trust == setup.Trust {
		// The certificates are most of a setup's bytes, and the runner keeps those that it has.
		call.Trust = ""
		call.Roots = ""
	}
	s.setUpOn = nil
	ctx, cancel := context.WithTimeout(context.Background(), setUpWithin)
	defer cancel()
	if _, err := link.Request(ctx, s.caller(), &call); err == nil {
		s.setUpOn = link
		s.lastSetup = setup
	}
}

// destroy removes the sandbox with all its processes, and releases its disk. Whoever waits for its link gets cause. If
// the engine fails, the reaper tries again. A second call waits for the first.
func (s *Sandbox) destroy(ctx context.Context, cause error) {
	s.mu.Lock()
	underWay := s.destroyed
	if underWay == nil {
		s.destroyed = make(chan struct{})
		defer close(s.destroyed)
	}
	s.mu.Unlock()
	if underWay != nil {
		<-underWay
		return
	}

	s.stop(cause)
	s.keeping.Wait()
	destroying, cancel := context.WithTimeout(context.WithoutCancel(ctx), destroyWithin)
	defer cancel()
	m := s.manager
	if err := m.driver.Destroy(destroying, s.id); err != nil {
		m.logger.WarnContext(ctx, "cannot remove a sandbox yet", "sandbox", s.id, "error", err)
	}
	if d := s.owner.Load().Disk; d != nil {
		d.Release(ctx)
	}
	s.releaseVolume(ctx)
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.held, s.id)
}

// keep gives the sandbox its owner. In the background it calls start, and then keeps the sandbox linked until it fails
// or is stopped.
func (s *Sandbox) keep(owner Owner, start func(context.Context) error) {
	s.owner.Store(&owner)
	s.keeping.Add(1)
	s.manager.keepers.Go(func() {
		defer s.keeping.Done()
		problem := s.run(owner.Side, start)
		if s.life.Err() != nil {
			s.update(func() { s.failure = context.Cause(s.life) })
			return
		}
		// The owner hears first, so that whoever else learns of the failure finds the session ended.
		owner.Failed(problem)
		s.update(func() { s.failure = problem })
	})
}

// run returns why the sandbox is of no further use.
func (s *Sandbox) run(side client.Side, start func(context.Context) error) *client.Problem {
	if err := start(s.life); err != nil {
		if problem := disk.ProblemOf(err); problem != nil {
			return problem
		}
		return fault.New(client.CodeSandboxStartFailed, "the %s side's sandbox did not start: %v", side, err)
	}
	err := s.stayLinked(s.life)
	return fault.New(client.CodeSandboxInterrupted, "the %s side's sandbox was interrupted: %v", side, err)
}

func (s *Sandbox) serveAgent(conn io.ReadWriteCloser) {
	if serve := s.owner.Load().ServeAgent; serve != nil {
		serve(conn)
	}
}

// serveGate drops the connections of a warm sandbox, which has no gate yet.
func (s *Sandbox) serveGate(ctx context.Context, to devicelink.Destination, conn io.ReadWriteCloser) {
	if owner := s.owner.Load(); owner.Gate != nil {
		owner.Gate.Serve(ctx, owner.Side, to, conn)
	}
}

// stayLinked makes a new link whenever the last one ends, and returns when it cannot.
func (s *Sandbox) stayLinked(ctx context.Context) error {
	for {
		if link := s.link; link != nil { // an adopted sandbox has had none yet
			select {
			case <-link.Done():
			case <-ctx.Done():
			}
			_ = link.Close()
		}
		link, err := s.connect(ctx, s.manager.lease)
		if err != nil {
			return err
		}
		s.update(func() { s.link = link })
	}
}

// connect tries until there is a link, the sandbox is known to be gone, or the time is up.
func (s *Sandbox) connect(ctx context.Context, within time.Duration) (*devicelink.Link, error) {
	ctx, cancel := context.WithTimeout(ctx, within)
	defer cancel()
	lastFailure := errors.New("it did not answer")
	for retry := backoff.New(10*time.Millisecond, time.Second); ctx.Err() == nil; retry.Wait(ctx) {
		link, err := s.connectOnce(ctx)
		if err == nil || errors.Is(err, runtime.ErrGone) {
			return link, err
		}
		if ctx.Err() == nil {
			lastFailure = err
		}
	}
	return nil, fmt.Errorf("its runner could not be reached for %s: %w", within, lastFailure)
}

func (s *Sandbox) connectOnce(ctx context.Context) (*devicelink.Link, error) {
	m := s.manager
	stream, err := m.driver.Connect(ctx, s.id)
	if err != nil {
		return nil, err
	}
	return devicelink.Accept(ctx, stream, devicelink.AcceptConfig{
		HostKey:    m.hostKey,
		RunnerKey:  s.row.RunnerKey,
		Fence:      s.owner.Load().Fence,
		PingEvery:  min(m.lease/4, 30*time.Second),
		ServeAgent: s.serveAgent,
		ServeGate:  s.serveGate,
	})
}
