// Package layout names the paths on which the drivers, the runner and the broker must agree: most
// are inside every sandbox.
package layout

import "path"

const (
	// WorkDir is where commands run.
	WorkDir = "/workspace"
	// User is the name of the user that commands run as.
	User = "agent"
	// Home is that user's home.
	Home = "/home/" + User
	// HomeBin is where global installs put their programs. It is last on the PATH, so that none can pose as the image's.
	HomeBin = Home + "/.local/bin"
	// Temp is for temporary files.
	Temp = "/tmp"
	// Run is the fourth and last place that the user can write to. The runner keeps there the
	// certificates and configuration with which programs use the gate.
	Run = "/run/remit"
	// GateCA holds the certificates that the broker has a sandbox trust.
	GateCA = Run + "/gate-ca.pem"
	// TrustedCAs holds those, and all that the image trusts.
	TrustedCAs = Run + "/ca.pem"
	// NSSDatabase is where, beneath the home, Chromium looks for more certificates to trust.
	NSSDatabase = ".pki/nssdb/cert9.db"
	// Snapshots is the store for undo.
	Snapshots = Run + "/snapshots"
	// NPMConfig is npm's global configuration.
	NPMConfig = Run + "/npmrc"
	// SessionEnv is there only under `remit run --here`. It has the variables that every command gets, each ended by a NUL.
	SessionEnv = Run + "/env"
	// SSHConfig is included by the system's.
	SSHConfig = Run + "/ssh_config"

	// SystemPath is the PATH of an image that sets none.
	SystemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

	// Dir holds what Remit brings into a sandbox.
	Dir = "/.remit"
	// Bin is on every command's PATH.
	Bin = Dir + "/bin"
	// Runner is the first process.
	Runner = Bin + "/remit-runner"
	// Shim is a link to the runner, which under this name runs its commands on the exec side.
	// Agents choose their shell's syntax by its name.
	Shim = Dir + "/shim/bash"
	// LinkSocket is where the broker listens, if it shares the sandbox's kernel.
	LinkSocket = Dir + "/link.sock"

	// LastWords is a pod's termination message, in a folder that commands cannot enter.
	LastWords = Dir + "/closed/termination-log"
	// CopyDir is where a pod's init container has the volumes that get the image's files.
	CopyDir = "/.remit-copy"
	// CopyImageFlag has the runner copy them.
	CopyImageFlag = "--copy-image-files"
	// ImageRunner is where Remit's own image has the runner.
	ImageRunner = "/bin/remit-runner"

	// RelaySocket is where the runner listens otherwise. Abstract sockets belong to a network
	// namespace, so this one and the next are private to the sandbox.
	RelaySocket = "@remit-relay"
	// AgentSocket is where processes on the agent side reach the broker.
	AgentSocket = "@remit-agent"

	// Ready is the line that the runner prints once it has given up its privileges.
	Ready = "ready"
)

// DeviceWorkDir returns a session's work directory on a device.
func DeviceWorkDir(home, sessionID string) string {
	return path.Join(home, "Remit", "sessions", sessionID)
}

// What Remit keeps in a work directory, in a sandbox or on a device.
const (
	Attachments  = ".remit"
	Skills       = ".agents/skills"
	Instructions = "AGENTS.md"
)

// Variables that the broker gives to commands.
const (
	EnvSession = "REMIT_SESSION"
	EnvSide    = "REMIT_SIDE"
)

// EnvUserAlias tells a pod's init container the user's other name. It is no flag, which an older runner would refuse.
const EnvUserAlias = "REMIT_USER_ALIAS"

// Cgroup is where a sandbox can read its own cgroup.
const Cgroup = "/sys/fs/cgroup"

// IsRunnerPort reports whether a port is among those at which a sandbox's runner takes connections for the gate.
func IsRunnerPort(port uint16) bool { return port >= 61000 && port < 61100 }
