package api

import (
	"context"

	"github.com/remit-exec/remit/client"
)

type jsonBody[T any] struct{ Body T }

type sessionsInput struct {
	Scope        string `query:"scope" maxLength:"256" doc:"This scope and those beneath it."`
	All          bool   `query:"all" doc:"Those that have ended too."`
	Cursor       string `query:"cursor" maxLength:"64"`
	Conversation string `query:"conversation" maxLength:"256" doc:"Only those of the conversations with this name."`
}

type pageInput struct {
	ID     string `path:"id" maxLength:"64"`
	Cursor string `query:"cursor" maxLength:"64"`
}

func (d *router) sessionRoutes() {
	route(d, d.operation("openSession", "POST /v1/sessions", "Open a session, or find a conversation's live one"),
		func(ctx context.Context, c call, in *jsonBody[client.SessionRequest]) (*client.Session, error) {
			return d.Sessions.Open(ctx, c.principal, in.Body)
		})
	largeRoute(d, d.operation("listSessions", "GET /v1/sessions", "List sessions, newest first"),
		func(ctx context.Context, c call, in *sessionsInput) (*client.SessionPage, error) {
			return d.Sessions.List(ctx, c.principal, client.SessionQuery(*in))
		})
	largeRoute(d, d.operation("listExecs", "GET /v1/sessions/{id}/execs",
		"List a session's execs, newest first and without their output"),
		func(ctx context.Context, c call, in *pageInput) (*client.ExecPage, error) {
			return d.Execs.List(ctx, c.principal, in.ID, in.Cursor)
		})
	route(d, d.operation("endSession", "DELETE /v1/sessions/{id}", "End a session, and remove its sandboxes and its disks"),
		func(ctx context.Context, c call, in *idPath) (*client.Session, error) {
			return d.Sessions.End(ctx, c.principal, in.ID, client.EndRequested)
		})
	route(d, d.operation("setSessionTimeout", "POST /v1/sessions/{id}/timeout", "Set when a session ends"),
		func(ctx context.Context, c call, in *idBody[client.TimeoutRequest]) (*client.Session, error) {
			return d.Sessions.SetTimeout(ctx, c.principal, in.ID, in.Body.Timeout)
		})
	route(d, d.operation("pauseSession", "POST /v1/sessions/{id}/pause", "End a session's turn, and stop its processes where they are"),
		func(ctx context.Context, c call, in *idPath) (*client.Session, error) {
			return d.Sessions.Pause(ctx, c.principal, in.ID)
		})
	route(d, d.operation("resumeSession", "POST /v1/sessions/{id}/resume", "Have a paused session run again"),
		func(ctx context.Context, c call, in *idPath) (*client.Session, error) {
			return d.Sessions.Resume(ctx, c.principal, in.ID)
		})
	route(d, d.operation("restartSession", "POST /v1/sessions/{id}/restart",
		"End a session, so that the next turn opens a new one"),
		func(ctx context.Context, c call, in *idPath) (*client.Session, error) {
			return d.Sessions.End(ctx, c.principal, in.ID, client.EndRestarted)
		})

	route(d, d.operation("beginTurn", "POST /v1/turns", "Begin a turn, opening a session if needed"),
		func(ctx context.Context, c call, in *jsonBody[client.TurnRequest]) (*client.Turn, error) {
			return d.Sessions.BeginTurn(ctx, c.principal, in.Body)
		})
	route(d, d.operation("getTurn", "GET /v1/turns/{id}", "Read a turn"),
		func(ctx context.Context, c call, in *idPath) (*client.Turn, error) {
			return d.Sessions.Turn(ctx, c.principal, in.ID)
		})
	route(d, d.operation("endTurn", "POST /v1/turns/{id}/end", "End a turn, leaving its commands running"),
		func(ctx context.Context, c call, in *idPath) (*client.Turn, error) {
			return d.Sessions.EndTurn(ctx, c.principal, in.ID, false)
		})
	route(d, d.operation("cancelTurn", "POST /v1/turns/{id}/cancel", "End a turn and kill its commands"),
		func(ctx context.Context, c call, in *idPath) (*client.Turn, error) {
			return d.Sessions.EndTurn(ctx, c.principal, in.ID, true)
		})
}

// sessionInfoRoutes only read a session, and are served to the agent side too.
func (d *router) sessionInfoRoutes() {
	route(d, d.operation("getSession", "GET /v1/sessions/{id}", "Read a session, or wait for it to start"),
		func(ctx context.Context, c call, in *waitInput) (*client.Session, error) {
			return d.Sessions.Get(ctx, c.principal, in.ID, in.wait())
		})
	route(d, d.operation("getCapabilities", "GET /v1/sessions/{id}/capabilities",
		"Read what a session can do, and its skills"),
		func(ctx context.Context, c call, in *idPath) (*client.Capabilities, error) {
			return d.Files.Capabilities(ctx, c.principal, in.ID)
		})
}
