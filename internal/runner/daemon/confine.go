//go:build linux || darwin

package daemon

import (
	"cmp"
	"os"
	"path/filepath"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/internal/runner"
	"github.com/remit-exec/remit/internal/runner/confinement"
	"github.com/remit-exec/remit/internal/runner/snapshot"
)

// thisProgram is the runner, even if an update has replaced its file.
const thisProgram = "/proc/self/exe"

// spec returns the confinement of a session on a computer. The session's home and /tmp are in the folder own.
func (s State) spec(computer Computer, c devicelink.Confinement, own, workDir string) confinement.Spec {
	home := computer.Describe().Home
	spec := confinement.Spec{
		Confinement: c,
		Runner:      thisProgram,
		WorkDir:     workDir,
		Home:        home,
		HomeStore:   filepath.Join(own, "home"),
		TempStore:   filepath.Join(own, "tmp"),
		Cache:       s.path(cacheDir),
		// The folder above the state also has what the owner's own `remit` keeps.
		Private: []string{filepath.Dir(string(s)), filepath.Join(home, "Remit")},
	}
	if program, err := computer.Program(); err == nil {
		spec.Protected = append(spec.Protected, program)
	}
	if svc, err := s.service(); err == nil {
		spec.Protected = append(spec.Protected, filepath.Dir(svc.path))
	}
	return spec
}

// tryConfinement returns why a confinement cannot be had on a computer, or else what a setup must suit there.
func (s State) tryConfinement(computer Computer, c devicelink.Confinement) (devicelink.Traits, error) {
	if err := os.MkdirAll(s.path(confinedDir), 0o700); err != nil {
		return devicelink.Traits{}, err
	}
	own, err := os.MkdirTemp(s.path(confinedDir), "trial-")
	if err != nil {
		return devicelink.Traits{}, err
	}
	defer func() { _ = tree.Remove(own) }()
	spec := s.spec(computer, c, own, own)
	unusable := spec.Check()
	spec.Folders = nil // a trial has no reason to look through them
	trial := runner.NewConfined(runner.ConfinedConfig{Spec: spec, Tell: func(confinement.Notice) {}})
	defer trial.Close()
	traits, err := trial.Start()
	return traits, cmp.Or(err, unusable)
}

// beginConfinement makes the owner's confinement, which may be nil, that of the boot that is about to begin.
func (d *daemon) beginConfinement(c *devicelink.Confinement) {
	d.dialer.traits = devicelink.Traits{}
	d.snapshots.SetBounds(boundsOf(c))
	if c == nil {
		return
	}
	var err error
	if d.dialer.traits, err = d.state.tryConfinement(d.Computer, *c); err != nil {
		d.Say("work is refused until this is mended: %v", err)
	}
}

func boundsOf(c *devicelink.Confinement) *snapshot.Bounds {
	if c == nil {
		return nil
	}
	return &snapshot.Bounds{Folders: confinement.Writable(c.Folders), IsGuarded: confinement.Guarded(*c)}
}

// confine returns the confinement of a new session.
func (d *daemon) confine(caller devicelink.Caller, c devicelink.Confinement, gate *gateConnections) *runner.Confined {
	id := caller.SessionID
	spec := d.state.spec(d.Computer, c, d.state.path(confinedDir, id), filepath.Join(d.root, id))
	spec.OwnerEnv = d.loginEnv
	return runner.NewConfined(runner.ConfinedConfig{
		Spec:   spec,
		ToGate: gate.offer,
		Tell: func(notice confinement.Notice) {
			if notice.Kind != confinement.Hidden {
				d.journal.add(caller, "guard", notice.String())
			}
		},
	})
}
