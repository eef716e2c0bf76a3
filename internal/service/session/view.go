package session

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/target"
	"github.com/remit-exec/remit/policies"
)

const pageSize = 200

// Get returns a session, after waiting up to wait for it to start.
func (s *Service) Get(ctx context.Context, p guard.Principal, id string, wait time.Duration) (*client.Session, error) {
	ref, err := s.findAuthorized(ctx, p, id, policies.SessionRead)
	if err != nil {
		return nil, err
	}
	ses, found := s.held(ref.ID)
	if !found {
		return s.viewOf(ctx, ref.ID)
	}
	ses.awaitStart(ctx, wait)
	return ses.view(ctx), nil
}

// List returns one page of sessions.
func (s *Service) List(ctx context.Context, p guard.Principal, q client.SessionQuery) (*client.SessionPage, error) {
	in, err := s.catalog.Resolve(ctx, p, q.Scope)
	if err != nil {
		return nil, err
	}
	if err := s.guard.Authorize(ctx, p, guard.Request{Action: policies.SessionRead, Scope: in}); err != nil {
		return nil, err
	}
	rows, err := s.store.Sessions(ctx, store.SessionFilter{In: in, Conversation: q.Conversation, Ended: q.All, Before: q.Cursor}, pageSize)
	if err != nil {
		return nil, err
	}
	page := &client.SessionPage{Sessions: []client.Session{}}
	for _, row := range rows.Rows {
		view := storedView(row)
		if ses, found := s.held(row.ID); found {
			view = ses.view(ctx)
		}
		page.Sessions = append(page.Sessions, *view)
	}
	if rows.More {
		page.Next = rows.Last().ID
	}
	s.completeViews(ctx, page.Sessions)
	return page, nil
}

func (s *Service) viewOf(ctx context.Context, id string) (*client.Session, error) {
	ses, row, err := s.locate(ctx, id)
	switch {
	case err != nil:
		return nil, err
	case ses != nil:
		return ses.view(ctx), nil
	}
	return storedView(row), nil
}

// storedView returns what a session's row alone can say.
func storedView(row store.Session) *client.Session {
	profile := row.Placement.Profile
	view := &client.Session{
		ID:           row.ID,
		Scope:        string(row.Scope),
		Conversation: row.Conversation,
		State:        client.SessionRunning,
		Profile:      profile.Name,
		RunMode:      profile.RunMode,
		Device:       profile.Device,
		Image:        profile.Image,
		Egress:       client.SessionEgress(profile.Egress),
		Limits:       profile.Limits,
		Warnings:     slices.Clone(row.Placement.Warnings),
		Labels:       row.Labels,
		CreatedAt:    row.CreatedAt,
		Persistent:   profile.Persistent,
		WokenAt:      unlessZero(row.WokenAt),
	}
	showConfinement(view, row.Placement, row.Placement.Confinement)
	if asked := row.Placement.Asked; asked != nil {
		view.From = asked.From
	}
	if row.End.Ended() {
		view.State = client.SessionEnded
		view.EndedAt = &row.End.At
		view.EndReason = row.End.Reason
		view.Error = row.End.Problem
		view.FilesKeptUntil = unlessZero(row.FilesKeptUntil)
		return view
	}
	expiresAt, _ := expiry(row)
	view.ExpiresAt = &expiresAt
	dueAt, _, pauses := pausesAt(row)
	if row.RunState == store.Running {
		if pauses {
			view.PausesAt = &dueAt
		}
		return view
	}
	view.State = client.SessionPaused
	view.PausedAt = &row.Pause.At
	view.PauseReason = row.Pause.Reason
	view.Error = row.Pause.Problem
	if row.RunState == store.Suspended {
		view.ProcessesKeptUntil = &dueAt
	}
	return view
}

func unlessZero(at time.Time) *time.Time {
	if at.IsZero() {
		return nil
	}
	return &at
}

// view returns the session as the API shows it.
func (ses *session) view(ctx context.Context) *client.Session {
	ses.mu.Lock()
	defer ses.mu.Unlock()
	view := storedView(ses.rowAt(store.Now()))
	if !ses.state.live() {
		return view
	}
	if turn, open := ses.openTurn(); open {
		view.TurnID = turn.ID
	}
	showConfinement(view, ses.placement, ses.confinement())
	connectors, warnings := ses.gate.Connectors(ctx)
	view.Connectors = connectors
	view.Warnings = slices.Concat(view.Warnings, warnings, ses.startWarnings)
	if ses.isPersistent() && ses.service.disks.StaysAtSite() {
		view.Warnings = append(view.Warnings, client.Warning{
			Code:    "disk_on_one_replica",
			Message: "the session's files last only as long as one replica's data folder, since the broker has no bucket",
		})
	}

	execSide := ses.execSide.Status()
	view.WaitingFor = execSide.TurnWaitsFor
	if ses.state == stateActive && (execSide.Starting || !isClosed(ses.ready)) {
		view.State = client.SessionStarting
		view.Progress = ses.startProgress
	}
	ses.showSandbox(view, execSide)
	ses.showSandbox(view, ses.agentSide.Status())
	return view
}

// showSandbox adds a side's start and warnings to the view.
func (ses *session) showSandbox(view *client.Session, status target.Status) {
	if status.Starting {
		view.WaitingFor = client.CodeSandboxStarting
		view.Progress = status.Progress
	}
	warnings := slices.Clone(status.Warnings)
	commandsUseGate := ses.execSide.Status().HasSandbox || view.Confinement != nil
	hasWayOut := view.Egress.Level != client.EgressNone || len(ses.Profile.Routes) > 0 || len(view.Connectors) > 0
	if status.Proxied && commandsUseGate && hasWayOut {
		warnings = append(warnings, client.Warning{
			Code:    "no_capture",
			Message: "connections cannot be captured here, so only connectors and programs that honour HTTPS_PROXY get out",
		})
	}
	for _, warning := range warnings {
		if !slices.Contains(view.Warnings, warning) {
			view.Warnings = append(view.Warnings, warning)
		}
	}
}

// awaitStart waits up to wait until the exec side has started and has run its onStart. If the start fails, this also
// waits until the sandbox is gone.
func (ses *session) awaitStart(ctx context.Context, wait time.Duration) {
	if wait <= 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	err := ses.execSide.AwaitStart(ctx)
	if err != nil && !errors.Is(err, fault.Stopping) {
		ses.awaitGone(ctx)
	}
	if err == nil {
		select {
		case <-ses.ready:
		case <-ctx.Done():
		}
	}
}

func (ses *session) awaitGone(ctx context.Context) {
	select {
	case <-ses.gone:
	case <-ctx.Done():
	}
}

// Turn returns a turn.
func (s *Service) Turn(ctx context.Context, p guard.Principal, id string) (*client.Turn, error) {
	ref, err := s.findTurn(ctx, p, id)
	if err != nil {
		return nil, err
	}
	if err := s.guard.Authorize(ctx, p, ref.Request(policies.TurnRead)); err != nil {
		return nil, err
	}
	turn, err := s.store.Turn(ctx, id)
	if err != nil {
		return nil, err
	}
	ses, found := s.held(ref.ID)
	if !found {
		return storedTurnView(turn), nil
	}
	ses.mu.Lock()
	defer ses.mu.Unlock()
	return ses.turnView(turn), nil
}

// Turns returns up to limit of a session's turns before a cursor, newest first.
func (s *Service) Turns(ctx context.Context, p guard.Principal, sessionID, cursor string, limit int) ([]client.Turn, error) {
	ref, err := s.findAuthorized(ctx, p, sessionID, policies.TurnRead)
	if err != nil {
		return nil, err
	}
	rows, err := s.store.Turns(ctx, ref.ID, cursor, limit)
	turns := make([]client.Turn, len(rows))
	for i, row := range rows {
		turns[i] = *storedTurnView(row)
	}
	return turns, err
}

// turnView returns one of the session's turns, with what it waits for. The lock is held.
func (ses *session) turnView(turn store.Turn) *client.Turn {
	view := storedTurnView(turn)
	if current, open := ses.openTurn(); open && current.ID == turn.ID && !turn.End.Ended() {
		view.WaitingFor = ses.execSide.Status().TurnWaitsFor
	}
	return view
}

func storedTurnView(turn store.Turn) *client.Turn {
	view := &client.Turn{
		ID:         turn.ID,
		SessionID:  turn.SessionID,
		NewSession: turn.NewSession,
		State:      client.TurnOpen,
		Implicit:   turn.Implicit,
		Actor:      turn.Asker.Actor,
		Trigger:    turn.Asker.Trigger,
		Intent:     turn.Intent,
		CreatedAt:  turn.CreatedAt,

		Woken:            turn.Waking != store.NotWoken,
		RolledBack:       turn.Waking == store.WokenRolledBack,
		EarlierSessionID: turn.EarlierSessionID,
	}
	if turn.End.Ended() {
		view.State = client.TurnEnded
		view.EndedAt = &turn.End.At
		view.EndReason = turn.End.Reason
		view.Error = turn.End.Problem
	}
	return view
}
