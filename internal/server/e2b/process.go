package e2b

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/service/exec"
)

// process names an exec as the SDK does.
type process struct {
	sessionID string
	pid       uint32
}

// pidOf returns the pid by which the SDK knows an exec. It is the same after a restart, and above any real pid, so that
// `kill` with it hits nothing.
func pidOf(execID string) uint32 { return crc32.ChecksumIEEE([]byte(execID))>>2 | 1<<30 }

// outputCursor is how far an exec's stdout and stderr have been sent, so that connecting again goes on from there.
type outputCursor struct {
	execID string
	sent   [2]atomic.Int64
}

type selector struct {
	Process struct {
		PID uint32
		Tag string
	}
}

type processConfig struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args"`
	Envs map[string]string `json:"envs,omitempty"`
	Cwd  string            `json:"cwd,omitempty"`
}

type startRequest struct {
	Process processConfig
	PTY     *struct{ Size client.TerminalSize }
	// Stdin is open unless it is false.
	Stdin *bool
}

type processInfo struct {
	PID    uint32         `json:"pid"`
	Config *processConfig `json:"config,omitempty"`
}

type processList struct {
	Processes []processInfo `json:"processes,omitempty"`
}

type output struct {
	Stdout []byte `json:"stdout,omitempty"`
	Stderr []byte `json:"stderr,omitempty"`
	PTY    []byte `json:"pty,omitempty"`
}

type processEnd struct {
	ExitCode int    `json:"exitCode"`
	Exited   bool   `json:"exited"`
	Status   string `json:"status"`
	Error    string `json:"error,omitempty"`
}

type processEvent struct {
	Start     *processInfo `json:"start,omitempty"`
	Data      *output      `json:"data,omitempty"`
	End       *processEnd  `json:"end,omitempty"`
	KeepAlive *nothing     `json:"keepalive,omitempty"`
}

type processMessage struct {
	Event processEvent `json:"event"`
}

func (d *Door) processRoutes() {
	const service = "/process.Process/"
	keepAlive := processMessage{processEvent{KeepAlive: &nothing{}}}
	streaming(d, service+"Start", keepAlive, d.start)
	streaming(d, service+"Connect", keepAlive,
		func(ctx context.Context, c call, in *selector, send func(processMessage) error) error {
			at, err := d.find(ctx, c, *in)
			if err != nil {
				return err
			}
			return d.follow(ctx, c, at, send)
		})
	unary(d, service+"List", d.listProcesses)
	d.inputRoutes(service)
}

// find returns an exec that runs, or one of the latest that have ended.
func (d *Door) find(ctx context.Context, c call, which selector) (*outputCursor, error) {
	if which.Process.Tag != "" {
		return nil, unsupported("find a process by its tag", "Give its pid.")
	}
	key := process{c.in.ID, which.Process.PID}
	if at, known := d.cursors.Get(key); known {
		return at, nil
	}
	for _, id := range d.cfg.Execs.Unfinished(c.in.ID) {
		if pidOf(id) == key.pid {
			return d.remember(c, id), nil
		}
	}
	const pages = 20
	for n, page := 0, new(client.ExecPage); n < pages && (n == 0 || page.Next != ""); n++ {
		var err error
		page, err = d.cfg.Execs.List(ctx, c.who, c.in.ID, page.Next)
		if err != nil {
			return nil, err
		}
		for _, e := range page.Execs {
			if pidOf(e.ID) == key.pid {
				return d.remember(c, e.ID), nil
			}
		}
	}
	return nil, fault.WithHint(fault.NotFound("process", fmt.Sprint(key.pid)), "commands.list shows those that run.")
}

func (d *Door) remember(c call, execID string) *outputCursor {
	at := &outputCursor{execID: execID}
	d.cursors.Add(process{c.in.ID, pidOf(execID)}, at)
	return at
}

func (d *Door) start(ctx context.Context, c call, in *startRequest, send func(processMessage) error) error {
	p := in.Process
	req := client.ExecRequest{
		Argv:      append([]string{p.Cmd}, p.Args...),
		Env:       p.Envs,
		OpenStdin: in.PTY != nil || in.Stdin == nil || *in.Stdin,
		Detach:    true,
	}
	if path.Base(p.Cmd) == "bash" && len(p.Args) == 3 && p.Args[0] == "-l" && p.Args[1] == "-c" {
		req.Argv = nil
		req.Command = cmp.Or(p.Args[2], ":") // which also runs in an image without bash
	}
	if p.Cwd != "" || c.user == rootUser || c.in.SDK().Launch.Dir != "" {
		req.Cwd = c.resolve(p.Cwd)
	}
	if in.PTY != nil {
		req.Terminal = &in.PTY.Size
	}
	deadline, bounded := ctx.Deadline()
	if bounded {
		req.Timeout = client.Duration(max(time.Until(deadline).Round(time.Millisecond), time.Millisecond))
	}
	e, err := d.cfg.Execs.Start(ctx, c.who, c.in.ID, runAs(req, c.user))
	if err != nil {
		return err
	}
	err = d.follow(ctx, c, d.remember(c, e.ID), send)
	if ctx.Err() != nil && bounded && time.Until(deadline) < time.Second {
		// Its own time-out starts only when it does, and an approval must not run what the caller has given up.
		last, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		_ = d.use(last, c, e.ID, func(ctx context.Context, h *exec.Handle) error { return h.Signal(ctx, "KILL") })
	}
	return err
}

func (d *Door) use(ctx context.Context, c call, execID string, do func(context.Context, *exec.Handle) error) error {
	ctx, h, err := d.cfg.Execs.Open(ctx, c.who, execID)
	if err != nil {
		return err
	}
	defer h.Close()
	return do(ctx, h)
}

func (d *Door) follow(ctx context.Context, c call, at *outputCursor, send func(processMessage) error) error {
	return d.use(ctx, c, at.execID, func(ctx context.Context, h *exec.Handle) error {
		reader, err := h.Read(map[client.Stream]int64{client.Stdout: at.sent[0].Load(), client.Stderr: at.sent[1].Load()},
			true)
		if err != nil {
			return err
		}
		defer reader.Close()
		e, err := h.Status(ctx, 0)
		if err == nil {
			err = send(processMessage{processEvent{Start: &processInfo{PID: pidOf(at.execID)}}})
		}
		for err == nil {
			var chunk exec.Chunk
			chunk, err = reader.Next(ctx)
			if err == nil {
				err = at.pass(chunk, e.Terminal, send)
			}
		}
		if !errors.Is(err, io.EOF) {
			return err
		}
		e, err = h.Status(ctx, 0)
		if err != nil {
			return err
		}
		return sendEnd(e, send)
	})
}

func (at *outputCursor) pass(chunk exec.Chunk, terminal bool, send func(processMessage) error) error {
	data := output{Stdout: chunk.Data}
	sent := &at.sent[0]
	if chunk.Stream == client.Stderr {
		data = output{Stderr: chunk.Data}
		sent = &at.sent[1]
	}
	if len(chunk.Data) == 0 {
		data = output{Stderr: fmt.Appendf(nil, "remit: %s up to byte %d was not kept\n", chunk.Stream, chunk.Offset)}
	} else if terminal {
		data = output{PTY: chunk.Data}
	}
	err := send(processMessage{processEvent{Data: &data}})
	if err == nil {
		sent.Store(chunk.Offset + int64(len(chunk.Data)))
	}
	return err
}

// sendEnd tells how a command ended. One that Remit stopped, or never ran, is an error of the call.
func sendEnd(e *client.Exec, send func(processMessage) error) error {
	if e.Error != nil && !slices.Contains([]client.Code{
		client.EndProgramNotFound, client.EndNotExecutable, client.EndOutOfMemory,
	}, e.EndReason) {
		return e.Error
	}
	end := processEnd{ExitCode: *e.ExitCode, Exited: e.Signal == "", Status: fmt.Sprint("exit status ", *e.ExitCode)}
	if !end.Exited {
		end.ExitCode = -1
		end.Status = "signal: " + e.Signal
	}
	if end.ExitCode != 0 {
		notes := []string{end.Status}
		if e.Error != nil {
			notes = append(notes, sdkMessage(e.Error))
		}
		for _, r := range e.Refusals {
			notes = append(notes,
				fmt.Sprintf("a connection to %s:%d was refused: %s [%s]", r.Host, r.Port, r.Reason, r.Code))
		}
		for _, o := range e.Outages {
			notes = append(notes, fmt.Sprintf("%s [%s]", o.Reason, o.Code))
		}
		end.Error = strings.Join(notes, "; ")
	}
	return send(processMessage{processEvent{End: &end}})
}

func (d *Door) listProcesses(ctx context.Context, c call, _ *nothing) (list processList, _ error) {
	for _, id := range d.cfg.Execs.Unfinished(c.in.ID) {
		err := d.use(ctx, c, id, func(ctx context.Context, h *exec.Handle) error {
			e, err := h.Status(ctx, 0)
			if err != nil || e.Ended() || e.Side != client.SideExec {
				return err
			}
			if e.Command != "" {
				e.Argv = []string{"/bin/bash", "-l", "-c", e.Command}
			}
			list.Processes = append(list.Processes, processInfo{
				pidOf(id), &processConfig{Cmd: e.Argv[0], Args: e.Argv[1:], Cwd: e.Cwd},
			})
			return nil
		})
		if err != nil {
			return list, err
		}
	}
	return list, nil
}
