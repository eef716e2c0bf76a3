//go:build linux

// Package restrict is a confinement's second layer: no privileges, Landlock and a seccomp filter. Only remit-runner
// imports it, since Landlock's library uses cgo in a program that is built with that.
package restrict

import (
	"fmt"
	"syscall"
	"unsafe"

	"github.com/landlock-lsm/go-landlock/landlock"
	landlockcalls "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/runner/confinement"
)

// Apply takes from this process, and from all that it starts, every privilege and every call that could undo the root.
func Apply(inside confinement.Inside) error {
	if _, _, errno := syscall.AllThreadsSyscall6(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0, 0); errno != 0 {
		return fmt.Errorf("forbidding new privileges: %w", errno)
	}
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var none [2]unix.CapUserData
	_, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&none)), 0)
	if errno != 0 {
		return fmt.Errorf("giving up capabilities: %w", errno)
	}
	if err := applyLandlock(inside); err != nil {
		return fmt.Errorf("applying Landlock: %w", err)
	}
	if err := applySeccomp(); err != nil {
		return fmt.Errorf("applying the seccomp filter: %w", err)
	}
	return nil
}

// applyLandlock allows nothing outside the root, and writing only where the mounts do. On a recent kernel it also refuses
// every socket that a program outside listens on, even one that appears in an allowed folder later.
func applyLandlock(inside confinement.Inside) error {
	if confinement.Shortfall() != "" {
		return nil // the owner has been told
	}
	const everyAccess = landlock.AccessFSSet(landlockcalls.AccessFSResolveUnix<<1 - 1)
	config := landlock.Config{HandledAccessFS: everyAccess}
	if inside.Network == devicelink.NetworkOwn {
		config.Scoped = landlockcalls.ScopeAbstractUnixSocket
	}
	writable := landlock.RWDirs(append(inside.Writable, "/dev", "/proc")...).WithRefer().WithIoctlDev()
	return config.BestEffort().Restrict(landlock.RODirs("/"), writable)
}
