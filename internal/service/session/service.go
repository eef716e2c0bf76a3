package session

import (
	"context"
	"io"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/change"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/gate"
	"github.com/remit-exec/remit/internal/lib/keylock"
	"github.com/remit-exec/remit/internal/service/catalog"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/replica"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/target/device"
	"github.com/remit-exec/remit/internal/target/disk"
	"github.com/remit-exec/remit/internal/target/sandbox"
	"github.com/remit-exec/remit/policies"
	"github.com/remit-exec/remit/runtime"
)

// Store is what the service reads. What is audited is written through an audit batch, so that a change and its records
// are one commit.
type Store interface {
	Session(ctx context.Context, id string) (store.Session, error)
	SessionOf(ctx context.Context, in scope.Scope, conversation string) (store.Session, error)
	Sessions(ctx context.Context, f store.SessionFilter, limit int) (store.Page[store.Session], error)
	LastSessionOf(ctx context.Context, in scope.Scope, conversation string) (store.Session, error)
	ProfilesThatMayHaveSetup(ctx context.Context) ([]store.Resource, error)
	Environments(ctx context.Context) ([]store.Disk, error)
	SDKOpeners(ctx context.Context, after string, limit int) ([]store.Opener, error)
	DueSessions(ctx context.Context, by time.Time, limit int) ([]store.Session, error)
	EarlierSession(ctx context.Context, in scope.Scope, conversation string) (string, error)
	Disks(ctx context.Context, sessionID string) ([]store.Disk, error)
	Template(ctx context.Context, in scope.Scope, name string) (store.Disk, error)
	Templates(ctx context.Context, f store.TemplateFilter, limit int) ([]store.Disk, error)
	Sandboxes(ctx context.Context, sessionID string) ([]store.Sandbox, error)
	Operated(ctx context.Context, sessionID string) ([]store.DevicePin, error)
	NoteOperated(ctx context.Context, sessionID string, pin store.DevicePin) error
	Turn(ctx context.Context, id string) (store.Turn, error)
	Turns(ctx context.Context, sessionID, before string, limit int) ([]store.Turn, error)
	LastTurn(ctx context.Context, sessionID string) (store.Turn, error)
	TurnByKey(ctx context.Context, org, key string) (store.Turn, error)
	WriteUnsynced(ctx context.Context, change func(store.Tx) error) error
}

// Audit records what the service does, and streams it as events.
type Audit interface {
	Begin() *audit.Batch
	SetThread(sessionID string, thread audit.Thread)
	Events(ctx context.Context, in scope.Scope, q client.EventQuery, each func([]client.Event) error) error
}

// Guard asks policy.
type Guard interface {
	Check(ctx context.Context, b *audit.Batch, p guard.Principal, r guard.Request) error
	Authorize(ctx context.Context, p guard.Principal, r guard.Request) error
	May(ctx context.Context, p guard.Principal, r guard.Request) bool
	Hold(ctx context.Context, p guard.Principal, r guard.Request) (_ context.Context, stop func(), _ error)
	Placement(ctx context.Context, input policies.PlacementInput) guard.PlacementDecision
	Named(ctx context.Context, name, org string) guard.Principal
	Quotas(ctx context.Context, org string) (client.Quotas, error)
}

// Catalog says what is configured for a scope.
type Catalog interface {
	Resolve(ctx context.Context, p guard.Principal, text string) (scope.Scope, error)
	Terms(ctx context.Context, in scope.Scope, profile string) (catalog.Terms, error)
	DeviceNamed(ctx context.Context, in scope.Scope, name string) (store.DevicePin, error)
	DeviceTerms(ctx context.Context, in scope.Scope, pin store.DevicePin, profile client.Ref) (device.Terms, error)
	DevicesIn(ctx context.Context, in scope.Scope) (*client.DeviceList, error)
}

// Sandboxes makes the targets of the sides that run in a sandbox.
type Sandboxes interface {
	Target(owner sandbox.Owner, spec runtime.Spec, uploads sandbox.UploadSlots) *sandbox.Target
	Expect(spec runtime.Spec, base string)
	Forget(base string)
	Runtime() runtime.Info
	Dirs() (home, workDir string)
}

// Devices makes the targets on devices.
type Devices interface {
	Target(sessionID string, pin store.DevicePin, terms func(context.Context) (device.Terms, error)) *device.Target
}

// Gate gives each session its way out.
type Gate interface {
	Open(sessionID string, in scope.Scope, profile client.Profile, asker gate.Asker) *gate.Session
}

// Config is what a [Service] works with.
type Config struct {
	Store     Store
	Audit     Audit
	Guard     Guard
	Catalog   Catalog
	Sandboxes Sandboxes
	Devices   Devices
	Gate      Gate
	Cluster   replica.Router
	Changes   change.Publisher
	// Disks is nil if nothing is to outlive a sandbox.
	Disks *disk.Keeper
	// CheckSpace returns a problem if the broker's disk is too full for new work.
	CheckSpace func() error
	// ServeAgent serves a connection from an agent side, on behalf of its principal.
	ServeAgent  func(guard.Principal, io.ReadWriteCloser)
	MaxSessions int
	// Snapshots has runners keep what turns change.
	Snapshots bool
	Logger    *slog.Logger
}

// Service holds the sessions that live in this broker.
type Service struct {
	store       Store
	audit       Audit
	guard       Guard
	catalog     Catalog
	sandboxes   Sandboxes
	devices     Devices
	gate        Gate
	cluster     replica.Router
	changes     change.Publisher
	disks       *disk.Keeper
	checkSpace  func() error
	serveAgent  func(guard.Principal, io.ReadWriteCloser)
	maxSessions int
	snapshots   bool
	logger      *slog.Logger

	// conversationLocks keeps two requests from each opening a session for one conversation. runLocks are by session.
	conversationLocks, runLocks keylock.Locks
	// background counts what sessions do apart from any request, such as clearing up. life ends what can be left to the
	// next broker.
	background sync.WaitGroup
	life       context.Context //nolint:containedctx // It is the service's.
	endLife    context.CancelCauseFunc

	mu            sync.Mutex
	sessions      map[string]*session
	conversations map[conversation]*session
	// placing has a channel for each new session that policy is being asked about, with that session's scope. The
	// channel is closed when the session is in sessions, or has been refused.
	placing map[chan struct{}]scope.Scope
	closed  bool
}

// conversation is a chat's thread. If it has no name, each request for it opens a new session.
type conversation struct {
	scope scope.Scope
	name  string
}

// New returns a service with no sessions. Those of an earlier broker come through [Service.Adopt].
func New(cfg Config) *Service {
	s := &Service{
		store:         cfg.Store,
		audit:         cfg.Audit,
		guard:         cfg.Guard,
		catalog:       cfg.Catalog,
		sandboxes:     cfg.Sandboxes,
		devices:       cfg.Devices,
		gate:          cfg.Gate,
		cluster:       cfg.Cluster,
		checkSpace:    cfg.CheckSpace,
		serveAgent:    cfg.ServeAgent,
		maxSessions:   cfg.MaxSessions,
		snapshots:     cfg.Snapshots,
		logger:        cfg.Logger,
		changes:       cfg.Changes,
		disks:         cfg.Disks,
		sessions:      map[string]*session{},
		conversations: map[conversation]*session{},
		placing:       map[chan struct{}]scope.Scope{},
	}
	s.life, s.endLife = context.WithCancelCause(context.Background())
	s.servePeers()
	return s
}

// Holds reports whether this broker has a session in memory.
func (s *Service) Holds(id string) bool {
	_, found := s.held(id)
	return found
}

// held returns the session with an id, if it is in this broker's memory.
func (s *Service) held(id string) (*session, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	ses, found := s.sessions[id]
	return ses, found
}

func (s *Service) sessionOf(chat conversation) (*session, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	ses, found := s.conversations[chat]
	return ses, found
}

func (s *Service) all() []*session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.sessions))
}

// reserve counts a new session towards the broker's limit. An org that this broker alone knows to be at its quota
// gets no place, not even until the store has counted, or its refused requests could crowd out other orgs.
func (s *Service) reserve(ses *session, quota int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.sessions) >= s.maxSessions {
		return fault.New(client.CodeTooManySessions, "the broker has %d live sessions, which is its limit", len(s.sessions))
	}
	if quota > 0 {
		org := ses.Scope.Org()
		if live := s.countSessions(org); live >= quota {
			return guard.SessionQuota(org, quota).Exceeded(live)
		}
	}
	s.sessions[ses.ID] = ses
	return nil
}

// countSessions counts an org's sessions on this broker. The service's lock is held.
func (s *Service) countSessions(org string) (count int64) {
	for _, ses := range s.sessions {
		if ses.Scope.Org() == org {
			count++
		}
	}
	return count
}

// register lets a stored session be found, by its id and by its conversation.
func (s *Service) register(ses *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sessions[ses.ID] = ses
	if ses.chat.name != "" {
		s.conversations[ses.chat] = ses
	}
}

// forget closes a session's way out, and takes the session out of memory.
func (s *Service) forget(ses *session) {
	ses.gate.Close()
	s.audit.SetThread(ses.ID, audit.Thread{})
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sessions[ses.ID] == ses {
		delete(s.sessions, ses.ID)
	}
	if s.conversations[ses.chat] == ses {
		delete(s.conversations, ses.chat)
	}
}

// Group is what sessions are counted by.
type Group struct {
	Org     string
	RunMode client.RunMode
}

// Census counts the live sessions.
func (s *Service) Census() map[Group]int {
	counts := map[Group]int{}
	for _, ses := range s.all() {
		counts[Group{ses.Scope.Org(), ses.Profile.RunMode}]++
	}
	return counts
}

// inBackground runs something that Close waits for, unless Close has been called.
func (s *Service) inBackground(do func()) (begun bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.background.Go(do)
	}
	return !s.closed
}

// closeWithin is how long a broker that stops gives its sessions to save their disks and to clear up.
const closeWithin = 20 * time.Second

// Close saves the disks that need it, and waits for the sessions that are being cleared up. Live sessions go on under the
// next broker.
func (s *Service) Close() {
	s.storeActivity(context.Background(), store.Now(), 0)
	late := time.AfterFunc(closeWithin, func() { s.endLife(fault.Stopping) })
	defer late.Stop()
	for _, ses := range s.all() {
		s.inBackground(func() { _ = ses.saveDisks(s.life, disk.Meanwhile) }) // a failure is logged
	}
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.background.Wait()
	s.endLife(fault.Stopping)
}
