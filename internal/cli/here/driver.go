package here

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/lib/unixconn"
	"github.com/remit-exec/remit/internal/runner"
	"github.com/remit-exec/remit/internal/runner/confinement"
	"github.com/remit-exec/remit/internal/runner/snapshot"
	"github.com/remit-exec/remit/runtime"
)

// Driver is a [runtime.Driver] with one sandbox, which is a confinement. The runner's outer half is in this process, so that
// no command can reach the snapshots.
type Driver struct {
	project  Project
	slot     *Slot
	confined *runner.Confined
	// started is closed once the confinement has started or failed to.
	started chan struct{}
	traits  devicelink.Traits
	failure error

	mu      sync.Mutex
	id      string
	sandbox *runner.Sandbox // nil before Create and after Destroy
	notices []confinement.Notice
}

// Confinement returns that of a run in the project, with what a flag or the project's settings add.
func (p Project) Confinement(more []devicelink.Folder, unguarded []devicelink.Guard) devicelink.Confinement {
	folders := []devicelink.Folder{{Path: p.Dir}}
	if repository, isElsewhere := confinement.RepositoryOf(p.Dir); isElsewhere {
		folders = append(folders, devicelink.Folder{Path: repository})
	}
	for _, folder := range more {
		if !slices.ContainsFunc(folders, func(f devicelink.Folder) bool { return f.Path == folder.Path }) {
			folders = append(folders, folder)
		}
	}
	return devicelink.Confinement{Folders: folders, Network: devicelink.NetworkGate, Unguarded: unguarded}
}

func boundsOf(c devicelink.Confinement) *snapshot.Bounds {
	// Undo leaves git's own data alone, also where a worktree keeps that outside the project.
	folders := slices.DeleteFunc(confinement.Writable(c.Folders), func(folder string) bool {
		_, err := os.Stat(filepath.Join(folder, "objects/info"))
		isRepository := err == nil
		return isRepository && folder != c.Folders[0].Path
	})
	return &snapshot.Bounds{Folders: folders, IsGuarded: confinement.Guarded(c)}
}

// NewDriver begins to start the confinement, so that the broker can open meanwhile. The caller must Close it.
func NewDriver(p Project, slot *Slot, c devicelink.Confinement, runnerPath string) *Driver {
	self, _ := os.Executable()
	remitsState := filepath.Dir(filepath.Dir(p.State))
	d := &Driver{project: p, slot: slot, started: make(chan struct{})}
	slot.Snapshots.SetBounds(boundsOf(c))
	d.confined = runner.NewConfined(runner.ConfinedConfig{
		Spec: confinement.Spec{
			Confinement: c,
			Runner:      runnerPath,
			WorkDir:     p.Dir,
			Home:        p.Home,
			HomeStore:   filepath.Join(p.State, "home"),
			TempStore:   slot.temp(),
			Cache:       filepath.Join(remitsState, "local", "host-image"),
			OwnerEnv:    os.Environ(),
			Private:     []string{remitsState},
			Protected:   []string{self, runnerPath},
			HasAgent:    true,
		},
		Tell: d.note,
		ToGate: func(conn net.Conn, to devicelink.Destination) {
			if sandbox := d.current(); sandbox != nil {
				sandbox.CarryToGate(conn, to)
			}
		},
		ToBroker: func(conn net.Conn) {
			if sandbox := d.current(); sandbox != nil {
				sandbox.ForwardAgent(conn)
			}
		},
	})
	go func() {
		defer close(d.started)
		d.traits, d.failure = d.confined.Start()
	}()
	return d
}

// Started waits for the confinement, and returns why there is none.
func (d *Driver) Started(ctx context.Context) error {
	select {
	case <-d.started:
		return d.failure
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (d *Driver) note(notice confinement.Notice) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !slices.Contains(d.notices, notice) {
		d.notices = append(d.notices, notice)
	}
}

// Notices returns what the guards have done so far.
func (d *Driver) Notices() []confinement.Notice {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.notices)
}

func (d *Driver) current() *runner.Sandbox {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.sandbox
}

// Info implements [runtime.Driver].
func (d *Driver) Info() runtime.Info {
	info := runtime.Info{
		Name: "here", DefaultImage: runtime.HostImage, Home: d.project.Home, WorkDir: d.project.Dir, EndsWithProcess: true,
	}
	for _, limit := range []runtime.Limit{runtime.LimitCPUs, runtime.LimitMemory, runtime.LimitPids, runtime.LimitDisk} {
		info.Unenforced = append(info.Unenforced, runtime.Unenforced{Limit: limit, Reason: "--here sets none"})
	}
	return info
}

// Create implements [runtime.Driver].
func (d *Driver) Create(ctx context.Context, spec runtime.Spec) ([]runtime.Warning, error) {
	if spec.Image != runtime.HostImage || len(spec.Mounts) > 0 || spec.Root || spec.OCIRuntime != "" {
		return nil, errors.New("with --here, a profile can have no image, mounts, root or OCI runtime")
	}
	if err := d.Started(ctx); err != nil {
		return nil, err
	}
	session := runner.NewSession(runner.Config{
		WorkDir: d.project.Dir, Confined: d.confined, Snapshots: d.slot.Snapshots, OneRecord: true,
	})
	sandbox, err := runner.NewSandbox(
		runner.SandboxConfig{BrokerKey: spec.BrokerKey, Lease: spec.Lease},
		runner.SandboxHost{Session: session, Traits: d.traits})
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.id != "" {
		return nil, errors.New("--here has one sandbox, so its profile's run mode must be sandbox")
	}
	d.id, d.sandbox = spec.ID, sandbox
	return nil, nil
}

// Connect implements [runtime.Driver].
func (d *Driver) Connect(context.Context, string) (net.Conn, error) {
	sandbox := d.current()
	if sandbox == nil {
		return nil, runtime.ErrGone
	}
	near, far, err := unixconn.Pair(unixconn.Stream)
	if err != nil {
		return nil, err
	}
	runners, err := unixconn.Open(far)
	if err != nil {
		return nil, errors.Join(err, near.Close())
	}
	go sandbox.Serve(runners)
	return near, nil
}

// List implements [runtime.Driver].
func (d *Driver) List(context.Context) ([]string, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.sandbox == nil {
		return nil, nil
	}
	return []string{d.id}, nil
}

// Destroy implements [runtime.Driver].
func (d *Driver) Destroy(_ context.Context, id string) error {
	d.mu.Lock()
	sandbox := d.sandbox
	if id != d.id || sandbox == nil {
		d.mu.Unlock()
		return nil
	}
	d.sandbox = nil
	d.mu.Unlock()
	sandbox.Close()
	return nil
}

// IsIdle reports whether no process is left.
func (d *Driver) IsIdle() bool { return d.confined.IsIdle() }

// Close ends the confinement, with all that still runs in it.
func (d *Driver) Close() error {
	d.confined.Close()
	return nil
}
