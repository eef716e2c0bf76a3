package hostdir

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// openLoop returns the loop device of an image, which frees itself once nothing uses it.
//
// An image must never be on two devices, or the kernel would take it for two file systems, and each would overwrite the
// other. A mount can linger for a moment after its sandbox, and a sandbox outlives this process. So the file at note
// says which device the image had last, and that one is used again if it still has the image.
func openLoop(image *os.File, note string) (*os.File, error) {
	if number, err := os.ReadFile(note); err == nil {
		if loop, err := os.OpenFile("/dev/loop"+string(number), os.O_RDWR, 0); err == nil {
			if isBackedBy(loop, image) {
				return loop, nil
			}
			_ = loop.Close()
		}
	}
	loop, number, err := attachLoop(image)
	if err != nil {
		return nil, fmt.Errorf("attaching a loop device: %w", err)
	}
	if err := os.WriteFile(note, []byte(strconv.Itoa(number)), 0o600); err != nil {
		return nil, errors.Join(err, loop.Close())
	}
	return loop, nil
}

func isBackedBy(loop, image *os.File) bool {
	var file unix.Stat_t
	status, err := unix.IoctlLoopGetStatus64(int(loop.Fd()))
	return err == nil && unix.Fstat(int(image.Fd()), &file) == nil && status.Device == file.Dev && status.Inode == file.Ino
}

func attachLoop(image *os.File) (_ *os.File, number int, _ error) {
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		return nil, 0, err
	}
	defer control.Close()
	config := unix.LoopConfig{
		Fd:   uint32(image.Fd()),
		Size: blockSize,
		Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR | unix.LO_FLAGS_DIRECT_IO},
	}
	for range 1000 { // another process may take the free device first
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, 0, err
		}
		loop, err := os.OpenFile("/dev/loop"+strconv.Itoa(number), os.O_RDWR, 0)
		if err == nil {
			err = unix.IoctlLoopConfigure(int(loop.Fd()), &config)
			if err == nil {
				return loop, number, nil
			}
			_ = loop.Close()
		}
		if !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) {
			return nil, 0, err
		}
	}
	return nil, 0, unix.EBUSY
}

// detachedMount is a mount that is nowhere in the machine's tree, so that it ends with this process at the latest.
type detachedMount struct{ *os.File }

// mountDetached mounts an image. Each option is a flag of that kind of file system.
func mountDetached(image *os.File, note, kind string, options ...string) (detachedMount, error) {
	loop, err := openLoop(image, note)
	if err != nil {
		return detachedMount{}, err
	}
	defer loop.Close()
	config, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return detachedMount{}, fmt.Errorf("the kernel does not offer %s: %w", kind, err)
	}
	defer unix.Close(config)
	err = unix.FsconfigSetString(config, "source", loop.Name())
	for _, option := range options {
		err = errors.Join(err, unix.FsconfigSetFlag(config, option))
	}
	if err != nil {
		return detachedMount{}, fmt.Errorf("configuring a mount: %w", err)
	}
	if err := unix.FsconfigCreate(config); err != nil {
		return detachedMount{}, asUnmountable(err)
	}
	mount, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV|unix.MOUNT_ATTR_NOATIME)
	if err != nil {
		return detachedMount{}, os.NewSyscallError("fsmount", err)
	}
	return detachedMount{os.NewFile(uintptr(mount), image.Name())}, nil
}

// path returns where this process finds the mount's top, for as long as the mount is open.
func (m detachedMount) path() string { return fmt.Sprintf("/proc/self/fd/%d/", m.Fd()) }
