package exec

import (
	"context"
	"fmt"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/lib/backoff"
)

// A runner enforces time-outs and kills. The watchdog here does so when the runner does not answer.

const (
	// overdueAfter is how long after its time-out, a kill or a stop an exec's end is usually known.
	overdueAfter = time.Second
	// A runner has this long to answer. It has longer if it may have started the command, since its sandbox is at stake.
	answerIfUnstarted, answerIfStarted = 4 * time.Second, 10 * time.Second
	// askAgainAfter is the time between questions to a runner that answers, and has yet to report the end.
	askAgainAfter = 3 * time.Second
)

// watchdog runs beside an exec's supervisor, until ctx ends.
func (r *run) watchdog(ctx context.Context) {
	for r.awaitOverdue(ctx) {
		within := answerIfUnstarted
		if r.mayHaveStarted() {
			// A device's owner may just have closed the lid. Its runner ends the command, and reports that when it is back.
			if !r.work.Kind().Removable {
				return
			}
			within = answerIfStarted
		}
		if r.work.Silent(ctx, within) && ctx.Err() == nil && r.giveUp(within) {
			return
		}
		if !backoff.Sleep(ctx, askAgainAfter) {
			return
		}
	}
}

// awaitOverdue waits until the exec should have ended. It returns false if ctx ends first.
func (r *run) awaitOverdue(ctx context.Context) bool {
	for {
		var timeout <-chan time.Time
		if r.request.Timeout > 0 {
			timeout = time.After(time.Until(r.deadline()))
		}
		select {
		case <-ctx.Done():
			return false
		case <-r.work.Stopped.Done():
		case <-r.killed.Done():
		case <-timeout:
			if r.waitsForOthers() || time.Now().Before(r.deadline()) { // its time has yet to begin, or began later
				backoff.Sleep(ctx, askAgainAfter)
				continue
			}
		}
		return backoff.Sleep(ctx, overdueAfter)
	}
}

// deadline returns when the exec's time-out passes.
func (r *run) deadline() time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.countsFrom.Add(time.Duration(r.request.Timeout))
}

// waitsForOthers reports whether the exec waits for a person, a starting sandbox or a device. Each of those waits has a
// bound of its own, and none counts towards the time-out.
func (r *run) waitsForOthers() bool {
	current := r.currentState()
	return current == stateAwaitingApproval || (current == statePending && r.work.Status().WaitingFor != "")
}

// giveUp ends an exec whose runner has been silent for a time, and reports whether it could.
func (r *run) giveUp(silentFor time.Duration) bool {
	r.mu.Lock()
	started := r.letStart
	r.neverStart = !started
	r.mu.Unlock()

	outcome := "the command was never started, since its runner did not answer"
	if started {
		if silentFor < answerIfStarted { // it was let start during the shorter wait
			return false
		}
		outcome = "the command's runner did not answer, so its sandbox was removed"
	}
	why := fault.New(client.EndCancelled, "%s", outcome)
	if cause := context.Cause(r.work.Stopped); cause != nil {
		why = fault.From(cause)
	} else if r.killed.Err() == nil {
		why = fault.New(client.EndTimeout, "%s had passed, and %s", r.request.Timeout, outcome)
	}
	r.work.Stop(why)
	if started {
		_ = r.work.Distrust(fmt.Errorf("it did not answer for %s when %s had to end", silentFor, r.id))
	}
	r.work.Abandon(why)
	return true
}

// allowStart reports whether the runner may be told to start the command, and if so notes that it is.
func (r *run) allowStart() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.neverStart || r.work.Stopped.Err() != nil {
		return false
	}
	if !r.letStart {
		r.letStart = true
		r.countsFrom = time.Now()
	}
	return true
}

func (r *run) mayHaveStarted() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.letStart
}
