package device

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/target"
	"github.com/remit-exec/remit/policies"
)

// askAgainEvery is how often waiting work asks policy when nothing has changed, since a team's rule may wait for the
// clock.
const askAgainEvery = time.Second

// Admit implements [target.Admitter].
func (t *Target) Admit(ctx context.Context, takeSlot bool, decide target.Decide) (sameWait bool, _ error) {
	terms, err := t.terms(ctx)
	if err != nil {
		return false, err
	}
	var wait *client.Problem
	err = t.device().admit(t.sessionID, func(presence client.Presence, otherTurns int) bool {
		facts := *terms.Facts
		facts.Presence = string(presence)
		facts.Turns = otherTurns
		decision := decide(&facts)
		wait = waitOf(decision)
		return takeSlot && decision.Allow && wait == nil
	})

	t.mu.Lock()
	defer t.mu.Unlock()
	t.waitLimit = terms.WaitLimit
	t.lastTerms = &terms
	if err != nil {
		return false, err
	}
	sameWait = wait != nil && t.policyWait != nil && wait.Code == t.policyWait.Code
	t.policyWait = wait
	return sameWait, nil
}

// waitOf returns what a decision says to wait for, or nil.
func waitOf(decision policies.Placement) *client.Problem {
	if !decision.Allow || len(decision.Wait) == 0 {
		return nil
	}
	wait := decision.Wait[0]
	code := client.Code(wait.Code)
	// A team's own code gets the status and hint of a busy device.
	class := client.CodeDeviceBusy
	if waitsForLink(code) {
		class = code
	}
	problem := fault.New(class, "%s", wait.Message)
	problem.Code = code
	return fault.WithHint(problem, cmp.Or(wait.Hint, problem.Hint))
}

// waitsForLink reports whether a wait is over as soon as the device is online.
func waitsForLink(code client.Code) bool {
	return code == client.CodeDeviceOffline || code == client.CodeDeviceUpdating
}

// readyLink returns the link if the session may use it now, and otherwise what the session waits for.
func (t *Target) readyLink() (*devicelink.Link, *client.Problem) {
	link, online := t.LinkNow()
	if online && t.device().hasSlot(t.sessionID) {
		return link, nil
	}
	t.mu.Lock()
	wait := t.policyWait
	t.mu.Unlock()
	switch {
	case !online:
		return nil, cmp.Or(wait, fault.New(client.CodeDeviceOffline, "device %s is offline", t.pin.Name))
	case wait != nil && !waitsForLink(wait.Code):
		return nil, wait
	}
	return nil, fault.New(client.CodeDeviceBusy, "device %s has no place free", t.pin.Name)
}

func (t *Target) currentWaitLimit() client.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.waitLimit
}

// gaveUp returns the problem of a wait that has run out.
func (t *Target) gaveUp(waiting *client.Problem) *client.Problem {
	problem := *waiting
	problem.Detail = fmt.Sprintf("%s, and nothing ran in the %s of waiting", waiting.Detail, t.currentWaitLimit())
	return &problem
}

// awaitLink waits, for at most the device's wait limit, until work that has not been sent can be.
func (t *Target) awaitLink(ctx context.Context, askAgain target.AskAgain) (*devicelink.Link, error) {
	began := time.Now()
	for {
		_, changed := t.device().onlineLink() // first, so that no change is missed
		link, waiting := t.readyLink()
		if link == nil {
			t.Locate()
			if err := askAgain(ctx); err != nil {
				return nil, cmp.Or(context.Cause(ctx), err)
			}
			link, waiting = t.readyLink()
		}
		if link != nil {
			return link, context.Cause(ctx)
		}
		left := time.Duration(t.currentWaitLimit()) - time.Since(began)
		if left <= 0 {
			return nil, cmp.Or(context.Cause(ctx), error(t.gaveUp(waiting)))
		}
		select {
		case <-changed:
		case <-time.After(min(left, askAgainEvery)):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// BeginTurn implements [target.Target].
func (t *Target) BeginTurn() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.turnOpen = true
	t.turnSince = time.Now()
}

// EndTurn implements [target.Target].
func (t *Target) EndTurn() {
	t.mu.Lock()
	t.turnOpen = false
	t.mu.Unlock()
	t.releaseIdleSlot()
}

// turnWaitsFor returns what the open turn waits for before it has its slot, or nil.
func (t *Target) turnWaitsFor() *client.Problem {
	t.mu.Lock()
	turnOpen := t.turnOpen
	t.mu.Unlock()
	if !turnOpen || t.device().hasSlot(t.sessionID) {
		return nil
	}
	_, waiting := t.readyLink()
	return waiting
}

// Tend implements [target.Target].
func (t *Target) Tend(ctx context.Context, now time.Time, askAgain target.AskAgain) error {
	t.releaseIdleSlot()
	t.resumeGate()
	if t.turnWaitsFor() == nil {
		return nil
	}
	if err := askAgain(ctx); err != nil {
		return err
	}
	t.mu.Lock()
	timeIsUp := now.Sub(t.turnSince) > time.Duration(t.waitLimit)
	t.mu.Unlock()
	if waiting := t.turnWaitsFor(); waiting != nil && timeIsUp {
		return t.gaveUp(waiting)
	}
	return nil
}

// releaseIdleSlot gives up the session's slot if it has neither a turn nor work.
func (t *Target) releaseIdleSlot() {
	t.mu.Lock()
	idle := !t.turnOpen && t.works == 0
	t.mu.Unlock()
	if idle {
		t.device().releaseSlot(t.sessionID)
	}
}
