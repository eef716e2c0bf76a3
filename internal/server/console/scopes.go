package console

import (
	"slices"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/policies"
)

func (c *Console) scopes(v *visit) error { return c.list(v, client.KindScope) }

// inForce is what a scope's chats get, and what keeps them from working.
type inForce struct {
	*client.ScopeDetail
	Obstacles []client.Obstacle
}

func (c *Console) inForce(v *visit, name string) (shown inForce, err error) {
	in, err := scope.Parse(name)
	if err != nil {
		return shown, fault.Invalid("%v", err)
	}
	shown.ScopeDetail, err = c.Catalog.DescribeScope(v.ctx(), v.Who, name)
	if err == nil && in.Kind() != scope.Members { // which no chat is in
		shown.Obstacles, err = c.Sessions.Obstacles(v.ctx(), v.Who, name)
	}
	return shown, err
}

func (c *Console) scope(v *visit) error {
	shown, err := c.inForce(v, v.Query("name"))
	if err != nil {
		return err
	}
	return show(v, "scope", shown.Name, shown)
}

// MayEditScope reports whether the visitor may change a scope's choice of profile, or at least its grants.
func (v *visit) MayEditScope(name string) bool {
	return v.console.Guard.May(v.ctx(), v.Who, guard.Request{
		Action:   policies.ResourceWrite,
		Scope:    scope.Scope(name),
		Resource: &policies.Resource{Kind: string(client.KindScope), Name: name, SameProfile: true},
	})
}

type scopeForm struct {
	*form
	Scope *client.Scope
	Kind  scope.Kind
	// Grants says that the visitor may give the org's connectors and devices.
	Grants bool

	// These are only for the page: what is in force now, and what there is to choose from.
	Now                  *client.ScopeDetail
	Profiles, Connectors []string
	Devices              []client.DeviceStatus
}

func bindScope(v *visit) (*scopeForm, error) {
	in, err := scope.Parse(v.Query("name"))
	if err != nil {
		return nil, fault.Invalid("%v", err)
	}
	f, s, err := openForm(v, client.KindScope, func(r *client.Resources) []client.Scope { return r.Scopes },
		func(s *client.Scope) *client.Ref { return &s.Ref })
	if err != nil {
		return nil, err
	}
	data := &scopeForm{form: f, Scope: s, Kind: in.Kind(), Grants: v.May(string(policies.ResourceWrite), in.Org(), string(client.KindScope))}
	if in.Kind() == scope.Members {
		yaml(f, "ceiling", &s.Ceiling)
	} else {
		text(f, "profile", &s.Profile)
	}
	if f.typed != nil && data.Grants {
		s.Connectors = f.typed["connectors"]
		s.Devices = f.typed["devices"]
	}
	return data, nil
}

func (c *Console) scopeForm(v *visit) error {
	data, err := bindScope(v)
	if err == nil {
		data.Now, err = c.Catalog.DescribeScope(v.ctx(), v.Who, data.Ref.Name)
	}
	if err == nil {
		err = c.offer(v, scope.Scope(data.Ref.Name), data)
	}
	if err != nil {
		return err
	}
	return show(v, "scope-form", data.title(), data)
}

func (*Console) saveScope(v *visit) (outcome, error) {
	data, err := bindScope(v)
	if err != nil {
		return outcome{}, err
	}
	return save(data.form, data.Scope, link("scope", "name", data.Scope.Name))
}

// offer lists what a scope can choose and be granted: the org's, as far as the visitor sees those, and a direct
// chat's own profiles.
func (c *Console) offer(v *visit, in scope.Scope, data *scopeForm) error {
	within := string(in)
	if v.May(string(policies.ResourceRead), in.Org(), "") {
		within = in.Org()
	}
	found, err := c.Catalog.List(v.ctx(), v.Who, client.Ref{Scope: within})
	if err != nil {
		return err
	}
	data.Profiles = strings.Fields(data.Scope.Profile)
	for _, p := range found.Profiles {
		if p.Scope == in.Org() || p.Scope == string(in) {
			data.Profiles = append(data.Profiles, p.Name)
		}
	}
	data.Profiles = slices.Compact(slices.Sorted(slices.Values(data.Profiles)))
	if !data.Grants {
		return nil
	}
	for _, n := range found.Connectors {
		if n.Scope == in.Org() {
			data.Connectors = append(data.Connectors, n.Name)
		}
	}
	devices, err := c.Catalog.Devices(v.ctx(), v.Who, in.Org())
	if err != nil {
		return err
	}
	data.Devices = slices.DeleteFunc(devices.Devices, func(d client.DeviceStatus) bool { return d.Scope != in.Org() })
	return nil
}
