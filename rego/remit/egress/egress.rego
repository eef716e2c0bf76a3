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
# description: Teams add to deny, ask, inspect, warn and waive.
# entrypoint: true
decision := object.union(
	verdict.warned(verdict.ruling(deny, _unanswered, waive, false), warn, waive),
	{"inspect": count([true | inspect]) > 0},
)

_unanswered contains question if {
	some question in ask
	not object.filter(question, {"code", "message"}) in object.get(input, "approved", [])
}

# METADATA
# description: What a person is asked before the connection is made, or with input.http before the request is sent.
ask contains {"code": "host_not_listed", "message": $"{input.destination.host} is not among the allowed hosts"} if {
	_unlisted
	input.askAboutHosts
}

# METADATA
# description: What is allowed, but recorded as a warning and alerted about. None, until a team adds one.
warn contains warning if some warning in set()

# METADATA
# description: The codes of the denials to switch off. None, until a team adds one.
waive contains code if some code in set()

# METADATA
# description: Has the gate terminate TLS, and ask again with input.http for each request.
inspect if {
	some ways in _needs
	every way in ways {
		reach.limited(way)
	}
}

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
	_unlisted
	not input.askAboutHosts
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
	"hint": "The methods and paths are listed in the egress rule, route or connector that leads there.",
} if {
	input.http
	some ways in _needs
	every way in ways {
		not reach.permits(way, input.http)
	}
}

_unlisted if {
	input.session.side == "exec"
	count(_by_name) == 0
	count(_unrouted) == 0
}

_why_not := {
	"none": "the egress level is none",
	"allowlist": "the host is not on the allowlist",
	"public": "",
}

# A request needs one way from each of these sets. Ways only ever add, so a session that is given
# fewer of them never reaches more.
_needs contains _by_name if count(_by_name) > 0

_needs contains ways if {
	some address in input.destination.addresses
	ways := _ways_to(address)
	count(ways) > 0
}

# What allows the destination's name.
_by_name := _outward | {route | not input.destination.leftToProxy; some route in _routes}

# What allows it at any public address.
_outward contains {"level": "public"} if input.egress.level == "public"

_outward contains connector if some connector in input.connectors

_outward contains entry if {
	some entry in reach.entries(input.egress)
	reach.host_matches(entry.host, input.destination.host)
	_covers_port(entry)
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
	count(_ways_to(address)) == 0

	# A name that nothing allows is refused as such.
	true in {address.kind != "public", count(_routes) > 0}
}

# The org's own connector is its own route. A member's is not, or it would lift the ceiling on routes.
_ways_to(address) := union({
	{route | some route in input.routes; _leads_to(route, address)},
	{connector | some connector in input.connectors; connector.scope == input.scope.org},
	{way | address.kind == "public"; some way in _outward},
})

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
