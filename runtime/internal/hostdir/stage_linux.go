package hostdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	goruntime "runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/remit-exec/remit/runtime"
)

// A sandbox's disk and its mapped mounts are mounted on the host only under stage, and only until
// the engine has made the sandbox's own copies. They then vanish with the sandbox, even if the broker has died.

// Privileged reports whether this process may mount.
func Privileged() bool {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	data := [2]unix.CapUserData{}
	return os.Geteuid() == 0 && unix.Capget(&header, &data[0]) == nil && data[0].Effective&(1<<unix.CAP_SYS_ADMIN) != 0
}

// Settle unmounts what [Dirs.Prepare] mounted on the host. A running sandbox keeps its own copies.
func (d *Dirs) Settle(id string) error {
	dir := d.Path(id, stage)
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		point := filepath.Join(dir, entry.Name())
		_ = unix.Unmount(point, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
		// Never recursive: this fails if anything is still mounted here.
		err = errors.Join(err, removeIfThere(point))
	}
	if err != nil {
		return err
	}
	return removeIfThere(dir)
}

// removeIfThere allows for the reapers of sandboxes and of volumes, which may both be destroying the sandbox.
func removeIfThere(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// mapOwner returns a view of a mount's source in which the ids of [Nobody] and of its owner are swapped. For a sandbox
// with root the view has no other ids, so that root can do no more there than the owner.
func (d *Dirs) mapOwner(spec runtime.Spec, n int, m hostMount) (string, error) {
	if !d.canMount {
		return "", errors.New("the engine would not see a mount of the broker's")
	}
	ids := idMap{uids: swap(m.uid, Nobody, 1), gids: swap(m.gid, Nobody, 1)}
	if spec.Root {
		ids.uids = []syscall.SysProcIDMap{{ContainerID: m.uid, HostID: d.shift + Nobody, Size: 1}}
		ids.gids = []syscall.SysProcIDMap{{ContainerID: m.gid, HostID: d.shift + Nobody, Size: 1}}
	}
	point := d.Path(spec.ID, stage+"/"+strconv.Itoa(n))
	return point, mountView(m, point, ids)
}

// idMap says which ids files have in a view. ContainerID is the id on disk, and HostID the one that is seen.
type idMap struct{ uids, gids []syscall.SysProcIDMap }

// mountView mounts an id-mapped view of a mount's source at a new point.
func mountView(m hostMount, point string, ids idMap) error {
	err := os.MkdirAll(filepath.Dir(point), 0o700)
	if err == nil && m.isDir {
		err = os.Mkdir(point, 0o700)
	} else if err == nil {
		err = os.WriteFile(point, nil, 0o600)
	}
	if err != nil {
		return err
	}
	mapping, err := userNamespace(ids.uids, ids.gids)
	if err != nil {
		return err
	}
	defer mapping.Close()
	flags := uint(unix.OPEN_TREE_CLONE | unix.OPEN_TREE_CLOEXEC | unix.AT_RECURSIVE)
	if m.alone {
		flags &^= unix.AT_RECURSIVE
	}
	view, err := unix.OpenTree(unix.AT_FDCWD, m.Source, flags)
	if err != nil {
		return err
	}
	defer unix.Close(view)
	attributes := uint64(unix.MOUNT_ATTR_IDMAP | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV)
	if m.ReadOnly {
		attributes |= unix.MOUNT_ATTR_RDONLY
	}
	if err := unix.MountSetattr(view, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{
		Attr_set:    attributes,
		Propagation: unix.MS_PRIVATE, // or unmounting the view would unmount what is beneath the source
		Userns_fd:   uint64(mapping.Fd()),
	}); err != nil {
		return fmt.Errorf("its file system has no id-mapped mounts: %w", err)
	}
	return unix.MoveMount(view, "", unix.AT_FDCWD, point, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

// swap maps so many ids from a on and from b on to each other, and every other id to itself.
func swap(a, b, count int) []syscall.SysProcIDMap {
	const ids = 1<<31 - 1
	low := min(a, b)
	high := max(a, b)
	if low == high {
		return []syscall.SysProcIDMap{{Size: ids}}
	}
	ranges := []syscall.SysProcIDMap{{ContainerID: a, HostID: b, Size: count}, {ContainerID: b, HostID: a, Size: count}}
	for _, span := range [][2]int{{0, low}, {low + count, high}, {high + count, ids}} {
		if size := span[1] - span[0]; size > 0 {
			ranges = append(ranges, syscall.SysProcIDMap{ContainerID: span[0], HostID: span[0], Size: size})
		}
	}
	return ranges
}

// userNamespace returns a handle on a new user namespace. Making one takes a process, which is
// traced so that it stops before its first instruction.
func userNamespace(uids, gids []syscall.SysProcIDMap) (*os.File, error) {
	goruntime.LockOSThread() // a tracer is a thread
	defer goruntime.UnlockOSThread()
	pid, err := syscall.ForkExec("/proc/self/exe", []string{"remit-idmap"}, &syscall.ProcAttr{Sys: &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWUSER, UidMappings: uids, GidMappings: gids, GidMappingsEnableSetgroups: true,
		Ptrace: true, Pdeathsig: unix.SIGKILL,
	}})
	if err != nil {
		return nil, err
	}
	defer func() {
		_ = syscall.Kill(pid, syscall.SIGKILL)
		for {
			var status syscall.WaitStatus
			if _, err := syscall.Wait4(pid, &status, 0, nil); !errors.Is(err, syscall.EINTR) && !status.Stopped() {
				return
			}
		}
	}()
	return os.Open(fmt.Sprintf("/proc/%d/ns/user", pid))
}
