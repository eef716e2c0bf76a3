package client

import (
	"context"
	"net/http"
	"net/url"
	"time"
)

// Link is a URL to a port or a file of a session's exec side. It has an origin of its own.
type Link struct {
	ID        string    `json:"id"`
	URL       string    `json:"url" doc:"It is a secret: unless signIn is set, whoever has it gets in."`
	SessionID string    `json:"sessionId"`
	Scope     string    `json:"scope"`
	Port      int       `json:"port,omitempty"`
	Path      string    `json:"path,omitempty"`
	AnyPort   bool      `json:"anyPort,omitempty" doc:"It is for E2B's getHost. Its URL has a port's number in the place of PORT."`
	SignIn    bool      `json:"signIn,omitempty" doc:"Visitors must be signed in to the console, as its maker or policy demands."`
	CreatedBy string    `json:"createdBy"`
	CreatedAt time.Time `json:"createdAt"`
	ExpiresAt time.Time `json:"expiresAt"`
}

// LinkRequest makes a link. It has either a port or a path.
type LinkRequest struct {
	Port      int      `json:"port,omitempty" minimum:"0" maximum:"65535" doc:"A port on the exec side's loopback that speaks HTTP."`
	Path      string   `json:"path,omitempty" maxLength:"4096" doc:"A file: absolute, or relative to the work directory."`
	ExpiresIn Duration `json:"expiresIn,omitempty" doc:"Default 24h, at most 30d. A link never outlasts the token that made it."`
	SignIn    bool     `json:"signIn,omitempty" doc:"Admit only those who are signed in to the console."`
}

// LinkQuery selects links: those of one session, or else those in a scope and beneath it.
type LinkQuery struct {
	SessionID, Scope string
	// Cursor is the Next of the previous page.
	Cursor string
}

// LinkPage is one page of links, newest first.
type LinkPage struct {
	Links []Link `json:"links"`
	Next  string `json:"next,omitempty" doc:"The cursor of the next page."`
}

// CreateLink makes a link.
func (c *Client) CreateLink(ctx context.Context, sessionID string, req LinkRequest) (*Link, error) {
	return send[Link](ctx, c, pathOf("sessions", sessionID, "links"), req)
}

// Links returns one page of the links that have not expired, of sessions that have not ended.
func (c *Client) Links(ctx context.Context, q LinkQuery) (*LinkPage, error) {
	r := request{method: http.MethodGet, path: "/v1/links", query: url.Values{"scope": {q.Scope}, "cursor": {q.Cursor}}}
	if q.SessionID != "" {
		r.path = pathOf("sessions", q.SessionID, "links")
		r.query.Del("scope")
	}
	return call[LinkPage](ctx, c, r)
}

// RevokeLink ends a link, and cuts the connections that are open through it.
func (c *Client) RevokeLink(ctx context.Context, id string) (*Link, error) {
	return call[Link](ctx, c, request{method: http.MethodDelete, path: pathOf("links", id)})
}
