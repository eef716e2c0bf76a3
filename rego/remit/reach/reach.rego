# METADATA
# title: Comparing what two profiles can reach
package remit.reach

# METADATA
# description: The egress levels, from the narrowest.
levels := {"none": 0, "allowlist": 1, "public": 2}

# METADATA
# description: Each way in which a profile gives more than a bound, in words. Empty if it gives no more.
excess(profile, bound) := union({
	{"run mode sandbox" | bound.runMode == "paired"; profile.runMode != "paired"},
	{$"egress level {profile.egress.level}" | not _level_within(profile.egress, bound.egress)},
	{$"host {host}" | some host in profile.egress.hosts; not _host_within(host, bound.egress)},
	{$"route {json.marshal(route)}" | some route in profile.routes; not route in bound.routes},
	{$"mount {mount.source}" | some mount in profile.mounts; not mount in bound.mounts},
	{$"an OCI runtime other than {bound.ociRuntime}" | not bound.ociRuntime in {"", profile.ociRuntime}},
	{$"a higher {name} limit" | some name, value in profile.limits; value > bound.limits[name]},
	{$"a longer {name} timeout" | some name, value in profile.timeouts; value > bound.timeouts[name]},
})

# METADATA
# description: Whether an image matches one of the patterns, in which * stands for any text.
image_listed(image, patterns) if {
	some pattern in patterns
	glob.match(pattern, null, image)
}

_level_within(egress, bound) if levels[egress.level] <= levels[bound.level]

_host_within(_, bound) if bound.level == "public"

_host_within(host, bound) if host in bound.hosts

_host_within(host, bound) if {
	some pattern in bound.hosts
	startswith(pattern, "*.")
	endswith(host, trim_prefix(pattern, "*"))
}
