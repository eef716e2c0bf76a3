package api

import (
	"context"

	"github.com/remit-exec/remit/client"
)

type createLinkInput struct {
	ID   string `path:"id" maxLength:"64"`
	Body client.LinkRequest
}

type sessionLinksInput struct {
	ID     string `path:"id" maxLength:"64"`
	Cursor string `query:"cursor" maxLength:"64"`
}

type linksInput struct {
	Scope  string `query:"scope" maxLength:"256" doc:"This scope, and those beneath it."`
	Cursor string `query:"cursor" maxLength:"64"`
}

// createLinkRoute is apart, since an agent side has it too.
func (d *router) createLinkRoute() {
	route(d, d.operation("createLink", "POST /v1/sessions/{id}/links", "Make a URL to a session's port or file"),
		func(ctx context.Context, c call, in *createLinkInput) (*client.Link, error) {
			return d.Links.Create(ctx, c.principal, in.ID, in.Body)
		})
}

func (d *router) linkRoutes() {
	d.createLinkRoute()
	route(d, d.operation("listSessionLinks", "GET /v1/sessions/{id}/links", "List a session's links, newest first"),
		func(ctx context.Context, c call, in *sessionLinksInput) (*client.LinkPage, error) {
			return d.Links.List(ctx, c.principal, client.LinkQuery{SessionID: in.ID, Cursor: in.Cursor})
		})
	route(d, d.operation("listLinks", "GET /v1/links", "List links, newest first"),
		func(ctx context.Context, c call, in *linksInput) (*client.LinkPage, error) {
			return d.Links.List(ctx, c.principal, client.LinkQuery{Scope: in.Scope, Cursor: in.Cursor})
		})
	route(d, d.operation("revokeLink", "DELETE /v1/links/{id}", "Revoke a link, and cut what is open through it"),
		func(ctx context.Context, c call, in *idPath) (*client.Link, error) {
			return d.Links.Revoke(ctx, c.principal, in.ID)
		})
}
