//go:build linux

package runner

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/runner/capture"
)

// capabilities has a bit for each one.
type capabilities uint32

// keptCapabilities returns those that commands can gain.
func keptCapabilities(hasRoot bool) (kept capabilities) {
	if hasRoot {
		for _, number := range layout.RootCapabilities() {
			kept |= 1 << number
		}
	}
	return kept
}

// ofRunner returns what the runner holds in order to pass these on. It is one more, which it never uses: the kernel lets
// no process trace another that has a capability that it lacks.
func (c capabilities) ofRunner() capabilities {
	if c == 0 {
		return 0
	}
	return c | 1<<unix.CAP_SETPCAP
}

// dropPrivileges gives up those that the runner was started with, but for kept, and shields it from the commands,
// which run as the same user. become is a user and a group, or empty to stay as it is.
func dropPrivileges(become []int, kept capabilities) error {
	if err := closeInherited(); err != nil {
		return err
	}
	if err := checkSignals(); err != nil {
		return err
	}
	if err := forbidNewPrivileges(); err != nil {
		return fmt.Errorf("forbidding new privileges: %w", err)
	}
	if err := raiseOpenFiles(); err != nil {
		return fmt.Errorf("raising the limit on open files: %w", err)
	}
	if len(become) > 0 {
		if err := becomeUser(become[0], become[len(become)-1], kept); err != nil {
			return fmt.Errorf("becoming user %d: %w", become[0], err)
		}
	}
	return shield()
}

// shield keeps the first process safe from the commands, and gives them the signals and the umask that they expect.
func shield() error {
	// No command may read the runner's memory or take its descriptors.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("hiding the runner's memory: %w", err)
	}
	// Caught, not ignored: commands would inherit an ignored signal.
	signal.Notify(make(chan os.Signal, 1))
	// Go leaves alone the C library's own signal, which is ignored in whatever make started.
	const libcSignal, maskSize = 32, 8
	var byDefault [4]uint64
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, libcSignal, uintptr(unsafe.Pointer(&byDefault)), 0, maskSize, 0, 0)
	syscall.Umask(0o022)

	debug.SetGCPercent(200) // the heap is tiny, and every packet of the link is garbage
	reserveThreads(runnerThreads)
	return nil
}

// checkSignals finds a security module that denies signals. The runner could then end no command, and would hang as it
// gives up its privileges, since Go signals each thread for that.
func checkSignals() error {
	// Go takes SIGURG for a request to yield, so it does no harm.
	if err := unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGURG); err != nil {
		profile, _ := os.ReadFile("/proc/self/attr/current")
		return fmt.Errorf("the security profile %q forbids signals within the sandbox: %w",
			strings.Trim(string(profile), "\n\x00"), err)
	}
	return nil
}

func gainsNoPrivileges() bool {
	locked, _ := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0)
	return locked == 1
}

// forbidNewPrivileges makes set-uid programs run with no more rights than their caller, unless the engine has done so.
func forbidNewPrivileges() error {
	if gainsNoPrivileges() {
		return nil
	}
	if _, _, errno := syscall.AllThreadsSyscall6(syscall.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// raiseOpenFiles gives commands as many descriptors as they may have. Recent engines start a container with a soft
// limit of 1,024, which is too few for a build.
func raiseOpenFiles() error {
	// Some programs close every descriptor up to the limit, which takes minutes when that is a billion.
	const plenty = 1 << 20
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	limit.Cur = min(limit.Max, plenty)
	return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)
}

// closeInherited closes the descriptors that leaked in from whatever started the broker. They may
// lead out of the sandbox, and every command would get them.
func closeInherited() error {
	entries, err := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && fd > 2 && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
	return err
}

func becomeUser(uid, gid int, kept capabilities) error {
	for capability := uintptr(0); ; capability++ {
		held, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, capability, 0, 0, 0)
		if errors.Is(err, syscall.EINVAL) { // past the kernel's last capability
			break
		}
		isGone := err == nil && held == 0 // as most are, and dropping one stops every thread
		if isGone || kept>>capability&1 == 1 {
			continue
		}
		if _, _, errno := syscall.AllThreadsSyscall(syscall.SYS_PRCTL, unix.PR_CAPBSET_DROP, capability, 0); errno != 0 {
			return errno
		}
	}
	if kept != 0 {
		if _, _, errno := syscall.AllThreadsSyscall(syscall.SYS_PRCTL, unix.PR_SET_KEEPCAPS, 1, 0); errno != 0 {
			return errno
		}
	}
	if err := syscall.Setgroups(nil); err != nil && uid != 0 { // a rootless engine may forbid it
		return err
	}
	if err := syscall.Setgid(gid); err != nil {
		return err
	}
	if err := syscall.Setuid(uid); err != nil {
		return err
	}
	// Changing user leaves the inheritable set as it was.
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	held := [2]unix.CapUserData{{Permitted: uint32(kept.ofRunner()), Effective: uint32(kept.ofRunner())}}
	if _, _, errno := syscall.AllThreadsSyscall(syscall.SYS_CAPSET, uintptr(unsafe.Pointer(&header)),
		uintptr(unsafe.Pointer(&held)), 0); errno != 0 {
		return errno
	}
	return nil
}

// CaptureThen sets up capture in this network namespace, and becomes another program, to which it
// hands on no capability.
func CaptureThen(argv []string) error {
	if len(argv) == 0 {
		return errors.New("no program to run")
	}
	if err := capture.Install(); err != nil {
		return err
	}
	runtime.LockOSThread() // capabilities belong to a thread
	if err := unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0); err != nil {
		return err
	}
	return syscall.Exec(argv[0], argv, os.Environ())
}
