# METADATA
# title: What a sandbox may connect to
# description: |
#   Asked for each connection: first with no address, so that a refused name is never looked up,
#   and then with those that would be dialled. Whatever is written here, the gate dials only public
#   addresses and the org's private ranges, and never the broker itself.
# schemas:
#   - input: schema.egress
package remit.egress

import data.remit.reach
import data.remit.verdict

# METADATA
# description: Teams add to deny, inspect and waive.
# entrypoint: true
decision := object.union(verdict.of(deny, waive), {"inspect": count([true | inspect]) > 0})

# METADATA
# description: The codes of the denials to switch off. None, until a team adds one.
waive contains code if some code in set()

# METADATA
# description: Has the gate terminate TLS, and ask again with input.http for each request.
inspect if _ruled

deny contains {
	"code": "agent_side",
	"message": "the agent side reaches only the model service",
	"hint": "Run the command on the exec side, through $SHELL or remit-runner exec.",
} if {
	input.session.side == "agent"
	not "model" in {connector.type | some connector in input.connectors}
}

deny contains {
	"code": "host_not_allowed",
	"message": _why_not[input.egress.level],
	"hint": "Work without it, or ask whoever keeps the profile to add the host to its egress.",
} if {
	input.session.side == "exec"
	not _open
	count(_entries) == 0
	count(_unrouted) == 0
}

deny contains {
	"code": "private_address",
	"message": $"{address.ip} is a {address.kind} address, and no route leads there",
	"hint": "The profile needs a route, within the org's privateRanges.",
} if {
	some address in _unrouted
}

deny contains {
	"code": "request_not_allowed",
	"message": $"no rule for {input.destination.host} allows {input.http.method} {input.http.path}",
	"hint": "The profile's egress rules list the methods and paths.",
} if {
	input.http
	_ruled
	not _request_listed
}

_why_not := {
	"none": "the egress level is none",
	"allowlist": "the host is not on the allowlist",
	"public": "",
}

# What is reachable without being listed.
_open if input.egress.level == "public"

_open if count(input.connectors) > 0

_open if count(_routes) > 0

_entries contains entry if {
	some entry in reach.entries(input.egress)
	reach.host_matches(entry.host, input.destination.host)
	_covers_port(entry)
}

# Only entries with methods or paths lead here. A connector's or a route's host must be named outright.
_ruled if {
	some entry in _entries
	_applies(entry)
	every other in _entries {
		count(object.keys(other) & {"methods", "paths"}) > 0
	}
}

_applies(_) if not _open

_applies(entry) if entry.host == input.destination.host

_request_listed if {
	some entry in _entries
	input.http.method in object.get(entry, "methods", [input.http.method])
	some pattern in object.get(entry, "paths", ["**"])
	glob.match(pattern, ["/"], input.http.path)
}

_covers_port(entry) if input.destination.port in object.get(entry, "ports", [input.destination.port])

# The routes that name the destination, by its host or as a bare address.
_routes contains route if {
	some route in input.routes
	_covers_port(route)
	reach.host_matches(route.host, input.destination.host)
}

_routes contains route if {
	some route in input.routes
	some address in input.destination.addresses
	address.ip == input.destination.host
	_leads_to(route, address)
}

_unrouted contains address if {
	some address in input.destination.addresses
	not _reachable(address)
}

_reachable(address) if {
	some route in input.routes
	_leads_to(route, address)
}

_reachable(address) if {
	address.kind == "public"
	not _only_by_route
}

# The org's own connector is its own route. A member's is not, or it would lift the ceiling on routes.
_reachable(_) if {
	some connector in input.connectors
	connector.scope == input.scope.org
}

# A route's names count only where they resolve within it.
_only_by_route if {
	count(_routes) > 0
	input.egress.level != "public"
	count(input.connectors) + count(_entries) == 0
}

_leads_to(route, address) if {
	_covers_port(route)
	reach.host_matches(object.get(route, "host", input.destination.host), input.destination.host)
	net.cidr_contains(route.cidr, address.ip)
}

_leads_to(route, address) if {
	_covers_port(route)
	route.address == address.ip
	input.destination.host in {route.host, route.address}
}
