package confinement

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/unixconn"
)

// Enter is how the first process begins. It builds the root, and returns what it needs to serve the session. The caller
// must then give up its privileges, with package restrict.
func Enter() (Inside, Sockets, error) {
	var p plan
	if os.Getpid() != 1 || json.NewDecoder(os.Stdin).Decode(&p) != nil {
		return Inside{}, Sockets{}, errors.New("this command is only for the first process of a confinement")
	}
	calls, err := unixconn.Open(os.NewFile(callsFD, "calls"))
	if err != nil {
		return Inside{}, Sockets{}, err
	}
	connections, err := unixconn.Open(os.NewFile(connectionsFD, "connections"))
	if err != nil {
		return Inside{}, Sockets{}, err
	}
	if err := buildRoot(&p); err != nil {
		return Inside{}, Sockets{}, err
	}
	// The warden sets up the network meanwhile, and then closes stdin.
	if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
		return Inside{}, Sockets{}, err
	}
	fmt.Println(layout.Ready) // the warden now sets its guards
	return p.Inside, Sockets{Calls: calls, Connections: connections}, nil
}

// stage is where the new root is built. Any folder would do, since what is needed from it has been opened by then.
const stage = "/dev"

// buildRoot makes a plan's mounts the root of this mount namespace, which the warden shares.
func buildRoot(p *plan) error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("%w: %w", errNoNamespaces, err)
	}
	sources := make([]*os.File, len(p.Mounts))
	defer unixconn.CloseAll(sources)
	for i, m := range p.Mounts {
		var err error
		if sources[i], err = openSource(m); err != nil {
			return err
		}
	}
	root, err := newMount("tmpfs", plainFiles, "mode=0755")
	if err != nil {
		return err
	}
	defer root.Close()
	if err := errors.Join(attachAt(root, unix.AT_FDCWD, stage), mountKernels(root)); err != nil {
		return err
	}
	for i, m := range p.Mounts {
		if m.Kind == mountText {
			sources[i], err = rootText(root, i, m.Source)
		}
		if err == nil {
			err = mountIn(root, sources[i], m.Target)
		}
		if err != nil {
			return err
		}
	}
	for path, target := range p.Links {
		err := errors.Join(makePoint(root, filepath.Dir(path), true), unix.Symlinkat(target, int(root.Fd()), path[1:]))
		if err != nil && !errors.Is(err, fs.ErrExist) { // a folder may be at /var/tmp
			return fmt.Errorf("making %s: %w", path, err)
		}
	}
	return enterRoot(root)
}

// openSource returns the mount that a step of the plan makes. It is nil for a text, which is written into the new root.
func openSource(m mount) (source *os.File, err error) {
	switch m.Kind {
	case mountReadOnly:
		source, err = clonePath(unix.AT_FDCWD, m.Source, readOnlyFiles)
	case mountWritable:
		source, err = clonePath(unix.AT_FDCWD, m.Source, plainFiles)
	case mountDevice:
		source, err = clonePath(unix.AT_FDCWD, m.Source, readOnlyDevice)
	case mountEmpty:
		source, err = emptyMount()
	case mountMemory:
		source, err = newMount("tmpfs", plainFiles, "mode=0700", "size=25%")
	case mountText:
	}
	return source, err
}

func rootText(root *os.File, number int, text string) (*os.File, error) {
	const dir = layout.Dir + "/texts"
	if err := makePoint(root, dir, true); err != nil {
		return nil, err
	}
	return textMount(root, fmt.Sprint(dir[1:], "/", number), []byte(text), 0o644)
}

// mountKernels gives the root a /proc and terminals of its own.
func mountKernels(root *os.File) error {
	proc, err := newMount("proc", plainFiles|unix.MOUNT_ATTR_NOEXEC)
	if err != nil {
		return fmt.Errorf("%w; a container that covers parts of its /proc cannot hold a confinement", err)
	}
	defer proc.Close()
	terminals, err := newMount("devpts", unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NOEXEC, "ptmxmode=0666", "mode=0620")
	if err != nil {
		return err
	}
	defer terminals.Close()
	if err := errors.Join(mountIn(root, proc, "/proc"), mountIn(root, terminals, "/dev/pts")); err != nil {
		return err
	}
	if os.Getuid() != 0 {
		return nil
	}
	// Root's id is enough to change the kernel's settings, with no capability.
	entries, err := os.ReadDir(stage + "/proc")
	for _, entry := range entries {
		if name := "proc/" + entry.Name(); entry.Type() != fs.ModeSymlink && entry.Name() != "1" {
			err = errors.Join(err, remount(int(root.Fd()), name, readOnlyFiles))
		}
	}
	return err
}

// remount mounts a path on itself.
func remount(dir int, path string, attributes uint64) error {
	point, err := openPath(dir, path)
	if err != nil {
		return err
	}
	defer point.Close()
	mount, err := cloneMount(point, attributes)
	if err != nil {
		return err
	}
	defer mount.Close()
	return attach(mount, point)
}

// mountIn attaches a mount at a path in the new root, and makes a place for it first.
func mountIn(root, mount *os.File, target string) error {
	info, err := mount.Stat()
	if err != nil {
		return err
	}
	if err := makePoint(root, target, info.IsDir()); err != nil {
		return err
	}
	return attachAt(mount, int(root.Fd()), target[1:])
}

// makePoint makes a folder or an empty file in the new root, with the folders above it, unless they are there.
func makePoint(root *os.File, target string, isDir bool) error {
	if target == "/" {
		return nil
	}
	if point, err := openPath(int(root.Fd()), target[1:]); err == nil {
		return point.Close()
	}
	if err := makePoint(root, filepath.Dir(target), true); err != nil {
		return err
	}
	parent, err := openPath(int(root.Fd()), "./"+strings.TrimPrefix(filepath.Dir(target), "/"))
	if err != nil {
		return err
	}
	defer parent.Close()
	if isDir {
		err = unix.Mkdirat(int(parent.Fd()), filepath.Base(target), 0o755)
	} else {
		err = unix.Mknodat(int(parent.Fd()), filepath.Base(target), unix.S_IFREG|0o644, 0)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("cannot make a place for %s, as something that a command has left is in the way: %w", target, err)
	}
	return nil
}

// enterRoot makes the new root read-only, and lets go of the old one.
func enterRoot(root *os.File) error {
	err := unix.MountSetattr(int(root.Fd()), "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: readOnlyFiles})
	if err == nil {
		err = unix.Fchdir(int(root.Fd()))
	}
	if err == nil {
		err = unix.PivotRoot(".", ".") // which leaves the old root on top of the new one
	}
	if err == nil {
		err = unix.Unmount(".", unix.MNT_DETACH)
	}
	if err == nil {
		err = unix.Chdir("/")
	}
	if err != nil {
		return fmt.Errorf("entering the new root: %w", err)
	}
	return nil
}
