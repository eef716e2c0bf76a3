//go:build linux

package integration

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/remit-exec/remit/internal/testengine"
)

// engine is a runtime, and how to point remit at it.
type engine struct {
	name string
	env  []string
	// list is the command that lists its containers, if it has one.
	list []string
	// config is a line for a broker's settings.
	config string
	// user, unless it is 0, runs the broker.
	user uint32
	// raced gives the broker the race detector, if the tests have it.
	raced bool
}

func engineFor(tb testing.TB, name string) engine {
	tb.Helper()
	e := engineAt(name, "")
	switch name {
	case "docker":
		return engineAt(name, testengine.Docker(tb))
	case "containerd":
		return engineAt(name, testengine.Containerd(tb))
	case "kubernetes":
		kubeconfig := testengine.Kubernetes(tb).Kubeconfig
		e.env = append(e.env, "KUBECONFIG="+kubeconfig)
		e.list = []string{
			testengine.KubernetesProgram("kubectl"), "--kubeconfig", kubeconfig, "--cache-dir", tb.TempDir(), "get",
			"pods", "-o", "name",
		}
		e.config = fmt.Sprintf("kubernetes: {runnerImage: %s, defaultImage: %s}", testengine.RemitImage,
			testengine.MachineImage)
	default:
		testengine.Require(tb, "bwrap")
	}
	return e
}

func engineAt(name, address string) engine {
	// Whatever engines the machine itself runs, these tests reach only their own.
	e := engine{name: name, env: []string{"DOCKER_HOST=unix:///no/docker.sock", "CONTAINERD_ADDRESS=/no/containerd.sock"}}
	switch {
	case address == "":
	case name == "docker":
		e.env = append(e.env, "DOCKER_HOST="+address)
		e.list = []string{"docker", "--host", address, "ps", "-aq"}
	default:
		e.env = append(e.env, "CONTAINERD_ADDRESS="+address)
		e.list = []string{"ctr", "--address", address, "containers", "ls", "-q"}
	}
	return e
}

func onEachRuntime(t *testing.T, test func(*testing.T, engine)) {
	t.Helper()
	for _, name := range runtimes {
		t.Run(name, func(t *testing.T) { test(t, engineFor(t, name)) })
	}
}

// leftovers lists the containers, folders, mounts and disks of sandboxes whose state is under dir.
func (e engine) leftovers(tb testing.TB, dir string) []string {
	tb.Helper()
	var found []string
	if e.list != nil {
		found = strings.Fields(string(got(exec.CommandContext(context.Background(), e.list[0],
			e.list[1:]...).Output())(tb)))
	}
	for _, pattern := range []string{"sandboxes/*", "remit/local/runs/*"} {
		found = append(found, got(filepath.Glob(filepath.Join(dir, pattern)))(tb)...)
	}
	for _, path := range append(got(filepath.Glob("/sys/block/loop*/loop/backing_file"))(tb), "/proc/self/mountinfo") {
		// A broker keeps its pool for as long as it runs.
		if text, _ := os.ReadFile(path); bytes.Contains(text, []byte(dir)) && !bytes.Contains(text, []byte("pool.xfs")) {
			found = append(found, path)
		}
	}
	return found
}

// awaitClean waits until nothing is left, as the kernel frees a disk a moment after its last user.
func (e engine) awaitClean(tb testing.TB, dir string) {
	tb.Helper()
	testengine.Eventually(tb, "nothing is left behind", func() bool { return len(e.leftovers(tb, dir)) == 0 })
}

// processes returns the pids on this machine whose command line has the text.
func processes(text string) []int {
	var pids []int
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if line, _ := os.ReadFile(path); bytes.Contains(bytes.ReplaceAll(line, []byte{0}, []byte(" ")), []byte(text)) {
			var pid int
			_, _ = fmt.Sscanf(path, "/proc/%d/", &pid)
			pids = append(pids, pid)
		}
	}
	return pids
}

var runtimes = []string{"docker", "containerd", "bubblewrap"}
