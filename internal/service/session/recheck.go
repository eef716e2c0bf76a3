package session

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/change"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
)

// A recheck must miss nothing that was allowed before the change. In a live session, work is decided and begun under
// the session's lock, so the recheck either finds the work or came before its decision. A new session is decided
// before it can be found, so a recheck first waits for the sessions that are being placed.

// beginPlacing notes that policy is about to be asked about a new session. Call placed once that has been started or
// refused.
func (s *Service) beginPlacing(chat conversation) (placed func()) {
	over := make(chan struct{})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.placing[over] = chat.scope
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.placing, over)
		close(over)
	}
}

// placedWithin returns the sessions within a scope, once those that are being placed there are among them.
func (s *Service) placedWithin(in scope.Scope) []*session {
	var underWay []chan struct{}
	s.mu.Lock()
	for over, at := range s.placing {
		if in.Contains(at) {
			underWay = append(underWay, over)
		}
	}
	s.mu.Unlock()
	for _, over := range underWay {
		<-over
	}
	return slices.DeleteFunc(s.all(), func(ses *session) bool { return !in.Contains(ses.Scope) })
}

// Recheck asks policy again about every session. The caller must call wait, which returns once the processes of those
// that are now denied are dead.
func (s *Service) Recheck(ctx context.Context) (wait func()) {
	return recheckEach(ctx, s.placedWithin(""))
}

// RecheckSession is [Service.Recheck] for one session.
func (s *Service) RecheckSession(ctx context.Context, id string) (wait func()) {
	ses, found := s.held(id)
	if !found {
		return func() {}
	}
	return recheckEach(ctx, []*session{ses})
}

// RecheckDeviceUsers is [Service.Recheck] for an org's sessions that run on a device or operate one.
func (s *Service) RecheckDeviceUsers(ctx context.Context, org scope.Scope) (wait func()) {
	return recheckEach(ctx, slices.DeleteFunc(s.placedWithin(org), func(ses *session) bool {
		ses.mu.Lock()
		defer ses.mu.Unlock()
		return len(ses.devices) == 0
	}))
}

// RecheckConnected is [Service.Recheck] for the sessions of a device that has connected.
func (s *Service) RecheckConnected(ctx context.Context, c change.DeviceConnected) (wait func()) {
	var users []*session
	for _, ses := range s.placedWithin(c.Org) {
		if ses.usesDevice(c) {
			users = append(users, ses)
			if ses.currentState() == stateSuspended { // a runner lets all its processes go on when it has a new link
				ses.suspendAgain()
			}
		}
	}
	return recheckEach(ctx, users)
}

// usesDevice reports whether the session has to do with a device that has connected. A session in a sandbox may have
// operated it under an earlier broker, which only the device's runner remembers.
func (ses *session) usesDevice(c change.DeviceConnected) bool {
	ses.mu.Lock()
	defer ses.mu.Unlock()
	if ses.execSide.Status().HasSandbox && slices.Contains(c.Sessions, ses.ID) {
		ses.recallOperated(store.DevicePin{Ref: c.Device, ID: c.DeviceID})
	}
	_, uses := ses.devices[c.DeviceID]
	return uses
}

func recheckEach(ctx context.Context, sessions []*session) (wait func()) {
	var halting sync.WaitGroup
	for _, ses := range sessions {
		ses.locateTargets()
		ses.act(ctx, func(b *audit.Batch) error { return ses.recheck(ctx, b, &halting) })
	}
	return halting.Wait
}

// recheck stops what policy now denies, and ends its processes in goroutines of halting. The lock is held.
func (ses *session) recheck(ctx context.Context, b *audit.Batch, halting *sync.WaitGroup) error {
	if ses.state == stateStopping { // it is losing its processes anyway
		halting.Go(func() { _ = ses.awaitStop(ctx) })
		return nil
	}
	err := ses.checkPlacement(ctx, b, ses.question(audit.Broker))
	refusal, refused := errors.AsType[*client.Problem](err)
	switch {
	case err == nil:
		return ses.recheckOperated(ctx, b, halting)
	case !refused:
		return err
	case refusal.Code == client.CodeUnknownOrg: // a broker died while it was deleting the org
		return ses.end(ctx, b, audit.Broker, store.Ending{Reason: client.EndScopeRemoved})
	case !ses.state.live(): // the refusal was one that ends a session
		halting.Go(func() { <-ses.gone })
		return nil
	}
	ses.gate.Shut(refusal)
	for t, stopped := range ses.stopAllWork(refusal) {
		halting.Go(func() { t.Halt(ctx, stopped) })
	}
	if turn, open := ses.openTurn(); open {
		return ses.endTurn(ctx, b, audit.Broker, turn.ID, endingWith(refusal))
	}
	return nil
}

// recheckOperated halts the session on each device that it may no longer operate. The lock is held.
func (ses *session) recheckOperated(ctx context.Context, b *audit.Batch, halting *sync.WaitGroup) error {
	for _, used := range ses.devices {
		err := ses.askAboutOperating(ctx, b, used)
		refusal, refused := errors.AsType[*client.Problem](err)
		if !refused {
			if err != nil {
				return err
			}
			continue
		}
		clear(used.operatedBy)
		stopped := ses.worksOn(used.target)
		stopped.stop(refusal)
		halting.Go(func() { used.target.Halt(ctx, stopped) })
	}
	return nil
}

// askAboutOperating asks about each capability by which the session has operated a device, up to the first refusal.
func (ses *session) askAboutOperating(ctx context.Context, b *audit.Batch, used *usedDevice) error {
	for capability := range used.operatedBy {
		q := ses.question(audit.Broker)
		q.about = used.target
		q.capability = capability
		if _, err := ses.ask(ctx, b, q); err != nil {
			return err
		}
	}
	return nil
}
