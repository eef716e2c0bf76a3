package catalog

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/connector"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/policies"
)

// Seed gives a new broker its settings and its first org. It does nothing the second time, even if
// that org has been deleted.
func (c *Catalog) Seed(ctx context.Context) error {
	done, err := c.edit(ctx)
	if err != nil {
		return err
	}
	defer done()
	if v := c.view(ctx); v.row(settingsRef) != nil || v.err != nil {
		return v.err
	}
	return c.store.Write(ctx, func(tx store.Tx) error {
		for _, row := range []store.Resource{
			encode(settingsRef, client.Settings{Ref: settingsRef, RunModes: new(true)}),
			encode(orgRef(DefaultName), client.Org{Ref: orgRef(DefaultName)}),
			defaultProfile(DefaultName),
		} {
			if err := tx.PutResource(ctx, row); err != nil {
				return err
			}
		}
		return nil
	})
}

func defaultProfile(org string) store.Resource {
	ref := profileRef(scope.Scope(org), DefaultName)
	return encode(ref, client.Profile{Ref: ref})
}

// Terms are what the catalog says about a chat.
type Terms struct {
	// Profile is the one in force, with its defaults filled in.
	Profile  client.Profile
	ChosenAt scope.Scope
	// Device is the one that it chooses, if it is in device mode.
	Device store.DevicePin
	// Ceiling is the one that the Owner has set for members, or nil.
	Ceiling *client.Profile
	// Fallback stands in for it when a session opens: the org's default profile, unless the service
	// administrator made the member's choice.
	Fallback *client.Profile
	// MemberChosen says that the profile is a member's choice, and not the org's default.
	MemberChosen bool
	// InForce names the profile that is, if another was asked for.
	InForce  string
	Images   []string
	RunModes bool
}

// Terms returns the terms of a scope, declared or not, with the profile in force or else with a named one.
func (c *Catalog) Terms(ctx context.Context, s scope.Scope, named string) (Terms, error) {
	v, done := c.steadyView(ctx)
	defer done()
	terms := Terms{Images: append([]string{}, v.org(s.Org()).Images...), RunModes: v.runModes()}
	profile, chosenAt := v.inForce(s)
	if named != "" && profile != nil && named != profile.Name {
		terms.InForce = profile.Name
		profile = v.namedProfile(s, named)
		if profile == nil {
			return Terms{}, cmp.Or(v.err,
				error(fault.WithHint(fault.NotFound("profile", named), "`remit get profiles` lists them.")))
		}
	}
	if s.Kind() == scope.Direct {
		ceiling, set := v.ceiling(s.Org())
		if choice := v.row(scopeRef(s)); set {
			terms.Ceiling = ceiling
		} else if terms.InForce != "" || choice != nil && !choice.ByAdministrator {
			terms.Fallback = ceiling
		}
		terms.MemberChosen = profile != nil && ceiling != nil && profile.Ref != ceiling.Ref
	}
	if ref := v.deviceOf(profile); ref.Name != "" {
		terms.Device = store.DevicePin{Ref: ref, ID: v.device(s, ref).Row.ID}
	}
	switch {
	case v.err != nil:
		return Terms{}, v.err
	case profile == nil:
		return Terms{}, fmt.Errorf("the profile chosen for %s is missing from the store", chosenAt)
	}
	terms.Profile = *profile
	terms.ChosenAt = chosenAt
	return terms, nil
}

// RunModes reports whether run modes are on.
func (c *Catalog) RunModes(ctx context.Context) (bool, error) {
	v := c.view(ctx)
	on := v.runModes()
	return on, v.err
}

// Resolve parses a scope that p named, as [guard.Principal.Resolve] does, and checks that its org exists.
func (c *Catalog) Resolve(ctx context.Context, p guard.Principal, text string) (scope.Scope, error) {
	s, err := p.Resolve(text)
	if err != nil || s == "" {
		return s, err
	}
	v := c.view(ctx)
	v.org(s.Org())
	return s, v.err
}

func (c *Catalog) authorizeRead(ctx context.Context, p guard.Principal, in string, ref client.Ref) (scope.Scope, error) {
	s, err := c.Resolve(ctx, p, in)
	if err != nil {
		return "", err
	}
	return s, c.guard.Authorize(ctx, p, guard.Request{
		Action:   policies.ResourceRead,
		Scope:    s,
		Target:   label(ref),
		Resource: &policies.Resource{Kind: string(ref.Kind), Name: ref.Name},
	})
}

// List returns the resources that match.
func (c *Catalog) List(ctx context.Context, p guard.Principal, match client.Ref) (*client.Resources, error) {
	in, err := c.authorizeRead(ctx, p, match.Scope, match)
	if err != nil {
		return nil, err
	}
	v := c.view(ctx)
	var list *client.Resources
	err = c.store.ListResources(ctx, in.Org(), func(rows []store.Resource) { list = v.decodeMatching(rows, in, match) })
	return list, cmp.Or(err, v.err)
}

func (v *view) decodeMatching(rows []store.Resource, in scope.Scope, match client.Ref) *client.Resources {
	list := &client.Resources{}
	for _, row := range rows {
		if !in.Contains(ownerOf(row.Ref)) || (match.Kind != "" && row.Kind != match.Kind) ||
			(match.Name != "" && row.Name != match.Name) {
			continue
		}
		switch row.Kind {
		case client.KindSettings:
			list.Settings = get[client.Settings](v, settingsRef)
		case client.KindOrg:
			collect(v, &list.Orgs, row)
		case client.KindMember:
			collect(v, &list.Members, row)
		case client.KindProfile:
			collect(v, &list.Profiles, row)
		case client.KindConnector:
			collect(v, &list.Connectors, row)
		case client.KindDevice:
			collect(v, &list.Devices, row)
		case client.KindScope:
			collect(v, &list.Scopes, row)
		}
	}
	if !v.runModes() {
		for i := range list.Profiles {
			list.Profiles[i].RunMode = ""
			list.Profiles[i].Device = ""
		}
	}
	return list
}

func collect[T any](v *view, list *[]T, row store.Resource) {
	if resource, err := decode[T](row); err != nil {
		v.err = err
	} else {
		*list = append(*list, *resource)
	}
}

// DescribeProfile returns the detail of a profile.
func (c *Catalog) DescribeProfile(
	ctx context.Context, p guard.Principal, owner, name string,
) (*client.ProfileDetail, error) {
	in, err := c.authorizeRead(ctx, p, owner, client.Ref{Kind: client.KindProfile, Name: name})
	if err != nil {
		return nil, err
	}
	ref := profileRef(cmp.Or(in, DefaultName), name)
	v, done := c.steadyView(ctx)
	detail, chosen := v.profileDetail(ref)
	done()
	if v.err != nil || detail == nil {
		return nil, cmp.Or(v.err, missing(ref))
	}
	if detail.Device != nil { // policy is asked only now, so that no change waits for it
		detail.Device.DeviceChoice = c.choice(ctx, p, ownerOf(ref), chosen, chosen.Ref)
	}
	return detail, nil
}

// profileDetail returns what the catalog alone says of a profile, or nil, and the device that the profile chooses.
func (v *view) profileDetail(ref client.Ref) (_ *client.ProfileDetail, chosen Device) {
	profile := v.profile(ref)
	if profile == nil {
		return nil, chosen
	}
	if !v.runModes() {
		profile.RunMode = ""
		profile.Device = ""
	}
	users := v.users(ref)
	detail := &client.ProfileDetail{Profile: *profile, UsedBy: users, Default: slices.Contains(users, ownerOf(ref).Org())}
	if deviceRef := v.deviceOf(profile); deviceRef.Name != "" {
		chosen = v.device(ownerOf(ref), deviceRef)
		detail.Device = v.profileDevice(profile, deviceRef, detail.Default)
	}
	return detail, chosen
}

func missing(ref client.Ref) error {
	return fault.New(client.CodeNotFound, "there is no %s", label(ref))
}

// DescribeScope returns the profile in force for a scope, its connectors and its devices.
func (c *Catalog) DescribeScope(ctx context.Context, p guard.Principal, name string) (*client.ScopeDetail, error) {
	s, err := c.authorizeRead(ctx, p, name, scopeRef(scope.Scope(name)))
	if err != nil {
		return nil, err
	}
	terms, err := c.Terms(ctx, s, "")
	if !terms.RunModes {
		terms.Profile.RunMode = ""
		terms.Profile.Device = ""
	}
	detail := &client.ScopeDetail{Name: name, ChosenAt: string(terms.ChosenAt), Profile: terms.Profile}
	v := c.view(ctx)
	for _, grant := range connector.Narrowest(c.grants(v, s)) {
		detail.Connectors = append(detail.Connectors, grant.View())
	}
	for _, d := range v.inScope(s) {
		detail.Devices = append(detail.Devices, c.status(ctx, d))
	}
	v.describeDirectChat(detail, s)
	return detail, cmp.Or(err, v.err)
}

// describeDirectChat adds what only direct chats have.
func (v *view) describeDirectChat(detail *client.ScopeDetail, s scope.Scope) {
	if s.Kind() != scope.Direct && s.Kind() != scope.Members {
		return
	}
	if most, set := v.ceiling(s.Org()); most != nil {
		detail.Ceiling = &client.Ceiling{Egress: most.Egress, Routes: most.Routes, Limits: most.Limits, Timeouts: most.Timeouts}
		detail.CeilingSet = set
		if most.RunMode == client.ModePaired {
			detail.Ceiling.RunMode = most.RunMode
		}
	}
	if s.Kind() == scope.Members {
		return
	}
	if !v.hasMember(s) {
		detail.Warnings = append(detail.Warnings,
			client.Warning{Code: "no_such_member", Message: fmt.Sprintf("%s has no member %s", s.Org(), s.Member())})
	}
	for _, kind := range []client.Kind{client.KindProfile, client.KindConnector, client.KindDevice} {
		for _, own := range v.owned(s, kind) {
			detail.Warnings = append(detail.Warnings, v.namesakeWarnings(own)...)
		}
	}
}
