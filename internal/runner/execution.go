//go:build linux || darwin

package runner

import (
	"cmp"
	"context"
	"errors"
	"os"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/lib/window"
	"github.com/remit-exec/remit/internal/runner/process"
)

const (
	readSize = 64 << 10
	// maxPipe is the most that a pipe can hold, and so the most that a command can have written
	// and left unread when it exits.
	maxPipe      = 1 << 20
	startedAfter = 3 * time.Millisecond
)

var readBuffers = sync.Pool{New: func() any { return new([readSize]byte) }}

// execution is one command, from its start until the broker releases it.
type execution struct {
	// begun is closed once it has started, or failed to.
	begun chan struct{}
	child process.Child
	input *input
	// size is the terminal's latest. The session's lock guards it.
	size *devicelink.TerminalSize

	mu      sync.Mutex
	changed *sync.Cond
	output  [2]window.Window
	reading int // streams that may still yield output
	exit    *devicelink.Exit
	// killed says that the runner has done that itself.
	timedOut, killed bool
	// stopped is why the runner itself is ending it.
	stopped *devicelink.Error
	// stopAdmitting ends a wait for the owner of a device.
	stopAdmitting context.CancelFunc
	closed        bool
	followers     int
	// followedAt is by the calendar, so that time asleep counts.
	followedAt time.Time
}

func (e *execution) update(change func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	change()
	e.changed.Broadcast()
}

// stop notes why the runner is ending the command, unless it has a reason already. It is called within update.
func (e *execution) stop(why *devicelink.Error) {
	e.stopped = cmp.Or(e.stopped, why)
	e.stopAdmitting()
}

// admit asks whether a command may start.
func (s *Session) admit(e *execution, caller devicelink.Caller, command *devicelink.Command) (Observer, *devicelink.Error) {
	if s.Admit == nil {
		return unobserved{}, nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	e.update(func() {
		e.stopAdmitting = cancel
		if e.stopped != nil {
			cancel()
		}
	})
	return s.Admit(ctx, caller, command)
}

func newExecution(command *devicelink.Command) *execution {
	e := &execution{
		begun:         make(chan struct{}),
		input:         newInput(nil, command, unobserved{}),
		stopAdmitting: func() {},
		followedAt:    time.Now().Round(0),
	}
	e.changed = sync.NewCond(&e.mu)
	return e
}

// start starts a command, or else ends its execution with the reason. p is nil unless it was prepared.
func (s *Session) start(e *execution, caller devicelink.Caller, command *devicelink.Command, p *spawned) {
	defer close(e.begun)
	observer, refusal := s.admit(e, caller, command)
	if refusal != nil {
		p.discard()
		e.update(func() { e.exit = &devicelink.Exit{Code: 125, Error: cmp.Or(e.stopped, refusal)} })
		return
	}
	var failure *devicelink.Exit
	if p == nil {
		p, failure = s.plan(command) // without the lock, as a dead network mount would hold it for ever
	}
	watched := func() {}
	if failure == nil {
		watched = s.watch(caller, command.Watch)
	}
	s.mu.Lock() // with it, so that a stop comes wholly before or after
	defer s.mu.Unlock()
	s.awaitUnsuspended(e)
	if e.stopped != nil {
		failure = &devicelink.Exit{Code: 125, Error: e.stopped}
	}
	if failure == nil {
		failure = p.spawn()
	}
	if failure != nil {
		p.discard()
		e.update(func() { e.exit = failure })
		go watched()
		observer.Ended(*failure)
		return
	}
	e.child = p.Child
	e.reading = len(p.Outputs)
	e.input = newInput(p.Stdin, command, observer)
	if e.size != nil {
		e.input.resize(*e.size)
	}
	for stream, f := range p.Outputs {
		go e.collect(devicelink.Stream(stream), f)
	}
	go e.await(p, command.Timeout, watched, observer.Ended)
}

func (e *execution) await(p *spawned, timeout time.Duration, watched func(), ended func(devicelink.Exit)) {
	if timeout > 0 {
		defer time.AfterFunc(timeout, func() {
			e.update(func() { e.timedOut = true })
			e.signal("KILL")
		}).Stop()
	}
	ranOut := watchMemory()
	status := <-p.Exited
	watched() // before the exit shows, so that what its caller changes next is not taken for the command's
	exit := &devicelink.Exit{Code: status.ExitStatus()}
	if status.Signaled() {
		exit.Code = 128 + int(status.Signal())
		exit.Signal = strings.TrimPrefix(unix.SignalName(status.Signal()), "SIG")
	}
	exit.OutOfMemory = ranOut(exit.Code == 128+int(syscall.SIGKILL))
	e.update(func() {
		exit.OutOfMemory = exit.OutOfMemory && !e.killed
		exit.TimedOut = e.timedOut && status.Signaled()
		exit.Error = e.stopped
		e.exit = exit
	})
	defer ended(*exit)
	defer runtime.Gosched() // the broker's answer goes first
	e.input.abort()
	// A background child may hold the pipes open for ever, so tell the collectors not to wait.
	for _, f := range p.Outputs {
		_ = f.SetReadDeadline(time.Unix(1, 0))
	}
}

// collect moves one stream into its window, as fast as the broker takes it out.
func (e *execution) collect(stream devicelink.Stream, f Output) {
	defer f.Close()
	array := readBuffers.Get().(*[readSize]byte) //nolint:forcetypeassert // The pool holds nothing else.
	defer readBuffers.Put(array)
	buf := array[:]
	keep := func(p []byte) {
		e.update(func() {
			for e.output[stream].Len()+len(p) > devicelink.OutputWindow && !e.closed {
				e.changed.Wait()
			}
			if !e.closed {
				e.output[stream].Append(p)
			}
		})
	}

	n, err := f.Read(buf)
	for ; err == nil; n, err = f.Read(buf) {
		keep(buf[:n])
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		_ = f.SetReadDeadline(time.Time{})
		for budget := maxPipe; budget > 0; budget -= n {
			n = f.ReadNow(buf)
			if n == 0 {
				break
			}
			keep(buf[:n])
		}
	}
	e.update(func() { e.reading-- })

	// What background children write later is dropped, so that they do not die of SIGPIPE.
	for err = nil; err == nil; {
		_, err = f.Read(buf)
	}
}

func (e *execution) acknowledge(offsets devicelink.Offsets) {
	e.update(func() {
		for stream := range e.output {
			e.output[stream].Drop(min(offsets[stream], e.output[stream].End()))
		}
	})
}

// follow calls begin, and then sends output from the offsets on, and the exit, until stop is called.
func (e *execution) follow(c *devicelink.Channel, from devicelink.Offsets, begin func()) (stop func()) {
	f := &follower{execution: e, sent: from}
	e.update(func() { e.followers++ })
	go func() {
		begin()
		// A command that ends at once needs only its exit sent, and has the cores to itself meanwhile.
		started := sync.OnceFunc(func() { _ = c.Send(devicelink.Message{Started: true}) })
		defer time.AfterFunc(startedAfter, started).Stop()
		for m, ok := f.next(); ok; m, ok = f.next() {
			if m.Exit == nil {
				started()
			}
			if c.Send(m) != nil || m.Exit != nil {
				return
			}
		}
	}()
	return func() {
		e.update(func() {
			f.gone = true
			e.followers--
			e.followedAt = time.Now().Round(0)
		})
	}
}

type follower struct {
	*execution
	sent devicelink.Offsets
	last devicelink.Stream
	gone bool
	buf  []byte
}

func (f *follower) next() (devicelink.Message, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for ; !f.gone; f.changed.Wait() {
		for range f.output {
			f.last ^= 1 // take turns, so that neither stream starves the other
			held := &f.output[f.last]
			offset := max(f.sent[f.last], held.Start())
			f.buf = held.Copy(f.buf[:0], offset, devicelink.MaxData)
			if len(f.buf) > 0 {
				f.sent[f.last] = offset + int64(len(f.buf))
				return devicelink.Message{Data: &devicelink.Data{Stream: f.last, Offset: offset, Bytes: f.buf}}, true
			}
		}
		if f.exit != nil && f.reading == 0 {
			exit := *f.exit
			exit.Output = devicelink.Offsets{f.output[0].End(), f.output[1].End()}
			return devicelink.Message{Exit: &exit}, true
		}
	}
	return devicelink.Message{}, false
}

func (e *execution) signal(name string) {
	if sig := unix.SignalNum("SIG" + name); sig != 0 && e.child.Signal != nil {
		e.update(func() { e.killed = e.killed || sig == unix.SIGKILL })
		e.child.Signal(sig)
	}
}
