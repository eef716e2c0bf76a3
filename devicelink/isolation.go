package devicelink

// Isolation is what a sandbox's runner finds around itself. An engine may ignore part of what it was asked for, so the
// broker goes by this and not by the engine's own account. It can be believed only on a sandbox's first link, before
// any command has run.
type Isolation struct {
	UID int `json:"uid"`
	// Privileged says that the runner has a capability, or that its commands could gain one.
	Privileged bool `json:"privileged,omitempty"`
	// Root says that commands can become a root with the capabilities of a sandbox's root, which Privileged then leaves
	// out. UserNamespace says that this root is another user on the host.
	Root          bool `json:"root,omitempty"`
	UserNamespace bool `json:"userNamespace,omitempty"`
	// Networked says that there is a network interface besides loopback.
	Networked bool `json:"networked,omitempty"`
	// Seccomp says that a seccomp filter is in force.
	Seccomp bool `json:"seccomp,omitempty"`

	// KernelBootID is equal for two processes that run on the same kernel.
	KernelBootID string `json:"kernelBootId,omitempty"`
	// GVisor says that the kernel is gVisor's.
	GVisor bool `json:"gvisor,omitempty"`

	// These are the limits that the runner can see. Zero means that it sees none.
	CPUs        float64 `json:"cpus,omitempty"`
	MemoryBytes int64   `json:"memoryBytes,omitempty"`
	Pids        int64   `json:"pids,omitempty"`
}
