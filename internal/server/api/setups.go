package api

import (
	"context"

	"github.com/remit-exec/remit/client"
)

type setupInput struct {
	Profile string `path:"profile" maxLength:"64"`
	Scope   string `query:"scope" maxLength:"256" doc:"Where the profile's name is looked up. The default is the caller's own scope."`
}

func (d *router) setupRoutes() {
	route(d, d.operation("getSetup", "GET /v1/setups/{profile}", "Read the state of a profile's setup"),
		func(ctx context.Context, c call, in *setupInput) (*client.Setup, error) {
			return d.Sessions.Setup(ctx, c.principal, in.Scope, in.Profile)
		})
	route(d, d.operation("runSetup", "POST /v1/setups/{profile}", "Run a profile's setup again"),
		func(ctx context.Context, c call, in *setupInput) (*client.Setup, error) {
			return d.Sessions.RunSetup(ctx, c.principal, in.Scope, in.Profile)
		})
}
