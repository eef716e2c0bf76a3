package bubblewrap

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/mod/semver"
	"golang.org/x/sys/unix"

	"github.com/remit-exec/remit/internal/domain/hostimage"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/runtime"
	"github.com/remit-exec/remit/runtime/internal/hostdir"
)

func (d *driver) Create(ctx context.Context, spec runtime.Spec) (_ []runtime.Warning, err error) {
	defer func() { err = errors.Join(err, d.dirs.Settle(spec.ID)) }()
	if spec.OCIRuntime != "" {
		return nil, fmt.Errorf("bubblewrap cannot use the OCI runtime %q; Docker and containerd can", spec.OCIRuntime)
	}
	if err := d.dirs.CheckRoot(spec); err != nil {
		return nil, err
	}
	var image unpacked
	if spec.Image != runtime.HostImage {
		image, err = d.image(ctx, spec)
		if err != nil {
			return nil, err
		}
	}
	plan, err := d.dirs.Prepare(ctx, spec, image.root, false)
	if err != nil {
		return nil, err
	}
	if plan.UID == 0 {
		// Its /dev holds the host's own device files, which their owner could change.
		return nil, fmt.Errorf("bubblewrap will not run commands as root, so run Remit as another user or use Docker: otherwise %s", plan.Warnings[0].Message)
	}
	cgroupDirs, err := d.cgroups.make(d.dirs.Path(spec.ID, cgroupFile), hostdir.Name(spec.ID), spec.Limits)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errNoLimits, err)
	}
	root, err := d.rootArgs(spec, plan, image.root)
	if err != nil {
		return nil, err
	}
	options := slices.Concat(envArgs(append(image.env, plan.Env...)), root, processArgs(spec, plan))
	if slices.ContainsFunc(options, func(option string) bool { return strings.ContainsRune(option, 0) }) {
		return nil, errors.New("a variable of the image, or a mount's path, holds a NUL byte")
	}
	if err := os.WriteFile(d.dirs.Path(spec.ID, optionsFile), []byte(strings.Join(options, "\x00")+"\x00"), 0o600); err != nil {
		return nil, err
	}
	// Descriptors from 3 on are the extra files that start passes.
	args := []string{"--info-fd", "3", "--seccomp", "4", "--args", "5"}
	if spec.Root {
		// bwrap enters this one last, so it owns none of the sandbox's other namespaces.
		args = append(args, "--userns2", "6")
	}
	args = slices.Concat(args, []string{"--"}, hostdir.RunnerArgs(spec, false))
	if hostdir.Privileged() {
		args = append(args, hostdir.BecomeArgs(plan)...)
	}
	ctx = context.WithoutCancel(ctx)
	err = d.start(spec, d.withCapture(ctx, args), cgroupDirs)
	if err != nil && !errors.Is(err, errNoLimits) {
		err = d.start(spec, d.withoutCapture(ctx, args), cgroupDirs)
	}
	return plan.Warnings, err
}

// rootArgs builds the root file system: the plan's writable one, or else an unpacked image, or else the host's.
func (d *driver) rootArgs(spec runtime.Spec, plan *hostdir.Plan, image string) ([]string, error) {
	mounts := slices.Concat(plan.Mounts, d.cgroups.mounts(spec.ID))
	var args []string
	readOnly := []string{"--remount-ro", "/dev", "--remount-ro", "/"}
	switch {
	case plan.Root != "":
		args = []string{"--bind", plan.Root, "/", "--tmpfs", "/sys"}
		readOnly = []string{"--remount-ro", "/dev", "--remount-ro", "/sys"}
	case image == "":
		links, _ := hostimage.Parts()
		for path, target := range links {
			args = append(args, "--symlink", target, path)
		}
	default:
		if err := addImageArgs(&args, image, "/", mounts); err != nil {
			return nil, err
		}
	}
	args = append(args, "--proc", "/proc", "--dev", "/dev")
	if semver.Compare("v"+d.version, "v0.7.0") >= 0 { // before that, only the memory limit bounds it
		args = append(args, "--size", strconv.FormatInt(hostdir.SharedMemory(spec.Limits), 10))
	}
	args = append(args, "--perms", "1777", "--tmpfs", "/dev/shm")
	for _, m := range mounts {
		bind := "--bind"
		if m.ReadOnly {
			bind = "--ro-bind"
		}
		// bwrap would make a file's missing parents private.
		args = append(args, "--dir", filepath.Dir(m.Target), bind, m.Source, m.Target)
	}
	return append(args, readOnly...), nil
}

// addImageArgs adds the arguments that mount what an image has in dir. A read-only folder can take no new mount
// point, so a folder that has a mount beneath it is mounted entry by entry.
func addImageArgs(args *[]string, image, dir string, mounts []runtime.Mount) error {
	entries, err := os.ReadDir(filepath.Join(image, dir))
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		source := filepath.Join(image, path)
		switch {
		case path == "/proc" || path == "/dev" ||
			slices.ContainsFunc(mounts, func(m runtime.Mount) bool { return m.Target == path }):
			// Something else is mounted there.
		case entry.Type() == os.ModeSymlink:
			target, linkErr := os.Readlink(source)
			*args = append(*args, "--symlink", target, path)
			err = errors.Join(err, linkErr)
		case entry.IsDir() && slices.ContainsFunc(mounts, func(m runtime.Mount) bool {
			return strings.HasPrefix(m.Target, path+"/")
		}):
			*args = append(*args, "--dir", path)
			err = errors.Join(err, addImageArgs(args, image, path, mounts))
		default:
			*args = append(*args, "--ro-bind", source, path)
		}
	}
	return err
}

// envArgs sets variables for the sandbox only: LD_PRELOAD must not act on bwrap.
func envArgs(env []string) (args []string) {
	for _, name := range scopeVariables {
		args = append(args, "--unsetenv", name)
	}
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		args = append(args, "--setenv", name, value)
	}
	return args
}

func processArgs(spec runtime.Spec, plan *hostdir.Plan) []string {
	args := []string{
		"--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try",
		"--hostname", layout.Hostname, "--as-pid-1", "--new-session", "--chdir", "/", "--cap-drop", "ALL",
	}
	if hostdir.Privileged() {
		// A user namespace would only rename root, so the runner becomes a real other user.
		for _, capability := range hostdir.UserCapabilities(spec) {
			args = append(args, "--cap-add", capability)
		}
		return args
	}
	return append(args, "--unshare-user", "--uid", strconv.Itoa(plan.UID), "--gid", strconv.Itoa(plan.GID))
}

// start runs bwrap apart from this process, and waits until the runner is ready and in its cgroups. It has no
// link until then, so no command runs outside the limits.
func (d *driver) start(spec runtime.Spec, cmd *exec.Cmd, cgroups []string) error {
	id := spec.ID
	if err := errors.Join(os.WriteFile(d.dirs.Path(id, seccompFile), d.filter, 0o600),
		os.WriteFile(d.dirs.Path(id, infoFile), nil, 0o600)); err != nil {
		return err
	}
	var files []*os.File
	for _, name := range []string{lockFile, infoFile, seccompFile, optionsFile} {
		f, err := os.OpenFile(d.dirs.Path(id, name), os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		defer f.Close()
		files = append(files, f)
	}
	if spec.Root {
		users, err := hostdir.ShiftedNamespace()
		if err != nil {
			return hostdir.NoRoot(fmt.Sprintf("no user namespace can be made (%v)", err))
		}
		defer users.Close()
		files = append(files, users)
	}
	lock := files[0]
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	output, outputWriter, err := os.Pipe()
	if err != nil {
		return err
	}
	defer output.Close()

	// The lock is bwrap's stdin: it keeps that open, as the runner does, and commands get their own.
	cmd.Env = []string{}
	cmd.Dir = "/"
	cmd.Stdin = lock
	cmd.Stdout = outputWriter
	cmd.Stderr = outputWriter
	cmd.ExtraFiles = files[1:]
	cmd.SysProcAttr.Setsid = true
	if d.cgroups.byScope {
		inScope(cmd, spec)
	}
	if err := errors.Join(cmd.Start(), outputWriter.Close()); err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }()
	ready := make(chan error, 1)
	_ = output.SetReadDeadline(time.Now().Add(hostdir.ReadyWithin))
	go func() { ready <- hostdir.AwaitReady(output) }()

	// The kernel takes about as long to move a process as bwrap does to start, so the two overlap.
	for d.firstProcess(id) == 0 && len(ready) == 0 {
		time.Sleep(time.Millisecond)
	}
	cgroupErr := enterCgroups(cgroups, d.firstProcess(id))
	if err := <-ready; err != nil {
		_ = cmd.Process.Kill() // if it hangs, it holds the lock
		return fmt.Errorf("bwrap did not start the sandbox: %w", err)
	}
	if cgroupErr != nil {
		return fmt.Errorf("%w: %w", errNoLimits, cgroupErr)
	}
	return nil
}

var errNoLimits = errors.New("the sandbox's limits cannot be set")
