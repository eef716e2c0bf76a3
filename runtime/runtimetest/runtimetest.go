// Package runtimetest is the conformance suite that every [runtime.Driver] passes.
package runtimetest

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
	"syscall"
	"testing"
	"time"

	"github.com/remit-exec/remit/runtime"
)

// Suite says how to test one driver, on a machine whose /usr has bash, coreutils and python3.
type Suite struct {
	Open func(context.Context, runtime.Options) (runtime.Driver, error)
	// Runner is the path of a static remit-runner.
	Runner string
	// Image is an OCI image with busybox and no C library, which sets IMAGE_SAYS=hello.
	Image string
	// MissingImage is one that its registry does not have.
	MissingImage string
	// MachineImage is for a driver that shares no files with its broker, and so has neither mounts nor the host
	// image. It has the same programs.
	MachineImage string
	// Evicts says that a sandbox past its disk limit is stopped. Otherwise its write fails.
	Evicts bool
}

// Run runs the suite.
func (s Suite) Run(t *testing.T) {
	for name, test := range map[string]func(*installation){
		"hardened":      testHardened,
		"limits":        testLimits,
		"no pids left":  testNoPidsLeft,
		"disk":          testDisk,
		"mounts":        testMounts,
		"nested mounts": testNestedMounts,
		"image":         testImage,
		"failed start":  testFailedStart,
		"last words":    testLastWords,
		"adoption":      testAdoption,
		"installations": testInstallations,
		"lease":         testLease,
	} {
		if s.MachineImage == "" || !strings.Contains(name, "mounts") {
			t.Run(name, func(t *testing.T) { test(s.install(t)) })
		}
	}
}

func testHardened(t *installation) {
	t.Setenv("BROKER_SECRET", "must not pass")
	inheritable, err := syscall.Open("/", syscall.O_RDONLY, 0)
	t.check(err)
	defer syscall.Close(inheritable)
	s := t.start(t.spec())
	for _, process := range []string{"self", "1"} {
		s.expect(`grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/`+process+`/status | sed -E 's/\s+0*(.)/=\1/' | xargs`,
			"CapInh:=0 CapPrm:=0 CapEff:=0 CapBnd:=0 CapAmb:=0 NoNewPrivs:=1 Seccomp:=2")
	}
	s.expect(`test "$(id -u)" != 0 && id -G | grep -qvw 0 && whoami && pwd`, "agent\n/workspace")
	s.expect(`touch a ~/a /tmp/a && echo "$BROKER_SECRET"`, "")
	s.expect(`python3 -c 'import socket; print(*(name for _, name in socket.if_nameindex()))'`, "lo")
	if !s.link.Hello.Captures {
		t.Error("the sandbox's connections are not captured")
	}
	s.expect(`ls -d /root /etc/shadow /etc/ssh/ssh_host* /etc/ssh/sshd_config /etc/ssl/private /var/lib 2>/dev/null; true`, "")
	for _, path := range []string{"/a", "/usr/a", "/etc/passwd", "/.remit/a", "/.remit/bin/remit-runner"} {
		s.refuse("touch "+path, "touch: ")
	}
	s.refuse(`unshare --user true`, "unshare failed")
	s.expect(`python3 -c '
from ctypes import *
libc, stack, CLONE_NEWUSER = CDLL(None), create_string_buffer(9999), 0x10000000
print(libc.clone(libc.getpid, byref(stack, 8192), CLONE_NEWUSER, 0))'`, "-1")

	// Each command is the first to go when memory runs out, from its first instruction on.
	for range 20 {
		s.expect(`cat /proc/self/oom_score_adj & wait`, "1000")
	}
	s.expect(`test "$(ulimit -Sn)" = "$(ulimit -Hn)" || test "$(ulimit -Sn)" -ge 1000000`, "")

	// The runner is out of its commands' reach, although they are the same user.
	s.refuse(`cat /proc/1/environ`, "Permission denied")
	s.refuse(`cat /proc/1/mem`, "Permission denied")
	s.expect(`for signal in TERM INT QUIT HUP ABRT SEGV KILL STOP; do kill -$signal 1; done`, "")
	s.expect(`grep SigIgn /proc/self/status | cut -f2; ls /proc/self/fd | xargs`, "0000000000000000\n0 1 2 3")
}

func testLimits(t *installation) {
	if unenforced := t.driver.Info().Unenforced; len(unenforced) > 0 {
		t.Fatalf("the suite needs a machine on which every limit can be enforced: %v", unenforced)
	}
	spec := t.spec()
	spec.Limits.CPUs = 0.2
	slow := t.start(spec)
	// A quota is an upper bound, so a busy machine cannot make this fail.
	slow.expect(`python3 -c '
import time
start, used = time.monotonic(), time.process_time()
while time.monotonic() - start < 2: pass
print((time.process_time() - used) / (time.monotonic() - start) < 0.4)'`, "True")

	s := t.start(t.spec())
	if found := s.link.Hello.Isolation; found == nil || found.CPUs != 1 || found.MemoryBytes != 256<<20 || found.Pids != 128 {
		t.Errorf("the runner cannot see its limits, so every session would be warned: %+v", found)
	}
	s.refuse(`head -c 300M /dev/zero >/dev/shm/a`, "No space left")
	s.expect(`rm /dev/shm/a`, "")
	if _, code := s.try(`python3 -c 'b"x" * (512 << 20)'`); code != 128+int(syscall.SIGKILL) {
		t.Errorf("a process over the memory limit ended with status %d", code)
	}
	forked, _ := s.try(`python3 -c '
import os
wait, hold = os.pipe()
for n in range(300):
    try:
        if not os.fork(): os.close(hold); os.read(wait, 1); os._exit(0)
    except OSError: break
print(n, flush=True)
os.close(hold)
for _ in range(n): os.wait()'`)
	if n, _ := strconv.Atoi(forked); n < 64 || n >= 128 {
		t.Errorf("forked %q processes under a limit of 128", forked)
	}
	s.expect(`echo the runner lives`, "the runner lives")
}

// What carries the link shares the sandbox's pids, and must do its hardest work without one more.
func testNoPidsLeft(t *installation) {
	s := t.start(t.spec())
	printed, code := s.try(`python3 -c '
import os
wait, hold = os.pipe()
try:
    for _ in range(300):
        if not os.fork(): os.close(hold); os.read(wait, 1); os._exit(0)
except OSError:
    for _ in range(512): print("x" * 65535, flush=True)'`)
	if want := 512<<16 - 1; len(printed) != want || code != 0 {
		t.Errorf("got status %d and %d bytes, want %d", code, len(printed), want)
	}
}

func testDisk(t *installation) {
	const fill = `for dir in /tmp . ~; do head -c 40M /dev/zero >$dir/a || exit; done`
	s := t.start(t.spec())
	if !t.suite.Evicts {
		s.refuse(fill, "No space left")
		return
	}
	s.expect(fill, "")
	s.awaitGone("Evicted")
}

func testMounts(t *installation) {
	work := t.TempDir()
	readOnly := filepath.Join(t.TempDir(), "a file, with: marks")
	t.check(os.Chmod(work, 0o700))
	t.check(os.WriteFile(readOnly, []byte("private"), 0o600))
	spec := t.spec()
	spec.Mounts = []runtime.Mount{
		{Source: work, Target: "/workspace"}, {Source: readOnly, Target: "/data/deep/file", ReadOnly: true},
	}
	s := t.start(spec)
	s.expect(`test "$(id -u)" != 0 && mkdir made && cat /data/deep/file >made/copy && stat -c %U . made/copy`,
		"agent\nagent")
	s.refuse(`echo x >/data/deep/file`, "Read-only")
	if mounts, _ := os.ReadFile("/proc/self/mountinfo"); strings.Contains(string(mounts), t.opts.StateDir) {
		t.Error("the sandbox's mounts are still on the host")
	}

	t.check(t.driver.Destroy(t.Context(), s.id))
	info, err := os.Stat(filepath.Join(work, "made/copy"))
	t.check(err)
	if owner, ok := info.Sys().(*syscall.Stat_t); !ok || int(owner.Uid) != os.Geteuid() ||
		int(owner.Gid) != os.Getegid() || info.Size() != 7 {
		t.Errorf("the file that the sandbox made is not the caller's: %+v", info.Sys())
	}
}

func testNestedMounts(t *installation) {
	work := t.TempDir()
	readOnly := t.TempDir()
	keys := filepath.Join(work, "state/keys")
	under := filepath.Join(readOnly, "under")
	t.check(errors.Join(os.MkdirAll(keys, 0o700), os.WriteFile(keys+"/key", nil, 0o600),
		os.WriteFile(work+"/.env", []byte("x"), 0o600), os.Mkdir(under, 0o755)))
	t.check(exec.CommandContext(t.Context(), "mount", "-t", "tmpfs", "-o", "mode=1777", "tmpfs", under).Run())
	defer func() { t.check(syscall.Unmount(under, 0)) }()
	t.check(t.driver.Close())
	t.opts.Private = []string{keys}
	t.open()

	spec := t.spec()
	spec.Mounts = []runtime.Mount{
		{Source: work, Target: "/workspace"},
		{Source: readOnly, Target: "/data", ReadOnly: true},
		{Source: "/proc/version", Target: "/workspace/.env", ReadOnly: true}, // no file system of that kind can be mapped
	}
	s := t.start(spec)
	s.expect(`touch made && ls -A state/keys && head -c 5 .env`, "Linux")
	s.refuse(`touch /data/under/a`, "Read-only")
	t.check(t.driver.Destroy(t.Context(), s.id))
}

func testImage(t *installation) {
	spec := t.spec()
	var progress []string
	spec.Image = t.suite.Image
	spec.Progress = func(text string) { progress = append(progress, text) }
	s := t.start(spec)
	if len(progress) > 0 && !strings.HasSuffix(progress[len(progress)-1], " MB") { // none if the engine had it
		t.Errorf("the pull reported no bytes: %q", progress)
	}
	s.expect(`test ! -e /lib && touch a ~/a /tmp/a && echo "$0 $IMAGE_SAYS $(whoami) $PWD"`,
		"/bin/sh hello agent /workspace")
	s.refuse(`touch /bin/a`, "Read-only")
}

func testFailedStart(t *installation) {
	spoilers := map[string]func(*runtime.Spec){
		t.suite.MissingImage: func(s *runtime.Spec) { s.Image = t.suite.MissingImage },
		"/no/such/folder": func(s *runtime.Spec) {
			s.Mounts = []runtime.Mount{{Source: "/no/such/folder", Target: "/a"}}
		},
		"no-such-runtime": func(s *runtime.Spec) { s.OCIRuntime = "no-such-runtime" },
		"no-such-place": func(s *runtime.Spec) {
			s.Mounts = []runtime.Mount{{Source: t.TempDir(), Target: "/usr/no-such-place"}}
		},
	}
	if t.suite.MachineImage != "" {
		delete(spoilers, "no-such-place")
	}
	for want, spoil := range spoilers {
		spec := t.spec()
		spoil(&spec)
		if _, err := t.driver.Create(t.Context(), spec); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error that names %s", err, want)
		}
		t.check(t.driver.Destroy(t.Context(), spec.ID))
	}
	if left := t.list(); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

// A runner refuses a lease that is over, and says so as it exits.
func testLastWords(t *installation) {
	spec := t.spec()
	spec.Lease = -time.Second
	const words = "would end the sandbox at once"
	_, err := t.driver.Create(t.Context(), spec)
	if err == nil {
		(&sandbox{installation: t, id: spec.ID}).awaitGone(words)
	} else if !strings.Contains(err.Error(), words) {
		t.Errorf("the runner's last words are missing from: %v", err)
	}
}

func testAdoption(t *installation) {
	s := t.start(t.spec())
	s.expect(`mkdir -p locked/deep && chmod 0 locked && { sleep 9999 & echo $! >pid; }`, "")
	first := s.link
	t.check(errors.Join(first.Close(), t.driver.Close()))

	t.open()
	if ids := t.list(); !slices.Equal(ids, []string{s.id}) {
		t.Fatalf("a new driver lists %v", ids)
	}
	t.check(s.connectAs(first.RunnerKey, 2))
	s.expect(`true`, "")
	t.check(s.link.Close())
	if s.connectAs(first.RunnerKey, 1) == nil {
		t.Error("the runner takes a broker that another has taken over from")
	}
	t.check(s.connectAs(first.RunnerKey, 2))
	if s.link.Hello.BootID != first.Hello.BootID {
		t.Error("the runner has restarted")
	}
	s.expect(`kill -0 "$(cat pid)"`, "")

	for range 2 {
		t.check(t.driver.Destroy(t.Context(), s.id))
	}
	<-s.link.Done()
	if _, err := t.driver.Connect(t.Context(), s.id); !errors.Is(err, runtime.ErrGone) || len(t.list()) > 0 {
		t.Errorf("after Destroy, Connect says %v and List %v", err, t.list())
	}
}

func testInstallations(t *installation) {
	s := t.start(t.spec())
	other := t.suite.install(t.T)
	if ids := other.list(); len(ids) > 0 {
		t.Errorf("another installation lists %v", ids)
	}
	if _, err := other.driver.Connect(t.Context(), s.id); !errors.Is(err, runtime.ErrGone) {
		t.Errorf("another installation's Connect says %v", err)
	}
	t.check(other.driver.Destroy(t.Context(), s.id))
	s.expect(`echo alive`, "alive")
}

func testLease(t *installation) {
	// The lease must outlast a pause between pings on this machine, however slow that is.
	began := time.Now()
	t.start(t.spec()).expect(`true`, "")
	spec := t.spec()
	spec.Lease = min(3*time.Second+4*time.Since(began), waitLimit/3)

	s := t.start(spec)
	s.expect(fmt.Sprintf(`sleep %.0f; echo renewed; sleep 9999 &`, spec.Lease.Seconds()+2), "renewed")
	t.check(s.link.Close())
	s.awaitGone("")
}
