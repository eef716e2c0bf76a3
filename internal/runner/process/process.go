//go:build linux || darwin

// Package process starts a session's commands, and finds and ends all that they leave behind.
//
// In a sandbox a [Reaper] does that as the first process. On a device a [Keeper] does it through a
// child of the runner, which ends nothing that does not descend from the session.
package process

import (
	"os"
	"syscall"
)

// Launch is a program to start, in a POSIX session of its own.
type Launch struct {
	Program string   `json:"program"`
	Argv    []string `json:"argv"`
	Env     []string `json:"env"`
	Dir     string   `json:"dir"`
	// Terminal makes stdin its controlling terminal.
	Terminal bool `json:"terminal,omitempty"`
	// User, if it is set, is who it runs as. That takes a runner that can change its user.
	User *syscall.Credential `json:"user,omitempty"`
}

// Child is a started program.
type Child struct {
	Exited <-chan syscall.WaitStatus
	// Signal signals its process group, or with SIGKILL ends its whole tree before the exit is
	// reported. It does nothing once the child has exited, as its pid may be another's by then.
	Signal func(syscall.Signal)
}

// Starter starts the programs of one session.
type Starter interface {
	// Start starts a program on three streams. Where the kernel refuses, the error is its errno.
	Start(Launch, []*os.File) (Child, error)
	// KillAll ends every process of the session. More can be started afterwards.
	KillAll()
	// Suspend stops every process of the session where it is, until proceed is called.
	Suspend() (proceed func())
}
