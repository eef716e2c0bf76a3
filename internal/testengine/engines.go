//go:build linux

package testengine

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
)

// engine is a running containerd or Docker. Other daemons join a containerd's network namespace.
type engine struct {
	socket string
	pid    int
}

// beside returns a command that runs in the engine's network namespace.
func (e engine) beside(args ...string) *exec.Cmd {
	return command(append([]string{"nsenter", "--net=/proc/" + strconv.Itoa(e.pid) + "/ns/net"}, args...)...)
}

// answers reports whether something accepts connections at an address.
func answers(network, address string) bool {
	conn, err := new(net.Dialer).DialContext(context.Background(), network, address)
	return err == nil && conn.Close() == nil
}

var containerd = sync.OnceValues(func() (engine, error) { return startContainerd("containerd") })

func startContainerd(name string) (engine, error) {
	dir := filepath.Join(root, name)
	e := engine{socket: dir + ".sock"}
	config := dir + ".toml"
	text := fmt.Sprintf(`version = 2
root = "%[1]s/root"
state = "%[1]s/state"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
grpc.address = %[2]q
`, dir, e.socket)
	// Anybody may pass through the folder, as they may through /run, since a container with a user namespace must.
	if err := errors.Join(os.MkdirAll(dir, 0o711), os.WriteFile(config, []byte(text), 0o600), wrapGVisor()); err != nil {
		return e, err
	}
	cmd := command("unshare", "--net", "sh", "-c", `busybox ip link set lo up && exec containerd --config "$0"`, config)
	cmd.Env = append(os.Environ(), "PATH="+os.Getenv("PATH")+":"+filepath.Dir(gvisorPath()))
	if err := daemon(name, cmd, func() bool { return answers("unix", e.socket) }); err != nil {
		return e, err
	}
	e.pid = cmd.Process.Pid
	return e, nil
}

// Containerd returns the socket of a containerd that has no way out of the machine.
func Containerd(tb testing.TB) string {
	tb.Helper()
	Require(tb, "containerd", "runc", "unshare", "nsenter", "busybox")
	return must(tb, containerd).socket
}

var docker = sync.OnceValues(func() (string, error) {
	e, err := containerd()
	if err != nil {
		return "", err
	}
	d, err := e.startDocker("docker")
	return d.socket, err
})

// startDocker starts a Docker engine on this containerd. Its socket is a URL.
func (e engine) startDocker(name string) (engine, error) {
	dir := filepath.Join(root, name)
	socket := dir + ".sock"
	config := dir + ".json"
	// Version 20.10 would otherwise write a key into /etc/docker.
	text := `{}`
	if version, _ := command("dockerd", "--version").Output(); strings.Contains(string(version), "version 20.") {
		text = fmt.Sprintf(`{"deprecated-key-path": "%s.key"}`, dir)
	}
	if err := os.WriteFile(config, []byte(text), 0o600); err != nil {
		return engine{}, err
	}
	cmd := e.beside("dockerd", "--config-file", config, "--containerd", e.socket, "--host", "unix://"+socket,
		"--data-root", dir+"/data", "--exec-root", dir+"/exec", "--pidfile", dir+".pid",
		"--bridge=none", "--iptables=false", "--ip-forward=false", "--add-runtime", GVisor+"="+gvisorPath())
	if err := daemon(name, cmd, func() bool {
		return answers("unix", socket) && command("docker", "--host", "unix://"+socket, "version").Run() == nil
	}); err != nil {
		return engine{}, err
	}
	return engine{"unix://" + socket, cmd.Process.Pid}, nil
}

// Docker returns the address of a Docker engine that has no way out of the machine.
func Docker(tb testing.TB) string {
	tb.Helper()
	Containerd(tb)
	Require(tb, "dockerd", "docker")
	return must(tb, docker)
}

// Expendable is an engine for one test alone, which that test may crash.
type Expendable struct {
	// Address is where it answers.
	Address string

	tb    testing.TB
	start func() (engine, error)
	// running is the engine under test. containerd is the same one, or the one beneath Docker.
	running, containerd engine
}

// NewExpendable starts "docker" or "containerd".
func NewExpendable(tb testing.TB, kind string) *Expendable {
	tb.Helper()
	Require(tb, "containerd", "runc", "unshare", "nsenter", "busybox", "dockerd", "docker", "ctr", "pgrep")
	name := fmt.Sprint("own", expendables.Add(1))
	e := &Expendable{tb: tb, start: func() (engine, error) { return startContainerd(name) }}
	e.containerd = must(tb, e.start)
	e.running = e.containerd
	if kind == "docker" {
		e.start = func() (engine, error) { return e.containerd.startDocker(name + "docker") }
		e.running = must(tb, e.start)
	}
	tb.Cleanup(func() { // a start that is cut short can leave a shim, which nothing else ends
		e.Sweep()
		shims := outputWords("pgrep", "-f", "^[^ ]*containerd-shim.* -address "+e.containerd.socket)
		tb.Logf("shims that the engine itself has lost: %d", len(shims))
		for _, shim := range shims {
			kill(outputWords("pgrep", "-P", shim))
			kill([]string{shim})
		}
	})
	e.Address = e.running.socket
	return e
}

func kill(pids []string) {
	for _, word := range pids {
		if pid, err := strconv.Atoi(word); err == nil {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
}

// outputWords runs a program, and returns the words that it printed.
func outputWords(args ...string) []string {
	out, _ := command(args...).Output()
	return strings.Fields(string(out))
}

// Crash kills the engine, and starts it again.
func (e *Expendable) Crash() {
	e.tb.Helper()
	if err := syscall.Kill(e.running.pid, syscall.SIGKILL); err != nil {
		e.tb.Fatal(err)
	}
	Eventually(e.tb, "the engine is dead", func() bool { return syscall.Kill(e.running.pid, 0) != nil })
	e.running = must(e.tb, e.start)
}

// Sweep ends and counts the tasks that Docker was starting as it crashed, and has forgotten. Its API does not show them.
func (e *Expendable) Sweep() (n int) {
	tasks := []string{"ctr", "--address", e.containerd.socket, "--namespace", "moby", "tasks"}
	for _, id := range outputWords(append(tasks, "list", "--quiet")...) {
		output, _ := command("docker", "--host", e.Address, "container", "inspect", id).CombinedOutput()
		if strings.Contains(string(output), "No such container") {
			_ = command(append(tasks, "delete", "--force", id)...).Run()
			n++
		}
	}
	return n
}

var expendables atomic.Int32

// GVisor is the name under which both engines know gVisor.
const GVisor = "gvisor"

// OCIRuntimePath returns where containerd looks for an OCI runtime of that name.
func OCIRuntimePath(name string) string { return filepath.Join(root, "runtimes", name) }

func gvisorPath() string { return OCIRuntimePath(GVisor) }

// wrapGVisor tells runsc that there is no network. Debian's would otherwise look for one, and on a
// recent kernel take the sandbox's namespace for the host's.
func wrapGVisor() error {
	return errors.Join(
		os.MkdirAll(filepath.Dir(gvisorPath()), 0o755),
		os.WriteFile(gvisorPath(), []byte("#!/bin/sh\nexec runsc --network=none \"$@\"\n"), 0o755),
	)
}
