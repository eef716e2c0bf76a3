package broker

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"path/filepath"
	"time"

	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/transport/telemetry"
	"github.com/remit-exec/remit/runtime"
	"github.com/remit-exec/remit/runtime/kubernetes"
)

// DefaultListen is the address that `remit serve` listens on unless it is told otherwise.
const DefaultListen = "127.0.0.1:7400"

const maxWarm = 64

// Config configures a broker. Only DataDir is required.
type Config struct {
	// DataDir holds the database, the keys and the sessions' disks. One broker uses it at a time.
	DataDir string
	// Database is the URL of a PostgreSQL database, in the place of SQLite. The brokers that share one are replicas.
	Database string
	// KeysDir holds the keys and the first token that replicas share. The default is DataDir.
	KeysDir string
	Replica ReplicaConfig
	// Ephemeral makes a broker that lives for one job. It is an installation of its own, keeps no
	// catalog and no disks, and removes its sandboxes when it closes. Any number share a DataDir, and append to the one
	// audit log in it.
	Ephemeral bool
	// Attended says that the program which holds an ephemeral broker puts its approvals to a person. A host that the profile
	// does not list is then a question, and not a refusal.
	Attended    bool
	Policy      PolicyConfig
	DecisionLog DecisionLogConfig
	// Alerts may be nil.
	Alerts      *AlertsConfig
	AuditStream AuditStreamConfig
	// ReviewFile holds the settings of the reviewers and of approvals. It is watched for changes.
	ReviewFile string
	Runtime    RuntimeConfig
	API        APIConfig
	Gate       GateConfig
	Devices    DevicesConfig
	Disks      DisksConfig
	Links      LinksConfig
	// Network replaces the machine's own network for the broker's listeners and for the gate.
	Network Network
	// MaxSessions bounds the sessions that have a sandbox or a device. The default is 256.
	MaxSessions int
	// OutputRetention is how long an ended exec's output is kept. The default is 24 hours.
	OutputRetention time.Duration
	// AuditRetention is how long an audit record keeps its payload. The default is for ever.
	AuditRetention time.Duration
	Telemetry      TelemetryConfig
	// Logger defaults to one that discards.
	Logger *slog.Logger
}

// TelemetryConfig says where metrics and traces go.
type TelemetryConfig struct {
	// MetricsListen is an address at which /metrics needs no token. At the API's, it needs the administrator's.
	MetricsListen string
	// Traces defaults to a provider that records nothing.
	Traces trace.TracerProvider
}

// Runtime names what runs sandboxes.
type Runtime string

// The runtimes.
const (
	// RuntimeAuto takes the first of Docker, containerd, Podman and bubblewrap that answers. While sandboxes of an
	// earlier broker are live, it takes the runtime that has them.
	RuntimeAuto       Runtime = "auto"
	RuntimeDocker     Runtime = "docker"
	RuntimeContainerd Runtime = "containerd"
	RuntimePodman     Runtime = "podman"
	RuntimeBubblewrap Runtime = "bubblewrap"
	// RuntimeKubernetes is never taken by RuntimeAuto.
	RuntimeKubernetes Runtime = "kubernetes"
	// RuntimeNone makes a broker that starts no sandbox: for devices alone, or for reading its audit log.
	RuntimeNone Runtime = "none"
)

// RuntimeConfig says how sandboxes are run.
type RuntimeConfig struct {
	// Name defaults to RuntimeAuto. Any other never falls back.
	Name Runtime
	// Driver runs the sandboxes in place of a built-in runtime, so Name and Address must be empty. The caller opens
	// it, and closes it after the broker. It must list this broker's sandboxes alone, because the broker destroys
	// every listed sandbox that no session owns. It must also keep DataDir and KeysDir out of every mount. An
	// ephemeral broker takes only a Driver whose sandboxes end with this process.
	Driver runtime.Driver
	// Address is the engine's. By default DOCKER_HOST, Docker contexts, CONTAINERD_ADDRESS and CONTAINER_HOST apply.
	Address string
	// Runner is the path of a static Linux remit-runner. By default it is beside this program.
	Runner string
	// Relay reaches runners through the engine even where a socket would do.
	Relay bool
	// Lease is how long a sandbox lives without its broker. The default is 5 minutes, and 5 seconds
	// for an ephemeral broker.
	Lease time.Duration
	// Warm is how many blank sandboxes of each kind in use are kept ready. An ephemeral broker keeps none.
	Warm int
	// Kubernetes is for that runtime, whose Address is the path of a kubeconfig.
	Kubernetes kubernetes.Config
}

// APIConfig says where the HTTP API and the console are served.
type APIConfig struct {
	// Listen is a TCP address. If it is empty, only [Broker.Client] reaches the broker.
	Listen string
	// PublicURL is where callers reach the API, if that is not the address that it listens on.
	PublicURL string
	// TLSCert and TLSKey are PEM files, which are read again when they change.
	TLSCert, TLSKey string
	OIDC            OIDCConfig
	// ShutdownGrace is how long [Broker.Close] lets open requests go on. By default it cuts them at once.
	ShutdownGrace time.Duration
}

// DefaultDataDir returns a folder for name under the user's state folder.
func DefaultDataDir(name string) (string, error) {
	return layout.UserState(name)
}

func (c Config) complete() (Config, error) {
	lease := 5 * time.Minute
	if c.Ephemeral {
		lease = 5 * time.Second
	}
	c.Runtime.Lease = cmp.Or(c.Runtime.Lease, lease)
	if c.Runtime.Driver == nil {
		c.Runtime.Name = cmp.Or(c.Runtime.Name, RuntimeAuto)
	}
	if c.Network == nil {
		c.Network = machineNetwork{}
	}
	c.MaxSessions = cmp.Or(c.MaxSessions, 256)
	c.OutputRetention = cmp.Or(c.OutputRetention, 24*time.Hour)
	c.Devices.Grace = cmp.Or(c.Devices.Grace, 5*time.Minute)
	c.Logger = telemetry.WithIDs(cmp.Or(c.Logger, slog.New(slog.DiscardHandler)))
	if c.Telemetry.Traces == nil {
		c.Telemetry.Traces = noop.NewTracerProvider()
	}
	public, err := url.Parse(c.API.PublicURL)
	switch {
	case c.DataDir == "":
		return c, errors.New("no data folder is set")
	case c.Runtime.Lease < time.Second:
		return c, errors.New("the lease must be at least 1s")
	case c.Runtime.Warm < 0 || c.Runtime.Warm > maxWarm:
		return c, fmt.Errorf("warm is from 0 to %d", maxWarm)
	case c.Devices.Grace < time.Second:
		return c, errors.New("the grace for devices must be at least 1s")
	case c.Devices.PublicAddress != "" && (c.Devices.Listen == "" || !hasPort(c.Devices.PublicAddress)):
		return c, errors.New("the public address for devices is like remit.example.com:7401, and needs an address to listen on")
	case c.Disks.Bucket == "" && (c.Disks.Region != "" || c.Disks.UseRole):
		return c, errors.New("a region or a role for disks needs a bucket")
	case c.MaxSessions < 0 || c.OutputRetention < 0:
		return c, errors.New("maxSessions and outputRetention cannot be negative")
	case c.Runtime.Address != "" && c.Runtime.Name == RuntimeAuto:
		return c, errors.New("an engine's address needs the name of its runtime")
	case (c.API.TLSCert == "") != (c.API.TLSKey == ""):
		return c, errors.New("TLS needs both a certificate and a key")
	case c.API.PublicURL != "" && (err != nil || public.Host == "" ||
		(public.Scheme != "http" && public.Scheme != "https")):
		return c, fmt.Errorf("the public URL %q is not like https://remit.example.com", c.API.PublicURL)
	}
	if err := cmp.Or(c.checkDriver(), c.checkReplica(), c.checkPolicy(), c.checkAlerts(), c.API.OIDC.check(), c.Links.check(c.API)); err != nil {
		return c, err
	}
	c.Replica.Listen = cmp.Or(c.Replica.Listen, "127.0.0.1:0")
	c.Replica.Lease = cmp.Or(c.Replica.Lease, 10*time.Second)
	c.DataDir, err = filepath.Abs(c.DataDir)
	if err == nil {
		c.KeysDir, err = filepath.Abs(cmp.Or(c.KeysDir, c.DataDir)) // or a mount that holds it would not hide it
	}
	return c, err
}

func (c Config) checkDriver() error {
	switch {
	case c.Runtime.Driver == nil:
		return nil
	case c.Runtime.Name != "" || c.Runtime.Address != "":
		return errors.New("give either a driver, or a runtime's name and address")
	case c.Ephemeral && !c.Runtime.Driver.Info().EndsWithProcess:
		return errors.New("an ephemeral broker takes no driver unless its sandboxes end with the process, " +
			"since a later broker could not clean up after it")
	}
	return nil
}

func (c Config) checkReplica() error {
	switch {
	case c.Database == "" && (c.KeysDir != "" || c.Replica != ReplicaConfig{}):
		return errors.New("keysDir and the settings of a replica need a PostgreSQL database")
	case c.Database != "" && c.Ephemeral:
		return errors.New("an ephemeral broker has no use for a database")
	case c.Replica.Lease != 0 && (c.Replica.Lease < 2*time.Second || c.Replica.Lease > time.Minute):
		return errors.New("a replica's lease is from 2s to 1m")
	}
	return nil
}
