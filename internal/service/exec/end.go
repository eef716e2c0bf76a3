package exec

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/state/store"
)

// lost returns the outcome of an exec whose exit status will never be known.
func lost(why *client.Problem) store.Outcome { return store.Outcome{Reason: why.Code, Problem: why} }

var startFailures = map[devicelink.ErrorKind]client.Code{
	devicelink.KindNotFound:      client.EndProgramNotFound,
	devicelink.KindNotExecutable: client.EndNotExecutable,
}

// outcomeOf says what a runner's exit means.
func (r *run) outcomeOf(exit *devicelink.Exit) store.Outcome {
	stop, stopped := errors.AsType[*client.Problem](context.Cause(r.work.Stopped))
	kind := r.work.Kind()
	outcome := store.Outcome{Reason: client.EndExited, ExitCode: new(exit.Code & 0xff), Signal: plain.Cut(exit.Signal, 16)}
	switch {
	case exit.Error != nil && exit.Error.Kind == devicelink.KindUnknownExec && stopped:
		return lost(stop)
	case exit.Error != nil && exit.Error.Kind == devicelink.KindInterrupted && stopped:
		outcome.Problem = stop
	case exit.Error != nil:
		code := kind.CodeOf(exit.Error, cmp.Or(startFailures[exit.Error.Kind], client.EndStartFailed))
		outcome.Problem = fault.New(code, "%s", plain.Cut(exit.Error.Message, 1000))
	case exit.TimedOut:
		outcome.Problem = fault.New(client.EndTimeout, "the command was killed after %s", r.request.Timeout)
	case exit.Signal != "" && stopped:
		outcome.Problem = stop
	case exit.OutOfMemory && kind.LimitsMemory:
		outcome.Problem = fault.New(client.EndOutOfMemory,
			"the command was killed as memory ran out; the session's limit is %s", r.work.Profile.Limits.Memory)
	case exit.Signal != "":
		outcome.Reason = client.EndSignaled
	}
	if outcome.Problem != nil {
		outcome.Reason = outcome.Problem.Code
	}
	return outcome
}

// finish stores the exec's end, trying for as long as the broker runs, and only then shows it. That the runner still
// has the end is no reason to show it sooner: the runner could die with the broker, and the end would then change.
func (r *run) finish(ctx context.Context, outcome store.Outcome) error {
	if r.currentRow().BootID != "" && wasCutShort(outcome) {
		r.service.review.ExpectNoRetry(ctx, r.work.ID)
	}
	for {
		outcome.Bytes = r.output.sizes()
		outcome.Connections = r.work.Connections()
		row := endedRow(r.currentRow(), outcome)
		err := r.service.storeEnd(ctx, row, r.output.unstored(true))
		if err == nil {
			r.showEnd(row)
			return nil
		}
		r.service.logger.ErrorContext(ctx, "cannot record the end of an exec yet", "exec", r.id, "error", err)
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(time.Second):
		}
	}
}

// wasCutShort reports whether a command was killed. A shell reports a signal as a status of 128 and the signal's number.
func wasCutShort(outcome store.Outcome) bool {
	const interrupted, killed, terminated = 128 + 2, 128 + 9, 128 + 15
	return outcome.Reason != client.EndExited || slices.Contains([]int{interrupted, killed, terminated}, *outcome.ExitCode)
}

// endedRow returns an exec's row as it is kept after the end: without its variables and input, which may be secret.
func endedRow(row store.Exec, outcome store.Outcome) store.Exec {
	row.EndedAt = store.Now()
	row.Outcome = outcome
	row.Request.Env = nil
	row.Request.Stdin = ""
	return row
}

// storeEnd stores an exec's end in one commit with the last of its output.
func (s *Service) storeEnd(ctx context.Context, row store.Exec, output []store.Output) error {
	b := s.audit.Begin()
	auditEnd(b, row)
	return b.Commit(ctx, func(tx store.Tx) error {
		return errors.Join(tx.InsertOutput(ctx, output), tx.EndExec(ctx, row),
			tx.TouchSession(ctx, row.SessionID, row.EndedAt))
	})
}

// showEnd tells callers of an end that has been stored. The exec first gives back what it holds, so that a caller's
// next command finds this one's slot and its part of the quota free.
func (r *run) showEnd(row store.Exec) {
	r.update(func() { r.apply(eventEndStored) })
	r.work.Done()
	r.update(func() {
		r.apply(eventReleased)
		r.row = row
	})
	r.output.complete()
	r.service.untrack(r)

	if r.span.IsRecording() {
		r.span.SetAttributes(
			attribute.String("remit.exec_id", row.ID),
			attribute.String("remit.session_id", row.SessionID),
			attribute.String("remit.end_reason", string(row.Outcome.Reason)),
		)
		r.span.End()
	}
}
