package remit.reach_test

import data.remit.reach

profile := {
	"name": "builds", "scope": "acme",
	"runMode": "sandbox", "image": "host", "agentImage": "host", "ociRuntime": "",
	"egress": {"level": "allowlist", "hosts": ["docs.example.com", "*.example.org"], "rules": []},
	"routes": [], "mounts": [],
	"limits": {"cpus": 1, "memory": 1024, "pids": 512, "disk": 4096, "output": 64},
	"timeouts": {"idle": 60, "maxLife": 600, "turnIdle": 30},
}

changed(change) := object.union(profile, change)

test_nothing_in_excess[name] if {
	some name, change in {
		"the same": {},
		"paired": {"runMode": "paired"},
		"no egress": {"egress": {"level": "none", "hosts": []}},
		"under a wildcard": {"egress": {"hosts": ["a.example.org", "*.b.example.org"]}},
		"one port": {"egress": {"hosts": ["docs.example.com:443"]}},
		"one method": {"egress": {"rules": [{"host": "a.example.org", "methods": ["GET"]}]}},
		"lower limits": {"limits": {"cpus": 0.5}},
		"a stronger runtime": {"ociRuntime": "runsc"},
	}
	reach.excess(changed(change), profile) == set()
}

test_excess_is_named[expected] if {
	some expected, change in {
		"egress level public": {"egress": {"level": "public", "hosts": []}},
		"host example.org": {"egress": {"hosts": ["example.org"]}},
		"host notexample.org": {"egress": {"hosts": ["notexample.org"]}},
		"host *.example.com": {"egress": {"hosts": ["*.example.com"]}},
		`route {"cidr":"10.0.0.0/8"}`: {"routes": [{"cidr": "10.0.0.0/8"}]},
		"mount /srv": {"mounts": [{"source": "/srv", "target": "/srv"}]},
		"root": {"root": true},
		"a higher memory limit": {"limits": {"memory": 1025}},
		"a longer maxLife timeout": {"timeouts": {"maxLife": 601}},
	}
	reach.excess(changed(change), profile) == {expected}
}

test_weaker_isolation_is_excess if {
	bound := changed({"runMode": "paired", "ociRuntime": "runsc"})
	reach.excess(profile, bound) == {"run mode sandbox", "an OCI runtime other than runsc"}
}

test_a_rule_bounds_ports_and_methods if {
	ruled := {"host": "a.example.com", "ports": [443], "methods": ["GET"]}
	bound := changed({"egress": {"hosts": [], "rules": [ruled]}})
	reach.excess(bound, bound) == set()
	every wider in [object.remove(ruled, {"methods"}), object.union(ruled, {"ports": [443, 22]})] {
		reach.excess(changed({"egress": {"hosts": [], "rules": [wider]}}), bound) == {"host a.example.com"}
	}
}

test_public_covers_every_host if {
	reach.excess(profile, changed({"egress": {"level": "public", "hosts": []}})) == set()
}

test_image_patterns if {
	reach.image_listed("registry.example.com/team/go:1", ["host", "registry.example.com/*"])
	not reach.image_listed("registry.example.com.evil.example/go", ["registry.example.com/*"])
}
