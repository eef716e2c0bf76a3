package exec

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/lib/backoff"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/service/session"
	"github.com/remit-exec/remit/internal/state/replica"
	"github.com/remit-exec/remit/policies"
)

// The time-outs of each command of onStart and of a setup. A session's other work waits for them all.
const onStartWithin, setupWithin = 5 * time.Minute, time.Hour

// How much of a failed command's output its problem has.
const lastLines, lastBytes = 20, 2000

// RunOnStart runs the onStart of a session's profile, one command after another, and returns when the last has ended.
// They are reviewed and audited like any other. One that fails leaves a warning, and the rest still run.
func (s *Service) RunOnStart(sessionID string) {
	start, found := s.sessions.StartOf(sessionID)
	if !found {
		return
	}
	ctx := s.life
	failure := s.runSetup(ctx, start)
	start.FinishSetup(ctx, failure)
	if failure != nil {
		return
	}
	for i, command := range start.Profile.OnStart {
		start.Running("running the profile's onStart")
		e, err := s.runOnStart(ctx, start, fmt.Sprint(i), command, onStartWithin)
		if ctx.Err() != nil {
			return
		}
		if failure := failureOf(e, err); failure != "" {
			start.Failed(fmt.Sprintf("onStart[%d] %s", i, failure))
		}
	}
}

// runSetup runs a setup's commands until one fails, and returns that failure.
func (s *Service) runSetup(ctx context.Context, start session.Start) *client.Problem {
	commands := start.Setup()
	for i, command := range commands {
		shown := plain.Line(plain.Cut(command, 200))
		start.Running(fmt.Sprintf("command %d of %d, %s", i+1, len(commands), shown))
		e, err := s.runOnStart(ctx, start, fmt.Sprint("setup ", i), command, setupWithin)
		if failure := failureOf(e, err); failure != "" {
			return fault.New(client.CodeSetupFailed, "the setup of profile %s failed: `%s` %s%s",
				start.Profile.Name, shown, failure, outputTail(ctx, e))
		}
	}
	return nil
}

// failureOf says how a command that runOnStart returned has failed, or "".
func failureOf(e execution, err error) string {
	if err != nil {
		return "did not run: " + fault.From(err).Detail
	}
	switch view := e.view(); {
	case view.ExitCode == nil || view.EndReason != client.EndExited:
		return fmt.Sprintf("was cut short (%s); its output is that of %s", view.EndReason, view.ID)
	case *view.ExitCode != 0:
		return fmt.Sprintf("exited with status %d; its output is that of %s", *view.ExitCode, view.ID)
	}
	return ""
}

// outputTail returns the last lines of each of a command's streams, and what the gate refused it. e may be nil.
func outputTail(ctx context.Context, e execution) string {
	if e == nil {
		return ""
	}
	view := e.view()
	var words []string
	add := func(stream client.Stream, size int64) {
		end, _ := part(ctx, e, stream, max(0, size-lastBytes), lastBytes) // the failure is told even without its output
		if text := strings.TrimSpace(strings.ToValidUTF8(string(end), "")); text != "" {
			lines := strings.Split(text, "\n")
			words = append(words, lines[max(0, len(lines)-lastLines):]...)
		}
	}
	add(client.Stdout, view.StdoutBytes)
	add(client.Stderr, view.StderrBytes)
	for _, refusal := range view.Refusals {
		words = append(words, "the gate refused: "+refusal.Reason)
	}
	if len(words) == 0 {
		return ""
	}
	return ", and ends:\n" + plain.Text(strings.Join(words, "\n"))
}

// runOnStart runs a command, and returns it once it has ended. No other command of the start has the same step.
func (s *Service) runOnStart(ctx context.Context, start session.Start, step, command string, within time.Duration) (execution, error) {
	p := s.guard.Named(ctx, start.By, start.Scope.Org())
	req := client.ExecRequest{
		Command: command,
		Side:    client.SideExec,
		Timeout: client.Duration(within),
		// No caller's key can hold a control character. With this one, a broker that takes over repeats no command.
		IdempotencyKey: fmt.Sprint("\x02", start.Run, " ", step),
	}
	row, err := newRow(p, start.Ref, req)
	if err != nil {
		return nil, err
	}
	b := s.audit.Begin()
	defer b.Close(ctx)
	if err := s.guard.Check(ctx, b, p, accessRequest(start.Ref, policies.ExecStart, req)); err != nil {
		return nil, err
	}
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
	return e, nil
}

// part returns up to n bytes of a stream, from an offset. It stops early at bytes that were not kept.
func part(ctx context.Context, e execution, stream client.Stream, offset int64, n int) ([]byte, error) {
	reader, err := e.read(map[client.Stream]int64{stream: offset}, false)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	var text bytes.Buffer
	for text.Len() < n {
		chunk, err := reader.Next(ctx)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		if len(chunk.Data) == 0 {
			break
		}
		text.Write(chunk.Data)
	}
	return text.Bytes()[:min(text.Len(), n)], nil
}
