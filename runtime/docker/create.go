package docker

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/runtime"
	"github.com/remit-exec/remit/runtime/internal/hostdir"
)

func (d *driver) Create(ctx context.Context, spec runtime.Spec) (_ []runtime.Warning, err error) {
	if d.sharesFiles() {
		defer func() { err = errors.Join(err, d.dirs.Settle(spec.ID)) }()
	}
	if d.facts.isPodman && spec.OCIRuntime != "" && path.Base(spec.OCIRuntime) != path.Base(d.facts.ociRuntime) {
		return nil, fmt.Errorf("the OCI runtime %q would be ignored, since Podman's Docker API always uses Podman's own, "+
			"which is %s; make it the runtime in containers.conf, or use Docker or containerd", spec.OCIRuntime, d.facts.ociRuntime)
	}
	if err := d.checkRoot(spec); err != nil {
		return nil, err
	}
	image, err := d.image(ctx, spec)
	if err != nil {
		return nil, err
	}
	// Another OCI runtime may bring its own kernel, which the host's sockets do not reach.
	relay := !d.sharesFiles() || d.opts.Relay || spec.OCIRuntime != ""
	plan, err := d.plan(ctx, spec, image.ID, relay)
	if err != nil {
		return nil, err
	}
	if image.Config != nil {
		for volume := range image.Config.Volumes {
			if !plan.Has(path.Clean(volume)) {
				plan.Warnings = append(plan.Warnings, runtime.Warning{
					Code:    runtime.WarningLimitNotEnforced,
					Message: "the disk limit does not cover the image's volume " + volume,
				})
			}
		}
	}

	// The engine finishes a request even if it is cancelled. Wait for it, or Destroy could miss the container.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Minute)
	defer cancel()
	created, err := d.engine.ContainerCreate(ctx, &container.Config{
		Image:       image.ID,
		Entrypoint:  slices.Concat(hostdir.RunnerArgs(spec, relay), hostdir.BecomeArgs(plan), []string{"--capture"}),
		User:        "0:0",
		Env:         plan.Env,
		WorkingDir:  "/",
		Hostname:    layout.Hostname,
		StopSignal:  "SIGKILL", // the runner ignores others, which would delay the engine's shutdown
		Healthcheck: &container.HealthConfig{Test: []string{"NONE"}},
		Labels:      d.labelsOf(spec.ID),
	}, d.hostConfig(spec, plan), nil, nil, hostdir.Name(spec.ID))
	if err != nil {
		return nil, err
	}
	if d.sharesFiles() {
		return plan.Warnings, d.dirs.Starting(spec.ID, created.ID, func() error { return d.start(ctx, created.ID) })
	}
	if err := d.copyIn(ctx, created.ID, spec, plan); err != nil {
		return nil, fmt.Errorf("copying the runner into the container: %w", err)
	}
	return plan.Warnings, d.start(ctx, created.ID)
}

func (d *driver) labelsOf(id string) map[string]string {
	return map[string]string{hostdir.InstallationLabel: d.opts.Installation, hostdir.SandboxLabel: id}
}

// start starts a container, and waits until its runner is ready. It listens first, because the engine removes a
// container that has stopped, and its last words with it.
func (d *driver) start(ctx context.Context, id string) error {
	attached, err := d.engine.ContainerAttach(ctx, id, container.AttachOptions{Stream: true, Stdout: true, Stderr: true})
	if err != nil {
		return err
	}
	defer attached.Close()
	if err := d.engine.ContainerStart(ctx, id, container.StartOptions{}); err != nil {
		return err
	}
	giveUp := time.AfterFunc(hostdir.ReadyWithin, attached.Close)
	defer giveUp.Stop()
	output := demultiplex(attached.Reader)
	defer output.Close()
	return hostdir.AwaitReady(output)
}

func (d *driver) plan(ctx context.Context, spec runtime.Spec, imageID string, relay bool) (*hostdir.Plan, error) {
	plan := &hostdir.Plan{UID: hostdir.Nobody, GID: hostdir.Nobody, Mounts: spec.Mounts}
	switch {
	case d.sharesFiles():
		imageRoot, err := d.imageFiles(ctx, spec, imageID)
		if err == nil {
			plan, err = d.dirs.Prepare(ctx, spec, imageRoot, relay)
		}
		if err == nil && spec.Root {
			err = mountTopFolders(plan)
		}
		if err != nil {
			return nil, err
		}
	case len(spec.Mounts) == 0:
		// Nothing of this machine's is needed.
	case !d.facts.desktop && goruntime.GOOS != "darwin":
		return nil, errors.New("the engine does not share this machine's files, so nothing can be mounted; copy them in with `remit cp`")
	case os.Geteuid() != 0: // an engine in a VM shares the user's folders
		plan.UID = os.Geteuid()
		plan.GID = os.Getegid()
	}
	if d.sharesFiles() && d.facts.isPodman {
		coverVarTmp(plan)
	}
	if d.dropsLabel(plan) {
		plan.Warnings = append(plan.Warnings, runtime.Warning{
			Code:    "no_selinux",
			Message: "SELinux does not confine this sandbox, because it would deny the sandbox its mounts and its link",
		})
	}
	return plan, nil
}

// coverVarTmp mounts the sandbox's /tmp at /var/tmp too. Podman would otherwise put a tmpfs there. That is outside the
// limit on disk, and it hides /tmp in an image where /var/tmp is a link to it.
func coverVarTmp(plan *hostdir.Plan) {
	const varTmp = "/var/tmp"
	temp := slices.IndexFunc(plan.Mounts, func(m runtime.Mount) bool { return m.Target == layout.Temp })
	if temp >= 0 && !plan.Has(varTmp) {
		mount := plan.Mounts[temp]
		mount.Target = varTmp
		plan.Mounts = slices.Insert(plan.Mounts, temp+1, mount)
	}
}

// dropsLabel reports whether a sandbox goes without SELinux's label for containers. The alternative would be to change
// the labels of the user's own files.
func (d *driver) dropsLabel(plan *hostdir.Plan) bool { return d.facts.selinux && len(plan.Mounts) > 0 }

func (d *driver) securityOptions(spec runtime.Spec, plan *hostdir.Plan) (options []string) {
	// With this option crun stacks its own AppArmor profile on the container's, and the two together deny every
	// signal. There the runner forbids new privileges by itself.
	if !strings.Contains(cmp.Or(spec.OCIRuntime, d.facts.ociRuntime), "crun") {
		options = append(options, "no-new-privileges")
	}
	if d.dropsLabel(plan) {
		options = append(options, "label=disable")
	}
	return options
}

// resources returns the limits that the engine has a controller for. Podman would refuse any other.
func (d *driver) resources(limits runtime.Limits) (r container.Resources) {
	if d.facts.enforces[runtime.LimitCPUs] {
		r.CPUPeriod = hostdir.CPUPeriod
		r.CPUQuota = int64(limits.CPUs * hostdir.CPUPeriod)
	}
	if d.facts.enforces[runtime.LimitMemory] {
		r.Memory = limits.MemoryBytes
		r.MemorySwap = limits.MemoryBytes
	}
	if d.facts.enforces[runtime.LimitPids] {
		r.PidsLimit = &limits.Pids
	}
	return r
}

func (d *driver) hostConfig(spec runtime.Spec, plan *hostdir.Plan) *container.HostConfig {
	config := &container.HostConfig{
		NetworkMode:    "none",
		CapDrop:        []string{"ALL"},
		CapAdd:         hostdir.InitCapabilities(spec),
		DNSSearch:      []string{"."}, // the runner resolves every name, so a search domain would always match
		SecurityOpt:    d.securityOptions(spec, plan),
		ReadonlyRootfs: d.sharesFiles(), // else the runner could not be copied in
		Runtime:        spec.OCIRuntime,
		ShmSize:        hostdir.SharedMemory(spec.Limits),
		Init:           new(false),
		AutoRemove:     true, // so that nothing is left when a lease runs out
		LogConfig:      container.LogConfig{Type: "none"},
		Resources:      d.resources(spec.Limits),
	}
	for _, m := range plan.Mounts {
		config.Mounts = append(config.Mounts, mount.Mount{
			Type:     mount.TypeBind,
			Source:   m.Source,
			Target:   m.Target,
			ReadOnly: m.ReadOnly,
		})
		if d.sharesFiles() {
			continue // the plan already hides the private folders
		}
		for _, private := range hostdir.Held(m.Source, d.opts.Private) {
			config.Mounts = append(config.Mounts, mount.Mount{
				Type:     mount.TypeTmpfs,
				Target:   filepath.Join(m.Target, private),
				ReadOnly: true,
			})
		}
	}
	return config
}

// copyIn gives a container on another machine what a local one gets by mounts.
func (d *driver) copyIn(ctx context.Context, id string, spec runtime.Spec, plan *hostdir.Plan) error {
	runner, err := os.ReadFile(d.runner)
	if err != nil {
		return err
	}
	var a archive
	a.file(layout.Runner, 0o755, runner)
	a.symlink(layout.Shim, layout.Runner)
	for name, content := range layout.SystemFiles(hostdir.AccountOf(spec, plan)) {
		if name != "/etc/hosts" && name != "/etc/resolv.conf" { // the engine's own are mounted there
			a.file(name, 0o644, []byte(content))
		}
	}
	for name, mode := range layout.Writable() {
		if !plan.Has(name) {
			a.dir(name, mode, plan.UID, plan.GID)
		}
	}
	if home := layout.AliasHome(spec.UserAlias); spec.UserAlias != "" && !plan.Has(home) {
		if _, err := d.engine.ContainerStatPath(ctx, id, home); err == nil {
			return fmt.Errorf("the image has a %s, which cannot show the work directory on an engine that is elsewhere", home)
		}
		a.symlink(home, layout.WorkDir)
	}
	content, err := a.bytes()
	if err != nil {
		return err
	}
	return d.engine.CopyToContainer(ctx, id, "/", bytes.NewReader(content), container.CopyToContainerOptions{})
}
