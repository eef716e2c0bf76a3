//go:build linux || darwin

package inprocess

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"path"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"mvdan.cc/sh/v3/interp"

	"github.com/remit-exec/remit/internal/lib/duplex"
)

// Program is what a command can run. It must return soon after its process's context ends. An error is printed, and
// makes the status 1, unless it is an [interp.ExitStatus].
type Program func(*Process) error

// Process is one run of a [Program].
type Process struct {
	// Args begins with the program's name.
	Args           []string
	Env            map[string]string
	Dir            string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Machine        *Machine

	ctx      context.Context //nolint:containedctx // It is the process's life.
	terminal *terminal
	launcher *launcher
	// jobs counts the shells in this process's tree that still have background jobs.
	jobs *sync.WaitGroup
}

// Context ends when the process is killed.
func (p *Process) Context() context.Context { return p.ctx }

// Dial connects to a host and port: through the gate in a sandbox, and directly on a device. The connection has a
// CloseWrite method, and is closed when the process is killed.
func (p *Process) Dial(address string) (net.Conn, error) {
	host, portText, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return nil, err
	}
	stream, err := p.Machine.dial(p.ctx, host, uint16(port))
	if err != nil {
		return nil, err
	}
	near, far := connect(clientAddress, clientAddress)
	go duplex.Splice(far, stream)
	context.AfterFunc(p.ctx, func() { _ = near.Close() })
	return near, nil
}

// file returns a path as the machine's files take it.
func (p *Process) file(name string) string {
	if path.IsAbs(name) {
		return inRoot(name)
	}
	return inRoot(path.Join(p.Dir, name))
}

// find loads the program that a shell would run for a name.
func (p *Process) find(name string) (Program, error) {
	if strings.Contains(name, "/") {
		return p.load(name)
	}
	for dir := range strings.SplitSeq(p.Env["PATH"], ":") {
		if program, err := p.load(path.Join(dir, name)); err == nil {
			return program, nil
		}
	}
	return nil, syscall.ENOENT
}

// load returns the program in a file: one of the machine's own, or else the shell with that file as its script.
func (p *Process) load(name string) (Program, error) {
	info, err := p.Machine.files.Stat(p.file(name))
	switch {
	case err != nil:
		return nil, syscall.ENOENT
	case !info.Mode().IsRegular() || info.Mode()&0o111 == 0:
		return nil, syscall.EACCES
	}
	if program := p.Machine.programs[path.Base(name)]; program != nil && path.Dir(name) == binDir {
		return program, nil
	}
	return func(p *Process) error { return runScript(p, name, p.Args[1:]) }, nil
}

// run runs a program as this process, and returns its status.
func (p *Process) run(program Program) int {
	untrack := p.Machine.track(p)
	defer untrack()
	err := program(p)
	if status, isStatus := errors.AsType[interp.ExitStatus](err); isStatus || err == nil {
		return int(status)
	}
	if p.ctx.Err() == nil {
		fmt.Fprintf(p.Stderr, "%s: %v\n", p.Args[0], err)
	}
	return 1
}

// spawn runs another program with this process's variables and streams.
func (p *Process) spawn(args []string) error {
	child := *p
	child.Args = args
	program, err := child.find(args[0])
	if errors.Is(err, syscall.EACCES) {
		fmt.Fprintf(p.Stderr, "%s: %v\n", args[0], err)
		return interp.ExitStatus(126)
	}
	if err != nil {
		fmt.Fprintf(p.Stderr, "%s: command not found\n", args[0])
		return interp.ExitStatus(127)
	}
	if status := child.run(program); status != 0 {
		return interp.ExitStatus(status)
	}
	return nil
}
