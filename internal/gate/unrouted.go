package gate

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/hostport"
	"github.com/remit-exec/remit/internal/gate/dial"
	"github.com/remit-exec/remit/policies"
)

// unroutedHosts warns of each entry of the allowlist that has no effect, because only a route leads to its address.
// No refusal would say so for the loopback, since a connection to a sandbox's own never comes to the gate.
func (s *Session) unroutedHosts(grants []grant) (warnings []client.Warning) {
	entries := slices.Clone(s.profile().Egress.Hosts)
	for _, rule := range s.profile().Egress.Rules {
		if len(rule.Ports) == 0 {
			entries = append(entries, hostport.Endpoint{Host: rule.Host}.String())
		}
		for _, port := range rule.Ports {
			entries = append(entries, hostport.Endpoint{Host: rule.Host, Port: port}.String())
		}
	}
	for _, entry := range entries {
		to, _ := hostport.Parse(entry, 0) // a wildcard fails, and is no address
		address, _ := hostport.Loopback(to.Host)
		if !address.IsValid() {
			address, _ = hostport.Address(to.Host)
		}
		if !address.IsValid() {
			continue
		}
		kind := s.gate.dialer.Kind(address)
		hasRoute := slices.ContainsFunc(s.profile().Routes, func(r policies.Route) bool { return leadsTo(r, address, to.Port) })
		hasConnector := slices.ContainsFunc(grants, func(g grant) bool { return g.Target.Endpoint == to })
		if kind == dial.Public || hasRoute || hasConnector {
			continue
		}
		warnings = append(warnings, client.Warning{
			Code: "route_needed",
			Message: fmt.Sprintf("allowing %s has no effect, as only a route leads to a %s address. %s",
				entry, kind, routeRemedy(to, address)),
		})
	}
	return warnings
}

// leadsTo reports whether a route covers an address at a port. The port 0 stands for any that the route has.
func leadsTo(route policies.Route, address netip.Addr, port int) bool {
	prefix, _ := netip.ParsePrefix(route.CIDR) // a route without one contains nothing
	coversAddress := prefix.Contains(address) || route.Address == address.String()
	if address.IsLoopback() && len(route.Ports) == 0 {
		return false // only the ports that a route names are forwarded into a sandbox
	}
	return coversAddress && (port == 0 || coversPort(route, port))
}

// routeRemedy says what to write so that a sandbox reaches an endpoint, which is at the given address.
func routeRemedy(to hostport.Endpoint, address netip.Addr) string {
	single := netip.PrefixFrom(address, address.BitLen())
	fields := []string{fmt.Sprintf("cidr: %q", single)}
	if to.Host != address.String() {
		fields = []string{"host: " + to.Host, "address: " + address.String()}
	}
	if to.Port != 0 {
		fields = append(fields, fmt.Sprintf("ports: [%d]", to.Port))
	} else if address.IsLoopback() {
		fields = append(fields, "ports: [PORT]")
	}
	return fmt.Sprintf("Give the Profile `routes: [{%s}]` and the Org `privateRanges: [%q]`, "+
		"in a file for `remit apply -f` or `remit run -f`.", strings.Join(fields, ", "), single)
}
