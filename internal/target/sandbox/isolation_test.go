package sandbox

import (
	"fmt"
	"strings"
	"testing"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/runtime"
)

func TestASandboxIsComparedWithItsSpec(t *testing.T) {
	type isolation = devicelink.Isolation
	ownKernel := func(found *isolation) { *found = isolation{UID: 1000, KernelBootID: "guest"} }
	for _, test := range []struct {
		name, ociRuntime string
		change           func(*isolation)
		// want holds the codes of the warnings and the missing limits, unless refusal has words of an error.
		want, refusal string
	}{
		{name: "as asked", change: func(*isolation) {}},
		{name: "tighter", change: func(found *isolation) { found.Pids = 10 }},
		{name: "root", change: func(found *isolation) { found.UID = 0 }, want: "runs_as_root"},
		{name: "no filter", change: func(found *isolation) { found.Seccomp = false }, want: "no_seccomp"},
		{name: "no controller", change: func(found *isolation) { found.MemoryBytes = 0 }, want: "memory"},
		{name: "looser", change: func(found *isolation) { found.CPUs, found.Pids = 2, 2048 }, want: "cpus pids"},
		{name: "a network", change: func(found *isolation) { found.Networked = true }, refusal: "network interface"},
		{name: "privileges", change: func(found *isolation) { found.Privileged = true }, refusal: "capabilities"},
		{name: "root unasked", change: func(found *isolation) { found.Root = true }, refusal: "could become root"},
		{name: "with root, ignored", change: func(*isolation) {}, refusal: "does not offer"},
		{name: "with root", change: func(found *isolation) { found.Root, found.UserNamespace = true, true }},
		{name: "with root of the host's", change: func(found *isolation) { found.Root = true }, want: "no_user_namespace"},
		{name: "gVisor ignored", ociRuntime: "io.containerd.runsc.v1", change: func(*isolation) {}, refusal: "not run on gVisor"},
		{name: "gVisor ignored elsewhere", ociRuntime: "gVisor", change: ownKernel, refusal: "not run on gVisor"},
		{name: "Kata ignored", ociRuntime: "kata-qemu", change: func(*isolation) {}, refusal: "this machine's kernel"},
		{name: "Kata", ociRuntime: "kata-qemu", change: ownKernel},
		{name: "Kata elsewhere", ociRuntime: "kata-qemu", change: ownKernel, want: "runtime_unverified"},
		{name: "gVisor", ociRuntime: "runsc", change: func(found *isolation) { *found = isolation{UID: 1000, GVisor: true} }},
		{name: "an unknown name", ociRuntime: "strict", change: func(*isolation) {}, want: "host_kernel"},
		{name: "crun", ociRuntime: "/usr/bin/crun", change: func(*isolation) {}},
	} {
		found := isolation{UID: 1000, Seccomp: true, KernelBootID: "host", CPUs: 0.5, MemoryBytes: 1 << 30, Pids: 64}
		test.change(&found)
		spec := runtime.Spec{OCIRuntime: test.ociRuntime, Limits: runtime.Limits{CPUs: 0.5, MemoryBytes: 1 << 30, Pids: 64}}
		spec.Root = strings.HasPrefix(test.name, "with root")
		lacks, err := compare(spec, found, machine{kernel: "host", hasEngine: !strings.HasSuffix(test.name, "elsewhere")})
		if (err != nil) != (test.refusal != "") || !strings.Contains(fmt.Sprint(err), test.refusal) {
			t.Errorf("%s: got the error %v, want %q", test.name, err, test.refusal)
		}
		var got []string
		for _, warning := range lacks.warnings {
			got = append(got, warning.Code)
		}
		for _, limit := range lacks.missingLimits {
			got = append(got, string(limit))
		}
		if strings.Join(got, " ") != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}
