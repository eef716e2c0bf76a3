package bubblewrap

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/remit-exec/remit/runtime"
	"github.com/remit-exec/remit/runtime/internal/hostdir"
)

// Files in a sandbox's folder.
const (
	// lockFile is locked for as long as the sandbox's bwrap lives, which a pid alone could not tell.
	lockFile = "lock"
	// infoFile is where bwrap writes the pid of the sandbox's first process.
	infoFile = "info"
	// seccompFile is where bwrap reads the seccomp filter from.
	seccompFile = "seccomp"
	// optionsFile is where bwrap reads its options from. On a command line, systemd-run would expand a $ in them.
	optionsFile = "options"
)

type driver struct {
	bwrap   string
	version string
	filter  []byte
	dirs    *hostdir.Dirs
	cgroups cgroups
	images  images
}

// Open finds bwrap on the PATH. OCI images are unpacked into imageDir, which installations may share.
func Open(ctx context.Context, opts runtime.Options, imageDir string) (runtime.Driver, error) {
	bwrap, err := exec.LookPath("bwrap")
	if err != nil {
		return nil, errors.New("bwrap is not installed")
	}
	if os.Geteuid() == 0 && !hostdir.Privileged() {
		return nil, errors.New("as root it needs CAP_SYS_ADMIN, or commands would be root under another name; run Remit as another user")
	}
	version, err := exec.CommandContext(ctx, bwrap, "--version").Output()
	if err != nil {
		return nil, fmt.Errorf("%s --version: %w", bwrap, err)
	}
	if os.Geteuid() != 0 {
		if err := checkUserNamespaces(ctx, bwrap); err != nil {
			return nil, err
		}
	}
	d := &driver{
		bwrap:   bwrap,
		version: strings.TrimSpace(strings.TrimPrefix(string(version), "bubblewrap")),
		cgroups: chooseCgroups(ctx),
		images:  images{imageDir},
	}
	d.filter, err = seccompFilter()
	if err != nil {
		return nil, fmt.Errorf("building the seccomp filter: %w", err)
	}
	d.dirs, err = hostdir.Open(opts, hostdir.Engine{SeesMounts: true, UserNamespaces: true})
	if err != nil {
		return nil, err
	}
	return d, nil
}

func (d *driver) Info() runtime.Info {
	return runtime.Info{
		Name: "bubblewrap", Version: d.version, DefaultImage: runtime.HostImage,
		Unenforced: append(d.cgroups.unenforced(), d.dirs.Unenforced()...),
	}
}

// running returns ErrGone unless the sandbox's bwrap lives.
func (d *driver) running(id string) error {
	lock, err := os.Open(d.dirs.Path(id, lockFile))
	if errors.Is(err, fs.ErrNotExist) {
		return runtime.ErrGone
	}
	if err != nil {
		return err
	}
	defer lock.Close()
	switch err := unix.Flock(int(lock.Fd()), unix.LOCK_SH|unix.LOCK_NB); {
	case err == nil:
		return runtime.ErrGone
	case errors.Is(err, unix.EWOULDBLOCK):
		return nil
	default:
		return err
	}
}

// firstProcess returns the host's pid of the sandbox's runner, or 0 if bwrap has not told it yet.
func (d *driver) firstProcess(id string) int {
	data, _ := os.ReadFile(d.dirs.Path(id, infoFile))
	var info struct {
		Pid int `json:"child-pid"`
	}
	_ = json.NewDecoder(bytes.NewReader(data)).Decode(&info)
	return info.Pid
}

func (d *driver) Connect(ctx context.Context, id string) (net.Conn, error) {
	return d.dirs.Accept(ctx, id, func() error { return d.running(id) })
}

// Volumes implements [runtime.VolumeDriver].
func (d *driver) Volumes() runtime.Volumes { return d.dirs.Volumes() }

// DiskUsage implements [runtime.DiskMeter].
func (d *driver) DiskUsage(ctx context.Context, id string) (int64, error) {
	return d.dirs.DiskUsage(ctx, id)
}

func (d *driver) List(context.Context) ([]string, error) { return d.dirs.List(nil) }

// stop kills the sandbox's first process, and waits until bwrap has ended. The kernel ends the rest of its namespace.
func (d *driver) stop(ctx context.Context, id string) error {
	killed := false
	for {
		// Take a handle on the process before checking that the sandbox runs. In the other order, the pid could
		// be reused in between.
		var first *os.Process
		if pid := d.firstProcess(id); pid > 0 && !killed {
			first, _ = os.FindProcess(pid)
		}
		err := d.running(id)
		if first != nil {
			if err == nil {
				killed = first.Kill() == nil
			}
			_ = first.Release()
		}
		if errors.Is(err, runtime.ErrGone) {
			return nil
		}
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		time.Sleep(time.Millisecond)
	}
}

func (d *driver) Destroy(ctx context.Context, id string) error {
	if err := d.stop(ctx, id); err != nil {
		return err
	}
	if err := removeCgroups(d.dirs.Path(id, cgroupFile)); err != nil {
		return err
	}
	return d.dirs.Remove(id)
}

func (d *driver) Close() error {
	d.dirs.Close()
	return nil
}
