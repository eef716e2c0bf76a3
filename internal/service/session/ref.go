package session

import (
	"cmp"
	"context"
	"errors"
	"maps"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/replica"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/policies"
)

// Ref names a session, live or ended, and holds what does not change during one run of it.
type Ref struct {
	ID    string
	Scope scope.Scope
	// Profile is the one that the session pinned. It may have another once it has been woken.
	Profile client.Profile

	service   *Service
	chat      conversation
	placement store.Placement
	env       map[string]string
	// stopped says that the session was paused, and in no broker's memory, when it was found.
	stopped bool
}

func (s *Service) refOf(row store.Session) Ref {
	return Ref{
		ID:        row.ID,
		Scope:     row.Scope,
		Profile:   row.Placement.Profile,
		service:   s,
		chat:      conversation{row.Scope, row.Conversation},
		placement: row.Placement,
		env:       row.Env,
		stopped:   row.RunState == store.Stopped && !row.End.Ended(),
	}
}

// Find returns a session, live or ended, if p may know of it. It authorizes nothing.
func (s *Service) Find(ctx context.Context, p guard.Principal, id string) (Ref, error) {
	if id == client.OwnSession && p.SessionID != "" {
		id = p.SessionID
	}
	var ref Ref
	if ses, found := s.held(id); found {
		ref = ses.Ref
	} else {
		row, err := s.storedRow(ctx, id)
		if err != nil {
			return Ref{}, err
		}
		ref = s.refOf(row)
	}
	if !p.ReachesSession(id, ref.Scope) {
		return Ref{}, fault.NotFound("session", id)
	}
	return ref, nil
}

// CheckNotEnded returns the problem of a session that has ended, or nil. It wakes nothing.
func (r Ref) CheckNotEnded(ctx context.Context) error {
	row, err := r.service.storedRow(ctx, r.ID)
	if err == nil && row.End.Ended() {
		return goneProblem(row)
	}
	return err
}

// findAuthorized is [Service.Find] for a request that only reads, and returns once its decision is in the audit log.
func (s *Service) findAuthorized(ctx context.Context, p guard.Principal, id string, action policies.Action) (Ref, error) {
	ref, err := s.Find(ctx, p, id)
	if err != nil {
		return Ref{}, err
	}
	return ref, s.guard.Authorize(ctx, p, ref.Request(action))
}

// storedRow returns a session's row.
func (s *Service) storedRow(ctx context.Context, id string) (store.Session, error) {
	row, err := s.store.Session(ctx, id)
	if errors.Is(err, store.ErrNotFound) {
		return row, fault.NotFound("session", id)
	}
	return row, err
}

// locate returns a session from memory, or else nil and the row of one that has stopped or ended.
func (s *Service) locate(ctx context.Context, id string) (*session, store.Session, error) {
	// The session may wake between the look in memory and that in the store, so they are made twice.
	for range 2 {
		if ses, found := s.held(id); found {
			return ses, store.Session{}, nil
		}
		row, err := s.storedRow(ctx, id)
		if err != nil || row.End.Ended() || row.RunState == store.Stopped {
			return nil, row, err
		}
	}
	// A request is forwarded to its session's holder before it comes here, so the holder has just changed.
	return nil, store.Session{}, replica.ErrMoving
}

// findLive returns a session from memory, or else the problem that says why it is not there. It wakes none. The session
// may still end before the caller has its lock, so the caller must then ask [session.checkLive].
func (s *Service) findLive(ctx context.Context, id string) (*session, error) {
	ses, row, err := s.locate(ctx, id)
	if ses != nil || err != nil {
		return ses, err
	}
	return nil, goneProblem(row)
}

// goneProblem returns what a request is told by a session that has ended or is paused.
func goneProblem(row store.Session) *client.Problem {
	if !row.End.Ended() {
		return pausedProblem(row)
	}
	switch row.End.Reason {
	case client.CodeSandboxInterrupted, client.CodeSandboxStartFailed, client.CodeDeviceNoLongerSelected,
		client.CodeDiskDamaged, client.CodeDiskUnavailable, client.CodeDiskFull:
		if row.End.Problem != nil {
			return row.End.Problem
		}
	}
	return fault.New(client.CodeSessionEnded, "session %s has ended (%s)", row.ID, row.End.Reason)
}

func pausedProblem(row store.Session) *client.Problem {
	if row.Pause.Problem != nil {
		return row.Pause.Problem
	}
	return fault.New(client.CodeSessionPaused, "session %s is paused (%s)", row.ID, cmp.Or(row.Pause.Reason, client.EndIdle))
}

// Request returns a request about the session.
func (r Ref) Request(action policies.Action) guard.Request {
	return guard.Request{Action: action, Scope: r.Scope, SessionID: r.ID}
}

func (r Ref) entry(kind, by, summary string) audit.Entry {
	return audit.Entry{Kind: kind, Principal: by, Scope: r.Scope, SessionID: r.ID, Conversation: r.chat.name, Summary: summary}
}

func (r Ref) threadOf(asker store.Asker) audit.Thread {
	return audit.Thread{Conversation: r.chat.name, Actor: asker.Actor}
}

// Env returns the variables that each command on the exec side gets. The caller must not change them.
func (r Ref) Env() map[string]string {
	if len(r.Profile.Env)+len(r.placement.SDK.Launch.Env) == 0 {
		return r.env
	}
	env := map[string]string{}
	for _, later := range []map[string]string{r.Profile.Env, r.placement.SDK.Launch.Env, r.env} {
		maps.Copy(env, later)
	}
	return env
}

// Live reports whether the session has not ended.
func (r Ref) Live() bool {
	_, found := r.service.held(r.ID)
	return found || r.stopped
}

// Dirs returns the home and the work directory of the exec side. They are empty for a device that has no link.
func (r Ref) Dirs() (home, workDir string) {
	if pin := r.placement.Device; pin != nil {
		return r.deviceTarget(*pin).Dirs()
	}
	_, workDir = r.service.sandboxes.Dirs()
	return r.sandboxHome(), workDir
}
