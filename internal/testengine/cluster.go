//go:build linux

package testengine

import (
	"archive/tar"
	"bufio"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

//go:embed cluster.sh
var clusterScript string

// The images that the cluster's node has, and one that it cannot get.
const (
	// RemitImage is what `make image` builds.
	RemitImage = "test.invalid/remit:1"
	// MachineImage has this machine's programs, as the host image does.
	MachineImage = "test.invalid/machine:1"
	// BusyboxImage is like [Images.Busybox], with a ~/.profile and a file ~/closed that only root may read.
	BusyboxImage = "test.invalid/busybox:1"
	MissingImage = "127.0.0.1:1/missing:1"
	// ClusterAPI is where the API server listens.
	ClusterAPI = "10.96.0.1:443"
)

// Cluster is a Kubernetes cluster of one node, at [HostAddress]. Its network enforces no NetworkPolicy, and has no
// Services. The containerd on that node has the handlers runc and other.
type Cluster struct{ Kubeconfig string }

// source returns the folder that has go.mod.
var source = sync.OnceValue(func() string {
	out, _ := command("go", "env", "GOMOD").Output()
	return filepath.Dir(strings.TrimSpace(string(out)))
})

// KubernetesProgram returns the path of a Kubernetes program that `make test` installs.
func KubernetesProgram(name string) string {
	return filepath.Join(source(), ".tools/kubernetes/bin", name)
}

// Kubernetes returns the cluster, which is in the tests' own network.
func Kubernetes(tb testing.TB) Cluster {
	tb.Helper()
	Require(tb, "containerd", "ctr", "runc", "etcd", "busybox", "/usr/lib/cni/bridge", KubernetesProgram("kubelet"),
		KubernetesProgram("helm"))
	Remit(tb)
	return must(tb, cluster)
}

var cluster = sync.OnceValues(func() (c Cluster, err error) {
	dir := filepath.Join(root, "cluster")
	if !isolated() {
		return c, errors.New("the cluster starts only under MainIsolated")
	}
	if err := errors.Join(os.Mkdir(dir, 0o755), writeImages(dir)); err != nil {
		return c, err
	}
	cmd := command("unshare", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child", "bash", "-c", clusterScript,
		"cluster", dir, KubernetesProgram(""), HostAddress)
	isReady := func() bool { _, err := os.Stat(dir + "/ready"); return err == nil }
	if err := daemonUntil(syscall.SIGKILL, "cluster", cmd, isReady); err != nil {
		logs, _ := command("sh", "-c", `tail -n 15 "$0"/*.log`, dir).CombinedOutput()
		return c, fmt.Errorf("%w\n%s", err, logs)
	}
	// This runs before the kill, and gives the script time to remove its containers' cgroups.
	afterTests(func() {
		_ = os.WriteFile(dir+"/stop", nil, 0o600)
		for i := 0; i < 300 && cmd.Process.Signal(syscall.Signal(0)) == nil; i++ {
			time.Sleep(100 * time.Millisecond)
		}
	})
	return Cluster{dir + "/kubeconfig"}, nil
})

// writeImages writes the archives of images that the cluster's script imports.
func writeImages(dir string) error {
	programs := filepath.Join(dir, "programs") // the folder of the built ones may hold others
	err := errors.Join(
		os.Mkdir(programs, 0o755),
		os.Link(root+"/bin/remit", programs+"/remit"),
		os.Link(root+"/bin/remit-runner", programs+"/remit-runner"),
	)
	if err != nil {
		return err
	}
	out, err := command(source()+"/scripts/image", programs, dir+"/remit.tar", RemitImage).CombinedOutput()
	if err != nil {
		return fmt.Errorf("building Remit's image: %w: %s", err, out)
	}
	busybox, err := busyboxFiles()
	if err != nil {
		return err
	}
	machine, err := machineFiles()
	if err != nil {
		return err
	}
	images := map[name.Reference]v1.Image{}
	add := func(tag string, files []file, config v1.Config) {
		ref, tagErr := name.NewTag(tag)
		image, imageErr := imageOf(files, config)
		images[ref] = image
		err = errors.Join(err, tagErr, imageErr)
	}
	add("test.invalid/pause:1", busybox, v1.Config{Entrypoint: []string{"/bin/sleep", "1000000"}})
	add(BusyboxImage, slices.Concat(busybox, []file{
		{tar.Header{Name: "home/agent/.profile", Mode: 0o644}, []byte("profile\n")},
		{tar.Header{Name: "home/agent/closed", Mode: 0o600}, []byte("root's\n")},
	}), busyboxConfig())
	add(MachineImage, machine, v1.Config{})
	if err != nil {
		return err
	}
	return tarball.MultiRefWriteToFile(dir+"/images.tar", images)
}

// machineFiles returns what a root needs around this machine's /usr.
func machineFiles() (files []file, err error) {
	for _, top := range []string{
		"/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache", "/etc/ssl/certs",
		"/etc/ssl/openssl.cnf", "/etc/services",
	} {
		err = errors.Join(err, filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
			f := file{header: tar.Header{Name: path[1:], Mode: 0o755}}
			switch {
			case errors.Is(err, fs.ErrNotExist):
				return nil
			case err != nil:
			case entry.IsDir():
				f.header.Typeflag = tar.TypeDir
			case entry.Type() == fs.ModeSymlink:
				f.header.Typeflag = tar.TypeSymlink
				f.header.Linkname, err = os.Readlink(path)
			default:
				f.content, err = os.ReadFile(path)
			}
			files = append(files, f)
			return err
		}))
	}
	return files, err
}

// Try runs kubectl or helm with some input, and returns all that it printed.
func (c Cluster) Try(input, program string, args ...string) (string, error) {
	cmd := command(append([]string{KubernetesProgram(program)}, args...)...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+c.Kubeconfig, "HOME="+filepath.Dir(c.Kubeconfig))
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

// Run is [Cluster.Try] for what must succeed.
func (c Cluster) Run(tb testing.TB, input, program string, args ...string) string {
	tb.Helper()
	out, err := c.Try(input, program, args...)
	if err != nil {
		tb.Fatalf("%s %q: %v\n%s", program, args, err, out)
	}
	return out
}

// Kubectl runs kubectl with no input.
func (c Cluster) Kubectl(tb testing.TB, args ...string) string {
	tb.Helper()
	return c.Run(tb, "", "kubectl", args...)
}

// Watch runs kubectl until the test ends, and returns the lines that it prints.
func (c Cluster) Watch(tb testing.TB, args ...string) *bufio.Scanner {
	tb.Helper()
	cmd := exec.CommandContext(tb.Context(), KubernetesProgram("kubectl"),
		append(args, "--kubeconfig", c.Kubeconfig, "--cache-dir", tb.TempDir())...)
	out, err := cmd.StdoutPipe()
	if err := errors.Join(err, cmd.Start()); err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = cmd.Wait() })
	return bufio.NewScanner(out)
}
