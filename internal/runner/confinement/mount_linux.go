package confinement

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Mounts are made from descriptors and onto descriptors, and no symlink is followed on the way to either. Commands of other
// sessions may be changing the same folders meanwhile.

// The attributes of mounts.
const (
	plainFiles    = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	readOnlyFiles = plainFiles | unix.MOUNT_ATTR_RDONLY
	// readOnlyDevice can still be written to. It keeps a root who runs Remit from changing the device's mode.
	readOnlyDevice = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_RDONLY
)

// openPath opens a path from a folder, for mounting. A symlink at its end is opened itself.
func openPath(dir int, path string) (*os.File, error) {
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	fd, err := unix.Openat2(dir, path, how)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// cloneMount returns a mount of what is at an open path, with all that is mounted beneath it. It is attached nowhere yet.
func cloneMount(source *os.File, attributes uint64) (*os.File, error) {
	const whole = unix.AT_EMPTY_PATH | unix.AT_RECURSIVE
	fd, err := unix.OpenTree(int(source.Fd()), "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|whole)
	if err != nil {
		return nil, &os.PathError{Op: "mount", Path: source.Name(), Err: err}
	}
	mount := os.NewFile(uintptr(fd), source.Name())
	if err := unix.MountSetattr(fd, "", whole, &unix.MountAttr{Attr_set: attributes}); err != nil {
		return nil, errors.Join(&os.PathError{Op: "restrict", Path: source.Name(), Err: err}, mount.Close())
	}
	return mount, nil
}

// clonePath is cloneMount for a path from a folder.
func clonePath(dir int, path string, attributes uint64) (*os.File, error) {
	source, err := openPath(dir, path)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	return cloneMount(source, attributes)
}

// newMount returns a new file system, attached nowhere yet. Each option is NAME=VALUE.
func newMount(kind string, attributes int, options ...string) (*os.File, error) {
	context, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("mounting %s: %w", kind, err)
	}
	defer unix.Close(context)
	for _, option := range options {
		name, value, _ := strings.Cut(option, "=")
		err = errors.Join(err, unix.FsconfigSetString(context, name, value))
	}
	if err := errors.Join(err, unix.FsconfigCreate(context)); err != nil {
		return nil, fmt.Errorf("mounting %s: %w", kind, err)
	}
	fd, err := unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, attributes)
	if err != nil {
		return nil, fmt.Errorf("mounting %s: %w", kind, err)
	}
	return os.NewFile(uintptr(fd), kind), nil
}

func emptyMount() (*os.File, error) { return newMount("tmpfs", readOnlyFiles, "mode=0555") }

// attach puts a mount at an open path.
func attach(mount, point *os.File) error {
	const byDescriptors = unix.MOVE_MOUNT_F_EMPTY_PATH | unix.MOVE_MOUNT_T_EMPTY_PATH
	if err := unix.MoveMount(int(mount.Fd()), "", int(point.Fd()), "", byDescriptors); err != nil {
		return &os.PathError{Op: "mount at", Path: point.Name(), Err: err}
	}
	return nil
}

// attachAt is attach for a path from a folder.
func attachAt(mount *os.File, dir int, path string) error {
	point, err := openPath(dir, path)
	if err != nil {
		return err
	}
	defer point.Close()
	return attach(mount, point)
}

// textMount returns a read-only mount of a new file in the folder dir.
func textMount(dir *os.File, name string, content []byte, mode uint32) (*os.File, error) {
	fd, err := unix.Openat(int(dir.Fd()), name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode)
	if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(fd), name)
	_, err = f.Write(content)
	if err := errors.Join(err, f.Close()); err != nil {
		return nil, err
	}
	return clonePath(int(dir.Fd()), name, readOnlyFiles)
}
