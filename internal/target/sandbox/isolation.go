package sandbox

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/runtime"
)

// shortfall is what a sandbox lacks of what its engine was asked for, by its runner's own findings.
type shortfall struct {
	warnings []runtime.Warning
	// missingLimits are those that are not in force.
	missingLimits []runtime.Limit
}

// machine is the broker's.
type machine struct {
	// kernel is the boot id of its kernel.
	kernel string
	// hasEngine says that the sandboxes run here, so that any other kernel is a sandbox's own.
	hasEngine bool
}

// Words in the name of an OCI runtime that say what it is.
var (
	gVisorNames         = []string{"runsc", "gvisor"}
	virtualMachineNames = []string{"kata", "firecracker", "krun"}
	hostKernelNames     = []string{"runc", "crun", "youki", "nvidia"}
)

var errNoRoot = errors.New("its profile has root, which its driver or its runner does not offer")

// compare sets what a runner has found against its spec. It returns an error if no command may run in the sandbox.
func compare(spec runtime.Spec, found devicelink.Isolation, broker machine) (shortfall, error) {
	name := strings.ToLower(path.Base(spec.OCIRuntime))
	namedAs := func(words []string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(name, word) })
	}
	onBrokerKernel := found.KernelBootID != "" && found.KernelBootID == broker.kernel
	switch {
	case found.Networked:
		return shortfall{}, errors.New("its engine gave it a network interface, so it could bypass the gate")
	case found.Privileged:
		return shortfall{}, errors.New("its commands would have capabilities, or could gain them")
	case found.Root && !spec.Root:
		return shortfall{}, errors.New("its commands could become root, which its profile does not allow")
	case spec.Root && !found.Root:
		return shortfall{}, errNoRoot
	case namedAs(gVisorNames) && !found.GVisor:
		return shortfall{}, fmt.Errorf("it does not run on gVisor, so its engine has ignored the OCI runtime %q", spec.OCIRuntime)
	case namedAs(virtualMachineNames) && onBrokerKernel:
		return shortfall{}, fmt.Errorf("it runs on this machine's kernel, so its engine has ignored the OCI runtime %q", spec.OCIRuntime)
	}

	var lacks shortfall
	warn := func(code, message string) {
		lacks.warnings = append(lacks.warnings, runtime.Warning{Code: code, Message: message})
	}
	if found.UID == 0 {
		warn("runs_as_root", "commands run as root, without capabilities")
	}
	if found.Root && !found.UserNamespace {
		warn("no_user_namespace", "its root has root's id on the host too, with a few capabilities, since this runtime "+
			"gives it no user namespace; bubblewrap and containerd do")
	}
	if spec.OCIRuntime != "" && !namedAs(hostKernelNames) && onBrokerKernel {
		warn("host_kernel", fmt.Sprintf("the OCI runtime %q runs this sandbox on this machine's own kernel", spec.OCIRuntime))
	}
	// A sandbox with a kernel of its own is filtered and limited from outside, where its runner cannot look.
	hasOwnKernel := found.GVisor || (spec.OCIRuntime != "" && !namedAs(hostKernelNames) && !onBrokerKernel)
	if hasOwnKernel && !found.GVisor && !broker.hasEngine {
		warn("runtime_unverified", fmt.Sprintf("the engine is on another machine, so it cannot be checked from here that "+
			"the OCI runtime %q gives this sandbox a kernel of its own, a filter and limits", spec.OCIRuntime))
	}
	if hasOwnKernel {
		return lacks, nil
	}
	if !found.Seccomp {
		warn("no_seccomp", "the engine applies no seccomp filter")
	}
	lacks.missingLimits = missingLimits(spec.Limits, found)
	return lacks, nil
}

func missingLimits(asked runtime.Limits, found devicelink.Isolation) (missing []runtime.Limit) {
	const rounding = 0.01 // the smallest quota of CPU that a kernel takes
	if found.CPUs == 0 || found.CPUs > asked.CPUs+rounding {
		missing = append(missing, runtime.LimitCPUs)
	}
	if found.MemoryBytes == 0 || found.MemoryBytes > asked.MemoryBytes {
		missing = append(missing, runtime.LimitMemory)
	}
	if found.Pids == 0 || found.Pids > asked.Pids {
		missing = append(missing, runtime.LimitPids)
	}
	return missing
}

// notInForce is the reason for a limit that a driver takes for enforced, and that a runner has not found.
const notInForce = "the engine was asked for it, and a sandbox does not find it in force; `remit doctor` tests it"

// inspect checks a new sandbox, and adds what it lacks to its driver's warnings.
func (m *Manager) inspect(spec runtime.Spec, blank *created) error {
	found := blank.link.Hello.Isolation
	if found == nil && spec.Root {
		return errNoRoot
	}
	if found == nil { // its runner is of a release that does not look
		return nil
	}
	lacks, err := compare(spec, *found, m.machine)
	if err != nil {
		return err
	}
	for _, w := range lacks.warnings {
		if !slices.ContainsFunc(blank.warnings, func(given runtime.Warning) bool { return given.Code == w.Code }) {
			blank.warnings = append(blank.warnings, w)
		}
	}
	declared := m.runtime.Unenforced
	blank.missingLimits = slices.DeleteFunc(lacks.missingLimits, func(limit runtime.Limit) bool {
		return slices.ContainsFunc(declared, func(u runtime.Unenforced) bool { return u.Limit == limit })
	})
	var unenforced []runtime.Unenforced
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, limit := range blank.missingLimits {
		unenforced = append(unenforced, runtime.Unenforced{Limit: limit, Reason: notInForce})
		m.foundMissing[limit] = time.Now()
	}
	blank.warnings = append(blank.warnings, LimitWarnings(unenforced)...)
	return nil
}

// rememberMissing is how long one sandbox's missing limit counts for all. An engine can be mended, or be one of many.
const rememberMissing = 5 * time.Minute

// Runtime describes the runtime. Among its unenforced limits are those that a sandbox has lately been found to lack.
func (m *Manager) Runtime() runtime.Info {
	info := m.runtime
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.foundMissing, func(_ runtime.Limit, at time.Time) bool { return time.Since(at) > rememberMissing })
	for _, limit := range slices.Sorted(maps.Keys(m.foundMissing)) {
		info.Unenforced = append(slices.Clip(info.Unenforced), runtime.Unenforced{Limit: limit, Reason: notInForce})
	}
	return info
}

// LimitWarnings words the limits that are not enforced, with one warning for each reason.
func LimitWarnings(unenforced []runtime.Unenforced) []runtime.Warning {
	var reasons []string
	limits := map[string][]string{}
	for _, u := range unenforced {
		if limits[u.Reason] == nil {
			reasons = append(reasons, u.Reason)
		}
		limits[u.Reason] = append(limits[u.Reason], string(u.Limit))
	}
	var warnings []runtime.Warning
	for _, reason := range reasons {
		warnings = append(warnings, runtime.Warning{
			Code:    runtime.WarningLimitNotEnforced,
			Message: fmt.Sprintf("no limit on %s: %s", strings.Join(limits[reason], ", "), reason),
		})
	}
	return warnings
}
