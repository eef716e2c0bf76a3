//go:build linux

// Package guest boots the Debian 13 machine that scripts/guest builds, and runs commands in it. The machine is
// emulated in software, has no network, and forgets all that was written to its disk when the test ends.
package guest

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/remit-exec/remit/internal/testengine/expect"
)

// waitLimit bounds a boot or a command. It only ends a test that has failed, and emulation is slow.
const waitLimit = 20 * time.Minute

// Shared is where the machine sees the folder that it shares with the test.
const Shared = "/mnt"

// Machine is a running guest. It runs one command at a time.
type Machine struct {
	// socket leads to QEMU's guest agent, which runs commands as root.
	socket string
}

// Boot starts the machine that is in the folder image, and stops it when the test ends.
func Boot(t *testing.T, image, shared string) *Machine {
	t.Helper()
	dir := t.TempDir()
	m := &Machine{socket: filepath.Join(dir, "agent")}
	console := filepath.Join(dir, "console")
	qemu := exec.CommandContext(t.Context(), "qemu-system-x86_64",
		"-accel", "tcg", "-cpu", "Nehalem", "-smp", "1", "-m", "3G",
		"-nic", "none", "-display", "none", "-vga", "none", "-monitor", "none", "-serial", "file:"+console,
		"-kernel", filepath.Join(image, "kernel"), "-initrd", filepath.Join(image, "initrd"),
		"-append", "root=/dev/vda rw console=ttyS0 quiet mitigations=off",
		"-drive", "file="+filepath.Join(image, "disk")+",format=raw,if=virtio,snapshot=on",
		"-virtfs", "local,path="+shared+",mount_tag=shared,security_model=none,readonly=on",
		"-device", "virtio-rng-pci", "-device", "virtio-serial",
		"-chardev", "socket,id=agent,server=on,wait=off,path="+m.socket,
		"-device", "virtserialport,chardev=agent,name=org.qemu.guest_agent.0",
	)
	qemu.Stderr = os.Stderr
	qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	expect.OK(t, qemu.Start())
	t.Cleanup(func() {
		_ = qemu.Wait() // the test's context has ended, which kills it
		if t.Failed() {
			text, _ := os.ReadFile(console)
			t.Logf("the guest's console:\n%s", text)
		}
	})
	m.awaitBoot(t, "")
	return m
}

// Reboot shuts the machine down in good order, and waits until it is up again.
func (m *Machine) Reboot(t *testing.T) {
	t.Helper()
	before := m.Root(t, "cat /proc/sys/kernel/random/boot_id; systemd-run --quiet --on-active=2 systemctl reboot")
	m.awaitBoot(t, before)
}

// CutPower resets the machine at once, so that all that it has not written to its disk is lost, and waits until it is up
// again. lastWords is a script that runs just before.
func (m *Machine) CutPower(t *testing.T, lastWords string) {
	t.Helper()
	before := m.Root(t, "cat /proc/sys/kernel/random/boot_id")
	m.Root(t, lastWords+"\nsetsid -f sh -c 'sleep 1; echo b >/proc/sysrq-trigger' >/dev/null 2>&1")
	m.awaitBoot(t, before)
}

// awaitBoot waits until the machine answers with a boot id other than the earlier one.
func (m *Machine) awaitBoot(t *testing.T, earlier string) {
	t.Helper()
	for deadline := time.Now().Add(waitLimit); ; time.Sleep(time.Second) {
		attempt, cancel := context.WithTimeout(t.Context(), 15*time.Second)
		result, err := m.run(attempt, "cat", "/proc/sys/kernel/random/boot_id")
		cancel()
		if err == nil && strings.TrimSpace(result.Output) != earlier {
			break
		}
		if time.Now().After(deadline) {
			t.Fatalf("the guest has not booted: %v", err)
		}
	}
	m.Root(t, "systemctl is-system-running --wait || true; mount -t 9p -o trans=virtio,msize=512000 shared "+Shared)
}

// Result is how a command ended.
type Result struct {
	// Output has both stdout and stderr.
	Output string
	Status int
}

// Login runs a script in a login session of a user, such as ssh would give.
func (m *Machine) Login(t *testing.T, user, script string) Result {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), waitLimit) // a clean-up may call this
	defer cancel()
	return expect.Got(m.run(ctx, "runuser", "--login", user, "--command", "exec 2>&1\n"+script))(t)
}

// Must is Login for a script in which every command must succeed. It returns the output without the space around it.
func (m *Machine) Must(t *testing.T, user, script string) string {
	t.Helper()
	result := m.Login(t, user, "set -e\n"+script)
	if result.Status != 0 {
		t.Fatalf("as %s: %s\nexited with %d:\n%s", user, script, result.Status, result.Output)
	}
	return strings.TrimSpace(result.Output)
}

// Root is Must for root.
func (m *Machine) Root(t *testing.T, script string) string {
	t.Helper()
	return m.Must(t, "root", script)
}
