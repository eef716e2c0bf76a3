package gate

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/connector"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/hostport"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/policies"
)

// entitlements are what a session has at one moment. They are never changed, only replaced.
type entitlements struct {
	asker         Asker
	privateRanges []netip.Prefix
	// grants start with those of the narrowest scope.
	grants   []grant
	warnings []client.Warning
	// minute is the time that policy saw. In the next minute the grants are decided again.
	minute time.Time
}

// grantsAt returns the connectors at an endpoint, narrowest first.
func (e *entitlements) grantsAt(to hostport.Endpoint) []grant {
	var found []grant
	for _, g := range e.grants {
		if g.Target.Endpoint == to {
			found = append(found, g)
		}
	}
	return found
}

// current returns a connector as it is now, since its secret or its rules may have changed after a connection opened.
func (e *entitlements) current(g grant) grant {
	if i := slices.IndexFunc(e.grants, g.sameDestination); i >= 0 {
		return e.grants[i]
	}
	return g
}

// entitlements returns what the session has now, and loads that if it must.
func (s *Session) entitlements(ctx context.Context) (*entitlements, error) {
	if ent := s.freshEntitlements(); ent != nil {
		return ent, nil
	}
	s.loading.Lock()
	defer s.loading.Unlock()
	if ent := s.freshEntitlements(); ent != nil {
		return ent, nil
	}
	s.mu.Lock()
	asker := s.asker
	epoch := s.epoch
	s.mu.Unlock()

	ent, err := s.loadEntitlements(ctx, asker)
	if err != nil {
		return nil, err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.epoch != epoch {
		return nil, fault.ErrDatabase
	}
	s.cached = ent
	return ent, nil
}

// freshEntitlements returns the cached entitlements, or nil if they need loading.
func (s *Session) freshEntitlements() *entitlements {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cached == nil || time.Since(s.cached.minute) >= time.Minute {
		return nil
	}
	return s.cached
}

// loadEntitlements asks policy about each connector that the catalog gives the session's scope. It returns once those
// decisions are in the audit log.
func (s *Session) loadEntitlements(ctx context.Context, asker Asker) (*entitlements, error) {
	ent := &entitlements{asker: asker, minute: time.Now().Truncate(time.Minute)}
	reach, err := s.gate.reach(context.WithoutCancel(ctx), s.scope)
	if err != nil {
		return nil, err
	}
	if err := s.loadUploaded(context.WithoutCancel(ctx)); err != nil {
		return nil, err
	}
	ent.privateRanges = reach.PrivateRanges
	offered, err := s.gate.withProtocols(reach.Grants)
	if err != nil {
		return nil, err
	}
	var allowed []connector.Grant
	b := s.gate.audit.Begin()
	for _, g := range offered {
		if s.isClosedToDevice() && g.protocol.Side != client.SideAgent {
			continue // commands on a device use the device's own logins
		}
		if refusal := s.decideGrant(ctx, b, asker, g, reach.Ceiling); refusal != nil {
			ent.warnings = append(ent.warnings, client.Warning{
				Code:    "connector_withheld",
				Message: fmt.Sprintf("policy withholds the connector %s: %s", g.Name, refusal.Detail),
			})
			continue
		}
		allowed = append(allowed, g.Grant)
	}
	if err := b.Commit(ctx, nil); err != nil {
		return nil, err
	}
	// Narrowing comes after policy, so that a connector that is withheld does not hide a wider one.
	narrowest := connector.Narrowest(allowed)
	ent.grants = slices.DeleteFunc(offered, func(g grant) bool {
		return !slices.ContainsFunc(narrowest, func(kept connector.Grant) bool { return kept.Ref == g.Ref })
	})
	ent.warnings = append(ent.warnings, bypassedRules(s.profile(), ent.grants)...)
	ent.warnings = append(ent.warnings, ignoredRoutes(s.profile(), ent.grants)...)
	ent.warnings = append(ent.warnings, s.unroutedHosts(ent.grants)...)
	return ent, nil
}

// decideGrant asks policy whether the session gets a connector, and adds the decision to b.
func (s *Session) decideGrant(
	ctx context.Context, b *audit.Batch, asker Asker, g grant, ceiling *client.Profile,
) *client.Problem {
	side := client.SideExec
	if !s.sideHolds(side, g) {
		side = client.SideAgent
	}
	input := policies.ConnectorInput{
		Phase:     policies.PhaseGrant,
		Scope:     guard.ScopeFacts(s.scope),
		Session:   s.facts(asker, side),
		Connector: guard.ConnectorFacts(g.Grant),
	}
	if membersOwn := g.Scope != s.scope.Org(); membersOwn && ceiling != nil {
		input.Ceiling = &guard.ProfileFacts(ceiling).Egress
	}
	return s.gate.guard.Connector(ctx, b, s.auditEntry(audit.Broker, "grant "+g.Name), input)
}
