package client

import (
	"context"
	"net/http"
	"net/url"
	"time"
)

// SessionState is where a session is in its life. It only moves forward, but for a paused session, which starts or
// runs again.
type SessionState string

// The states of a session.
const (
	SessionStarting SessionState = "starting"
	SessionRunning  SessionState = "running"
	SessionPaused   SessionState = "paused"
	SessionEnded    SessionState = "ended"
)

// OwnSession can replace a session's id in a request from the agent side, and means the caller's own session.
const OwnSession = "self"

// Session is one stretch of work in one conversation.
type Session struct {
	ID           string            `json:"id"`
	Scope        string            `json:"scope"`
	Conversation string            `json:"conversation,omitempty"`
	State        SessionState      `json:"state" enum:"starting,running,paused,ended"`
	WaitingFor   Code              `json:"waitingFor,omitempty"`
	Progress     string            `json:"progress,omitempty" doc:"What a slow start is doing, such as pulling an image."`
	Profile      string            `json:"profile"`
	RunMode      RunMode           `json:"runMode"`
	Device       string            `json:"device,omitempty"`
	Image        string            `json:"image"`
	Egress       SessionEgress     `json:"egress"`
	Confinement  *Confinement      `json:"confinement,omitempty" doc:"That of its device, if the owner has set one."`
	Connectors   []ConnectorGrant  `json:"connectors,omitempty" doc:"Those that policy gives it now."`
	Limits       Limits            `json:"limits"`
	Warnings     []Warning         `json:"warnings,omitempty"`
	Labels       map[string]string `json:"labels,omitempty"`
	TurnID       string            `json:"turnId,omitempty" doc:"The open turn."`
	CreatedAt    time.Time         `json:"createdAt"`
	ExpiresAt    *time.Time        `json:"expiresAt,omitempty" doc:"When it ends if nothing more happens."`
	EndedAt      *time.Time        `json:"endedAt,omitempty"`
	EndReason    Code              `json:"endReason,omitempty"`
	Error        *Problem          `json:"error,omitempty" doc:"The failure that ended or paused it."`

	Persistent         bool       `json:"persistent,omitempty"`
	From               string     `json:"from,omitempty" doc:"The session or the template that it started from."`
	PausesAt           *time.Time `json:"pausesAt,omitempty" doc:"When a persistent session pauses if nothing more happens."`
	PausedAt           *time.Time `json:"pausedAt,omitempty"`
	PauseReason        Code       `json:"pauseReason,omitempty"`
	ProcessesKeptUntil *time.Time `json:"processesKeptUntil,omitempty" doc:"Its processes go on if it is resumed by then."`
	WokenAt            *time.Time `json:"wokenAt,omitempty" doc:"When it was last woken. Its processes from before then are gone."`
	FilesKeptUntil     *time.Time `json:"filesKeptUntil,omitempty" doc:"It has ended, and until then a new session can start from its files."`
}

// SessionEgress says what a session can reach. On a device, a session has that computer's own network.
type SessionEgress struct {
	Level EgressLevel  `json:"level" enum:"none,allowlist,public,unrestricted"`
	Hosts []string     `json:"hosts,omitempty"`
	Rules []EgressRule `json:"rules,omitempty"`
}

// Narrowing asks for less than the profile in force gives. Policy refuses anything wider.
type Narrowing struct {
	RunMode RunMode  `json:"runMode,omitempty" enum:"sandbox,paired,device"`
	Egress  *Egress  `json:"egress,omitempty"`
	Image   string   `json:"image,omitempty"`
	Idle    Duration `json:"idle,omitempty" doc:"Replaces the profile's idle time-out if it is shorter."`
}

// SessionRequest opens a session, or finds the live one of a conversation.
type SessionRequest struct {
	Scope        string            `json:"scope" maxLength:"256"`
	Conversation string            `json:"conversation,omitempty" maxLength:"256"`
	Profile      string            `json:"profile,omitempty" maxLength:"64" doc:"Another than the one in force. By default policy allows that only in an org's own scope and in direct chats."`
	Narrow       *Narrowing        `json:"narrow,omitempty"`
	Labels       map[string]string `json:"labels,omitempty" doc:"The caller's own notes. They are not for secrets."`
	Env          map[string]string `json:"env,omitempty" doc:"Variables for every command on the exec side."`
	Timeout      Duration          `json:"timeout,omitempty" doc:"End it this long after it opens, busy or idle, and at the latest at the profile's maxLife."`
	Wait         *Duration         `json:"wait,omitempty" doc:"How long to wait for the sandbox before answering with state starting. Default 10s, at most 1m."`
	Persistent   *bool             `json:"persistent,omitempty" doc:"Whether it pauses, and does not end, when it is idle or its sandbox dies. By default its profile says."`
	From         string            `json:"from,omitempty" maxLength:"64" doc:"Start with a copy of the files of the session with this id, or of the template with this name."`
}

// Trigger is what started a turn.
type Trigger string

// The triggers.
const (
	TriggerMessage  Trigger = "message"
	TriggerWebhook  Trigger = "webhook"
	TriggerEvent    Trigger = "event"
	TriggerSchedule Trigger = "schedule"
)

// TurnRequest begins a turn, in a new session if the conversation has no live one.
type TurnRequest struct {
	Scope          string  `json:"scope" maxLength:"256"`
	Conversation   string  `json:"conversation" minLength:"1" maxLength:"256"`
	Actor          string  `json:"actor,omitempty" maxLength:"256" doc:"Who sent the message, as the platform names them."`
	Trigger        Trigger `json:"trigger,omitempty" enum:"message,webhook,event,schedule"`
	Intent         string  `json:"intent,omitempty" maxLength:"16384" doc:"What the person asked for."`
	IdempotencyKey string  `json:"idempotencyKey,omitempty" maxLength:"256"`
	Persistent     *bool   `json:"persistent,omitempty" doc:"As for a new session. If it is true, a live session becomes persistent too."`
	From           string  `json:"from,omitempty" maxLength:"64" doc:"As for a new session. A live session must have started from the same."`
	Profile        string  `json:"profile,omitempty" maxLength:"64" doc:"As for a new session. A live session must have the same."`
	// Env is a pointer so that requests can still be compared with ==.
	Env *map[string]string `json:"env,omitempty" doc:"As for a new session. A live session must have the same."`
}

// TurnState says whether a turn is open.
type TurnState string

// The states of a turn.
const (
	TurnOpen  TurnState = "open"
	TurnEnded TurnState = "ended"
)

// Turn is the work done for one message or trigger.
type Turn struct {
	ID         string     `json:"id"`
	SessionID  string     `json:"sessionId"`
	NewSession bool       `json:"newSession"`
	State      TurnState  `json:"state" enum:"open,ended"`
	WaitingFor Code       `json:"waitingFor,omitempty" doc:"Why its device cannot take it yet. Its execs are pending meanwhile."`
	Implicit   bool       `json:"implicit,omitempty" doc:"Opened by an exec that named no turn."`
	Actor      string     `json:"actor,omitempty"`
	Trigger    Trigger    `json:"trigger"`
	Intent     string     `json:"intent,omitempty"`
	CreatedAt  time.Time  `json:"createdAt"`
	EndedAt    *time.Time `json:"endedAt,omitempty"`
	EndReason  Code       `json:"endReason,omitempty"`
	Error      *Problem   `json:"error,omitempty" doc:"The failure or refusal that ended it."`

	Woken            bool   `json:"woken,omitempty" doc:"It is the first turn since its session was woken. Its earlier processes are gone."`
	RolledBack       bool   `json:"rolledBack,omitempty" doc:"With woken: its sandbox was lost, and so is what it wrote after its last save."`
	EarlierSessionID string `json:"earlierSessionId,omitempty" doc:"With newSession: the conversation's earlier session, whose files are still kept."`
}

// SessionQuery selects sessions. They are listed newest first.
type SessionQuery struct {
	// Scope selects the sessions of this scope, and of the scopes beneath it.
	Scope string
	// All includes sessions that have ended.
	All bool
	// Cursor is the Next of the previous page.
	Cursor string
	// Conversation selects the sessions of the conversations with this name.
	Conversation string
}

// SessionPage is one page of sessions.
type SessionPage struct {
	Sessions []Session `json:"sessions"`
	Next     string    `json:"next,omitempty" doc:"The cursor of the next page."`
}

// OpenSession opens a session. If the request's conversation already has a live session, it returns that session.
func (c *Client) OpenSession(ctx context.Context, req SessionRequest) (*Session, error) {
	return send[Session](ctx, c, "/v1/sessions", req)
}

// Session returns a session. If the session is still starting, the broker first waits up to wait for the start to
// finish.
func (c *Client) Session(ctx context.Context, id string, wait time.Duration) (*Session, error) {
	return call[Session](ctx, c, request{method: http.MethodGet, path: pathOf("sessions", id), query: waitQuery(wait)})
}

// Sessions returns one page of sessions.
func (c *Client) Sessions(ctx context.Context, q SessionQuery) (*SessionPage, error) {
	query := url.Values{"scope": {q.Scope}, "all": {flag(q.All)}, "cursor": {q.Cursor}, "conversation": {q.Conversation}}
	return call[SessionPage](ctx, c, request{method: http.MethodGet, path: "/v1/sessions", query: query})
}

// EndSession ends a session with all its processes, and removes its sandboxes and its disks.
func (c *Client) EndSession(ctx context.Context, id string) (*Session, error) {
	return call[Session](ctx, c, request{method: http.MethodDelete, path: pathOf("sessions", id)})
}

// RestartSession ends a session, so that its conversation's next turn opens a new one under the
// profile then in force.
func (c *Client) RestartSession(ctx context.Context, id string) (*Session, error) {
	return call[Session](ctx, c, request{method: http.MethodPost, path: pathOf("sessions", id, "restart")})
}

// PauseSession ends a session's turn, and stops its processes where they are. They go on if the session is resumed
// within its idle time-out. After that only its files remain.
func (c *Client) PauseSession(ctx context.Context, id string) (*Session, error) {
	return call[Session](ctx, c, request{method: http.MethodPost, path: pathOf("sessions", id, "pause")})
}

// ResumeSession has a paused session run again, as any turn, command or file call would. Like [Client.OpenSession], it
// waits a while for the sandbox.
func (c *Client) ResumeSession(ctx context.Context, id string) (*Session, error) {
	return call[Session](ctx, c, request{method: http.MethodPost, path: pathOf("sessions", id, "resume")})
}

// TimeoutRequest sets when a session ends.
type TimeoutRequest struct {
	Timeout Duration `json:"timeout" doc:"From now. It replaces the idle time-out, and the profile's maxLife still holds."`
}

// SetSessionTimeout makes a session end once the timeout has passed, whether the session is busy or idle.
func (c *Client) SetSessionTimeout(ctx context.Context, id string, timeout time.Duration) (*Session, error) {
	return send[Session](ctx, c, pathOf("sessions", id, "timeout"), TimeoutRequest{Duration(timeout)})
}

// BeginTurn begins a turn, and opens a session if the conversation has no live one. It does not wait for the sandbox. A
// session has at most one open turn, so a second fails with [CodeTurnInProgress].
func (c *Client) BeginTurn(ctx context.Context, req TurnRequest) (*Turn, error) {
	return send[Turn](ctx, c, "/v1/turns", req)
}

// Turn returns a turn.
func (c *Client) Turn(ctx context.Context, id string) (*Turn, error) {
	return call[Turn](ctx, c, request{method: http.MethodGet, path: pathOf("turns", id)})
}

// EndTurn ends a turn. Its running commands keep running.
func (c *Client) EndTurn(ctx context.Context, id string) (*Turn, error) {
	return call[Turn](ctx, c, request{method: http.MethodPost, path: pathOf("turns", id, "end")})
}

// CancelTurn ends a turn and kills its commands.
func (c *Client) CancelTurn(ctx context.Context, id string) (*Turn, error) {
	return call[Turn](ctx, c, request{method: http.MethodPost, path: pathOf("turns", id, "cancel")})
}
