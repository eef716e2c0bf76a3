// Package hostdir keeps, for each sandbox on this machine, a folder with everything that an engine
// mounts into it: the runner, the link's socket, the user's entry and the writable folders. It also keeps the
// volumes, in which those folders outlive a sandbox.
package hostdir

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	goruntime "runtime"
	"slices"
	"strings"
	"sync"

	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/keylock"
	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/runtime"
)

// Dirs holds the folders of one installation's sandboxes.
type Dirs struct {
	root     string
	cache    string
	runner   string
	canMount bool
	rootless bool
	// shift is the host's id of root in a sandbox that has root.
	shift   int
	private []string
	volumes volumes
	// extracting is by an image's digest.
	extracting keylock.Locks

	mu        sync.Mutex
	listeners map[string]*net.UnixListener
}

// Engine is what the folders must allow for in the engine that mounts them.
type Engine struct {
	// SeesMounts says that what this process mounts is visible to the engine.
	SeesMounts bool
	// Rootless says that this process's user is root inside the engine's containers.
	Rootless bool
	// UserNamespaces says that the engine can put a sandbox with root into a user namespace, with the ids of [Shifted].
	UserNamespaces bool
}

// Open returns the folders under the options' state folder.
func Open(opts runtime.Options, engine Engine) (*Dirs, error) {
	if opts.Installation == "" || opts.StateDir == "" || opts.Runner == nil {
		return nil, errors.New("runtime: Installation, StateDir and Runner are required")
	}
	root, err := filepath.Abs(filepath.Join(opts.StateDir, "sandboxes"))
	if err != nil {
		return nil, err
	}
	cache, err := filepath.Abs(filepath.Join(cmp.Or(opts.CacheDir, opts.StateDir), "host-image"))
	if err != nil {
		return nil, err
	}
	runner, err := opts.Runner(goruntime.GOARCH)
	if err != nil {
		return nil, err
	}
	d := &Dirs{
		root:      root,
		cache:     cache,
		runner:    runner,
		private:   opts.Private,
		canMount:  engine.SeesMounts && Privileged(),
		rootless:  engine.Rootless,
		listeners: map[string]*net.UnixListener{},
	}
	if engine.UserNamespaces {
		d.shift = Shifted.HostID
	}
	d.volumes.dirs = d
	d.volumes.root = filepath.Join(filepath.Dir(root), "volumes")
	d.volumes.pool.path = filepath.Join(d.volumes.root, "pool.xfs")
	d.volumes.pool.wanted = !opts.NoPool
	return d, os.MkdirAll(root, 0o700)
}

// Unenforced says so if the disk limit cannot be enforced.
func (d *Dirs) Unenforced() []runtime.Unenforced {
	if reason := d.whyNoImages(); reason != "" {
		return []runtime.Unenforced{{Limit: runtime.LimitDisk, Reason: reason}}
	}
	return nil
}

var validID = regexp.MustCompile(`^\w{1,64}$`)

// Runner returns the path of the runner on this machine.
func (d *Dirs) Runner() string { return d.runner }

// Path returns the path of name in a sandbox's folder.
func (d *Dirs) Path(id, name string) string { return filepath.Join(d.root, id, name) }

// Plan is what an engine needs to start a sandbox.
type Plan struct {
	// UID and GID are those of the sandbox's user, as seen from inside.
	UID, GID int
	// Mounts are in the order to apply them in.
	Mounts   []runtime.Mount
	Warnings []runtime.Warning
	// Env holds the variables of the host image.
	Env []string
	// Root, for a sandbox that has root, is the writable image. Its /usr is among the mounts.
	Root string
}

// Has reports whether something is mounted at a path.
func (p *Plan) Has(target string) bool {
	return slices.ContainsFunc(p.Mounts, func(m runtime.Mount) bool { return m.Target == target })
}

// Prepare makes a sandbox's folder. imageRoot is "" for the host image. Otherwise it has the image's files: all of them for
// a sandbox with root, and else at least those of [layout.FromImage]. Once the engine has started the sandbox, or failed to, call
// [Dirs.Settle].
func (d *Dirs) Prepare(ctx context.Context, spec runtime.Spec, imageRoot string, relay bool) (*Plan, error) {
	if !validID.MatchString(spec.ID) {
		return nil, fmt.Errorf("%q is not a sandbox id", spec.ID)
	}
	if err := d.CheckRoot(spec); err != nil {
		return nil, err
	}
	if err := os.Mkdir(d.Path(spec.ID, ""), 0o700); err != nil {
		return nil, err
	}
	plan := &Plan{UID: os.Geteuid(), GID: os.Getegid()}
	if plan.UID == 0 {
		plan.UID = Nobody
		plan.GID = Nobody
	}
	requested, err := d.requestedMounts(spec, plan)
	if err != nil {
		return nil, err
	}
	if err := d.addWritable(ctx, spec, imageRoot, plan); err != nil {
		return nil, err
	}
	writable := slices.Clone(plan.Mounts)
	if d.rootless { // the files now belong to this process's user, who has other ids inside
		plan.UID = 0
		plan.GID = 0
		plan.Warnings = append(plan.Warnings, runtime.Warning{
			Code:    "runs_as_root",
			Message: "commands have root's id, without capabilities, because a rootless engine maps only root to your own user",
		})
	}
	if err := d.addRemit(spec, plan); err != nil {
		return nil, err
	}
	// A requested mount replaces a standard one with the same target.
	for _, mount := range requested {
		plan.Mounts = slices.DeleteFunc(plan.Mounts, func(m runtime.Mount) bool { return m.Target == mount.Target })
		plan.Mounts = append(plan.Mounts, mount)
	}
	plan.Mounts = append(plan.Mounts, AliasMounts(spec, plan.Mounts)...)
	switch {
	case spec.Root:
		err = d.addRoot(ctx, spec, imageRoot, plan)
	case spec.Image == runtime.HostImage:
		err = d.addHostImage(ctx, spec.ID, plan)
	}
	if err != nil {
		return nil, err
	}
	// A parent must be mounted before what is inside it.
	slices.SortStableFunc(plan.Mounts, func(a, b runtime.Mount) int {
		return strings.Count(a.Target, "/") - strings.Count(b.Target, "/")
	})
	if err := clearMountPoints(spec.ID, plan, writable); err != nil {
		return nil, err
	}
	if relay {
		return plan, nil
	}
	// Listening first spares the runner a failed dial and a pause.
	_, err = d.listen(spec.ID)
	return plan, err
}

// addRemit adds the runner, its shell shim, and the system files that Remit replaces.
func (d *Dirs) addRemit(spec runtime.Spec, plan *Plan) error {
	inside := func(target string) string { return d.Path(spec.ID, target) }
	dirs := []string{layout.Dir, layout.Bin, filepath.Dir(layout.Shim), "/etc", "/etc/ssh"}
	files := layout.SystemFiles(AccountOf(spec, plan))
	if spec.Root { // root may change the other files, so they are in its image
		dirs = append(dirs, layout.Changes)
		files = layout.NetworkFiles()
	}
	for _, dir := range dirs {
		if err := makeDir(inside(dir), 0o755); err != nil {
			return err
		}
	}
	if err := os.Symlink(layout.Runner, inside(layout.Shim)); err != nil {
		return err
	}
	if spec.Root { // for an image whose PATH lacks /usr/bin
		if err := os.Symlink(layout.Runner, inside(layout.Bin+"/"+layout.Sudo)); err != nil {
			return err
		}
	}
	plan.Mounts = append(plan.Mounts, runtime.Mount{Source: inside(layout.Dir), Target: layout.Dir, ReadOnly: true})
	for target, content := range files {
		if err := writeFile(inside(target), []byte(content), 0o644); err != nil {
			return err
		}
		plan.Mounts = append(plan.Mounts, runtime.Mount{Source: inside(target), Target: target, ReadOnly: true})
	}

	const anyoneMayRun = 0o005
	if info, err := os.Stat(d.runner); err == nil && info.Mode()&anyoneMayRun == anyoneMayRun {
		plan.Mounts = append(plan.Mounts, runtime.Mount{Source: d.runner, Target: layout.Runner, ReadOnly: true})
		return writeFile(inside(layout.Runner), nil, 0o755)
	}
	// The sandbox's user may not run the installed file, so it gets a copy.
	program, err := os.ReadFile(d.runner)
	if err != nil {
		return err
	}
	return writeFile(inside(layout.Runner), program, 0o755)
}

// makeDir and writeFile give exactly the mode asked for, whatever the umask.
func makeDir(path string, mode fs.FileMode) error {
	if err := os.MkdirAll(path, 0o755); err != nil {
		return err
	}
	return os.Chmod(path, mode)
}

func writeFile(path string, content []byte, mode fs.FileMode) error {
	if err := os.WriteFile(path, content, mode); err != nil {
		return err
	}
	return os.Chmod(path, mode)
}

// List returns the ids that have a folder, together with the given ones, sorted and without repeats.
func (d *Dirs) List(others []string) ([]string, error) {
	entries, err := os.ReadDir(d.root)
	for _, entry := range entries {
		others = append(others, entry.Name())
	}
	slices.Sort(others)
	return slices.Compact(others), err
}

// Remove removes a sandbox's folder, if there is one.
func (d *Dirs) Remove(id string) error {
	if !validID.MatchString(id) {
		return fmt.Errorf("%q is not a sandbox id", id)
	}
	d.stopListening(id)
	d.endLostShim(id)
	// Removal must not begin while the user's files are still mounted in there.
	if err := d.Settle(id); err != nil {
		return err
	}
	return tree.Remove(d.Path(id, ""))
}

// stage is the folder, in a sandbox's, under which the host has its mounts while the engine starts it.
const (
	stage      = "stage"
	stagedDisk = stage + "/disk"
)

// Close stops listening for runners, and lets go of the pool.
func (d *Dirs) Close() {
	d.volumes.pool.close()
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, listener := range d.listeners {
		_ = listener.Close()
	}
	clear(d.listeners)
}
