package gate

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/hostport"
	"github.com/remit-exec/remit/internal/gate/dial"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/policies"
)

// admit settles a connection's addresses, connectors and mode, and authorizes it.
func (c *connection) admit() (release func(), _ *client.Problem) {
	if problem := c.throttle(); problem != nil {
		return nil, problem
	}
	ent, err := c.session.entitlements(c.ctx)
	if err != nil {
		return nil, c.report(fault.From(err))
	}
	if problem := c.resolveAddresses(ent); problem != nil {
		return nil, problem
	}
	c.grants = c.eligibleGrants(ent)
	switch {
	case len(c.grants) > 0:
		c.mode = modeConnector
	case c.evaluateEgress(ent, nil, nil, nil).Inspect:
		c.mode = modeInspect
	default:
		c.mode = modePassThrough
	}
	return c.authorize(hangUpOnDone(c.ctx), c.decideConnection)
}

// decideConnection is the [decideFunc] of the connection as a whole.
func (c *connection) decideConnection(a *authorization, ent *entitlements, b *audit.Batch) *client.Problem {
	if problem := c.checkStillGranted(ent, b, c.grants...); problem != nil {
		return problem
	}
	evaluation := c.evaluateEgress(ent, a, nil, nil)
	if refusal := a.decideEgress(b, evaluation); refusal != nil {
		return refusal
	}
	if evaluation.Inspect && c.mode == modePassThrough {
		return c.recordRefusal(b,
			fault.New(client.CodeProtocolNotAllowed, "policy now inspects this connection; open it again"))
	}
	return nil
}

// resolveAddresses finds the addresses to dial.
func (c *connection) resolveAddresses(ent *entitlements) *client.Problem {
	if address, ok := hostport.Address(c.to.Host); ok {
		c.addresses = []netip.Addr{address}
		return nil
	}
	c.addresses, c.ignoredRoute = routedAddresses(c.session.profile(), ent.grantsAt(c.to), c.to)
	c.routed = len(c.addresses) > 0
	if c.routed {
		return nil
	}
	// A DNS query is itself a message to the outside, so policy is asked about the name first. That decision is
	// recorded only if the connection ends here. Otherwise the decision on the addresses takes its place.
	onName := c.evaluateEgress(ent, nil, nil, nil)
	if onName.asks() {
		if problem := c.askAboutName(); problem != nil {
			return problem
		}
		onName = c.evaluateEgress(ent, nil, nil, nil)
	}
	if !onName.Allow {
		return c.report(c.commit(onName))
	}
	addresses, err := c.gate.dialer.Resolve(c.ctx, c.to.Host)
	if err != nil {
		_ = c.commit(onName) // policy has allowed the name, so there is no refusal
		return c.outage(err)
	}
	c.leftToProxy = len(addresses) == 0
	// A name often has addresses in a family that the org does not use, so one forbidden address does not refuse it.
	// If all are forbidden they stay, for the decision to name.
	c.addresses = slices.DeleteFunc(slices.Clone(addresses), func(a netip.Addr) bool { return c.backstop(ent, a) != nil })
	if len(c.addresses) == 0 {
		c.addresses = addresses
	}
	return nil
}

// askAboutName waits for a person's answer about a destination that has not been looked up.
func (c *connection) askAboutName() *client.Problem {
	release, problem := c.authorize(hangUpOnDone(c.ctx), func(a *authorization, ent *entitlements, b *audit.Batch) *client.Problem {
		return a.decideEgress(b, c.evaluateEgress(ent, a, nil, nil))
	})
	if problem == nil {
		release()
	}
	return problem
}

// eligibleGrants returns the connectors whose secrets this connection could get, narrowest first. A connection speaks
// one protocol: that of the narrowest connector at the time when it was admitted.
func (c *connection) eligibleGrants(ent *entitlements) []grant {
	grants := slices.DeleteFunc(ent.grantsAt(c.to), func(g grant) bool { return !c.session.sideHolds(c.side, g) })
	if len(grants) == 0 {
		return nil
	}
	narrowest := grants[0]
	if c.mode == modeConnector {
		narrowest = c.grants[0]
	}
	return slices.DeleteFunc(grants, func(g grant) bool { return !g.sharesConnectionWith(narrowest) })
}

var denyBroker = &policies.Denial{Code: string(client.CodeBrokerAddress), Message: "that is the broker itself"}

var denyUnconfined = &policies.Denial{
	Code:    string(client.CodeNotSupported),
	Message: "the session's device is not known to be confined to the gate",
}

// backstop returns why an address is forbidden whatever policy says, or nil.
func (c *connection) backstop(ent *entitlements, address netip.Addr) *policies.Denial {
	return c.backstopAt(ent, address, c.to.Port)
}

func (c *connection) backstopAt(ent *entitlements, address netip.Addr, port int) *policies.Denial {
	dialer := c.gate.dialer
	if dialer.IsListener(netip.AddrPortFrom(address, uint16(port))) {
		return denyBroker
	}
	kind := dialer.Kind(address)
	if kind != dial.Public && !dial.Within(ent.privateRanges, address) {
		return &policies.Denial{
			Code:    string(client.CodePrivateAddress),
			Message: fmt.Sprintf("%s is a %s address, outside the privateRanges of %s", address, kind, c.session.scope.Org()),
		}
	}
	return nil
}

// egressEvaluation is an answer of remit.egress that is not in the audit log yet. Nothing may be dialled or sent on
// its strength until it is.
type egressEvaluation struct {
	policies.EgressDecision
	input    policies.EgressInput
	backstop *policies.Denial
	entry    audit.Entry
	add      func(*audit.Batch, audit.Entry) *client.Problem
}

// record adds the decision to b, and returns the refusal if it is one.
func (e egressEvaluation) record(b *audit.Batch) *client.Problem { return e.add(b, e.entry) }

// asks reports whether a person's approval would allow it.
func (e egressEvaluation) asks() bool { return len(e.Deny) == 0 && len(e.Ask) > 0 }

// commit writes an evaluation to the audit log by itself, and returns the refusal if it is one.
func (c *connection) commit(e egressEvaluation) *client.Problem {
	b := c.gate.audit.Begin()
	defer b.Close(c.ctx)
	refusal := e.record(b)
	c.session.limits.charge(b.Size())
	return refusal
}

// evaluateEgress asks policy about the connection or, if request is not nil, about a request on it. using names the
// connectors whose secrets that request would get. a may be nil.
func (c *connection) evaluateEgress(
	ent *entitlements, a *authorization, request *policies.HTTPRequest, using []string,
) egressEvaluation {
	s := c.session
	input := policies.EgressInput{
		Scope:   guard.ScopeFacts(s.scope),
		Session: s.facts(ent.asker, c.side),
		Egress:  s.profile().Egress,
		Routes:  s.profile().Routes,
		HTTP:    request,
		Using:   using,
		Destination: policies.Destination{
			Host:        c.to.Host,
			Port:        c.to.Port,
			Addresses:   []policies.Address{},
			LeftToProxy: c.leftToProxy,
		},
		Connectors:    []policies.Connector{},
		AskAboutHosts: c.gate.askAboutHosts,
		Approved:      c.approvedFor(a),
	}
	var backstop *policies.Denial
	if c.to == c.gate.publicAPI {
		backstop = denyBroker
	}
	if c.side == client.SideExec && input.Egress.Level == string(client.EgressUnrestricted) {
		backstop = denyUnconfined
	}
	for _, address := range c.addresses {
		input.Destination.Addresses = append(input.Destination.Addresses, policies.Address{
			IP:   address.String(),
			Kind: string(c.gate.dialer.Kind(address)),
		})
		if backstop == nil {
			backstop = c.backstop(ent, address)
		}
	}
	for _, g := range ent.grantsAt(c.to) {
		input.Connectors = append(input.Connectors, guard.ConnectorFacts(g.Grant))
	}
	summary := c.to.String()
	if request != nil {
		summary = fmt.Sprintf("%s %s%s", request.Method, c.to, plain.Cut(request.Path, 200))
	}
	decision, add := c.gate.guard.Egress(c.ctx, input, backstop)
	return egressEvaluation{decision, input, backstop, c.auditEntry(summary), add}
}
