//go:build linux || darwin

package inprocess

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"syscall"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/runner"
	"github.com/remit-exec/remit/internal/runner/process"
)

// launcher is the [runner.Launcher] of one session on a machine. A command and all that it starts share a context,
// and to kill them is to cancel it.
type launcher struct {
	machine *Machine

	mu    sync.Mutex
	kills []context.CancelCauseFunc
	// suspended is nil while the processes run, and is closed when they go on.
	suspended chan struct{}
}

// Suspend stops each process before its next command.
func (l *launcher) Suspend() (proceed func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.suspended = make(chan struct{})
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		close(l.suspended)
		l.suspended = nil
	}
}

// awaitTurn waits while the processes are suspended, or until this one is killed.
func (l *launcher) awaitTurn(ctx context.Context) error {
	l.mu.Lock()
	suspended := l.suspended
	l.mu.Unlock()
	if suspended != nil {
		select {
		case <-suspended:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// killedBy is why a command's context has ended.
type killedBy syscall.Signal

func (k killedBy) Error() string { return syscall.Signal(k).String() }

func (l *launcher) KillAll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, kill := range l.kills {
		kill(killedBy(syscall.SIGKILL))
	}
	l.kills = nil
}

func (l *launcher) DialPort(port uint16) (net.Conn, error) {
	return l.machine.loopback.DialContext(context.Background(), "tcp", fmt.Sprint("127.0.0.1:", port))
}

func (l *launcher) Prepare(launch process.Launch, wiring runner.Wiring) (runner.Program, runner.Streams, error) {
	c := &command{launcher: l, launch: launch, stdin: newPipe(), stdout: newPipe()}
	streams := runner.Streams{Outputs: []runner.Output{output{c.stdout}}}
	if wiring.Terminal == nil {
		c.stderr = newPipe()
		streams.Outputs = append(streams.Outputs, output{c.stderr})
	} else {
		c.stderr = c.stdout
		c.terminal.resize(*wiring.Terminal)
	}
	if wiring.Stdin || wiring.Terminal != nil {
		streams.Stdin = input{c.stdin, &c.terminal}
	} else {
		c.stdin.closeWriter()
	}
	return c, streams, nil
}

// command is a program with its streams.
type command struct {
	launcher              *launcher
	launch                process.Launch
	stdin, stdout, stderr *pipe
	terminal              terminal
}

// Discard closes the command's ends of its streams.
func (c *command) Discard() {
	c.stdin.closeReader()
	c.stdout.closeWriter()
	c.stderr.closeWriter()
}

func (c *command) Start() (process.Child, error) {
	p := &Process{
		Args:     c.launch.Argv,
		Env:      map[string]string{},
		Dir:      c.launch.Dir,
		Stdin:    c.stdin,
		Stdout:   c.stdout,
		Stderr:   c.stderr,
		Machine:  c.launcher.machine,
		terminal: &c.terminal,
		launcher: c.launcher,
		jobs:     &sync.WaitGroup{},
	}
	for _, entry := range c.launch.Env {
		name, value, _ := strings.Cut(entry, "=")
		p.Env[name] = value
	}
	program, err := p.load(c.launch.Program)
	if err != nil {
		return process.Child{}, err
	}
	ctx, kill := context.WithCancelCause(context.Background())
	p.ctx = ctx
	c.launcher.mu.Lock()
	c.launcher.kills = append(c.launcher.kills, kill)
	c.launcher.mu.Unlock()
	context.AfterFunc(ctx, c.Discard) // which frees whatever waits on a stream

	exited := make(chan syscall.WaitStatus, 1)
	done := make(chan struct{})
	go func() {
		status := syscall.WaitStatus(p.run(program) << 8)
		if signal, killed := errors.AsType[killedBy](context.Cause(ctx)); killed {
			status = syscall.WaitStatus(signal)
		}
		close(done)
		exited <- status
		p.jobs.Wait() // background jobs keep the streams open
		c.Discard()
	}()
	signal := func(sig syscall.Signal) {
		select {
		case <-done:
		default:
			kill(killedBy(sig))
		}
	}
	return process.Child{Exited: exited, Signal: signal}, nil
}

// terminal has only a size. It neither echoes nor translates what passes.
type terminal struct {
	mu   sync.Mutex
	size devicelink.TerminalSize
}

func (t *terminal) resize(size devicelink.TerminalSize) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.size = size
}

func (t *terminal) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return fmt.Sprint(t.size.Rows, t.size.Cols)
}

// input is the runner's end of stdin.
type input struct {
	*pipe
	terminal *terminal
}

func (in input) Resize(size devicelink.TerminalSize) { in.terminal.resize(size) }

func (in input) Close() error {
	in.closeWriter()
	return nil
}

// output is the runner's end of stdout or stderr.
type output struct{ *pipe }

func (out output) Close() error {
	out.closeReader()
	return nil
}
