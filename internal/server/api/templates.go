package api

import (
	"context"

	"github.com/remit-exec/remit/client"
)

type templatesInput struct {
	Scope  string `query:"scope" maxLength:"256" doc:"This scope, those beneath it and those above it."`
	Cursor string `query:"cursor" maxLength:"64"`
}

type templateInput struct {
	Name  string `path:"name" maxLength:"64"`
	Scope string `query:"scope" maxLength:"256" doc:"Needed only if several scopes have a template of that name."`
}

func (d *router) templateRoutes() {
	route(d, d.operation("saveTemplate", "POST /v1/templates", "Save a session's files as a template"),
		func(ctx context.Context, c call, in *jsonBody[client.TemplateRequest]) (*client.Template, error) {
			return d.Sessions.SaveTemplate(ctx, c.principal, in.Body)
		})
	route(d, d.operation("listTemplates", "GET /v1/templates", "List templates, newest first"),
		func(ctx context.Context, c call, in *templatesInput) (*client.TemplatePage, error) {
			return d.Sessions.Templates(ctx, c.principal, in.Scope, in.Cursor)
		})
	route(d, d.operation("deleteTemplate", "DELETE /v1/templates/{name}", "Delete a template"),
		func(ctx context.Context, c call, in *templateInput) (*client.Template, error) {
			return d.Sessions.DeleteTemplate(ctx, c.principal, in.Scope, in.Name)
		})
}
