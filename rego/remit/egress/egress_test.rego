package remit.egress_test

import data.remit.egress

base := {
	"scope": {"org": "acme"},
	"session": {"side": "exec"},
	"egress": {"level": "none", "hosts": [], "rules": []},
	"routes": [],
	"connectors": [],
	"destination": {"host": "docs.example.com", "port": 443, "addresses": [{"ip": "203.0.113.1", "kind": "public"}]},
}

public := {"egress": {"level": "public"}}

inside := {"destination": {"addresses": [{"ip": "10.20.0.7", "kind": "private"}]}}

by_address := {"destination": {"host": "10.20.0.7"}}

hosts(list) := {"egress": {"level": "allowlist", "hosts": list}}

rule(fields) := {"egress": {"level": "allowlist", "rules": [object.union({"host": "docs.example.com"}, fields)]}}

route(fields) := {"routes": [fields]}

connector(type, owner) := {"connectors": [{"type": type, "scope": owner}]}

request(method, path) := {"http": {"method": method, "path": path}}

decision(changes) := result if {
	result := egress.decision with input as object.union_n(array.concat([base], changes))
}

codes(changes) := {denial.code | some denial in decision(changes).deny}

test_allowed[name] if {
	some name, changes in {
		"level public": [public],
		"a listed host": [hosts(["docs.example.com"])],
		"its port": [hosts(["docs.example.com:443"])],
		"a wildcard": [hosts(["*.example.com"])],
		"a connector at level none": [connector("http", "acme")],
		"the org's connector inside": [connector("http", "acme"), inside],
		"the model from either side": [connector("model", "acme"), {"session": {"side": "agent"}}],
		"an address in a route": [route({"cidr": "10.20.0.0/16"}), inside, by_address],
		"a listed name in a route": [hosts(["docs.example.com"]), route({"cidr": "10.20.0.0/16"}), inside],
		"a route's name": [route({"host": "docs.example.com", "address": "10.20.0.7"}), inside],
		"a route's wildcard": [route({"host": "*.example.com", "cidr": "10.20.0.0/16"}), inside],
		"a listed request": [rule({"methods": ["GET"], "paths": ["/a/*/c"]}), request("GET", "/a/b/c")],
	}
	decision(changes).allow
}

test_refused[name] if {
	some name, [code, changes] in {
		"level none": ["host_not_allowed", []],
		"another host": ["host_not_allowed", [hosts(["example.com", "*.docs.example.com", "*.ample.com"])]],
		"another port": ["host_not_allowed", [hosts(["docs.example.com:80"])]],
		"a name that no route has": ["host_not_allowed", [route({"cidr": "10.20.0.0/16"}), inside]],
		"inside, at level public": ["private_address", [public, inside]],
		"inside, and listed": ["private_address", [hosts(["docs.example.com"]), inside]],
		"a member's connector inside": ["private_address", [connector("http", "acme/@member-1"), inside]],
		"another port of a route": ["private_address", [route({"cidr": "10.20.0.0/16", "ports": [22]}), inside, by_address]],
		"a route's name that leads out": ["private_address", [route({"host": "*.example.com", "cidr": "10.20.0.0/16"})]],
		"the agent side": ["agent_side", [public, connector("http", "acme"), {"session": {"side": "agent"}}]],
		"another method": ["request_not_allowed", [rule({"methods": ["GET"]}), request("PUT", "/")]],
		"a deeper path": ["request_not_allowed", [rule({"paths": ["/a/*"]}), request("GET", "/a/b/c")]],
		"a connector for reading": [
			"request_not_allowed",
			[{"connectors": [{"scope": "acme", "methods": ["GET"]}]}, request("PUT", "/")],
		],
		"a route for reading, at level public": [
			"request_not_allowed",
			[public, route({"cidr": "10.20.0.0/16", "methods": ["GET"]}), inside, request("PUT", "/")],
		],
		"a rule for reading, through any route": [
			"request_not_allowed",
			[rule({"methods": ["GET"]}), route({"cidr": "10.20.0.0/16"}), inside, request("PUT", "/")],
		],
		"a route's name that the proxy would resolve": [
			"host_not_allowed",
			[route({"host": "*.example.com", "cidr": "10.20.0.0/16"}), {"destination": {"addresses": [], "leftToProxy": true}}],
		],
	}
	codes(changes) == {code}
}

test_only_methods_and_paths_need_inspection if {
	decision([rule({"methods": ["GET"]})]).inspect
	not decision([rule({"ports": [443]})]).inspect
	not decision([rule({"methods": ["GET"]}), hosts(["*.example.com"])]).inspect
}

test_a_person_at_hand_is_asked_about_a_host_that_is_not_listed if {
	at_hand := {"askAboutHosts": true}
	asked := decision([at_hand])
	[asked.allow, asked.deny, {question.code | some question in asked.ask}] == [false, set(), {"host_not_listed"}]
	decision([at_hand, {"approved": [question | some question in asked.ask]}]).allow
	not decision([at_hand, {"approved": [{"code": "host_not_listed", "message": "about another host"}]}]).allow
	decision([at_hand, hosts(["docs.example.com"])]).allow
	codes([at_hand, inside]) == {"private_address"}
}
