//go:build linux || darwin

package runner

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/runner/process"
)

// spawned is a command with the runner's ends of its streams.
type spawned struct {
	// Child is set once the command has started.
	process.Child
	Streams
	name    string
	program Program
	// confined is set, in place of program, for a command that runs in a confinement.
	confined *confinedCommand
}

func notStarted(kind devicelink.ErrorKind, format string, args ...any) *devicelink.Exit {
	code := map[devicelink.ErrorKind]int{
		devicelink.KindFailed:        125,
		devicelink.KindNotExecutable: 126,
		devicelink.KindNotFound:      127,
	}[kind]
	return &devicelink.Exit{Code: code, Error: &devicelink.Error{Kind: kind, Message: fmt.Sprintf(format, args...)}}
}

// prepare plans a command that may not be wanted, or returns nil. Nothing outside shows it.
func (s *Session) prepare(command *devicelink.Command) *spawned {
	if command == nil || s.Confined != nil { // a confinement is not started before its owner has consented
		return nil
	}
	p, _ := s.plan(command)
	return p
}

// plan finds what to start and makes its streams, or returns the exit that says why nothing can be.
func (s *Session) plan(command *devicelink.Command) (*spawned, *devicelink.Exit) {
	if s.Confined != nil {
		confined, err := s.Confined.prepare(command)
		if err != nil {
			return nil, notStarted(devicelink.KindFailed, "%v", err)
		}
		return &spawned{confined: confined}, nil
	}
	dir := s.resolve(command.Dir)
	if command.AsRoot && s.RootEnv == nil {
		return nil, notStarted(devicelink.KindFailed, "there is no root here")
	}
	if err := s.checkMayEnter(dir); err != nil {
		return nil, notStarted(devicelink.KindFailed, "cannot work in %s: %v", dir, err)
	}
	defaults := []string{"PWD=" + dir}
	if command.Terminal != nil {
		defaults = append(defaults, "TERM=xterm-256color")
	}
	if command.AsRoot {
		defaults = append(defaults, s.RootEnv...)
	}
	s.mu.Lock()
	env := mergeEnv(s.env, s.sessionEnv, defaults, command.Env)
	env = withJavaOptions(env, s.javaOptions)
	s.mu.Unlock()

	argv := command.Argv
	if len(argv) == 0 {
		if s.shell == "" {
			return nil, notStarted(devicelink.KindNotFound, "this image has no shell; give the command as argv")
		}
		argv = []string{s.shell, "-c", command.Shell}
		if strings.HasPrefix(command.Shell, "-") || strings.HasPrefix(command.Shell, "+") {
			argv[2] = " " + command.Shell // or the shell would read it as an option
		}
	}
	program := s.Root.lookPath(argv[0], dir, getenv(env, "PATH"))
	if program == "" {
		return nil, notStarted(devicelink.KindNotFound, "%s: program not found", argv[0])
	}
	launch := process.Launch{Program: program, Argv: argv, Env: env, Dir: dir, Terminal: command.Terminal != nil}
	if command.AsRoot {
		launch.User = &syscall.Credential{}
		launch.Env = withoutHomeInstalls(env)
	}
	wiring := Wiring{Stdin: command.OpenStdin || len(command.Stdin) > 0, Terminal: command.Terminal}
	p := &spawned{name: argv[0]}
	var err error
	p.program, p.Streams, err = s.Processes.Prepare(launch, wiring)
	if err != nil {
		return nil, notStarted(devicelink.KindFailed, "%s: %v", argv[0], err)
	}
	return p, nil
}

// checkMayEnter goes by a lookup, and not by access(2), which would disregard the capabilities of a runner with root.
func (s *Session) checkMayEnter(dir string) error {
	var info unix.Stat_t
	return unix.Stat(s.Root.Locate(dir)+"/.", &info)
}

// withoutHomeInstalls has npm's global installs go into the image, for a user who can write there.
func withoutHomeInstalls(env []string) []string {
	return slices.DeleteFunc(env, func(entry string) bool { return entry == npmInstallsAtHome })
}

const npmInstallsAtHome = "NPM_CONFIG_GLOBALCONFIG=" + layout.NPMConfig

func (p *spawned) discard() {
	switch {
	case p == nil:
	case p.confined != nil:
		p.confined.close()
	default:
		p.program.Discard()
	}
}

// spawn starts the command, or returns the exit that says why not.
func (p *spawned) spawn() *devicelink.Exit {
	if p.confined != nil {
		return p.confined.start(p)
	}
	var err error
	p.Child, err = p.program.Start()
	switch {
	case err == nil:
		return nil
	case errors.Is(err, fs.ErrNotExist):
		return notStarted(devicelink.KindNotFound, "%s: program, or its interpreter, not found", p.name)
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.ENOEXEC):
		return notStarted(devicelink.KindNotExecutable, "%s: %v", p.name, err)
	case errors.Is(err, syscall.EAGAIN):
		return notStarted(devicelink.KindFailed, "%s: the limit on processes is reached", p.name)
	default:
		return notStarted(devicelink.KindFailed, "%s: %v", p.name, err)
	}
}

// resolve makes a path absolute.
func (s *Session) resolve(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(s.WorkDir, path)
}

// locate returns where this process finds a path that the broker has named.
func (s *Session) locate(path string) string { return s.Root.Locate(s.resolve(path)) }

// mergeEnv joins lists of NAME=value, keeping the last of each name.
func mergeEnv(lists ...[]string) []string {
	var merged []string
	index := map[string]int{}
	for _, entry := range slices.Concat(lists...) {
		name, _, _ := strings.Cut(entry, "=")
		if i, ok := index[name]; ok {
			merged[i] = entry
			continue
		}
		index[name] = len(merged)
		merged = append(merged, entry)
	}
	return merged
}

func getenv(env []string, name string) string {
	for _, entry := range env {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}
