package hostdir

import (
	"errors"
	"fmt"
	"os"
	goruntime "runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/remit-exec/remit/runtime"
)

// ShiftedNamespace returns a handle on a new user namespace with the ids of [Shifted].
func ShiftedNamespace() (*os.File, error) {
	ids := []syscall.SysProcIDMap{{ContainerID: 0, HostID: Shifted.HostID, Size: Shifted.Size}}
	return userNamespace(ids, ids)
}

// shiftedView mounts a view of a folder in which its files have the ids of [Shifted]. The two ranges are swapped, since an
// overlay also makes files of its own, as the host's root.
func (d *Dirs) shiftedView(id, name, source string, readOnly bool) (string, error) {
	ids := swap(0, Shifted.HostID, Shifted.Size)
	point := d.Path(id, stage+"/"+name)
	folder := hostMount{Mount: runtime.Mount{Source: source, ReadOnly: readOnly}, isDir: true, alone: true}
	return point, mountView(folder, point, idMap{ids, ids})
}

// mount mounts the overlay at a new folder.
func (o overlay) mount(point string) error {
	return o.mountBy(point, func(mount func() error) error { return mount() })
}

// mountAsNobody is mount with no more rights to files than any user has.
func (o overlay) mountAsNobody(point string) error {
	return o.mountBy(point, func(mount func() error) error {
		result := make(chan error)
		go func() {
			// These calls change only this thread. It is never unlocked, so it ends with the goroutine.
			goruntime.LockOSThread()
			err := errors.Join(unix.Setgroups(nil), unix.Setfsgid(RelayUser), unix.Setfsuid(RelayUser))
			if now, _ := unix.SetfsuidRetUid(-1); err == nil && now != RelayUser { // Setfsuid never reports a failure
				err = unix.EPERM
			}
			if err == nil {
				err = mount()
			}
			result <- err
		}()
		return <-result
	})
}

// mountBy has run make the system call. Each folder is named by a descriptor, because an option cannot hold every path, and
// because a sandbox can read the options.
func (o overlay) mountBy(point string, run func(mount func() error) error) error {
	err := os.Mkdir(point, 0o700)
	var opened []*os.File
	name := func(path string) string {
		dir, openErr := os.Open(path)
		err = errors.Join(err, openErr)
		opened = append(opened, dir)
		return fmt.Sprint("/proc/self/fd/", dir.Fd())
	}
	defer func() {
		for _, dir := range opened {
			_ = dir.Close()
		}
	}()
	var lower []string
	for _, layer := range o.lower {
		lower = append(lower, name(layer))
	}
	// Without an index, the changes can be laid over a later version of the image.
	options := "userxattr,index=off,lowerdir=" + strings.Join(lower, ":")
	if o.upper != "" {
		options += ",upperdir=" + name(o.upper) + ",workdir=" + name(o.work)
	}
	target := name(point)
	if err != nil {
		return err
	}
	return run(func() error { return unix.Mount("overlay", target, "overlay", unix.MS_NOSUID|unix.MS_NODEV, options) })
}
