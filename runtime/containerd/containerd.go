// Package containerd runs sandboxes on a containerd of this machine.
package containerd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/defaults"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errgrpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/remit-exec/remit/runtime"
	"github.com/remit-exec/remit/runtime/internal/hostdir"
)

type driver struct {
	engine    *client.Client
	namespace string
	version   string
	opts      runtime.Options
	dirs      *hostdir.Dirs
}

// Open connects to the containerd that the options or CONTAINERD_ADDRESS name. Containers and
// images are in the namespace CONTAINERD_NAMESPACE, or "default", as they are for ctr.
func Open(ctx context.Context, opts runtime.Options) (runtime.Driver, error) {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	address := strings.TrimPrefix(cmp.Or(opts.Address, os.Getenv("CONTAINERD_ADDRESS"), defaults.DefaultAddress),
		"unix://")
	// The client would keep trying a dead socket until its time-out.
	probe, err := new(net.Dialer).DialContext(ctx, "unix", address)
	if err != nil {
		return nil, fmt.Errorf("no engine answers at %s (%w)", address, errors.Unwrap(err))
	}
	_ = probe.Close()

	d := &driver{opts: opts, namespace: cmp.Or(os.Getenv(namespaces.NamespaceEnvVar), namespaces.Default)}
	// By default an engine that has restarted would be taken for dead for up to 10 seconds more.
	redial := grpc.WithConnectParams(grpc.ConnectParams{
		Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.5, MaxDelay: time.Second},
		MinConnectTimeout: 10 * time.Second,
	})
	d.engine, err = client.New(address, client.WithDefaultNamespace(d.namespace),
		client.WithExtraDialOpts([]grpc.DialOption{redial}))
	if err != nil {
		return nil, err
	}
	version, err := d.engine.Version(ctx)
	if err == nil {
		d.version = version.Version
		d.dirs, err = hostdir.Open(opts, hostdir.Engine{SeesMounts: hostdir.SeesMounts(ctx, address), UserNamespaces: true})
	}
	if err != nil {
		return nil, errors.Join(err, d.engine.Close())
	}
	return d, nil
}

func (d *driver) Info() runtime.Info {
	return runtime.Info{
		Name:         "containerd",
		Version:      d.version,
		DefaultImage: runtime.HostImage,
		Unenforced:   d.dirs.Unenforced(),
	}
}

// container returns ErrGone for a container that is missing or belongs to another installation.
func (d *driver) container(ctx context.Context, id string) (client.Container, error) {
	c, err := d.engine.LoadContainer(ctx, hostdir.Name(id))
	if err != nil {
		return nil, goneIfNotFound(err)
	}
	info, err := c.Info(ctx, client.WithoutRefreshedMetadata)
	if err == nil && info.Labels[hostdir.InstallationLabel] != d.opts.Installation {
		return nil, runtime.ErrGone
	}
	return c, err
}

func goneIfNotFound(err error) error {
	if errdefs.IsNotFound(err) {
		return runtime.ErrGone
	}
	return err
}

func (d *driver) runningTask(ctx context.Context, id string) (client.Task, error) {
	c, err := d.container(ctx, id)
	if err != nil {
		return nil, err
	}
	task, err := c.Task(ctx, nil)
	if err != nil {
		return nil, goneIfNotFound(err)
	}
	status, err := task.Status(ctx)
	if err == nil && status.Status == client.Stopped {
		return nil, runtime.ErrGone
	}
	return task, goneIfNotFound(err)
}

func (d *driver) Connect(ctx context.Context, id string) (net.Conn, error) {
	conn, err := d.connect(namespaces.WithNamespace(ctx, d.namespace), id)
	if !errors.Is(err, runtime.ErrGone) {
		return conn, err
	}
	if words := d.dirs.LastWords(id); words != "" {
		return nil, fmt.Errorf("%w: %s", err, words)
	}
	return nil, err
}

// Volumes implements [runtime.VolumeDriver].
func (d *driver) Volumes() runtime.Volumes { return d.dirs.Volumes() }

// DiskUsage implements [runtime.DiskMeter].
func (d *driver) DiskUsage(ctx context.Context, id string) (int64, error) {
	return d.dirs.DiskUsage(ctx, id)
}

func (d *driver) connect(ctx context.Context, id string) (net.Conn, error) {
	if !d.dirs.Direct(id) {
		return d.relay(ctx, id)
	}
	return d.dirs.Accept(ctx, id, func() error {
		_, err := d.runningTask(ctx, id)
		return err
	})
}

func (d *driver) List(ctx context.Context) ([]string, error) {
	containers, err := d.engine.ContainerService().List(ctx,
		fmt.Sprintf("labels.%q==%q", hostdir.InstallationLabel, d.opts.Installation))
	if err != nil {
		return nil, err
	}
	var ids []string
	for _, c := range containers {
		ids = append(ids, c.Labels[hostdir.SandboxLabel])
	}
	return d.dirs.List(ids)
}

func (d *driver) Destroy(ctx context.Context, id string) error {
	ctx = namespaces.WithNamespace(ctx, d.namespace)
	c, err := d.container(ctx, id)
	if err == nil {
		err = d.remove(ctx, c)
	}
	if err != nil && !errors.Is(err, runtime.ErrGone) {
		return err
	}
	return d.dirs.Remove(id)
}

func (d *driver) remove(ctx context.Context, c client.Container) error {
	task, err := c.Task(ctx, nil)
	if err == nil {
		_, err = task.Delete(ctx, client.WithProcessKill)
		if err != nil {
			// gVisor will not signal a task that never started, but it does delete one.
			_, err = d.engine.TaskService().Delete(ctx, &tasks.DeleteTaskRequest{ContainerID: c.ID()})
			err = errgrpc.ToNative(err)
		}
	}
	if err != nil && !errdefs.IsNotFound(err) {
		return err
	}
	return goneIfNotFound(c.Delete(ctx, client.WithSnapshotCleanup))
}

func (d *driver) Close() error {
	d.dirs.Close()
	return d.engine.Close()
}
