package store

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/ids"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/policies"
)

// Placement is what a session pins when it opens, and again when it wakes.
type Placement struct {
	// DeviceReach is set for a session on a device. Confinement is the device's when the session was placed, or nil.
	DeviceReach *DeviceReach        `json:"deviceReach,omitempty"`
	Confinement *client.Confinement `json:"confinement,omitempty"`

	// Profile has its defaults filled in, and policy's run mode and egress.
	Profile client.Profile `json:"profile"`
	// MemberChosen says that the ceiling for members applies.
	MemberChosen bool             `json:"memberChosen,omitempty"`
	Warnings     []client.Warning `json:"warnings,omitempty"`
	OpenedBy     Asker            `json:"openedBy"`
	Device       *DevicePin       `json:"device,omitempty"`
	// OpenerName is how the audit log names whoever opened the session.
	OpenerName string `json:"openerName,omitempty"`
	// Asked is nil for a session that has no disks: one of an ephemeral broker, or of a release that had none.
	Asked *Asked `json:"asked,omitempty"`
	SDK   SDK    `json:"sdk,omitzero"`
}

// Asked is what a session's opener asked for. It is asked for again at each waking.
type Asked struct {
	Profile    string            `json:"profile,omitempty"`
	Narrow     *client.Narrowing `json:"narrow,omitempty"`
	Persistent *bool             `json:"persistent,omitempty"`
	// From is the session or the template that the session started from, also if its profile chose that.
	From string `json:"from,omitempty"`
	// Recipe is set only in a session that runs its profile's setup. It is a digest of all that the result depends on.
	Recipe string `json:"recipe,omitempty"`
}

// DeviceReach is what a session's profile lets it reach from a device that is confined to the gate.
type DeviceReach struct {
	Egress client.Egress  `json:"egress"`
	Routes []client.Route `json:"routes,omitempty"`
}

// DevicePin identifies a device by its id, so that a later device of the same name does not match.
type DevicePin struct {
	client.Ref
	ID string `json:"id"`
}

// Asker is on whose behalf, and why, work was asked for.
type Asker struct {
	Principal policies.Principal `json:"principal"`
	Actor     string             `json:"actor,omitempty"`
	Trigger   client.Trigger     `json:"trigger"`
}

// Ending says when and why a session or a turn ended, or a session paused. It is zero until then.
type Ending struct {
	At     time.Time
	Reason client.Code
	// Problem is the failure or refusal that ended it, if one did.
	Problem *client.Problem
}

// Ended reports whether there has been an end.
func (e Ending) Ended() bool { return !e.At.IsZero() }

func (e *Ending) fields() []any { return []any{micros{&e.At}, &e.Reason, asJSON(&e.Problem)} }

// RunState says what a session that has not ended has. All but the first are paused.
type RunState string

// The run states.
const (
	Running RunState = "running"
	// Suspended has its sandboxes, in which the processes are stopped where they were.
	Suspended RunState = "suspended"
	// Stopping is giving up its sandboxes.
	Stopping RunState = "stopping"
	// Stopped has only its disks. No broker holds it.
	Stopped RunState = "stopped"
)

// held is the condition that a session is in a broker's memory, or should be.
const held = `ended_at = 0 AND run_state <> 'stopped'`

// Session is a session.
type Session struct {
	ID                  string
	Scope               scope.Scope
	Conversation        string
	Placement           Placement
	CreatedAt, ActiveAt time.Time
	End                 Ending
	// Env is kept only until the end.
	Labels, Env map[string]string
	// Deadline, unless it is zero, replaces the idle time-out.
	Deadline time.Time

	RunState RunState
	// Pause is zero while it is running. WokenAt is zero during its first run.
	Pause   Ending
	WokenAt time.Time
	// DueAt is when a stopped session is next to be looked at, and is zero for any other.
	DueAt time.Time
	// FilesKeptUntil is read from the disks of a session that has ended, and is zero if it has none.
	FilesKeptUntil time.Time
}

// RemovedWithScope is the deadline of a session whose org or member has been deleted.
var RemovedWithScope = time.UnixMicro(1).UTC()

const (
	sessionColumns = `id, scope, conversation, placement, created_at, active_at, labels, env, deadline, run_state, woken_at, due_at,
		paused_at, pause_reason, pause_problem, ended_at, end_reason, problem`
	selectSessions = `SELECT ` + sessionColumns +
		`, (SELECT coalesce(max(delete_at), 0) FROM disks WHERE session_id = sessions.id) FROM sessions`
)

func (s *Session) columns() []any {
	return slices.Concat([]any{
		&s.ID, &s.Scope, &s.Conversation, asJSON(&s.Placement),
		micros{&s.CreatedAt},
		micros{&s.ActiveAt},
		asJSON(&s.Labels), asJSON(&s.Env),
		micros{&s.Deadline},
		&s.RunState,
		micros{&s.WokenAt},
		micros{&s.DueAt},
	}, s.Pause.fields(), s.End.fields())
}

func (s *Session) fields() []any { return append(s.columns(), micros{&s.FilesKeptUntil}) }

// Session returns the session with an id.
func (q Queries) Session(ctx context.Context, id string) (Session, error) {
	return one[Session](ctx, q, selectSessions+` WHERE id = $1`, id)
}

// SessionOf returns a conversation's session that has not ended.
func (q Queries) SessionOf(ctx context.Context, in scope.Scope, conversation string) (Session, error) {
	return one[Session](ctx, q,
		selectSessions+` WHERE scope = $1 AND conversation = $2 AND conversation <> '' AND ended_at = 0`, in, conversation)
}

// LastSessionOf returns a conversation's latest session, even if that has ended.
func (q Queries) LastSessionOf(ctx context.Context, in scope.Scope, conversation string) (Session, error) {
	return one[Session](ctx, q, selectSessions+` WHERE scope = $1 AND conversation = $2 ORDER BY id DESC LIMIT 1`, in, conversation)
}

// LiveSessions returns the sessions that have not ended, the paused ones too.
func (q Queries) LiveSessions(ctx context.Context) ([]Session, error) {
	return many[Session](ctx, q, selectSessions+` WHERE ended_at = 0`)
}

// HeldSessions returns the sessions that have neither ended nor stopped.
func (q Queries) HeldSessions(ctx context.Context) ([]Session, error) {
	return many[Session](ctx, q, selectSessions+` WHERE `+held)
}

// DueSessions returns up to limit stopped sessions that are due by a time.
func (q Queries) DueSessions(ctx context.Context, by time.Time, limit int) ([]Session, error) {
	return many[Session](ctx, q, selectSessions+` WHERE due_at > 0 AND due_at <= $1 ORDER BY due_at LIMIT $2`, micros{&by}, limit)
}

// SessionFilter selects sessions within a scope.
type SessionFilter struct {
	In scope.Scope
	// Conversation, unless it is empty, selects those of the conversations with that name.
	Conversation string
	// Ended includes those that have ended.
	Ended bool
	// Before, unless it is empty, selects those that are older than the one with that id.
	Before string
}

// Sessions returns up to limit sessions, newest first.
func (q Queries) Sessions(ctx context.Context, f SessionFilter, limit int) (Page[Session], error) {
	live := ` AND ended_at = 0`
	if f.Ended {
		live = ``
	}
	return page[Session](ctx, q.listing(f.In.Org()), limit, selectSessions+` WHERE `+q.withinByScope(f.In)+live+` AND id < $2
		AND $3 IN ('', conversation) ORDER BY id DESC LIMIT $4`, f.In, cmp.Or(f.Before, afterAllIDs), f.Conversation)
}

// InsertSession adds a session, which this replica then holds.
func (tx Tx) InsertSession(ctx context.Context, s Session) error {
	s.RunState = Running
	err := tx.exec(ctx, `INSERT INTO sessions (`+sessionColumns+`)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18)`, s.columns()...)
	if err != nil {
		return err
	}
	return tx.leaseSession(ctx, s.ID)
}

// UpdateSession stores a session's placement, its run state and its times. It returns [ErrChanged] if the session has
// ended, or its run state is not was. A session that wakes is then held by this replica, and one that stops has no
// sandboxes.
func (tx Tx) UpdateSession(ctx context.Context, s Session, was RunState) error {
	changed, err := tx.change(ctx, `UPDATE sessions SET paused_at = $1, pause_reason = $2, pause_problem = $3, placement = $4,
		run_state = $5, woken_at = $6, active_at = $7, due_at = $8
		WHERE id = $9 AND run_state = $10 AND ended_at = 0 AND (deadline <> 1 OR run_state <> 'stopped')`,
		append(s.Pause.fields(), asJSON(&s.Placement), s.RunState, micros{&s.WokenAt}, micros{&s.ActiveAt}, micros{&s.DueAt},
			s.ID, was)...)
	switch {
	case err != nil || changed == 0:
		return cmp.Or(err, ErrChanged)
	case s.RunState == Stopped:
		return tx.exec(ctx, `DELETE FROM sandboxes WHERE session_id = $1`, s.ID)
	case was == Stopped:
		return tx.leaseSession(ctx, s.ID)
	}
	return nil
}

// TouchSession records activity in a session, to the second, which spares most commands a page.
func (tx Tx) TouchSession(ctx context.Context, id string, at time.Time) error {
	return tx.later(ctx, `UPDATE sessions SET active_at = $2 WHERE id = $1 AND active_at / 1000000 <> CAST($2 AS BIGINT) / 1000000`, id, micros{&at})
}

// SetSessionDeadline records when a session is to end, unless its scope has been removed.
func (tx Tx) SetSessionDeadline(ctx context.Context, id string, at time.Time) error {
	return tx.exec(ctx, `UPDATE sessions SET deadline = $2 WHERE id = $1 AND deadline <> 1`, id, micros{&at})
}

// ExpireSessions has the live sessions within a scope end under the next broker, should theirs die before it ends them.
func (tx Tx) ExpireSessions(ctx context.Context, in scope.Scope) error {
	return tx.exec(ctx, `UPDATE sessions SET deadline = 1, due_at = CASE run_state WHEN 'stopped' THEN 1 ELSE 0 END
		WHERE ended_at = 0 AND `+within, in)
}

// EndSession records a session's end.
func (tx Tx) EndSession(ctx context.Context, id string, end Ending) error {
	return tx.exec(ctx, `UPDATE sessions SET env = 'null', due_at = 0, ended_at = $1, end_reason = $2, problem = $3 WHERE id = $4`,
		append(end.fields(), id)...)
}

// SetSessionDue records when a stopped session is next to be looked at. It returns [ErrChanged] if the session has been
// woken or ended since it was read.
func (tx Tx) SetSessionDue(ctx context.Context, s Session) error {
	changed, err := tx.change(ctx, `UPDATE sessions SET due_at = $3 WHERE id = $1 AND woken_at = $2 AND run_state = 'stopped'
		AND ended_at = 0`, s.ID, micros{&s.WokenAt}, micros{&s.DueAt})
	if err == nil && changed == 0 {
		return ErrChanged
	}
	return err
}

// EndStoppedSession is [Tx.EndSession] for a session that no broker holds, and fails as [Tx.SetSessionDue] does.
func (tx Tx) EndStoppedSession(ctx context.Context, s Session, end Ending) error {
	if err := tx.SetSessionDue(ctx, s); err != nil {
		return err
	}
	return tx.EndSession(ctx, s.ID, end)
}

// PruneSessions deletes up to limit sessions that ended before a time, with all that belongs to
// them, and returns how many. It leaves those whose disks are still kept.
func (tx Tx) PruneSessions(ctx context.Context, before time.Time, limit int) (int64, error) {
	return tx.change(ctx,
		`DELETE FROM sessions WHERE id IN (SELECT id FROM sessions WHERE ended_at BETWEEN 1 AND $1
		AND NOT EXISTS (SELECT 1 FROM disks WHERE session_id = sessions.id) LIMIT $2)`,
		micros{&before}, limit)
}

// Tally counts an org's held sessions or its unfinished execs, on all replicas. None adds to them until the
// transaction ends, if it counts first too.
func (tx Tx) Tally(ctx context.Context, org string, of ids.Prefix) (int64, error) {
	if err := tx.Exclude(ctx, "quota "+string(of)+" "+org); err != nil {
		return 0, err
	}
	query := `SELECT count(*) FROM sessions WHERE ` + held + ` AND ` + within
	if of == ids.Exec {
		query = `SELECT count(*) FROM execs WHERE ended_at = 0 AND org = $1`
	}
	count, err := one[number](ctx, tx.Queries, query, org)
	return count.N, err
}

// UnfinishedSessions returns the ids of the sessions that are to be held, or that have an exec whose end is not stored.
func (q Queries) UnfinishedSessions(ctx context.Context) ([]string, error) {
	rows, err := many[word](ctx, q,
		`SELECT id FROM sessions WHERE `+held+` UNION SELECT session_id FROM execs WHERE ended_at = 0`)
	return textsOf(rows), err
}

// CountStopped returns how many stopped sessions each scope has.
func (q Queries) CountStopped(ctx context.Context) ([]ScopeCount, error) {
	return many[ScopeCount](ctx, q, `SELECT scope, count(*) FROM sessions WHERE due_at > 0 GROUP BY scope`)
}

// ScopeCount is how many of something a scope has.
type ScopeCount struct {
	Scope scope.Scope
	Count int64
}

func (c *ScopeCount) fields() []any { return []any{&c.Scope, &c.Count} }
