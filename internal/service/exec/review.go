package exec

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/decide/review"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/service/session"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
)

// An exec is tied to a runner's boot only by the commit that holds its final review. So an exec that has had to wait
// is reviewed when it can at last be sent, with its scripts and grants as they are then.

// answerAtOnce is how long a new exec waits for its runner before it is accepted. Until then it has no id that a caller
// could kill, and no watchdog.
const answerAtOnce = 2 * time.Second

// maxReported is as much of a command as the log of a device's owner keeps.
const maxReported = 16 << 10

// reviewNew reviews a new exec as far as can be done now, and returns its refusal. If the exec may be sent at once, it
// is tied to its runner's boot, which the caller's commit then stores.
func (r *run) reviewNew(ctx context.Context, b *audit.Batch) error {
	ctx, cancel := session.Bind(ctx, r.work.Stopped)
	defer cancel()
	bootID := r.work.Status().BootID
	if bootID == "" {
		return r.review(ctx, b, review.Early, 0)
	}
	err := r.review(ctx, b, review.Final, answerAtOnce)
	if errors.Is(err, devicelink.ErrBroken) {
		return nil // its runner could not be asked, so it is reviewed again under the watchdog
	}
	if err == nil && r.currentState() == statePending {
		r.tieToBoot(bootID)
	}
	return err
}

// dispatch waits until an unsent exec may be sent, and ties it to the runner of the link that it returns.
func (r *run) dispatch(ctx context.Context) (*devicelink.Link, error) {
	ctx, cancel := session.Bind(ctx, r.work.Stopped) // nothing has been sent, so a stop needs no runner
	defer cancel()
	b := r.service.audit.Begin()
	defer b.Close(ctx)
	for {
		if err := r.awaitApproval(ctx); err != nil {
			return nil, err
		}
		link, err := r.work.Link(ctx)
		if err != nil {
			return nil, err
		}
		if err := r.review(ctx, b, review.Final, 0); err != nil {
			return nil, err
		}
		if r.currentState() == stateAwaitingApproval {
			continue
		}
		bootID := link.Hello.BootID
		row := r.currentRow()
		row.BootID = bootID
		auditStart(b, row, r.work.Profile)
		if err := b.Commit(ctx, func(tx store.Tx) error { return tx.DispatchExec(ctx, r.id, bootID) }); err != nil {
			r.service.logger.ErrorContext(ctx, "cannot record a dispatch", "exec", r.id, "error", err)
			return nil, err
		}
		r.tieToBoot(bootID)
		return link, nil
	}
}

func (r *run) tieToBoot(bootID string) {
	r.update(func() {
		r.apply(eventTiedToBoot)
		r.row.BootID = bootID
		r.countsFrom = time.Now()
	})
}

// awaitApproval waits for a person's answer, if the exec needs one. The next review finds what the answer was.
func (r *run) awaitApproval(ctx context.Context) error {
	r.mu.Lock()
	waits := r.state == stateAwaitingApproval
	id := r.approvalID
	r.mu.Unlock()
	if !waits {
		return nil
	}
	if err := r.service.review.AwaitApproval(ctx, id); err != nil {
		return err
	}
	r.answeredApproval = id
	r.update(func() { r.apply(eventAnswered) })
	return nil
}

// review returns the command's refusal, or notes the approval that it must wait for. runnerLimit, unless it is 0,
// bounds the questions to the runner, whose link then counts as broken.
func (r *run) review(ctx context.Context, b *audit.Batch, purpose review.Purpose, runnerLimit time.Duration) error {
	at, err := r.work.Origin(ctx, r.principal)
	if err != nil {
		return err
	}
	if purpose == review.Early && at.Place.Home == "" {
		return nil // no path can be judged on a device that has not been seen
	}
	var host review.Host // an early review cannot ask the runner for scripts
	if purpose == review.Final {
		host = r.work
	}
	asking := ctx
	if runnerLimit > 0 {
		var cancel context.CancelFunc
		asking, cancel = context.WithTimeoutCause(ctx, runnerLimit, devicelink.ErrBroken)
		defer cancel()
	}
	c, facts, err := r.service.review.Command(asking, at, r.request, host)
	if err != nil {
		return err
	}
	if len(facts.Wanted) > 0 {
		return nil // without its scripts no grant would match, so all is left to the final review
	}
	c.Purpose = purpose
	c.Awaited = r.answeredApproval
	c.ExecID = r.id
	outcome, err := r.service.review.Decide(ctx, b, c)
	if outcome.Refusal != nil || outcome.ApprovalID != "" {
		text := cmp.Or(r.request.Command, plain.Shell(r.request.Argv))
		r.work.TellOwner(devicelink.Report{Held: outcome.Refusal == nil, Command: plain.Cut(text, maxReported), Reason: outcome.Reason})
	}
	if outcome.Refusal != nil {
		return outcome.Refusal
	}
	if err != nil {
		return err
	}

	r.reversible = at.CanUndo(facts)
	r.watch = nil
	if facts.MayWrite {
		r.watch = r.work.Watch(facts.Dirs...)
	}
	if outcome.ApprovalID != "" {
		r.update(func() {
			r.apply(eventApprovalNeeded)
			r.approvalID = outcome.ApprovalID
		})
	}
	return nil
}
