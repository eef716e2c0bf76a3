//go:build linux

package runner

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/runner/capture"
)

// kernelInspector asks the kernel what confines this process.
type kernelInspector struct {
	// pidsByUser is the limit on the processes of the runner's user, if that user is this sandbox's alone.
	pidsByUser int64
	hasRoot    bool
}

// Isolation implements [devicelink.Inspector].
func (k kernelInspector) Isolation() devicelink.Isolation {
	seccompMode, _ := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0)
	found := devicelink.Isolation{
		UID:           os.Geteuid(),
		Privileged:    privileged(keptCapabilities(k.hasRoot).ofRunner()),
		Root:          k.hasRoot,
		UserNamespace: k.hasRoot && rootIsAnotherUser(),
		Networked:     capture.CheckClosed() != nil,
		Seccomp:       seccompMode == unix.SECCOMP_MODE_FILTER,
		KernelBootID:  layout.KernelBootID(),
		GVisor:        onGVisor(),
		Pids:          k.pidsByUser,
	}
	membership, _ := os.ReadFile("/proc/self/cgroup")
	readLimits(&found, layout.Cgroup, string(membership))
	return found
}

// rootIsAnotherUser reports whether this process's root has another id on the host.
func rootIsAnotherUser() bool {
	var inside, outside int
	_, err := fmt.Sscan(readText("/proc/self", "uid_map"), &inside, &outside)
	return err == nil && inside == 0 && outside != 0
}

// privileged reports whether this process has a capability beyond those allowed, or could gain one by running a program.
func privileged(allowed capabilities) bool {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	held := [2]unix.CapUserData{}
	err := unix.Capget(&header, &held[0])
	return err != nil || held[0].Permitted&^uint32(allowed)|held[1].Permitted != 0 || !gainsNoPrivileges()
}

// onGVisor reads the kernel's log, which gVisor begins with its name. Linux does not let a sandbox read it.
func onGVisor() bool {
	log := make([]byte, 4096)
	n, err := unix.Klogctl(unix.SYSLOG_ACTION_READ_ALL, log)
	return err == nil && bytes.Contains(log[:n], []byte("Starting gVisor"))
}

// readLimits notes the limits of this process's cgroups. They are mounted at root, and membership is the text of
// /proc/self/cgroup.
func readLimits(found *devicelink.Isolation, root, membership string) {
	for line := range strings.Lines(membership) {
		// A line is NUMBER:CONTROLLERS:PATH, with no controllers in version 2.
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) != 3 {
			continue
		}
		for controller := range strings.SplitSeq(fields[1], ",") {
			// A sandbox usually has its own cgroup mounted. With the host's cgroup namespace, it sees the whole tree.
			mount := filepath.Join(root, controller)
			for _, dir := range []string{mount, filepath.Join(mount, fields[2])} {
				if holdsThisProcess(dir) {
					readCgroup(found, dir)
					break
				}
			}
		}
	}
}

func holdsThisProcess(cgroup string) bool {
	return slices.Contains(strings.Fields(readText(cgroup, "cgroup.procs")), fmt.Sprint(os.Getpid()))
}

// readCgroup reads the files of both versions. A file that is missing, or says "max" or -1, sets no limit.
func readCgroup(found *devicelink.Isolation, dir string) {
	var memory, pids int64
	var quota, period float64
	_, _ = fmt.Sscan(readText(dir, "memory.max", "memory.limit_in_bytes"), &memory)
	_, _ = fmt.Sscan(readText(dir, "pids.max"), &pids)
	_, _ = fmt.Sscan(readText(dir, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"), &quota, &period)
	if memory > 0 {
		found.MemoryBytes = memory
	}
	if pids > 0 && (found.Pids == 0 || pids < found.Pids) {
		found.Pids = pids
	}
	if quota > 0 && period > 0 {
		found.CPUs = quota / period
	}
}

// readText joins those of the files in a folder that can be read.
func readText(dir string, names ...string) string {
	var text strings.Builder
	for _, name := range names {
		content, _ := os.ReadFile(filepath.Join(dir, name))
		text.Write(content)
		text.WriteByte(' ')
	}
	return text.String()
}
