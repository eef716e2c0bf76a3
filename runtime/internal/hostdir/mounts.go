package hostdir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/moby/sys/mountinfo"

	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/runtime"
)

// hostMount is a requested mount whose source exists, with no symlink in its path.
type hostMount struct {
	runtime.Mount
	isDir bool
	// needsOwner says that the mount is of no use unless the sandbox's user can write there as its owner.
	needsOwner bool
	// uid and gid are those of the source's owner.
	uid, gid int
	// alone leaves out the file systems that are mounted beneath the source.
	alone bool
}

func inspectMount(mount runtime.Mount) (hostMount, error) {
	source, err := filepath.EvalSymlinks(mount.Source)
	var info syscall.Stat_t
	if err == nil {
		err = syscall.Stat(source, &info)
	}
	if err != nil {
		return hostMount{}, fmt.Errorf("cannot mount %s: %w", mount.Source, err)
	}
	mount.Source = source
	isDir := info.Mode&syscall.S_IFMT == syscall.S_IFDIR
	isFile := info.Mode&syscall.S_IFMT == syscall.S_IFREG
	return hostMount{
		Mount:      mount,
		isDir:      isDir,
		needsOwner: !mount.ReadOnly && (isDir || isFile),
		uid:        int(info.Uid),
		gid:        int(info.Gid),
	}, nil
}

// requestedMounts returns the spec's mounts, arranged so that the sandbox's user acts on them as their owner.
func (d *Dirs) requestedMounts(spec runtime.Spec, plan *Plan) ([]runtime.Mount, error) {
	var requested []hostMount
	for _, mount := range spec.Mounts {
		inspected, err := inspectMount(mount)
		if err != nil {
			return nil, err
		}
		requested = append(requested, inspected)
	}
	views, err := d.mapOwners(spec, requested, plan)
	if err != nil {
		return nil, err
	}

	var mounts []runtime.Mount
	for _, m := range requested {
		view, mapped := views[m.Target]
		nested, err := d.nestedMounts(spec.ID, m.Mount, mapped)
		if err != nil {
			return nil, err
		}
		if mapped {
			m.Source = view
		}
		mounts = append(mounts, m.Mount)
		mounts = append(mounts, nested...)
	}
	return mounts, nil
}

// mapOwners returns an id-mapped view of each mount that can have one, by the mount's target. If a mount needs a view
// and cannot have one, then none has, and the plan's user becomes the owner instead.
func (d *Dirs) mapOwners(spec runtime.Spec, mounts []hostMount, plan *Plan) (map[string]string, error) {
	views := map[string]string{}
	if os.Geteuid() != 0 {
		return views, nil // the sandbox runs as the broker's own user
	}
	for i, m := range mounts {
		view, err := d.mapOwner(spec, i, m)
		switch {
		case err == nil:
			views[m.Target] = view
		case spec.Root:
			return nil, fmt.Errorf("a sandbox with root cannot have the mount %s, which it could reach as root: %w", m.Source, err)
		case m.needsOwner:
			clear(views)
			return views, runAsOwner(plan, mounts, m, err)
		}
	}
	return views, nil
}

// runAsOwner makes the sandbox run as the owner of m. It is the fallback when m could not be mapped, for the reason.
func runAsOwner(plan *Plan, all []hostMount, m hostMount, reason error) error {
	if slices.ContainsFunc(all, func(other hostMount) bool { return other.needsOwner && other.uid != m.uid }) {
		return errors.Join(fmt.Errorf("the writable mounts have different owners, and %s cannot be mapped to another",
			m.Source), reason)
	}
	plan.UID = m.uid
	plan.GID = m.gid
	if m.uid == 0 {
		plan.Warnings = append(plan.Warnings, runtime.Warning{
			Code:    "runs_as_root",
			Message: fmt.Sprintf("commands run as root, without capabilities, because root's %s cannot be mapped to another user (%v)", m.Source, reason),
		})
	}
	return nil
}

// nestedMounts returns what must be mounted inside a mount. An empty folder hides each private folder. Engines make
// only the top of a mount read-only, so unless the mount is a mapped view, which is read-only throughout, each file
// system beneath it is mounted read-only too.
func (d *Dirs) nestedMounts(id string, m runtime.Mount, mapped bool) ([]runtime.Mount, error) {
	var mounts []runtime.Mount
	var hidden []string
	add := func(source, path string) {
		rel, inside := within(m.Source, path)
		isHidden := slices.ContainsFunc(hidden, func(dir string) bool {
			_, covered := within(dir, path)
			return covered || dir == path
		})
		if inside && !isHidden {
			mounts = append(mounts, runtime.Mount{Source: source, Target: filepath.Join(m.Target, rel), ReadOnly: true})
		}
	}
	empty := d.Path(id, "empty")
	for _, rel := range Held(m.Source, d.private) {
		add(empty, filepath.Join(m.Source, rel))
		hidden = append(hidden, filepath.Join(m.Source, rel))
	}
	if m.ReadOnly && !mapped {
		all, err := mountinfo.GetMounts(nil)
		if err != nil {
			return nil, err
		}
		for _, under := range all {
			add(under.Mountpoint, under.Mountpoint)
		}
	}
	return mounts, makeDir(empty, 0o555)
}

// Held returns those of dirs that are inside a mount's source, as paths relative to it. It leaves out a folder that
// does not exist, or that is inside an earlier one.
func Held(source string, dirs []string) []string {
	source, err := filepath.EvalSymlinks(source)
	if err != nil {
		return nil
	}
	var held []string
	for _, dir := range dirs {
		dir, err := filepath.EvalSymlinks(dir)
		if err != nil {
			continue
		}
		rel, inside := within(source, dir)
		if inside && !tree.WithinAny(held, rel) {
			held = append(held, rel)
		}
	}
	return held
}

// within reports whether path lies strictly beneath dir, and where.
func within(dir, path string) (rel string, inside bool) {
	rel, err := filepath.Rel(dir, path)
	return rel, err == nil && rel != "." && filepath.IsLocal(rel)
}
