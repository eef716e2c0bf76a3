//go:build linux || darwin

// Package runner runs commands and moves files for a broker: for one session as the first process
// of a sandbox, and for many on a device.
//
// # Lifecycle of a command
//
// A [Session] gets each call through the one table in dispatch.go. An Attach call starts a command, unless the session
// knows its id already. The command's output is collected into a window for each stream, and sent to whichever channel
// follows it. A byte leaves the window only when the broker has acknowledged it, so a new channel can go on where a
// broken one stopped. After its exit the command is remembered until the broker releases it, so it never starts twice.
package runner

import (
	"cmp"
	"context"
	"io"
	"sync"
	"time"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/runner/snapshot"
)

// Config says where and how a session's commands run.
type Config struct {
	Root    Root
	WorkDir string
	// Env holds lists of NAME=value, of which later ones win.
	Env [][]string
	// RootEnv is nil unless commands can run as root. It then holds what differs in their environment.
	RootEnv   []string
	Processes Launcher
	// Forward is nil unless connections can go to the gate. It makes these ports on loopback lead there.
	Forward func([]devicelink.Forward)
	// EnvFile, if it is set, is where each setup leaves the variables that commands get.
	EnvFile string
	// Confined, if it is set, has the session's commands and files, in place of the fields above but WorkDir.
	Confined  *Confined
	Snapshots *snapshot.Store
	// OneRecord keeps all the session's changes together, under its own id, and not turn by turn.
	OneRecord bool
	// DiskCalls, if it is set, is how many calls may work on files at once.
	DiskCalls int
	// Admit, if it is set, is asked before each command starts. It may wait until the context ends, which it does when the
	// command is stopped.
	Admit func(context.Context, devicelink.Caller, *devicelink.Command) (Observer, *devicelink.Error)
}

// Observer is told what becomes of a command that has been admitted.
type Observer interface {
	// Write is given what the command gets on stdin.
	io.Writer
	Ended(devicelink.Exit)
}

// unobserved is the [Observer] of a command in a sandbox.
type unobserved struct{}

func (unobserved) Write(p []byte) (int, error) { return len(p), nil }
func (unobserved) Ended(devicelink.Exit)       {}

// allProcesses is what a session can do to all its processes at once.
type allProcesses interface {
	KillAll()
	Suspend() (proceed func())
}

func (s *Session) processes() allProcesses {
	if s.Confined != nil {
		return s.Confined
	}
	return s.Processes
}

// Session serves the calls of one session. It outlives any one link.
type Session struct {
	Config
	env   []string
	shell string // empty if there is none
	disk  diskSlots

	mu         sync.Mutex
	sessionEnv []string
	// javaOptions are for every JVM, or empty.
	javaOptions string
	execs       map[string]*execution
	// provided lists what the platform has added to a mounted project.
	provided   []string
	suspension suspension
	// mayStart wakes the commands that wait for the suspension's end.
	mayStart *sync.Cond
}

// NewSession returns a session with no commands.
func NewSession(cfg Config) *Session {
	path := getenv(mergeEnv(cfg.Env...), "PATH")
	shell := cmp.Or(cfg.Root.lookPath("bash", "/", path), cfg.Root.lookPath("sh", "/", path+":"+layout.SystemPath))
	s := &Session{
		Config: cfg,
		env:    mergeEnv(append([][]string{{"SHELL=" + shell}}, cfg.Env...)...),
		shell:  shell,
		execs:  map[string]*execution{},
	}
	s.mayStart = sync.NewCond(&s.mu)
	if cfg.DiskCalls > 0 {
		s.disk = make(diskSlots, cfg.DiskCalls)
	}
	return s
}

var (
	errUnknownExec = &devicelink.Error{Kind: devicelink.KindUnknownExec, Message: "the runner never got this command"}
	errCancelled   = &devicelink.Error{
		Kind:    devicelink.KindInterrupted,
		Message: "the command was stopped before it started",
	}
)

func (s *Session) find(id string) *execution {
	s.mu.Lock()
	e := s.execs[id]
	s.mu.Unlock()
	if e != nil {
		<-e.begun
	}
	return e
}

// Stop ends all the session's processes. Its running commands report why.
func (s *Session) Stop(why devicelink.Error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.execs {
		e.update(func() { e.stop(&why) })
	}
	s.mayStart.Broadcast()
	s.processes().KillAll()
}

// EndDeserted kills the commands that no broker has followed since a time. They are remembered, so
// that a broker that does come back learns of it, and starts none again.
func (s *Session) EndDeserted(since time.Time, why devicelink.Error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.execs {
		deserted := false
		e.update(func() {
			deserted = e.followers == 0 && e.exit == nil && e.followedAt.Before(since)
			if deserted {
				e.stop(&why)
			}
		})
		if deserted {
			s.mayStart.Broadcast()
			e.signal("KILL")
		}
	}
}

// Close lets go of the output that no broker has taken. Call it once the processes have ended.
func (s *Session) Close() {
	if s.Confined != nil {
		s.Confined.Close()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.execs {
		e.update(func() { e.closed = true })
	}
}

// attach starts a command if the session does not know its id yet, and follows it until the broker releases it or the
// link ends. A command that the session knows is never started again.
func (s *Session) attach(caller devicelink.Caller, req *devicelink.Attach, c *devicelink.Channel) {
	var ready *spawned
	if req.Held { // the broker has yet to say that it may start
		ready = s.prepare(req.Command)
		if m, err := c.Receive(); err != nil || !m.Proceed {
			req.Command = nil
		}
	}
	s.mu.Lock()
	e := s.execs[req.ExecID]
	begin := func() { <-e.begun }
	if e == nil && req.Command != nil {
		e = newExecution(req.Command)
		s.execs[req.ExecID] = e
		begin = func() { s.start(e, caller, req.Command, ready) }
	} else {
		ready.discard()
	}
	s.mu.Unlock()
	if e == nil {
		_ = c.Send(devicelink.Message{Exit: &devicelink.Exit{Error: errUnknownExec}})
		return
	}
	unfollow := e.follow(c, req.From, begin)
	defer unfollow()
	for {
		m, err := c.Receive()
		switch {
		case err != nil:
			return
		case m.Ack != nil:
			e.acknowledge(*m.Ack)
		case m.Signal != "":
			s.signal(e, m.Signal)
		case m.Resize != nil:
			s.resize(e, *m.Resize)
		case m.Release:
			s.mu.Lock()
			delete(s.execs, req.ExecID)
			s.mu.Unlock()
			return
		}
	}
}

// resize keeps the size for a command that has not started yet.
func (s *Session) resize(e *execution, size devicelink.TerminalSize) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e.size = &size
	e.input.resize(size)
}

// signal signals a command. One whose snapshot is still being taken never starts.
func (s *Session) signal(e *execution, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.child.Signal == nil {
		e.update(func() { e.stop(errCancelled) })
		s.mayStart.Broadcast()
	}
	e.signal(name)
}

func (s *Session) stdin(req *devicelink.Stdin, c *devicelink.Channel) devicelink.End {
	e := s.find(req.ExecID)
	if e == nil {
		return devicelink.End{Error: errUnknownExec}
	}
	offset, err := e.input.receive(req.Offset, c.Body(), req.EOF)
	return devicelink.End{Offset: offset, Error: describe(err)}
}
