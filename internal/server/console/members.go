package console

import (
	"cmp"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/scope"
)

func (c *Console) members(v *visit) error { return c.list(v, client.KindMember) }

func bindMember(v *visit) (*form, *client.Member, error) {
	f, m, err := openForm(v, client.KindMember, func(r *client.Resources) []client.Member { return r.Members },
		func(m *client.Member) *client.Ref { return &m.Ref })
	if err != nil {
		return nil, nil, err
	}
	was := m.Role
	m.Role = cmp.Or(m.Role, client.Role(v.Query("role")))
	text(f, "role", &m.Role)
	if was == client.RoleOwner && m.Role != was && v.Own() == string(scope.DirectChat(m.Scope, m.Name)) {
		f.refuse("role", "Have another Owner change your role.", "you could not take the role back")
	}
	text(f, "email", &m.Email)
	return f, m, nil
}

func (*Console) memberForm(v *visit) error {
	f, _, err := bindMember(v)
	if err != nil {
		return err
	}
	return show(v, "member-form", f.title(), f)
}

func (c *Console) saveMember(v *visit) (outcome, error) {
	f, m, err := bindMember(v)
	if err != nil {
		return outcome{}, err
	}
	result, err := save(f, m, link("members", "scope", m.Scope))
	if err != nil {
		return outcome{}, err
	}
	if f.New && !c.canSignIn(*m, nil) {
		result.Message += " They need a token in order to sign in."
		if m.Role == client.RoleOwner {
			result.To = link("token/new", "org", m.Scope, "member", m.Name)
		}
	}
	return result, nil
}

// ownResources is a member's direct chat, with all that they own.
func (c *Console) ownResources(v *visit) (err error) {
	var data struct {
		Scope inForce
		Owned *client.Resources
	}
	if v.Own() == "" {
		return errNoPage()
	}
	data.Scope, err = c.inForce(v, v.Own())
	if err != nil {
		return err
	}
	data.Owned, err = c.Catalog.List(v.ctx(), v.Who, client.Ref{Scope: v.Own()})
	if err != nil {
		return err
	}
	return show(v, "me", "My resources", data)
}
