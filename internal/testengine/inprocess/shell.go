//go:build linux || darwin

package inprocess

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/interp"
	"mvdan.cc/sh/v3/syntax"
)

// sh is the shell: sh -c TEXT, sh FILE, or sh with its script on stdin.
func sh(p *Process) error {
	switch args := p.Args[1:]; {
	case len(args) == 0:
		return interpret(p, p.Stdin, nil)
	case args[0] == "-c" && len(args) > 1:
		return interpret(p, strings.NewReader(args[1]), args[min(len(args), 3):])
	default:
		return runScript(p, args[0], args[1:])
	}
}

func runScript(p *Process, name string, args []string) error {
	text, err := p.Machine.files.ReadFile(p.file(name))
	if err != nil {
		return err
	}
	return interpret(p, bytes.NewReader(text), args)
}

// interpret runs shell text. Every way that the interpreter has to reach a file or a program is replaced here, so a
// command touches only its machine's folder.
func interpret(p *Process, text io.Reader, args []string) error {
	script, err := syntax.NewParser().Parse(text, "")
	if err != nil {
		fmt.Fprintln(p.Stderr, "sh:", err)
		return interp.ExitStatus(2)
	}
	var env []string
	for name, value := range p.Env {
		env = append(env, name+"="+value)
	}
	s := shell{p}
	r, err := interp.New(
		interp.Env(expand.ListEnviron(env...)),
		interp.Params(append([]string{"--"}, args...)...),
		// The interpreter would put a real pipe in front of stdin, so exec hands that to programs itself.
		interp.StdIO(nil, p.Stdout, p.Stderr),
		interp.CallHandler(s.call),
		interp.ExecHandlers(func(interp.ExecHandlerFunc) interp.ExecHandlerFunc { return s.exec }),
		interp.OpenHandler(s.open),
		interp.StatHandler(s.stat),
		interp.ReadDirHandler2(s.readDir),
		interp.AccessHandler(s.access),
		interp.ProcSubstHandler(func(context.Context, syntax.ProcOperator) (*interp.ProcSubstFile, error) {
			return nil, errors.New("this shell has no process substitution")
		}),
	)
	if err != nil {
		return err
	}
	r.Dir = p.Dir // interp.Dir would look for it on the host
	err = r.Run(p.ctx, script)
	p.jobs.Go(r.WaitBackground)
	return err
}

// call comes before each command. It refuses the builtins that search the host's own folders for a program.
func (s shell) call(ctx context.Context, args []string) ([]string, error) {
	if slices.Contains([]string{".", "source", "type", "command", "hash", "builtin"}, args[0]) {
		return nil, fmt.Errorf("this shell has no %s", args[0])
	}
	return args, s.process.launcher.awaitTurn(ctx)
}

// shell serves the interpreter of one process.
type shell struct{ process *Process }

// at returns the process as it is at one command of its script.
func (s shell) at(ctx context.Context) *Process {
	p := *s.process
	p.ctx = ctx
	p.Dir = interp.HandlerCtx(ctx).Dir
	return &p
}

func (s shell) exec(ctx context.Context, args []string) error {
	state := interp.HandlerCtx(ctx)
	p := s.at(ctx)
	p.Stdout = state.Stdout
	p.Stderr = state.Stderr
	if redirected, _ := state.Stdin.(*os.File); redirected != nil {
		p.Stdin = redirected
	}
	p.Env = map[string]string{}
	for name, variable := range state.Env.Each {
		if variable.Exported {
			p.Env[name] = variable.String()
		}
	}
	return p.spawn(args)
}

func (s shell) open(ctx context.Context, name string, flag int, mode os.FileMode) (io.ReadWriteCloser, error) {
	if name == os.DevNull {
		return os.OpenFile(os.DevNull, flag, 0)
	}
	return s.process.Machine.files.OpenFile(s.at(ctx).file(name), flag, mode)
}

func (s shell) stat(_ context.Context, name string, followSymlinks bool) (fs.FileInfo, error) {
	if followSymlinks {
		return s.process.Machine.files.Stat(inRoot(name))
	}
	return s.process.Machine.files.Lstat(inRoot(name))
}

func (s shell) readDir(ctx context.Context, name string) ([]fs.DirEntry, error) {
	return s.at(ctx).list(name)
}

func (s shell) access(ctx context.Context, name string, mode interp.AccessMode) error {
	info, err := s.stat(ctx, name, true)
	if err != nil {
		return err
	}
	if owners := interp.AccessMode(info.Mode().Perm() >> 6); owners&mode != mode {
		return fs.ErrPermission
	}
	return nil
}
