//go:build linux || darwin

package runner

import (
	"crypto/ed25519"
	"crypto/rand"
	"io"
	"net"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/duplex"
	"github.com/remit-exec/remit/internal/runner/snapshot"
)

// diskCalls is how many of a sandbox's calls may work on files at once.
const diskCalls = 4

// firstLinkWithin is the least time that a runner waits for its first link. On a busy machine an engine can take longer
// than a short lease to tell the broker that the sandbox has started.
const firstLinkWithin = 30 * time.Second

// SandboxConfig configures the runner of a sandbox.
type SandboxConfig struct {
	// BrokerKey is the fingerprint of the broker's host key.
	BrokerKey string
	// Lease is how long the sandbox lives without its broker.
	Lease time.Duration
	// Relay makes the runner wait for [Relay], instead of dialling the broker's socket.
	Relay bool
	// Capture has the runner set up capture, while it has the capability to.
	Capture bool
	// Become, if it is set, is the user and group to become, with no capabilities.
	Become []int
	// Root has the runner keep the capabilities with which it starts commands as root.
	Root bool
	// Sealed has the runner check the work of [Seal] first.
	Sealed bool
	// Pids, if it is set, bounds the processes of the runner's user, who must be this sandbox's alone.
	Pids uint64
}

// SandboxHost is what a sandbox's runner needs of the place that it runs in.
type SandboxHost struct {
	Root      Root
	Processes Launcher
	// Env is for every command. It holds lists of NAME=value, of which later ones win.
	Env    [][]string
	Traits devicelink.Traits
	// Forward makes these ports on loopback lead to the gate, in place of the earlier ones.
	Forward func([]devicelink.Forward)
	// RootEnv is nil unless commands can run as root. It then holds what differs in their environment.
	RootEnv []string
	// Cores and Inspector may be nil.
	Cores     *Cores
	Inspector devicelink.Inspector
	// Session, if it is set, is served in place of one that is made from the fields above.
	Session *Session
}

// Sandbox serves a sandbox's one session to its broker, over one link after another.
type Sandbox struct {
	cfg     SandboxConfig
	host    SandboxHost
	session *Session
	lease   *time.Timer

	mu       sync.Mutex
	identity devicelink.ConnectConfig
	uplink   *devicelink.Uplink
}

// NewSandbox returns a runner that has no link yet, and whose lease is running. Of cfg it uses BrokerKey, Lease,
// Relay and Root.
func NewSandbox(cfg SandboxConfig, host SandboxHost) (*Sandbox, error) {
	// The key exists only in this process, so no command can pose as the runner.
	_, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	key, err := ssh.NewSignerFromKey(private)
	if err != nil {
		return nil, err
	}
	if host.Session == nil {
		host.Session = NewSession(Config{
			Root:      host.Root,
			WorkDir:   layout.WorkDir,
			Env:       host.Env,
			RootEnv:   host.RootEnv,
			Processes: host.Processes,
			Forward:   host.Forward,
			Snapshots: snapshot.New(host.Root.Locate(layout.Snapshots), host.Root.Locate(layout.Home)),
			DiskCalls: diskCalls,
		})
	}
	return &Sandbox{
		cfg:  cfg,
		host: host,
		identity: devicelink.ConnectConfig{
			Key:       key,
			BrokerKey: cfg.BrokerKey,
			BootID:    rand.Text(),
			Traits:    host.Traits,
			Inspector: host.Inspector,
		},
		lease:   time.NewTimer(max(cfg.Lease, firstLinkWithin)),
		session: host.Session,
	}, nil
}

// LeaseEnded yields once the runner has had no broker for its lease. The sandbox must then stop.
func (s *Sandbox) LeaseEnded() <-chan time.Time { return s.lease.C }

// Close ends the session's processes, and drops the output that no broker has taken. The first process of a sandbox
// need not call it, since the kernel does as much when that process exits.
func (s *Sandbox) Close() {
	s.session.Stop(*errCancelled)
	s.session.Close()
}

func (s *Sandbox) handle(caller devicelink.Caller, call devicelink.Call, c *devicelink.Channel) {
	done := s.host.Cores.Use()
	defer done()
	switch call := call.(type) {
	case devicelink.Suspend:
		s.session.SetPaused(true)
		s.session.Snapshots.Settle(settleWithin) // the sandbox may be destroyed next
		Answer(c, devicelink.End{})
	case devicelink.Hold:
		s.holdStill(c)
	case *devicelink.Measure:
		Answer(c, devicelink.End{Usage: s.measure(call)})
	case *devicelink.SaveDisk:
		Answer(c, s.saveDisk(call, c))
	case *devicelink.RestoreDisk:
		Answer(c, s.restoreDisk(call, c))
	default:
		s.session.Handle(caller, call, c)
	}
}

// Serve runs one link to its end, in place of any earlier one.
func (s *Sandbox) Serve(conn net.Conn) {
	s.mu.Lock()
	identity := s.identity
	s.mu.Unlock()
	uplink, err := devicelink.Connect(conn, identity)
	if err != nil {
		return
	}
	defer uplink.Close()
	s.mu.Lock()
	if uplink.Fence < s.identity.Fence { // another came meanwhile
		s.mu.Unlock()
		return
	}
	if s.uplink != nil {
		_ = s.uplink.Close()
	}
	s.uplink = uplink
	s.identity.Fence = uplink.Fence
	s.mu.Unlock()

	renew := func() { s.lease.Reset(s.cfg.Lease) }
	if s.cfg.Relay {
		// A relay can outlive its broker, so only pings count.
		renew()
		uplink.Serve(Calls(s.handle), renew)
		return
	}
	// The kernel closes the socket when the broker dies, and one that is only suspended keeps it.
	s.lease.Stop()
	defer renew()
	uplink.Serve(Calls(s.handle), func() {})
}

// linked returns the latest link, which may have ended.
func (s *Sandbox) linked() (*devicelink.Uplink, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.uplink == nil {
		return nil, devicelink.ErrBroken
	}
	return s.uplink, nil
}

// ForwardAgent carries a connection from the agent side to the broker.
func (s *Sandbox) ForwardAgent(conn net.Conn) {
	if uplink, err := s.linked(); err == nil {
		if stream, err := uplink.DialAgent(); err == nil {
			duplex.Join(conn, stream)
		}
	}
}

// CarryToGate carries a command's connection through the gate.
func (s *Sandbox) CarryToGate(conn net.Conn, to devicelink.Destination) {
	if stream, err := s.DialGate(to); err == nil {
		duplex.Splice(conn, stream)
	}
}

// DialGate opens a connection through the gate.
func (s *Sandbox) DialGate(to devicelink.Destination) (io.ReadWriteCloser, error) {
	uplink, err := s.linked()
	if err != nil {
		return nil, err
	}
	return uplink.DialGate(to)
}
