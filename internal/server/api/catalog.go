package api

import (
	"context"
	"io"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/transport/httplimit"
)

type applyInput struct {
	Source string `query:"source" maxLength:"1024" doc:"What error messages call the file."`
	Dir    string `query:"dir" maxLength:"4096" doc:"Where a secret's relative file or a mount's relative source is, on the broker's host."`
	DryRun bool   `query:"dryRun"`
}

type matchInput struct {
	PageInput
	Kind  client.Kind `query:"kind" enum:"Settings,Org,Member,Profile,Connector,Device,Scope"`
	Name  string      `query:"name" maxLength:"256"`
	Scope string      `query:"scope" maxLength:"256" doc:"This scope and those beneath it."`
}

type deleteInput struct {
	Kind   client.Kind `query:"kind" required:"true" enum:"Org,Member,Profile,Connector,Device,Scope"`
	Name   string      `query:"name" required:"true" maxLength:"256"`
	Scope  string      `query:"scope" maxLength:"256" doc:"The owner of a Member, Profile, Connector or Device."`
	DryRun bool        `query:"dryRun"`
}

type ownedInput struct {
	Name  string `path:"name" maxLength:"64"`
	Scope string `query:"scope" maxLength:"256" doc:"Its owner."`
}

type scopeInput struct {
	Name string `path:"name" maxLength:"256" doc:"With each slash as %2F."`
}

type withinInput struct {
	PageInput
	Scope string `query:"scope" maxLength:"256"`
}

func (d *router) catalogRoutes() {
	upload(d, d.operation("applyResources", "POST /v1/resources",
		"Apply a YAML or JSON file of resources, all or nothing"), "application/yaml", httplimit.SenderStall,
		func(ctx context.Context, c call, in *applyInput, body io.Reader) (*client.Changes, error) {
			data, err := io.ReadAll(io.LimitReader(httplimit.LimitLargeBody(ctx, io.NopCloser(body)), maxBody+1))
			if err != nil {
				return nil, err
			}
			if len(data) > maxBody {
				return nil, fault.WithHint(tooLarge(), "Split the file.")
			}
			return d.Catalog.Apply(ctx, c.principal, data, client.ApplyOptions(*in), nil)
		})
	largeRoute(d, d.operation("listResources", "GET /v1/resources", "List resources"),
		func(ctx context.Context, c call, in *matchInput) (*client.Resources, error) {
			list, err := d.Catalog.List(ctx, c.principal, client.Ref{Kind: in.Kind, Name: in.Name, Scope: in.Scope})
			if err == nil {
				pageOfResources(in.PageInput, list)
			}
			return list, err
		})
	route(d, d.operation("deleteResource", "DELETE /v1/resources", "Delete a resource"),
		func(ctx context.Context, c call, in *deleteInput) (*client.Changes, error) {
			return d.Catalog.Delete(ctx, c.principal, client.Ref{Kind: in.Kind, Name: in.Name, Scope: in.Scope}, in.DryRun, nil)
		})
	route(d, d.operation("describeProfile", "GET /v1/profiles/{name}",
		"Read a profile with its defaults, and who uses it"),
		func(ctx context.Context, c call, in *ownedInput) (*client.ProfileDetail, error) {
			return d.Catalog.DescribeProfile(ctx, c.principal, in.Scope, in.Name)
		})
	route(d, d.operation("describeScope", "GET /v1/scopes/{name}", "Read the profile in force for a scope"),
		func(ctx context.Context, c call, in *scopeInput) (*client.ScopeDetail, error) {
			return d.Catalog.DescribeScope(ctx, c.principal, in.Name)
		})

	route(d, d.operation("createToken", "POST /v1/tokens", "Make a token"),
		func(ctx context.Context, c call, in *jsonBody[client.TokenRequest]) (*client.Token, error) {
			return d.Catalog.CreateToken(ctx, c.principal, in.Body)
		})
	route(d, d.operation("listTokens", "GET /v1/tokens", "List tokens"),
		func(ctx context.Context, c call, in *withinInput) (*client.TokenList, error) {
			list, err := d.Catalog.Tokens(ctx, c.principal, in.Scope)
			if p := (&pager{PageInput: in.PageInput}); err == nil {
				list.Tokens = take(p, list.Tokens, func(t client.Token) string { return t.ID })
				list.Next = p.next
			}
			return list, err
		})
	action(d, d.operation("revokeToken", "DELETE /v1/tokens/{id}", "Revoke a token"),
		func(ctx context.Context, c call, in *idPath) error {
			return d.Catalog.RevokeToken(ctx, c.principal, in.ID)
		})
}
