package containerd

import (
	"context"
	"errors"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/containerd/containerd/api/types/runc/options"
	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/contrib/seccomp"
	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/containerd/containerd/v2/defaults"
	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/runtime"
	"github.com/remit-exec/remit/runtime/internal/hostdir"
	"github.com/remit-exec/remit/runtime/internal/registry"
)

func (d *driver) Create(ctx context.Context, spec runtime.Spec) (_ []runtime.Warning, err error) {
	defer func() { err = errors.Join(err, d.dirs.Settle(spec.ID)) }()
	ctx = namespaces.WithNamespace(ctx, d.namespace)
	if err := d.dirs.CheckRoot(spec); err != nil {
		return nil, err
	}
	var image client.Image
	var imageRoot string
	if spec.Image != runtime.HostImage {
		image, err = d.image(ctx, spec)
		if err == nil {
			imageRoot, err = d.imageFiles(ctx, spec, image)
		}
		if err != nil {
			return nil, err
		}
	}
	// Another OCI runtime may bring its own kernel, which the host's sockets do not reach.
	relay := d.opts.Relay || spec.OCIRuntime != ""
	plan, err := d.dirs.Prepare(ctx, spec, imageRoot, relay)
	if err != nil {
		return nil, err
	}

	// The engine finishes a request even if it is cancelled. Wait for it, or Destroy could miss the container.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Minute)
	defer cancel()
	opts, root, err := d.root(ctx, spec, image)
	if err != nil {
		return nil, err
	}
	c, err := d.engine.NewContainer(ctx, hostdir.Name(spec.ID), append(opts,
		client.WithContainerLabels(map[string]string{
			hostdir.InstallationLabel: d.opts.Installation,
			hostdir.SandboxLabel:      spec.ID,
		}),
		withRuntime(spec.OCIRuntime),
		client.WithNewSpec(root, confine(spec, plan, relay)),
	)...)
	if err != nil {
		return nil, err
	}
	return plan.Warnings, d.dirs.Starting(spec.ID, c.ID(), func() error {
		var taskOpts []client.NewTaskOpts
		if spec.Root { // the shim mounts it, since the sandbox's own root could not enter the broker's folders
			taskOpts = append(taskOpts, client.WithRootFS([]mount.Mount{{Type: "bind", Source: plan.Root, Options: []string{"bind"}}}))
		}
		task, err := c.NewTask(ctx, cio.LogFile(d.dirs.LogFile(spec.ID)), taskOpts...)
		if err != nil {
			return err
		}
		return task.Start(ctx)
	})
}

// root gives a container its root file system, and the environment that goes with it.
func (d *driver) root(
	ctx context.Context, spec runtime.Spec, image client.Image,
) ([]client.NewContainerOpts, oci.SpecOpts, error) {
	if image == nil && spec.Root {
		return nil, withUserNamespace(), nil
	}
	if image == nil {
		path, err := d.dirs.HostRoot(spec.ID)
		return nil, oci.Compose(oci.WithRootFSPath(path), oci.WithRootFSReadonly()), err
	}
	config, err := image.Spec(ctx)
	if spec.Root {
		return nil, oci.Compose(oci.WithEnv(config.Config.Env), withUserNamespace()), err
	}
	return []client.NewContainerOpts{
		client.WithImage(image), client.WithNewSnapshot(hostdir.Name(spec.ID), image),
	}, oci.Compose(oci.WithEnv(config.Config.Env), oci.WithRootFSReadonly()), err
}

func withUserNamespace() oci.SpecOpts {
	ids := []specs.LinuxIDMapping{{HostID: uint32(hostdir.Shifted.HostID), Size: uint32(hostdir.Shifted.Size)}}
	return oci.WithUserNamespace(ids, ids)
}

// withRuntime takes a shim's name, such as io.containerd.kata.v2, or a program that acts as runc.
func withRuntime(name string) client.NewContainerOpts {
	if strings.HasPrefix(name, "io.containerd.") {
		return client.WithRuntime(name, nil)
	}
	return client.WithRuntime("io.containerd.runc.v2", &options.Options{BinaryName: name})
}

// confine returns the options that make a container a sandbox: its first process, privileges, mounts and limits.
func confine(spec runtime.Spec, plan *hostdir.Plan, relay bool) oci.SpecOpts {
	mounts := []specs.Mount{{
		Type:        "cgroup",
		Source:      "cgroup",
		Destination: layout.Cgroup,
		Options:     []string{"ro", "nosuid", "nodev", "noexec"},
	}}
	for _, m := range plan.Mounts {
		flags := []string{"rbind", "rprivate", "nosuid", "nodev"}
		if m.ReadOnly {
			flags = append(flags, "ro")
		}
		mounts = append(mounts, specs.Mount{Type: "bind", Source: m.Source, Destination: m.Target, Options: flags})
	}
	return oci.Compose(
		oci.WithProcessArgs(slices.Concat(hostdir.RunnerArgs(spec, relay), hostdir.BecomeArgs(plan),
			[]string{"--capture"})...),
		oci.WithEnv(plan.Env),
		oci.WithHostname(layout.Hostname),
		oci.WithCapabilities(hostdir.InitCapabilities(spec)),
		oci.WithNoNewPrivileges,
		oci.WithLinuxNamespace(specs.LinuxNamespace{Type: specs.CgroupNamespace}), // so that it sees no cgroup but its own
		oci.WithoutRunMount,
		oci.WithDevShmSize(hostdir.SharedMemory(spec.Limits)>>10),
		oci.WithMounts(mounts),
		seccomp.WithDefaultProfile(), // after the capabilities, on which it depends
		func(_ context.Context, _ oci.Client, _ *containers.Container, s *specs.Spec) error {
			s.Process.Rlimits = nil // or the hard limit would be 1,024 descriptors, which is too few for a build
			limits := spec.Limits
			resources := s.Linux.Resources
			resources.CPU = &specs.LinuxCPU{
				Period: new(uint64(hostdir.CPUPeriod)),
				Quota:  new(int64(limits.CPUs * hostdir.CPUPeriod)),
			}
			resources.Pids = &specs.LinuxPids{Limit: &limits.Pids}
			resources.Memory = &specs.LinuxMemory{Limit: &limits.MemoryBytes}
			if countsSwap() {
				resources.Memory.Swap = &limits.MemoryBytes
			}
			return nil
		},
	)
}

// countsSwap reports whether a limit on swap can be set. Version 1 of cgroups may lack it.
func countsSwap() bool {
	_, v2Err := os.Stat("/sys/fs/cgroup/cgroup.controllers")
	_, v1Err := os.Stat("/sys/fs/cgroup/memory/memory.memsw.limit_in_bytes")
	return v2Err == nil || v1Err == nil
}

// image returns the spec's image, unpacked. It pulls it only if the engine lacks it.
func (d *driver) image(ctx context.Context, spec runtime.Spec) (client.Image, error) {
	ref, err := reference.ParseDockerRef(spec.Image)
	if err != nil {
		return nil, err
	}
	image, err := d.engine.GetImage(ctx, ref.String())
	if errdefs.IsNotFound(err) {
		image, err = d.pull(ctx, spec, ref.String())
		if err != nil {
			return nil, registry.PullError(spec.Image, err)
		}
	}
	if err != nil {
		return nil, err
	}
	if unpacked, err := image.IsUnpacked(ctx, defaults.DefaultSnapshotter); err != nil || unpacked {
		return image, err
	}
	return image, image.Unpack(ctx, defaults.DefaultSnapshotter)
}

func (d *driver) pull(ctx context.Context, spec runtime.Spec, ref string) (client.Image, error) {
	metered := &http.Client{Transport: registry.NewMeter(spec)}
	login, err := registry.Login(ctx, spec.Image)
	if err != nil {
		return nil, err
	}
	registryHost, _, _ := strings.Cut(ref, "/")
	registryHost, err = docker.DefaultHost(registryHost)
	if err != nil {
		return nil, err
	}
	authorizer := docker.NewDockerAuthorizer(docker.WithAuthCreds(func(host string) (string, string, error) {
		switch {
		case host != registryHost: // a manifest can send the client elsewhere
			return "", "", nil
		case login.IdentityToken != "":
			return "", login.IdentityToken, nil
		}
		return login.Username, login.Password, nil
	}))
	return d.engine.Pull(ctx, ref, client.WithResolver(docker.NewResolver(docker.ResolverOptions{
		Hosts: docker.ConfigureDefaultRegistries(docker.WithAuthorizer(authorizer), docker.WithClient(metered),
			docker.WithPlainHTTP(docker.MatchLocalhost)),
	})))
}
