package hostdir

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/remit-exec/remit/internal/domain/hostimage"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/runtime"
)

const (
	// Nobody is the user and group of a sandbox that root starts. By convention no person has it.
	Nobody = 65532
	// RelayUser runs the relay, which needs no file and no capability. As it is not the commands'
	// user, they cannot signal or trace it.
	RelayUser = 65534
	// RemoteImage is the default image for an engine that does not share the broker's files.
	RemoteImage = "debian:stable-slim"
	// CPUPeriod is the time, in microseconds, over which a CPU quota applies.
	CPUPeriod = 100_000

	// InstallationLabel is the label that names a container's installation.
	InstallationLabel = "remit.installation"
	// SandboxLabel is the label that holds the id of a container's sandbox.
	SandboxLabel = "remit.sandbox"
)

// Name returns the name of a sandbox's container or cgroup.
func Name(id string) string { return "remit-" + id }

// RunnerArgs returns the command line of a sandbox's first process.
func RunnerArgs(spec runtime.Spec, relay bool) []string {
	args := []string{layout.Runner, "sandbox", "--broker-key", spec.BrokerKey, "--lease", spec.Lease.String()}
	if relay {
		args = append(args, "--relay")
	}
	if spec.Root {
		args = append(args, "--root")
	}
	return args
}

// InitCapabilities are what a container starts with, as root. Its runner sets up capture, and before it takes any call
// gives up all but those that a sandbox with root has.
func InitCapabilities(spec runtime.Spec) []string {
	return append(UserCapabilities(spec), "CAP_NET_ADMIN")
}

// UserCapabilities are [InitCapabilities] for a runner that need not set up capture.
func UserCapabilities(spec runtime.Spec) []string {
	if spec.Root {
		return append(slices.Sorted(maps.Keys(layout.RootCapabilities())), "CAP_SETPCAP")
	}
	return []string{"CAP_SETUID", "CAP_SETGID", "CAP_SETPCAP"}
}

// BecomeArgs returns the flag with which a runner that starts as root becomes the plan's user.
func BecomeArgs(plan *Plan) []string {
	return []string{"--become", fmt.Sprintf("%d,%d", plan.UID, plan.GID)}
}

// RelayArgs returns the command line of the relay, which joins its stdin and stdout to the sandbox's runner.
func RelayArgs() []string { return []string{layout.Runner, "relay"} }

// SharedMemory returns the size of /dev/shm. It counts as memory and outlives its writer, so it must
// leave room for the command that clears it.
func SharedMemory(limits runtime.Limits) int64 { return limits.MemoryBytes / 4 }

// HostRoot makes the host image's root, without its mounts, in a sandbox's folder.
func (d *Dirs) HostRoot(id string) (string, error) {
	root := d.Path(id, "root")
	links, _ := hostimage.Parts()
	for _, dir := range []string{"", "etc", "home", "var"} {
		if err := makeDir(filepath.Join(root, dir), 0o755); err != nil {
			return "", err
		}
	}
	for path, target := range links {
		if err := os.Symlink(target, filepath.Join(root, path)); err != nil {
			return "", err
		}
	}
	return root, nil
}

// addHostImage adds the mounts and the variables of the host image. Call it once the plan has every other mount.
func (d *Dirs) addHostImage(ctx context.Context, id string, plan *Plan) error {
	etc, err := hostimage.Etc(ctx, d.cache)
	if err == nil {
		etc, err = hostimage.WithMountPoints(etc, d.Path(id, "host"), plan.Mounts)
	}
	if err != nil {
		return fmt.Errorf("making the host image's /etc: %w", err)
	}
	_, mounts := hostimage.Parts()
	for _, mount := range append(mounts, runtime.Mount{Source: etc, Target: "/etc", ReadOnly: true}) {
		if !plan.Has(mount.Target) {
			plan.Mounts = append(plan.Mounts, mount)
		}
	}
	plan.Env = hostimage.Env()
	return nil
}

// AccountOf returns a sandbox's user.
func AccountOf(spec runtime.Spec, plan *Plan) layout.Account {
	return layout.Account{UID: plan.UID, GID: plan.GID, Alias: spec.UserAlias}
}

// AliasMounts returns the mounts that show the work directory, with all that is mounted in it, as the home of the user's
// other name. There are none if the user has no other name, or if something else is mounted there.
func AliasMounts(spec runtime.Spec, mounts []runtime.Mount) (again []runtime.Mount) {
	home := layout.AliasHome(spec.UserAlias)
	if spec.UserAlias == "" || slices.ContainsFunc(mounts, func(m runtime.Mount) bool { return tree.Within(home, m.Target) }) {
		return nil
	}
	for _, mount := range mounts {
		if tree.Within(layout.WorkDir, mount.Target) {
			mount.Target = home + strings.TrimPrefix(mount.Target, layout.WorkDir)
			again = append(again, mount)
		}
	}
	return again
}
