package confinement

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/remit-exec/remit/devicelink"
)

// The versions of Landlock that bring something that a confinement needs.
const (
	// landlockRenames is the first that lets a file move between folders. An earlier one is not used.
	landlockRenames = 2
	// landlockScopes keeps commands from the abstract sockets of a network that they share.
	landlockScopes = 6
)

func landlockVersion() int {
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return 0
	}
	return int(version)
}

// Shortfall says which part of its second layer a confinement lacks on this kernel, or returns "".
func Shortfall() string {
	if landlockVersion() < landlockRenames {
		return "this kernel has no usable Landlock, so only namespaces and a seccomp filter confine commands"
	}
	return ""
}

func checkKernel(network devicelink.Network) error {
	if network == devicelink.NetworkOwn && landlockVersion() < landlockScopes {
		return errors.New("on the computer's own network, commands could reach the desktop's sockets, since this " +
			"kernel's Landlock is older than that of Linux 6.12; use --network gate or --network none")
	}
	return nil
}
