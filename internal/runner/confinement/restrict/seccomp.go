//go:build linux

package restrict

import (
	"runtime"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// absentCalls reach what namespaces do not divide, such as the owner's keys in the kernel, or are often a way into the
// kernel. Their error makes a C library fall back to an older call.
var absentCalls = []uint32{
	unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_SYSLOG, unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN,
	unix.SYS_USERFAULTFD, unix.SYS_IO_URING_SETUP, unix.SYS_SETNS,
	unix.SYS_CLONE3, // whose flags a filter cannot read
}

// socketFamilies are those that a network namespace contains. Others, such as VSOCK and Bluetooth, lead past it.
var socketFamilies = []uint32{unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK}

// seccompFilter lists what it refuses. A sandbox's lists what it allows, but comes with a library that would double the
// size of the runner.
func seccompFilter() []bpf.Instruction {
	// These are offsets in the kernel's struct seccomp_data. Calls of the x32 ABI have a high bit in their number.
	const numberAt, archAt, firstArgumentAt, firstX32Call = 0, 4, 16, 1 << 30
	arch := map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}[runtime.GOARCH]
	allow := bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}
	fail := func(errno syscall.Errno) bpf.Instruction {
		return bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(errno)}
	}
	// when runs the steps if the loaded value passes a test.
	when := func(test bpf.JumpTest, value uint32, steps ...bpf.Instruction) []bpf.Instruction {
		return append([]bpf.Instruction{bpf.JumpIf{Cond: test, Val: value, SkipFalse: uint8(len(steps))}}, steps...)
	}
	load := func(offset uint32) []bpf.Instruction {
		return []bpf.Instruction{bpf.LoadAbsolute{Off: offset, Size: 4}}
	}

	filter := slices.Concat(
		load(archAt), when(bpf.JumpNotEqual, arch, fail(unix.ENOSYS)),
		load(numberAt), when(bpf.JumpGreaterOrEqual, firstX32Call, fail(unix.ENOSYS)))
	for _, number := range absentCalls {
		filter = append(filter, when(bpf.JumpEqual, number, fail(unix.ENOSYS))...)
	}
	// A new user namespace would give a command capabilities again.
	noUserNamespace := slices.Concat(load(firstArgumentAt), when(bpf.JumpBitsSet, unix.CLONE_NEWUSER, fail(unix.EPERM)))
	for _, number := range []uint32{unix.SYS_CLONE, unix.SYS_UNSHARE} {
		filter = append(filter, when(bpf.JumpEqual, number, append(slices.Clip(noUserNamespace), allow)...)...)
	}
	byFamily := load(firstArgumentAt)
	for _, family := range socketFamilies {
		byFamily = append(byFamily, when(bpf.JumpEqual, family, allow)...)
	}
	filter = append(filter, when(bpf.JumpEqual, unix.SYS_SOCKET, append(byFamily, fail(unix.EAFNOSUPPORT))...)...)
	return append(filter, allow)
}

func applySeccomp() error {
	raw, err := bpf.Assemble(seccompFilter())
	if err != nil {
		return err
	}
	program := unix.SockFprog{Len: uint16(len(raw)), Filter: (*unix.SockFilter)(unsafe.Pointer(&raw[0]))}
	const everyThread = unix.SECCOMP_FILTER_FLAG_TSYNC | unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, everyThread, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return errno
	}
	return nil
}
