// Package foreground runs a command in a session as if it were this process's own child: with its
// streams, its terminal and its signals, and ending in an exit status.
package foreground

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/lib/plain"
)

// killAfter is how long a command has to act on TERM or HUP before it is killed.
const killAfter = 5 * time.Second

// Interrupted is the cause of a context that a signal cancelled.
type Interrupted struct{ Signal syscall.Signal }

func (i Interrupted) Error() string { return "interrupted by " + unix.SignalName(i.Signal) }

// Process stands between this process's signals and the command. Until the command runs, a signal
// cancels the context. From then on it is passed on, and a second Ctrl-C gives up on the command.
type Process struct {
	// Ended, if it is set, is shown the command once it has ended.
	Ended func(*client.Exec)
	// Finishing is called before the terminal is put back as it was.
	Finishing func()
	// These are this process's own streams, unless a caller stands in between.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// PersonAtHand says that approvals are asked for on the person's terminal.
	PersonAtHand bool

	redraws chan struct{}
	cancel  context.CancelCauseFunc
	running chan struct{}
	signals chan string
}

// Begin takes over this process's signals, for the rest of its life.
func Begin(parent context.Context) (context.Context, *Process) {
	ctx, cancel := context.WithCancelCause(parent)
	p := &Process{
		Finishing: func() {},
		Stdin:     os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		cancel: cancel, running: make(chan struct{}), signals: make(chan string, 8), redraws: make(chan struct{}, 1),
	}
	caught := make(chan os.Signal, 8)
	for _, sig := range []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT} {
		if sig != syscall.SIGHUP || !signal.Ignored(sig) { // nohup means what it says
			signal.Notify(caught, sig)
		}
	}
	// A closed stdout must be an error and not sudden death, or nothing would be cleaned up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	go p.route(caught)
	return ctx, p
}

func (p *Process) route(caught <-chan os.Signal) {
	var last time.Time
	for received := range caught {
		sig, _ := received.(syscall.Signal)
		giveUp := func() { p.cancel(Interrupted{sig}) }
		select {
		case <-p.running:
		default:
			giveUp()
			continue
		}
		select {
		case p.signals <- strings.TrimPrefix(unix.SignalName(sig), "SIG"):
		default:
		}
		// timeout(1) and others signal both the process and its group, which is one request.
		since := time.Since(last)
		switch {
		case sig == syscall.SIGTERM || sig == syscall.SIGHUP:
			time.AfterFunc(killAfter, giveUp)
		case since > 50*time.Millisecond && since < killAfter:
			giveUp()
		}
		last = time.Now()
	}
}

// Run runs the command, on a terminal if tty is set, and returns the status to exit with.
func (p *Process) Run(ctx context.Context, c *client.Client, sessionID string, req client.ExecRequest, tty bool) int {
	streams := client.Streams{Stdin: p.Stdin, Stdout: p.Stdout, Stderr: p.Stderr, Signals: p.signals}
	if flags, err := unix.FcntlInt(uintptr(syscall.Stdin), unix.F_GETFL, 0); err != nil ||
		flags&unix.O_ACCMODE == unix.O_WRONLY {
		streams.Stdin = nil // as nohup leaves it
	}
	restore := func() {}
	if tty {
		req.Terminal, streams.Resizes, restore = takeTerminal(p.redraws)
	}
	say := func(format string, args ...any) {
		lineEnd := "\n"
		if tty { // which is raw by now
			lineEnd = "\r\n"
		}
		fmt.Fprint(os.Stderr, "remit: ", fmt.Sprintf(format, args...), lineEnd)
	}
	started := make(chan string, 1)
	streams.Started = func(e *client.Exec) {
		switch {
		case e.RolledBack:
			say("woke the session; its sandbox was lost, so its files are as they were last saved")
		case e.Woken:
			say("woke the session; its files are there, and its earlier processes are gone")
		}
		switch {
		case p.PersonAtHand:
		case e.ApprovalID != "":
			say("waiting for a person to run `remit approval approve %s`", plain.Line(e.ApprovalID))
		case e.WaitingFor != "" && e.WaitingFor != client.CodeSandboxStarting:
			say("waiting for the device [%s]", plain.Line(string(e.WaitingFor)))
		}
		started <- e.ID
		close(p.running)
	}
	type outcome struct {
		exec *client.Exec
		err  error
	}
	done := make(chan outcome, 1)
	go func() {
		exec, err := c.Run(ctx, sessionID, req, streams)
		done <- outcome{exec, err}
	}()
	var o outcome
	select {
	case o = <-done:
	case <-ctx.Done(): // Run may be stuck writing to a pipe that nobody reads
		o.err = context.Cause(ctx)
	}
	p.Finishing()
	restore()

	if o.exec == nil && len(started) > 0 {
		killing, cancel := context.WithTimeout(context.WithoutCancel(ctx), killAfter)
		defer cancel()
		_ = c.Signal(killing, <-started, "KILL") // else the broker kills it once its caller stays away
	}
	if o.err != nil {
		return Fail(o.err)
	}
	ReportConnections(os.Stderr, o.exec.Connections)
	if p.Ended != nil {
		p.Ended(o.exec)
	}
	if o.exec.Error != nil {
		Report(os.Stderr, o.exec.Error)
	}
	return fault.ExitForExec(o.exec)
}

// Fail reports err, and returns the status to exit with.
func Fail(err error) int {
	if i, ok := errors.AsType[Interrupted](err); ok {
		return 128 + int(i.Signal)
	}
	if errors.Is(err, syscall.EPIPE) && !errors.Is(err, client.ErrUnreachable) {
		return 128 + int(syscall.SIGPIPE)
	}
	Report(os.Stderr, err)
	return fault.ExitForError(err)
}

// Report writes err for a person, or a model, to act on.
func Report(w io.Writer, err error) {
	p, ok := errors.AsType[*client.Problem](err)
	if !ok {
		fmt.Fprintf(w, "remit: %s\n", plain.Lines(err.Error(), "  "))
		return
	}
	fmt.Fprintf(w, "remit: %s [%s]\n", plain.Lines(err.Error(), "  "), plain.Line(string(p.Code)))
	if p.Hint != "" {
		fmt.Fprintf(w, "  hint: %s\n", plain.Line(p.Hint))
	}
	if p.DecisionID != "" {
		fmt.Fprintf(w, "  decision: %s\n", plain.Line(p.DecisionID))
	}
}

// redrawAfter is longer than a program waits for a change of size to settle.
const redrawAfter = 250 * time.Millisecond

// Redraw has a full-screen command paint all of its screen again. A change of size is the one request that they all know.
func (p *Process) Redraw() {
	select {
	case p.redraws <- struct{}{}:
	default:
	}
}

// takeTerminal puts this process's terminal, if it has one, in raw mode, and follows its size.
func takeTerminal(redraws <-chan struct{}) (size *client.TerminalSize, resizes <-chan client.TerminalSize, restore func()) {
	measure := func() client.TerminalSize {
		for _, f := range []*os.File{os.Stdout, os.Stdin} {
			if cols, rows, err := term.GetSize(int(f.Fd())); err == nil && cols > 0 {
				return client.TerminalSize{Rows: uint16(rows), Cols: uint16(cols)}
			}
		}
		return client.TerminalSize{Rows: 24, Cols: 80}
	}
	resized := make(chan os.Signal, 1)
	sizes := make(chan client.TerminalSize)
	signal.Notify(resized, syscall.SIGWINCH)
	go func() {
		for {
			select {
			case <-resized:
			case <-redraws:
				narrower := measure()
				narrower.Cols--
				sizes <- narrower
				time.Sleep(redrawAfter)
			}
			sizes <- measure()
		}
	}()
	restore = func() {}
	if state, err := term.MakeRaw(int(os.Stdin.Fd())); err == nil {
		restore = func() { _ = term.Restore(int(os.Stdin.Fd()), state) }
	}
	return new(measure()), sizes, restore
}
