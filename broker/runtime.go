package broker

import (
	"cmp"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strings"

	"github.com/remit-exec/remit/internal/domain/version"
	"github.com/remit-exec/remit/internal/lib/suggest"
	"github.com/remit-exec/remit/internal/target/disk"
	"github.com/remit-exec/remit/runtime"
	"github.com/remit-exec/remit/runtime/bubblewrap"
	"github.com/remit-exec/remit/runtime/containerd"
	"github.com/remit-exec/remit/runtime/docker"
	"github.com/remit-exec/remit/runtime/kubernetes"
)

// automatic holds the runtimes that [RuntimeAuto] tries, in order.
var automatic = []Runtime{RuntimeDocker, RuntimeContainerd, RuntimePodman, RuntimeBubblewrap}

// openRuntime opens the configured runtime for the installation in dir.
func openRuntime(ctx context.Context, cfg Config, installation, dir string) (runtime.Driver, error) {
	if cfg.Runtime.Driver != nil {
		return borrowedDriver{cfg.Runtime.Driver}, nil
	}
	var noRunner error
	opts := runtime.Options{
		Installation: installation, StateDir: dir, CacheDir: cfg.DataDir,
		Address: cfg.Runtime.Address, Relay: cfg.Runtime.Relay, NoPool: cfg.Disks.NoPool,
		Runner: func(arch string) (path string, _ error) {
			path, noRunner = findRunner(cfg.Runtime.Runner, arch)
			return path, noRunner
		},
	}
	// Mounting a home folder must not hand over this broker's keys, nor those of the user's others.
	if usual, err := DefaultDataDir(""); err == nil {
		opts.Private = append(opts.Private, usual)
	}
	opts.Private = append(opts.Private, slices.Compact([]string{cfg.DataDir, cfg.KeysDir})...)
	names := []Runtime{cfg.Runtime.Name}
	if cfg.Runtime.Name == RuntimeAuto {
		names = automatic
	}
	var failures []error
	for _, name := range names {
		var driver runtime.Driver
		var err error
		switch name {
		case RuntimeDocker:
			driver, err = docker.Open(ctx, opts)
		case RuntimeContainerd:
			driver, err = containerd.Open(ctx, opts)
		case RuntimePodman:
			driver, err = docker.OpenPodman(ctx, opts)
		case RuntimeBubblewrap:
			driver, err = bubblewrap.Open(ctx, opts, filepath.Join(cfg.DataDir, "images"))
		case RuntimeKubernetes:
			driver, err = kubernetes.Open(ctx, opts, cfg.Runtime.Kubernetes)
		case RuntimeNone:
			driver = noRuntime{}
		default:
			return nil, fmt.Errorf("unknown runtime %q; %s", name,
				suggest.For(string(name), []string{"auto", "docker", "containerd", "podman", "bubblewrap", "kubernetes"}))
		}
		if err == nil || noRunner != nil {
			return driver, err
		}
		failures = append(failures, fmt.Errorf("%s: %w", name, err))
	}
	if len(names) == 1 {
		return nil, failures[0]
	}
	return nil, fmt.Errorf("no runtime can be used; start Docker, containerd or Podman, or install bubblewrap\n%w",
		errors.Join(failures...))
}

// runnerPath returns the configured runner, or else where one belongs beside this program.
func runnerPath(configured string) string {
	self, _ := os.Executable()
	self, _ = filepath.EvalSymlinks(self)
	return cmp.Or(configured, filepath.Join(filepath.Dir(self), "remit-runner"))
}

// FindRunner returns the path of the runner that a broker on this machine would use. configured is as in [RuntimeConfig].
func FindRunner(configured string) (string, error) {
	if goruntime.GOOS != "linux" {
		return runnerPath(configured), nil
	}
	return findRunner(configured, goruntime.GOARCH)
}

// findRunner returns the runner for sandboxes, if it suits arch.
func findRunner(configured, arch string) (string, error) {
	path := runnerPath(configured)
	if _, err := os.Stat(path + "-linux-" + arch); err == nil && configured == "" {
		path += "-linux-" + arch
	}
	if fault := checkRunner(path, arch); fault != "" {
		return "", fmt.Errorf("the runner %s %s; get it with\nCGO_ENABLED=0 go install github.com/remit-exec/remit/cmd/remit-runner@%s\n"+
			"or, in Remit's source folder, with\nCGO_ENABLED=0 GOOS=linux GOARCH=%s go build -o %[1]s ./cmd/remit-runner",
			path, fault, strings.Replace(version.String(), "devel", "latest", 1), arch)
	}
	return filepath.Abs(path)
}

// checkRunner says what is wrong with a runner, or returns "".
func checkRunner(path, arch string) string {
	if _, err := os.Stat(path); err != nil {
		return "is missing"
	}
	program, err := elf.Open(path)
	if err != nil {
		return "is not a Linux program"
	}
	defer program.Close()
	machine, known := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[arch]
	if known &&
		program.Machine != machine {
		return "is not for " + arch
	}
	if slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return "is not static, so it would not start in every image"
	}
	return ""
}

// borrowedDriver is [RuntimeConfig.Driver], which is not the broker's to close.
type borrowedDriver struct{ runtime.Driver }

func (borrowedDriver) Close() error { return nil }

// Has implements [runtime.Cluster] for a driver that does.
func (d borrowedDriver) Has(address netip.Addr) bool {
	cluster, isCluster := d.Driver.(runtime.Cluster)
	return isCluster && cluster.Has(address)
}

// DiskUsage implements [runtime.DiskMeter] for a driver that does.
func (d borrowedDriver) DiskUsage(ctx context.Context, id string) (int64, error) {
	if meter, isMeter := d.Driver.(runtime.DiskMeter); isMeter {
		return meter.DiskUsage(ctx, id)
	}
	return 0, nil
}

// Volumes implements [runtime.VolumeDriver] for a driver that does.
func (d borrowedDriver) Volumes() runtime.Volumes { return disk.VolumesOf(d.Driver) }

// noRuntime is the driver of [RuntimeNone].
type noRuntime struct{}

func (noRuntime) Info() runtime.Info {
	return runtime.Info{Name: string(RuntimeNone), DefaultImage: runtime.HostImage}
}

func (noRuntime) Create(context.Context, runtime.Spec) ([]runtime.Warning, error) {
	return nil, errors.New("this broker has no runtime")
}

func (noRuntime) Connect(context.Context, string) (net.Conn, error) { return nil, runtime.ErrGone }
func (noRuntime) List(context.Context) ([]string, error)            { return nil, nil }
func (noRuntime) Destroy(context.Context, string) error             { return nil }
func (noRuntime) Close() error                                      { return nil }
