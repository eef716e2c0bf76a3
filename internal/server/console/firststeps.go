package console

import (
	"slices"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/scope"
)

// firstSteps say how far an org is from its first command.
type firstSteps struct {
	// Org is empty until the administrator has made one, or has given the default org an Owner.
	Org string
	// Owner is empty until it has one.
	Owner             string
	CanSignIn, HasRun bool
}

// Done reports whether nothing is left to do.
func (s *firstSteps) Done() bool { return s.CanSignIn && s.HasRun }

// firstStepsOf returns those of an org, of whose resources found has the members.
func (c *Console) firstStepsOf(v *visit, org string, found *client.Resources) (*firstSteps, error) {
	steps := &firstSteps{Org: org}
	tokens, err := c.Catalog.Tokens(v.ctx(), v.Who, org)
	if err != nil {
		return nil, err
	}
	for _, m := range found.Members {
		if m.Scope == org && m.Role == client.RoleOwner && !steps.CanSignIn {
			steps.Owner = m.Name
			steps.CanSignIn = c.canSignIn(m, tokens.Tokens)
		}
	}
	ran, err := c.Admin.ListAudit(v.ctx(), v.Who, client.AuditQuery{Scope: org, Kind: "exec.started", Limit: 1})
	if err != nil {
		return nil, err
	}
	steps.HasRun = len(ran.Records) > 0
	return steps, nil
}

func (c *Console) canSignIn(m client.Member, tokens []client.Token) bool {
	return (c.Provider != nil && m.Email != "") || slices.ContainsFunc(tokens, func(t client.Token) bool {
		return t.Org == m.Scope && t.Member == m.Name && (t.ExpiresAt == nil || time.Now().Before(*t.ExpiresAt))
	})
}

// addFirstSteps leads the administrator through the broker's first org. With several, each org's own page does that.
func (c *Console) addFirstSteps(v *visit, data *overview) error {
	if !v.IsAdministrator() {
		return nil
	}
	found, err := c.Catalog.List(v.ctx(), v.Who, client.Ref{})
	if err != nil {
		return err
	}
	inUse := slices.DeleteFunc(found.Orgs, func(org client.Org) bool {
		return org.Name == scope.DefaultOrg && !slices.ContainsFunc(found.Members, func(m client.Member) bool { return m.Scope == org.Name })
	})
	switch len(inUse) {
	case 0:
		data.Start = &firstSteps{}
	case 1:
		data.Start, err = c.firstStepsOf(v, inUse[0].Name, found)
	}
	return err
}
