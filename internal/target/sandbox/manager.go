package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/state/replica"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/target"
	"github.com/remit-exec/remit/internal/target/disk"
	"github.com/remit-exec/remit/runtime"
)

// Store keeps the sandboxes that have an owner.
type Store interface {
	LiveSandboxes(ctx context.Context) ([]store.Sandbox, error)
	Write(ctx context.Context, change func(store.Tx) error) error
}

// Config is what a [Manager] works with.
type Config struct {
	Driver runtime.Driver
	Store  Store
	Peers  replica.Peers
	// Disks is nil if nothing is to outlive a sandbox.
	Disks   *disk.Keeper
	HostKey ssh.Signer
	// Lease is how long a runner and its broker wait for each other.
	Lease time.Duration
	// BlankSetup returns the setup of a sandbox that has no session yet.
	BlankSetup func(devicelink.Traits) *devicelink.Setup
	Logger     *slog.Logger
}

// Manager holds the sandboxes of one broker.
type Manager struct {
	driver     runtime.Driver
	store      Store
	peers      replica.Peers
	disks      *disk.Keeper
	hostKey    ssh.Signer
	lease      time.Duration
	blankSetup func(devicelink.Traits) *devicelink.Setup
	logger     *slog.Logger
	// runtime is the driver's own account.
	runtime runtime.Info
	machine machine

	// keepers counts the goroutines that keep sandboxes linked.
	keepers sync.WaitGroup
	pool    pool
	writers writers

	mu sync.Mutex
	// held has the sandboxes that the reaper must leave alone, the warm ones too.
	held map[string]*Sandbox
	// foundMissing holds when a sandbox last lacked each limit that the driver takes for enforced.
	foundMissing map[runtime.Limit]time.Time
}

// listHeld asks another replica for the ids of its sandboxes, which it may not have stored yet.
const listHeld replica.Call[struct{}, []string] = "list-sandboxes"

// NewManager returns a manager with no sandboxes.
func NewManager(cfg Config) *Manager {
	info := cfg.Driver.Info()
	m := &Manager{
		driver:       cfg.Driver,
		store:        cfg.Store,
		peers:        cfg.Peers,
		disks:        cfg.Disks,
		hostKey:      cfg.HostKey,
		lease:        cfg.Lease,
		blankSetup:   cfg.BlankSetup,
		logger:       cfg.Logger,
		runtime:      info,
		machine:      machine{kernel: layout.KernelBootID(), hasEngine: info.DefaultImage == runtime.HostImage},
		foundMissing: map[runtime.Limit]time.Time{},
		pool:         pool{changed: make(chan struct{}, 1)},
		held:         map[string]*Sandbox{},
	}
	listHeld.Serve(m.peers, func(context.Context, struct{}) ([]string, error) { return m.heldIDs(), nil })
	return m
}

// Owner is the session's side of a sandbox.
type Owner struct {
	SessionID string
	Side      client.Side
	// Fence is the token of the session's lease.
	Fence int64
	// ServeAgent serves a connection from the agent side. It is nil for any other sandbox.
	ServeAgent func(io.ReadWriteCloser)
	// Disk is nil if the files go with the sandbox.
	Disk *disk.Disk
	// Base is nil unless Disk is new, and is to start with the files of another.
	Base *Base
	// Gate is the sandbox's way out.
	Gate target.Gate
	// Failed is called if the sandbox does not start or is interrupted. It must not wait for the sandbox's removal.
	Failed func(*client.Problem)
	// Halt ends the work and the processes in the sandbox, and leaves its files.
	Halt func(*client.Problem)
	// CheckPlacement asks policy again, and returns its refusal. It is called before a sandbox that lacks a limit is used.
	CheckPlacement func(context.Context) error
}

// adopt takes over a sandbox that an earlier broker started.
func (m *Manager) adopt(owner Owner, row store.Sandbox) *Sandbox {
	s := m.hold(row.ID)
	s.row = row
	if owner.Disk != nil {
		owner.Disk.Adopt()
	}
	s.keep(owner, func(context.Context) error { return nil })
	return s
}

// hold returns a sandbox with no owner and no link, and keeps the reaper from its id.
func (m *Manager) hold(id string) *Sandbox {
	s := &Sandbox{manager: m, id: id, changed: make(chan struct{}), releaseVolume: func(context.Context) {}}
	s.life, s.stop = context.WithCancelCause(context.Background())
	s.owner.Store(&Owner{})
	m.mu.Lock()
	defer m.mu.Unlock()
	m.held[id] = s
	return s
}

func (m *Manager) heldIDs() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.held))
}

// Reap destroys this installation's sandboxes that no broker holds.
func (m *Manager) Reap(ctx context.Context) error {
	found, failures := m.driver.List(ctx)
	inUse, err := m.inUse(ctx)
	if err != nil {
		return err
	}
	for _, id := range found {
		if inUse[id] {
			continue
		}
		if err := m.driver.Destroy(ctx, id); err != nil {
			failures = errors.Join(failures, fmt.Errorf("reaping %s: %w", id, err))
		}
	}
	return failures
}

// inUse returns the ids that some broker holds or has stored. A broker holds a sandbox before it stores it, and stores
// it before it lets go. So asking the brokers first and the store last misses none.
func (m *Manager) inUse(ctx context.Context) (map[string]bool, error) {
	here := m.heldIDs()
	elsewhere, unanswered := listHeld.OnOthers(ctx, m.peers, struct{}{})
	stored, unread := m.store.LiveSandboxes(ctx)
	inUse := map[string]bool{}
	for _, id := range slices.Concat(append(elsewhere, here)...) {
		inUse[id] = true
	}
	for _, row := range stored {
		inUse[row.ID] = true
	}
	return inUse, errors.Join(unanswered, unread)
}

// Close lets go of every sandbox, and leaves it running for the next broker.
func (m *Manager) Close() {
	m.mu.Lock()
	for _, s := range m.held {
		s.stop(fault.Stopping)
	}
	m.mu.Unlock()
	m.keepers.Wait()
}

// Dirs returns the home and the work directory of this runtime's sandboxes.
func (m *Manager) Dirs() (home, workDir string) {
	return cmp.Or(m.runtime.Home, layout.Home), cmp.Or(m.runtime.WorkDir, layout.WorkDir)
}
