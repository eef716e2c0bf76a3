//go:build linux || darwin

package runner

import (
	"encoding/json"
	"errors"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/lib/unixconn"
	"github.com/remit-exec/remit/internal/runner/confinement"
	"github.com/remit-exec/remit/internal/runner/process"
)

// sendErrand passes a new socket into a confinement, with any more files, and returns its other end.
func sendErrand(inside *confinement.Process, kind errand, more ...*os.File) (*net.UnixConn, error) {
	near, far, err := unixconn.Pair(unixconn.Stream)
	if err != nil {
		return nil, err
	}
	defer far.Close()
	_ = inside.Calls.SetWriteDeadline(time.Now().Add(insideWithin))
	if unixconn.Send(inside.Calls, []byte{byte(kind)}, append([]*os.File{far}, more...)...) != nil {
		return nil, errors.Join(errConfinementEnded, near.Close())
	}
	return near, nil
}

// insideCall is a call that the session in a confinement is serving.
type insideCall struct {
	*devicelink.Channel
	// callerHere is closed when the caller has gone.
	callerHere *net.UnixConn
}

func callInside(inside *confinement.Process, call devicelink.Call) (*insideCall, error) {
	callerHere, far, err := unixconn.Pair(unixconn.Stream)
	if err != nil {
		return nil, err
	}
	defer far.Close()
	conn, err := sendErrand(inside, errandCall, far)
	if err != nil {
		return nil, errors.Join(err, callerHere.Close())
	}
	c := &insideCall{Channel: devicelink.LocalChannel(conn, nil), callerHere: callerHere}
	_ = c.SendCall(call) // its answer shows the same failure
	return c, nil
}

func (c *insideCall) close() {
	_ = c.Close()
	_ = c.callerHere.Close()
}

// requestInside makes a call that has only an answer.
func requestInside(inside *confinement.Process, call devicelink.Call) (*devicelink.End, error) {
	c, err := callInside(inside, call)
	if err != nil {
		return nil, err
	}
	defer c.close()
	timeout := time.AfterFunc(insideWithin, c.close)
	defer timeout.Stop()
	end, err := c.Answer()
	if errors.Is(err, devicelink.ErrBroken) {
		return nil, errConfinementEnded
	}
	return end, err
}

func (c *Confined) request(call devicelink.Call) (*devicelink.End, error) {
	inside, done, err := c.use()
	if err != nil {
		return nil, err
	}
	defer done()
	return requestInside(inside, call)
}

// relay has a broker's call served inside. served is called before the broker hears of its end.
func (c *Confined) relay(call devicelink.Call, broker *devicelink.Channel, served func()) {
	served = sync.OnceFunc(served)
	defer served()
	process, done, err := c.use()
	if err != nil {
		Answer(broker, devicelink.End{Error: describe(err)})
		return
	}
	defer done()
	inside, err := callInside(process, call)
	if err != nil {
		Answer(broker, devicelink.End{Error: describe(err)})
		return
	}
	defer inside.close()
	go func() {
		<-broker.Done()
		_ = inside.callerHere.Close()
	}()
	go func() {
		for {
			m, err := broker.Receive()
			if err != nil {
				_ = inside.Close()
				return
			}
			if inside.Send(m) != nil {
				return // it may have answered early
			}
		}
	}()
	answered := false
	for m, err := inside.Receive(); err == nil; m, err = inside.Receive() {
		if m.End != nil {
			answered = true
			served()
		}
		if broker.Send(m) != nil {
			return
		}
	}
	if !answered {
		served()
		Answer(broker, devicelink.End{Error: describe(errConfinementEnded)})
	}
}

// confinedCommand is a command that is to run in a confinement.
type confinedCommand struct {
	command devicelink.Command
	conn    *net.UnixConn
	done    func()
}

// commandStarted answers a command's errand, after a byte that brings its streams. Its status follows.
type commandStarted struct {
	// Failure is set if it has not started.
	Failure  *devicelink.Exit `json:"failure,omitempty"`
	HasStdin bool             `json:"hasStdin,omitempty"`
}

// prepare has a confinement running for a command.
func (c *Confined) prepare(command *devicelink.Command) (*confinedCommand, error) {
	inside, done, err := c.use()
	if err != nil {
		return nil, err
	}
	conn, err := sendErrand(inside, errandCommand)
	if err != nil {
		done()
		return nil, err
	}
	prepared := &confinedCommand{command: *command, conn: conn, done: done}
	// The session outside writes all input.
	prepared.command.OpenStdin = command.OpenStdin || len(command.Stdin) > 0
	prepared.command.Stdin = nil
	return prepared, nil
}

func (c *confinedCommand) close() {
	_ = c.conn.Close()
	go c.done() // which waits while the confinement stops
}

// start starts the command and fills in p, or returns the exit that says why not.
func (c *confinedCommand) start(p *spawned) *devicelink.Exit {
	const maxStreams = 3
	in, out := json.NewDecoder(c.conn), json.NewEncoder(c.conn)
	var started commandStarted
	var files []*os.File
	_ = c.conn.SetDeadline(time.Now().Add(insideWithin))
	err := out.Encode(c.command)
	if err == nil {
		_, files, err = unixconn.Receive(c.conn, make([]byte, 1), maxStreams)
	}
	defer unixconn.CloseAll(files)
	if err != nil || in.Decode(&started) != nil {
		return notStarted(devicelink.KindFailed, "%v", errConfinementEnded)
	}
	if started.Failure != nil {
		return started.Failure
	}
	_ = c.conn.SetDeadline(time.Time{})
	if p.Streams, err = adoptStreams(files, started.HasStdin); err != nil {
		return notStarted(devicelink.KindFailed, "taking the command's streams: %v", err)
	}

	exited := make(chan syscall.WaitStatus, 1)
	go func() {
		status := syscall.WaitStatus(syscall.SIGKILL) // unless the confinement lives to say otherwise
		_ = in.Decode(&status)
		exited <- status
		c.close()
	}()
	var signalling sync.Mutex
	p.Child = process.Child{Exited: exited, Signal: func(sig syscall.Signal) {
		signalling.Lock()
		defer signalling.Unlock()
		_ = c.conn.SetWriteDeadline(time.Now().Add(insideWithin))
		_ = out.Encode(sig)
	}}
	return nil
}

// adoptStreams returns streams that are duplicates of files, of which stdin is the last.
func adoptStreams(files []*os.File, hasStdin bool) (streams Streams, _ error) {
	var adopted []*os.File
	for i, f := range files {
		own, err := pollable(f)
		adopted = append(adopted, own)
		if err != nil {
			unixconn.CloseAll(adopted)
			return Streams{}, err
		}
		if hasStdin && i == len(files)-1 {
			streams.Stdin = osStream{own}
		} else {
			streams.Outputs = append(streams.Outputs, osStream{own})
		}
	}
	if len(streams.Outputs) == 0 { // the kernel drops what it has no room to pass
		unixconn.CloseAll(adopted)
		return Streams{}, syscall.EMFILE
	}
	return streams, nil
}
