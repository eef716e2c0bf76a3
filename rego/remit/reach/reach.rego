# METADATA
# title: Comparing what two profiles can reach
package remit.reach

# METADATA
# description: The egress levels, from the narrowest.
levels := {"none": 0, "allowlist": 1, "public": 2}

# METADATA
# description: |
#   Each way in which a profile gives more than a bound, in words. Empty if it gives no more.
#   A device's own network has no level, so no bound on egress applies to it.
excess(profile, bound) := union({
	{"run mode sandbox" | bound.runMode != "sandbox"; profile.runMode == "sandbox"},
	{$"egress level {profile.egress.level}" | levels[profile.egress.level] > levels[bound.egress.level]},
	{$"host {entry.host}" | some entry in entries(profile.egress); not entry_within(entry, bound.egress)},
	{$"route {json.marshal(route)}" | some route in profile.routes; not route in bound.routes},
	{$"mount {mount.source}" | some mount in profile.mounts; not mount in bound.mounts},
	{$"an OCI runtime other than {bound.ociRuntime}" | not bound.ociRuntime in {"", profile.ociRuntime}},
	{"root" | profile.root; not bound.root},
	{$"a higher {name} limit" | some name, value in profile.limits; value > bound.limits[name]},
	{"no upload limit" | bound.limits.upload; not profile.limits.upload},
	{$"a longer {name} timeout" | some name, value in profile.timeouts; value > bound.timeouts[name]},
	{$"a longer {name} timeout" | some name, value in profile.retention; value > bound.retention[name]},
})

# METADATA
# description: Whether a scope is another, or lies beneath it.
scope_within(inner, outer) if startswith($"{inner.name}/", $"{outer.name}/")

# METADATA
# description: Whether an image matches one of the patterns, in which * stands for any text.
image_listed(image, patterns) if {
	some pattern in patterns
	glob.match(pattern, null, image)
}

# METADATA
# description: An egress's hosts and rules, all as rules.
entries(egress) := {_entry(host) | some host in egress.hosts} | {rule | some rule in egress.rules}

# METADATA
# description: Whether a host is the pattern, or lies beneath one such as *.example.org.
# scope: document
host_matches(pattern, host) if host == pattern

host_matches(pattern, host) if {
	startswith(pattern, "*.")
	endswith(host, trim_prefix(pattern, "*"))
}

# METADATA
# description: Whether a rule, a route or a connector is for some requests only.
limited(way) if count(object.keys(way) & {"methods", "paths"}) > 0

# METADATA
# description: Whether a rule, a route or a connector is for a request.
permits(way, request) if {
	request.method in object.get(way, "methods", [request.method])
	some pattern in object.get(way, "paths", ["**"])
	glob.match(pattern, ["/"], request.path)
}

# METADATA
# description: Whether an egress gives all that an entry does.
# scope: document
entry_within(_, bound) if bound.level == "public"

entry_within(entry, bound) if {
	some wider in entries(bound)
	host_matches(wider.host, entry.host)
	every list in object.keys(wider) - {"host"} {
		every item in entry[list] {
			item in wider[list]
		}
	}
}

_entry(text) := {"host": trim(parts[1], "[]"), "ports": [to_number(parts[2])]} if {
	contains(text, ":")
	parts := regex.find_all_string_submatch_n(`^(\[.*\]|[^:]*):(\d+)$`, text, 1)[0]
} else := {"host": text}
