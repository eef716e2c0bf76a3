package hostdir

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"

	"github.com/remit-exec/remit/runtime"
)

// An image is a sparse file that holds an ext4 file system, whose size is the sandbox's limit. Only the kernel writes
// its bytes, so the host may mount it.

const blockSize = 4096

// findProgram also looks where root's programs are, since a service's PATH may lack those.
func findProgram(name string) string {
	for _, candidate := range []string{name, "/usr/sbin/" + name, "/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	return ""
}

// whyNoImages returns why sandboxes cannot have a file system of their own, or "" if they can.
func (d *Dirs) whyNoImages() string {
	switch {
	case !Privileged():
		return "a sandbox gets a disk of its own only from a broker that runs as root"
	case !d.canMount:
		return "the engine does not share the broker's mount namespace"
	case unix.Access("/dev/loop-control", unix.W_OK) != nil:
		return "this machine has no loop devices"
	case findProgram("mkfs.ext4") == "":
		return "mkfs.ext4 (e2fsprogs) is not installed"
	}
	return ""
}

// format makes a file system in a new sparse file.
func format(ctx context.Context, path string, size int64, mkfs string, args ...string) error {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := file.Truncate(size); err != nil {
		return err
	}
	// The program is handed the open file, because the path may lead through a mount that only this process has.
	cmd := exec.CommandContext(ctx, findProgram(mkfs), append(args, "/proc/self/fd/3")...)
	cmd.ExtraFiles = []*os.File{file}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", mkfs, err, out)
	}
	return nil
}

// makeImage makes an empty image. Only one that is to last gets a journal.
func makeImage(ctx context.Context, path string, size int64, lasting bool) error {
	features := "^resize_inode,sparse_super2"
	if !lasting {
		features += ",^has_journal"
	}
	// A new sparse file reads as zeros, so nothing needs to be wiped.
	return format(ctx, path, size, "mkfs.ext4", "-q", "-F", "-b", fmt.Sprint(blockSize), "-m", "0", "-O", features,
		"-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard,num_backup_sb=0")
}

// attachImage mounts an image at a new folder. Nothing is flushed early to one that is not to last.
func attachImage(path, note, point string, lasting bool) error {
	if err := os.MkdirAll(point, 0o700); err != nil {
		return err
	}
	image, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer image.Close()
	loop, err := openLoop(image, note)
	if err != nil {
		return err
	}
	defer loop.Close()
	options := "noinit_itable,discard"
	if !lasting {
		options += ",nobarrier,noauto_da_alloc"
	}
	return asUnmountable(unix.Mount(loop.Name(), point, "ext4", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOATIME, options))
}

// asUnmountable tells the errors of a mount that say that the image is at fault from the others.
func asUnmountable(err error) error {
	for _, damage := range []error{unix.EINVAL, unix.EUCLEAN, unix.EBADMSG, unix.EIO} {
		if errors.Is(err, damage) {
			return fmt.Errorf("%w: its file system cannot be mounted (%w)", runtime.ErrVolumeDamaged, err)
		}
	}
	return err
}

// inImage calls use with the top of an image's file system.
func inImage(path, note string, use func(top string) error) error {
	image, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer image.Close()
	mount, err := mountDetached(image, note, "ext4", "noinit_itable", "discard")
	if err != nil {
		return err
	}
	defer mount.Close()
	return use(mount.path())
}

// flushImage puts all that a mounted image holds into its file.
func flushImage(top string) error {
	dir, err := os.Open(top)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := unix.Syncfs(int(dir.Fd())); err != nil {
		return os.NewSyscallError("syncfs", err)
	}
	// This empties the journal, which each clone would otherwise replay into blocks of its own. Older kernels lack it.
	const checkpoint = 0x4004662b // EXT4_IOC_CHECKPOINT
	_ = unix.IoctlSetPointerInt(int(dir.Fd()), checkpoint, 0)
	return nil
}

// reflink makes a new file that shares all its blocks with another, or returns [errors.ErrUnsupported].
func reflink(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	clone, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer clone.Close()
	switch err := unix.IoctlFileClone(int(clone.Fd()), int(source.Fd())); {
	case err == nil:
		return clone.Sync()
	case errors.Is(err, errors.ErrUnsupported), errors.Is(err, unix.EXDEV), errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENOTTY):
		return errors.Join(errors.ErrUnsupported, os.Remove(to))
	default:
		return os.NewSyscallError("reflink", err)
	}
}
