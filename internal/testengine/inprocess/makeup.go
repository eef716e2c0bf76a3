//go:build linux || darwin

package inprocess

import (
	"context"
	"maps"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/runtime"
)

// makeup is how an engine makes new sandboxes. A test changes it through the engine's methods, which take a lock,
// because a broker starts warm sandboxes whenever it likes.
type makeup struct {
	programs  map[string]Program
	pull      func(context.Context, runtime.Spec) error
	neglect   func(*devicelink.Isolation)
	noCapture bool
}

// Install puts a program in each new sandbox, besides the usual ones.
func (e *Engine) Install(name string, program Program) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.makeup.programs[name] = program
}

// OnPull has pull called before each sandbox starts, unless it is nil. It can make the start slow, or fail it.
func (e *Engine) OnPull(pull func(context.Context, runtime.Spec) error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.makeup.pull = pull
}

// Neglect has change alter what the runner of each new sandbox finds from inside. With nil, a runner finds all that
// its sandbox's spec asks for.
func (e *Engine) Neglect(change func(*devicelink.Isolation)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.makeup.neglect = change
}

// StopCapturing has new sandboxes say that their programs need proxy variables.
func (e *Engine) StopCapturing() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.makeup.noCapture = true
}

func (e *Engine) currentMakeup() makeup {
	e.mu.Lock()
	defer e.mu.Unlock()
	current := e.makeup
	current.programs = maps.Clone(current.programs)
	return current
}

// findings are what a runner is to report of its isolation.
type findings devicelink.Isolation

func (f findings) Isolation() devicelink.Isolation { return devicelink.Isolation(f) }

func (m makeup) findings(spec runtime.Spec) findings {
	found := devicelink.Isolation{
		UID:           1000,
		Seccomp:       true,
		Root:          spec.Root,
		UserNamespace: spec.Root,
		CPUs:          spec.Limits.CPUs,
		MemoryBytes:   spec.Limits.MemoryBytes,
		Pids:          spec.Limits.Pids,
	}
	if m.neglect != nil {
		m.neglect(&found)
	}
	return findings(found)
}
