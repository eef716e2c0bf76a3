//go:build linux

// Package runner starts processes and moves files for a broker, as the first process of a sandbox.
package runner

import (
	"sync"

	"github.com/remit-exec/remit/devicelink"
)

// runner serves the calls of one session. It outlives any one link.
type runner struct {
	workDir string
	env     []string
	shell   string // empty if the image has none
	reaper  *reaper
	network *network

	mu         sync.Mutex
	sessionEnv []string
	execs      map[string]*execution
}

func (r *runner) handle(_ string, first devicelink.Message, c *devicelink.Channel) {
	var end devicelink.End
	switch {
	case first.Attach != nil:
		r.attach(first.Attach, c)
		return
	case first.Stdin != nil:
		end = r.stdin(first.Stdin, c)
	case first.File != nil:
		end = r.file(first.File, c)
	case first.Setup != nil:
		end.Error = describe(r.setUp(first.Setup))
	case first.KillAll:
		killAll()
	default:
		end.Error = &devicelink.Error{Kind: devicelink.KindFailed, Message: "this runner does not know the call"}
	}
	_ = c.Send(devicelink.Message{End: &end})
}

var errUnknownExec = &devicelink.Error{Kind: devicelink.KindUnknownExec, Message: "the runner never got this command"}

// find returns the exec with the id. If there is none and a command is given, it starts one.
func (r *runner) find(id string, command *devicelink.Command) *execution {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.execs[id] == nil && command != nil {
		r.execs[id] = r.start(command)
	}
	return r.execs[id]
}

func (r *runner) attach(req *devicelink.Attach, c *devicelink.Channel) {
	e := r.find(req.ExecID, req.Command)
	if e == nil {
		_ = c.Send(devicelink.Message{Exit: &devicelink.Exit{Error: errUnknownExec}})
		return
	}
	defer e.follow(c, req.From)()
	for {
		m, err := c.Receive()
		switch {
		case err != nil:
			return
		case m.Ack != nil:
			e.acknowledge(*m.Ack)
		case m.Signal != "":
			e.signal(m.Signal)
		case m.Resize != nil:
			e.input.resize(*m.Resize)
		case m.Release:
			r.mu.Lock()
			delete(r.execs, req.ExecID)
			r.mu.Unlock()
			return
		}
	}
}

func (r *runner) stdin(req *devicelink.Stdin, c *devicelink.Channel) devicelink.End {
	e := r.find(req.ExecID, nil)
	if e == nil {
		return devicelink.End{Error: errUnknownExec}
	}
	offset, err := e.input.receive(req.Offset, c.Body(), req.EOF)
	return devicelink.End{Offset: offset, Error: describe(err)}
}
