// Package runtime defines the [Driver] interface, through which a broker runs its sandboxes.
//
// A broker opens one of the built-in drivers by itself, so you need this package only to write or wrap a driver. Test
// the driver with package runtimetest, and give it to the broker in its RuntimeConfig.
//
// # The life of a sandbox
//
// A sandbox is a container whose first process is remit-runner. [Driver.Create] starts it blank: it has its image,
// limits and mounts, and learns everything else from the broker. [Driver.Connect] returns a byte stream to the runner,
// over which the broker sends commands, so a driver never runs a command itself. [Driver.Destroy] removes the sandbox.
//
// A sandbox outlives the process that created it, and a new driver with the same [Options] finds it again. A sandbox
// that has had no broker for its lease stops by itself.
//
// What a sandbox writes goes with it, unless its driver is a [VolumeDriver]. The broker keeps the files of any other by
// streaming them through the runner, which is slower and loses what was written since.
//
// # What every driver guarantees
//
// A sandbox has no network interface but loopback, a user other than root, no capabilities, no new privileges, and a
// seccomp filter. Only [Spec.Root] changes that. A driver reports whatever it cannot provide, in [Info.Unenforced] or in a [Warning]. The broker
// does not rely on that: each runner says what it finds from inside, and the broker compares that with the [Spec].
package runtime

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"time"
)

// HostImage names the image made of the machine's own /usr, which needs no download.
const HostImage = "host"

// ErrGone says that a sandbox has stopped or does not exist. It never comes back. An error that wraps it says why.
var ErrGone = errors.New("the sandbox has stopped")

// Driver creates and destroys the sandboxes of one installation. It is safe for concurrent use.
type Driver interface {
	// Info describes the runtime.
	Info() Info

	// Create starts a sandbox. If it fails, the caller must still call Destroy.
	Create(ctx context.Context, spec Spec) ([]Warning, error)

	// Connect waits for a byte stream to the sandbox's runner. It returns ErrGone only if it is sure:
	// after any other error the sandbox may still be running.
	Connect(ctx context.Context, id string) (net.Conn, error)

	// List returns the ids of the installation's sandboxes, including stopped ones that are not yet destroyed.
	List(ctx context.Context) ([]string, error)

	// Destroy ends a sandbox's processes and removes all that is left of it. It is not an error
	// if the sandbox does not exist.
	Destroy(ctx context.Context, id string) error

	// Close releases the driver, and leaves the sandboxes running.
	Close() error
}

// Cluster is a [Driver] whose sandboxes are on machines other than the broker's.
type Cluster interface {
	// Has reports whether an address is known to belong to one of those machines. The gate refuses
	// connections to such an address.
	Has(netip.Addr) bool
}

// DiskMeter is a [Driver] whose sandboxes keep their files on the broker's own disk. When that disk is nearly full, the
// broker stops the sandbox that is filling it.
type DiskMeter interface {
	// DiskUsage returns how many bytes of that disk a sandbox takes. It fails if ctx ends before all are counted.
	DiskUsage(ctx context.Context, id string) (int64, error)
}

// Options are what every driver is opened with.
type Options struct {
	// Installation marks the sandboxes that the driver may touch.
	Installation string
	// StateDir is a folder of this installation's own.
	StateDir string
	// CacheDir holds what can be made again, and may be shared with other installations. The default is StateDir.
	CacheDir string
	// Private lists folders that look empty in a sandbox, even if a mount holds them.
	Private []string
	// Runner returns the path of a static Linux runner for a GOARCH.
	Runner func(arch string) (string, error)
	// Address is where the engine listens. If it is empty, the engine's usual settings apply.
	Address string
	// Relay reaches runners through the engine even where a socket would do.
	Relay bool
	// NoPool keeps a driver that runs as root from making a file system of its own in StateDir. It makes one so that
	// it can clone volumes where StateDir's has no reflinks.
	NoPool bool
}

// Info describes a runtime.
type Info struct {
	Name         string
	Version      string
	DefaultImage string
	Unenforced   []Unenforced
	// Home and WorkDir are empty, unless sandboxes work in a folder of the machine at its own path. Their runners then keep
	// undo's snapshots on the machine too.
	Home, WorkDir string
	// EndsWithProcess says that the sandboxes end with the process that created them, and leave nothing to clean up.
	EndsWithProcess bool
}

// Limit names one of the [Limits].
type Limit string

// The limits.
const (
	LimitCPUs   Limit = "cpus"
	LimitMemory Limit = "memory"
	LimitPids   Limit = "pids"
	LimitDisk   Limit = "disk"
)

// Unenforced is a limit that a runtime cannot enforce here.
type Unenforced struct {
	Limit  Limit
	Reason string
}

// Warning is a protection that one sandbox lacks.
type Warning struct {
	Code    string
	Message string
}

// WarningLimitNotEnforced is the code of a [Warning] that one of the [Limits] does not hold.
const WarningLimitNotEnforced = "limit_not_enforced"

// Spec describes a sandbox.
type Spec struct {
	// ID is made of letters, digits and underscores.
	ID     string
	Image  string
	Limits Limits
	Mounts []Mount
	// OCIRuntime, such as runsc, replaces the engine's default.
	OCIRuntime string
	// Root makes the image writable, and lets commands become a root that can change the sandbox's files and nothing
	// else. The changes go to the volume. A driver that cannot do that must refuse.
	Root bool
	// UserAlias, if it is set, is another name for the sandbox's user. /home/ALIAS then shows the work directory too.
	UserAlias string
	// BrokerKey is the fingerprint of the only host key that the runner accepts.
	BrokerKey string
	// Lease is how long the sandbox lives without a broker.
	Lease time.Duration
	// Volume, if it is set, names the volume that takes what the sandbox writes. It is only ever set for a
	// [VolumeDriver], and is made of the same characters as ID. NewVolume says that it is to be made. Otherwise it must
	// exist, and Create fails with [ErrVolumeDamaged] if it does not.
	Volume    string
	NewVolume bool
	// Progress, if set, is told what a slow start is doing.
	Progress func(string)
}

// Limits bound a sandbox. Every one must be set.
type Limits struct {
	CPUs        float64
	MemoryBytes int64
	Pids        int64
	DiskBytes   int64
}

// Mount shows a path of the host in a sandbox. What is written there belongs to the broker's user,
// or, if that is root, to the owner of Source.
type Mount struct {
	Source   string
	Target   string
	ReadOnly bool
}
