package client

import (
	"context"
	"net/http"
	"net/url"
	"time"
)

// Template is a saved disk that new sessions start from. It never changes, and outlives the session that it was saved
// from.
type Template struct {
	Name      string    `json:"name"`
	Scope     string    `json:"scope" doc:"By default sessions in this scope and beneath it may start from it."`
	SessionID string    `json:"sessionId" doc:"The session that it was saved from."`
	Image     string    `json:"image" doc:"The image that that session had."`
	Bytes     int64     `json:"bytes" doc:"What it counts towards the org's storage."`
	CreatedAt time.Time `json:"createdAt"`
}

// TemplateRequest saves the files of a session's exec side as a template.
type TemplateRequest struct {
	Name      string `json:"name" maxLength:"64"`
	SessionID string `json:"sessionId" maxLength:"64" doc:"It may be running, paused, or ended with its files kept."`
	Scope     string `json:"scope,omitempty" maxLength:"256" doc:"The default is the session's."`
	Replace   bool   `json:"replace,omitempty" doc:"Take the place of the scope's template of that name, if it has one."`
}

// TemplatePage is one page of templates, newest first.
type TemplatePage struct {
	Templates []Template `json:"templates"`
	Next      string     `json:"next,omitempty" doc:"The cursor of the next page."`
}

// SaveTemplate saves a template. A session that is running goes on.
func (c *Client) SaveTemplate(ctx context.Context, req TemplateRequest) (*Template, error) {
	return send[Template](ctx, c, "/v1/templates", req)
}

// Templates returns one page of the templates in a scope, beneath it and above it. cursor is the
// Next of the previous page.
func (c *Client) Templates(ctx context.Context, scope, cursor string) (*TemplatePage, error) {
	query := url.Values{"scope": {scope}, "cursor": {cursor}}
	return call[TemplatePage](ctx, c, request{method: http.MethodGet, path: "/v1/templates", query: query})
}

// DeleteTemplate deletes a template. The sessions that started from it keep their files. The scope may be empty if only
// one has a template of that name.
func (c *Client) DeleteTemplate(ctx context.Context, scope, name string) (*Template, error) {
	query := url.Values{"scope": {scope}}
	return call[Template](ctx, c, request{method: http.MethodDelete, path: pathOf("templates", name), query: query})
}
