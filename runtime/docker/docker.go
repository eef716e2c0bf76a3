// Package docker runs sandboxes through Docker's API: on Docker or Podman, on this machine or another.
package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/client"
	"github.com/docker/docker/pkg/stdcopy"

	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/duplex"
	"github.com/remit-exec/remit/runtime"
	"github.com/remit-exec/remit/runtime/internal/hostdir"
)

type driver struct {
	// name is the runtime that was asked for.
	name   string
	engine *client.Client
	facts  engineFacts
	opts   runtime.Options
	// dirs is nil if the engine does not share this process's file system.
	dirs *hostdir.Dirs
	// runner is the path of the program to copy into each container, if dirs is nil.
	runner string

	importing sync.Mutex
}

// Open connects to the engine that the options, DOCKER_HOST or the current Docker context name. That may be Podman.
func Open(ctx context.Context, opts runtime.Options) (runtime.Driver, error) {
	return open(ctx, "docker", opts)
}

// OpenPodman is [Open] for the socket that the options or CONTAINER_HOST name, or else for this user's Podman.
func OpenPodman(ctx context.Context, opts runtime.Options) (runtime.Driver, error) {
	socket, enable := "/run/podman/podman.sock", "systemctl enable --now podman.socket"
	if os.Geteuid() != 0 {
		socket, enable = filepath.Join(layout.UserRuntimeDir(), "podman/podman.sock"), "systemctl --user enable --now podman.socket"
	}
	opts.Address = cmp.Or(opts.Address, os.Getenv("CONTAINER_HOST"))
	if opts.Address != "" {
		return open(ctx, "podman", opts)
	}
	opts.Address = "unix://" + socket
	d, err := open(ctx, "podman", opts)
	if errors.Is(err, errNoEngine) {
		return nil, fmt.Errorf("%w at %s; if Podman is installed, run `%s`", errNoEngine, socket, enable)
	}
	return d, err
}

func open(ctx context.Context, name string, opts runtime.Options) (runtime.Driver, error) {
	engine, err := dial(opts.Address)
	if err != nil {
		return nil, err
	}
	d := &driver{name: name, engine: engine, opts: opts}
	if err := d.inspectEngine(ctx); err != nil {
		return nil, errors.Join(err, engine.Close())
	}
	return d, nil
}

func (d *driver) inspectEngine(ctx context.Context) (err error) {
	d.facts, err = describeEngine(ctx, d.engine)
	if err != nil {
		return err
	}
	if d.facts.os != "linux" {
		return fmt.Errorf("the engine runs %s containers, and Linux ones are needed", d.facts.os)
	}
	// A socket alone proves nothing: it may lead into a VM or a snap, or out of the container that this is in.
	socket, isSocket := strings.CutPrefix(d.engine.DaemonHost(), "unix://")
	hostname, _ := os.Hostname()
	mayShare := isSocket && d.facts.hostname == hostname && !d.facts.remapsUsers
	if mayShare && hostdir.SeesFiles(ctx, socket, "/usr", d.opts.StateDir) {
		d.dirs, err = hostdir.Open(d.opts, hostdir.Engine{SeesMounts: hostdir.SeesMounts(ctx, socket), Rootless: d.facts.rootless})
		return err
	}
	if d.opts.Installation == "" || d.opts.Runner == nil {
		return errors.New("runtime: Installation and Runner are required")
	}
	d.runner, err = d.opts.Runner(d.facts.arch)
	return err
}

// sharesFiles reports whether the engine sees this process's file system, so that it can mount folders from there.
func (d *driver) sharesFiles() bool { return d.dirs != nil }

func (d *driver) Info() runtime.Info {
	info := runtime.Info{Name: d.name, Version: d.facts.version, DefaultImage: runtime.HostImage}
	for _, limit := range slices.Sorted(maps.Keys(d.facts.enforces)) {
		if !d.facts.enforces[limit] {
			info.Unenforced = append(info.Unenforced, runtime.Unenforced{Limit: limit, Reason: d.whyNoController()})
		}
	}
	if !d.sharesFiles() {
		info.DefaultImage = hostdir.RemoteImage
		info.Unenforced = append(info.Unenforced, runtime.Unenforced{
			Limit:  runtime.LimitDisk,
			Reason: "the engine does not share the broker's file system",
		})
	} else {
		info.Unenforced = append(info.Unenforced, d.dirs.Unenforced()...)
	}
	return info
}

func (d *driver) whyNoController() string {
	if d.facts.rootless {
		return "the engine lacks that cgroup controller; on cgroup v2, give user@.service `Delegate=cpu memory pids`"
	}
	return "the engine lacks that cgroup controller"
}

// Volumes implements [runtime.VolumeDriver].
func (d *driver) Volumes() runtime.Volumes {
	if !d.sharesFiles() {
		return nil
	}
	return d.dirs.Volumes()
}

// DiskUsage implements [runtime.DiskMeter].
func (d *driver) DiskUsage(ctx context.Context, id string) (int64, error) {
	if !d.sharesFiles() {
		return 0, nil
	}
	return d.dirs.DiskUsage(ctx, id)
}

// inspect returns ErrGone for a container that is missing or another installation's.
func (d *driver) inspect(ctx context.Context, id string) (container.InspectResponse, error) {
	c, err := d.engine.ContainerInspect(ctx, hostdir.Name(id))
	if errdefs.IsNotFound(err) || (err == nil && c.Config.Labels[hostdir.InstallationLabel] != d.opts.Installation) {
		return c, runtime.ErrGone
	}
	return c, err
}

func (d *driver) Connect(ctx context.Context, id string) (net.Conn, error) {
	running := func() error {
		c, err := d.inspect(ctx, id)
		if err == nil && !c.State.Running {
			return runtime.ErrGone
		}
		return err
	}
	if d.sharesFiles() && d.dirs.Direct(id) {
		return d.dirs.Accept(ctx, id, running)
	}
	if err := running(); err != nil {
		return nil, err
	}
	exec, err := d.engine.ContainerExecCreate(ctx, hostdir.Name(id), container.ExecOptions{
		Cmd: hostdir.RelayArgs(), User: strconv.Itoa(hostdir.RelayUser), AttachStdin: true, AttachStdout: true,
	})
	if err != nil {
		return nil, err
	}
	attached, err := d.engine.ContainerExecAttach(ctx, exec.ID, container.ExecAttachOptions{})
	if err != nil {
		return nil, err
	}
	stdout := demultiplex(attached.Reader)
	return duplex.Conn(duplex.Stream{Reader: stdout, Writer: attached.Conn, OnClose: func() {
		attached.Close()
		_ = stdout.Close()
	}}), nil
}

// demultiplex takes the engine's frames off the streams that were attached to. The caller must close the result.
func demultiplex(attached io.Reader) io.ReadCloser {
	output, w := io.Pipe()
	go func() {
		_, err := stdcopy.StdCopy(w, w, attached)
		w.CloseWithError(err)
	}()
	return output
}

func (d *driver) List(ctx context.Context) ([]string, error) {
	containers, err := d.engine.ContainerList(ctx, container.ListOptions{
		All: true, Filters: filters.NewArgs(filters.Arg("label", hostdir.InstallationLabel+"="+d.opts.Installation)),
	})
	if err != nil {
		return nil, err
	}
	var ids []string
	for _, c := range containers {
		ids = append(ids, c.Labels[hostdir.SandboxLabel])
	}
	if !d.sharesFiles() {
		return ids, nil
	}
	return d.dirs.List(ids)
}

func (d *driver) Destroy(ctx context.Context, id string) error {
	// The engine removes a stopped container by itself, and answers with a conflict while it does so.
	for {
		c, err := d.inspect(ctx, id)
		if err == nil {
			err = d.engine.ContainerRemove(ctx, c.ID, container.RemoveOptions{Force: true, RemoveVolumes: true})
		}
		if err == nil || errors.Is(err, runtime.ErrGone) || errdefs.IsNotFound(err) {
			break
		}
		if !errdefs.IsConflict(err) {
			return err
		}
		time.Sleep(20 * time.Millisecond)
	}
	if !d.sharesFiles() {
		return nil
	}
	return d.dirs.Remove(id)
}

func (d *driver) Close() error {
	if d.sharesFiles() {
		d.dirs.Close()
	}
	return d.engine.Close()
}
