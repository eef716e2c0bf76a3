package session

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/gate"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/target"
	"github.com/remit-exec/remit/internal/target/disk"
	"github.com/remit-exec/remit/internal/target/sandbox"
)

// session is a session in this broker's memory.
type session struct {
	Ref
	gate *gate.Session
	// execSide and agentSide are the same target in sandbox mode.
	execSide, agentSide target.Target
	// sandboxes has those of them that run in a sandbox, by the side that their disk belongs to.
	sandboxes map[client.Side]*sandbox.Target
	// gone is closed when this run has left memory.
	gone chan struct{}
	// ready is closed when the exec side has run its profile's onStart.
	ready chan struct{}

	mu    sync.Mutex
	state state
	// changed is closed and replaced at each change of state.
	changed chan struct{}
	row     store.Session
	// storedActiveAt is row.ActiveAt as the store has it, or earlier.
	storedActiveAt time.Time
	// failure is why one of its sandboxes is of no further use, or nil. Until the session has stopped or ended for that,
	// each sweep tries again.
	failure *client.Problem
	// stopping is the session's attempts to stop.
	stopping stopping
	// warnedOf is the end that its callers were last warned of.
	warnedOf time.Time
	// startProgress says which command of onStart, or of the setup, is running.
	startProgress string
	// untoldWaking is set from a waking until the first command after it.
	untoldWaking store.Waking
	// startWarnings name the commands of onStart that have failed.
	startWarnings []client.Warning
	// turn is the latest turn, open or not. It is nil until there has been one.
	turn    *store.Turn
	works   map[*Work]struct{}
	devices usedDevices
	// untrimmedBytes is how much output the session has stored since its oldest was last deleted.
	untrimmedBytes int64
}

// seed is what a session in memory is made from.
type seed struct {
	row  store.Session
	turn *store.Turn
	// fence is the token of the session's lease.
	fence     int64
	devices   usedDevices
	sandboxes []store.Sandbox
	disks     []store.Disk
	// copies are the disks of a new session that are yet to be stored.
	copies []*disk.Copy
	// environment is the id of the prepared environment that a new session starts from, if that is there already.
	environment string
}

// newSession returns a session in stateOpening, with its lock held. The lock comes first because an adopted sandbox
// may fail at once, and must then find the session whole.
func (s *Service) newSession(from seed) *session {
	ses := &session{
		Ref:            s.refOf(from.row),
		gone:           make(chan struct{}),
		ready:          make(chan struct{}),
		changed:        make(chan struct{}),
		sandboxes:      map[client.Side]*sandbox.Target{},
		state:          stateOpening,
		row:            from.row,
		storedActiveAt: from.row.ActiveAt,
		turn:           from.turn,
		works:          map[*Work]struct{}{},
		devices:        from.devices,
	}
	ses.mu.Lock()
	ses.gate = s.gate.Open(ses.ID, ses.Scope, ses.Profile, ses.gateAsker(ses.lastAsker()))
	s.audit.SetThread(ses.ID, ses.threadOf(ses.lastAsker()))
	ses.makeTargets(from)
	ses.followConfinement(context.Background()) // with no connection yet, that waits for nothing
	return ses
}

// activate puts a stored session to work. The lock is held.
func (ses *session) activate() {
	ses.apply(eventStored)
	ses.service.register(ses)
	ses.execSide.Start()
	if turn, open := ses.openTurn(); open && !turn.Implicit {
		ses.execSide.BeginTurn()
	}
	ses.runOnStart()
}

// load returns what the store has of a session, apart from its row.
func (s *Service) load(ctx context.Context, row store.Session) (from seed, err error) {
	from = seed{row: row, devices: usedDevices{}}
	from.sandboxes, err = s.store.Sandboxes(ctx, row.ID)
	if err != nil {
		return from, err
	}
	from.disks, err = s.store.Disks(ctx, row.ID)
	if err != nil {
		return from, err
	}
	turn, err := s.store.LastTurn(ctx, row.ID)
	if errors.Is(err, store.ErrNotFound) {
		return from, nil
	}
	from.turn = &turn
	return from, err
}

// Adopt takes over the session of a lease that this broker has claimed. Its execs must then be resumed.
func (s *Service) Adopt(ctx context.Context, lease store.SessionLease) error {
	unlock, err := s.runLocks.Lock(ctx, lease.SessionID)
	if err != nil {
		return err
	}
	defer unlock()
	row, err := s.store.Session(ctx, lease.SessionID)
	if _, woken := s.held(lease.SessionID); err != nil || woken || row.End.Ended() || row.RunState == store.Stopped {
		return err
	}
	from, err := s.load(ctx, row)
	if err != nil {
		return err
	}
	from.fence = lease.Token
	operated, err := s.store.Operated(ctx, row.ID)
	if err != nil {
		return err
	}

	ses := s.newSession(from)
	defer ses.mu.Unlock()
	// How much output is untrimmed is not stored, so the next command's end measures it.
	ses.untrimmedBytes = int64(ses.Profile.Limits.SessionOutput)
	for _, pin := range operated {
		ses.recallOperated(pin)
	}
	if row.RunState != store.Running {
		ses.adoptPaused()
		return nil
	}
	ses.giveGrace(store.Now())
	// An exec side that was still starting is started afresh, since nothing has run in it.
	ses.activate()
	return nil
}

// checkLive returns why the session has no targets any more, or nil. The lock is held.
func (ses *session) checkLive() error {
	switch {
	case ses.state.live():
		return nil
	case ses.state == stateDiscarded && ses.row.WokenAt.IsZero():
		return fault.NotFound("session", ses.ID)
	}
	return goneProblem(ses.row)
}

// checkActive returns why the session takes no new work, or nil. The lock is held.
func (ses *session) checkActive() error {
	if ses.state == stateSuspended || ses.state == stateStopping {
		return goneProblem(ses.row)
	}
	return ses.checkLive()
}

// act makes one of the broker's own changes to the session under its lock, unless the session is over. Nobody waits
// for the result, so a failure is logged.
func (ses *session) act(ctx context.Context, change func(*audit.Batch) error) {
	b := ses.service.audit.Begin()
	defer b.Close(ctx)
	ses.mu.Lock()
	defer ses.mu.Unlock()
	if !ses.state.live() {
		return
	}
	if err := change(b); err != nil {
		ses.service.logger.ErrorContext(ctx, "cannot update a session", "session", ses.ID, "error", err)
	}
}

// lastAsker returns on whose behalf the session last worked. The lock is held.
func (ses *session) lastAsker() store.Asker {
	if ses.turn != nil {
		return ses.turn.Asker
	}
	return ses.placement.OpenedBy
}

func (r Ref) gateAsker(a store.Asker) gate.Asker {
	return gate.Asker{Conversation: r.chat.name, Actor: a.Actor, Trigger: a.Trigger}
}
