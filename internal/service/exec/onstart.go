package exec

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/lib/backoff"
	"github.com/remit-exec/remit/internal/service/session"
	"github.com/remit-exec/remit/internal/state/replica"
)

// onStartWithin is the time-out of each command of onStart. The session's other work waits for them all.
const onStartWithin = 5 * time.Minute

// RunOnStart runs the onStart of a session's profile, one command after another, and returns when the last has ended.
// They are reviewed and audited like any other. One that fails leaves a warning, and the rest still run.
func (s *Service) RunOnStart(sessionID string) {
	start, found := s.sessions.StartOf(sessionID)
	if !found {
		return
	}
	ctx := s.life
	opener := s.guard.Named(ctx, start.By, start.Scope.Org())
	for i, command := range start.Profile.OnStart {
		// No caller's key can hold a control character. With this one, a broker that takes over repeats no command.
		key := fmt.Sprint("\x02", start.Run, " ", i)
		req := client.ExecRequest{Command: command, Side: client.SideExec, Timeout: client.Duration(onStartWithin), IdempotencyKey: key}
		e, err := s.runOnStart(ctx, opener, start, req)
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			start.Failed(fmt.Sprintf("onStart[%d] did not run: %s", i, fault.From(err).Detail))
		case e.ExitCode == nil || e.EndReason != client.EndExited:
			start.Failed(fmt.Sprintf("onStart[%d] was cut short (%s); its output is that of %s", i, e.EndReason, e.ID))
		case *e.ExitCode != 0:
			start.Failed(fmt.Sprintf("onStart[%d] exited with status %d; its output is that of %s", i, *e.ExitCode, e.ID))
		}
	}
}

func (s *Service) runOnStart(
	ctx context.Context, p guard.Principal, start session.Start, req client.ExecRequest,
) (*client.Exec, error) {
	row, err := newRow(p, start.Ref, req)
	if err != nil {
		return nil, err
	}
	b := s.audit.Begin()
	defer b.Close(ctx)
	// After a takeover the exec may be stored, and not yet taken up.
	var e execution
	for retry := backoff.New(10*time.Millisecond, time.Second); ctx.Err() == nil; retry.Wait(ctx) {
		e, err = s.admit(ctx, b, p, row, func() (*session.Work, error) { return start.Join(ctx, b, p) })
		if !errors.Is(err, replica.ErrMoving) || !start.Live() {
			break
		}
	}
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return nil, err
	}
	if err := e.awaitEnd(ctx); err != nil {
		return nil, err
	}
	return e.view(), nil
}
