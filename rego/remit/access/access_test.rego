package remit.access_test

import data.remit.access
import data.remit.reach_test

principals := {
	"administrator": {"kind": "administrator", "org": "", "member": "", "role": ""},
	"platform": {"kind": "platform", "org": "acme", "member": "", "role": ""},
	"agent": {"kind": "agent", "org": "acme", "member": "", "role": ""},
	"owner": {"kind": "member", "org": "acme", "member": "member-1", "role": "owner"},
	"admin": {"kind": "member", "org": "acme", "member": "member-2", "role": "admin"},
	"member": {"kind": "member", "org": "acme", "member": "member-3", "role": "member"},
}

service := {"name": "", "kind": "service", "org": "", "member": ""}

org := {"name": "acme", "kind": "org", "org": "acme", "member": ""}

direct := {"name": "acme/@member-3", "kind": "direct", "org": "acme", "member": "member-3"}

allowed(action, scope, kind) := {name |
	some name, principal in principals
	request := {"principal": principal, "action": action, "scope": scope, "resource": {"kind": kind}}
	access.decision.allow with input as request
}

test_who_may[name] if {
	some name, [action, scope, kind, expected] in {
		"switch run modes": ["resource.write", service, "Settings", set()],
		"reload policy": ["policy.reload", service, "", set()],
		"make an administrator's token": ["token.create", service, "", set()],
		"edit the org": ["resource.write", org, "Org", set()],
		"edit the org's profiles": ["resource.write", org, "Profile", {"owner"}],
		"view the org's profiles": ["resource.read", org, "Profile", {"owner", "admin", "platform"}],
		"edit the org's connectors": ["resource.write", org, "Connector", {"owner"}],
		"view the org's connectors": ["resource.read", org, "Connector", {"owner", "admin"}],
		"edit a member's connectors": ["resource.write", direct, "Connector", {"member"}],
		"view members": ["resource.read", org, "Member", {"owner", "admin"}],
		"edit a member's profiles": ["resource.write", direct, "Profile", {"member"}],
		"delete a member's profiles": ["resource.delete", direct, "Profile", {"member", "owner"}],
		"open a group session": ["session.open", org, "", {"owner", "platform"}],
		"run in a direct chat": ["exec.start", direct, "", {"member", "platform", "agent"}],
		"read a direct chat's files": ["file.read", direct, "", {"member", "platform", "agent"}],
		"end a member's session": ["session.end", direct, "", {"member", "owner", "platform"}],
		"pause a member's session": ["session.pause", direct, "", {"member", "platform"}],
		"fork a member's session": ["session.fork", direct, "", {"member", "platform"}],
		"delete a member's template": ["template.delete", direct, "", {"member", "owner", "platform"}],
		"make a platform token": ["token.create", org, "", {"owner"}],
		"read the org's audit": ["audit.read", org, "", {"owner", "admin"}],
		"read every audit": ["audit.read", service, "", set()],
	}
	allowed(action, scope, kind) == expected | {"administrator"}
}

test_who_saves_a_template_for_the_org[name] if {
	some name, [from, expected] in {
		"from its own session": [org, {"administrator", "owner", "platform"}],
		"from a channel's": [{"name": "acme/eng"}, {"administrator", "owner"}],
	}
	request := {"action": "template.save", "scope": org, "template": {"from": {"scope": from}}}
	expected == {who |
		some who, principal in principals
		asked := object.union(request, {"principal": principal})
		access.decision.allow with input as asked
	}
}

test_no_input_is_refused if {
	not access.decision.allow with input as {}
}

codes(who, scope, resource) := {denial.code |
	base := {"kind": "Profile", "images": ["python:*"], "defaultImage": "host"}
	request := {
		"principal": principals[who], "action": "resource.write",
		"scope": scope, "resource": object.union(base, resource),
	}
	decision := access.decision with input as request
	some denial in decision.deny
}

test_only_the_administrator_widens[name] if {
	some name, [change, code] in {
		"mounts": [{"mounts": [{"source": "/", "target": "/host"}]}, "administrator_only"],
		"runtime": [{"ociRuntime": "other"}, "administrator_only"],
		"root": [{"root": true}, "administrator_only"],
		"image": [{"image": "other:1"}, "image_not_allowed"],
		"agent image": [{"agentImage": "other:1"}, "image_not_allowed"],
	}
	profile := reach_test.changed(change)
	codes("owner", org, {"profile": profile}) == {code}
	codes("owner", org, {"profile": profile, "previous": profile}) == set()
	codes("administrator", org, {"profile": profile}) == set()
}

test_an_owner_may_use_a_listed_image if {
	codes("owner", org, {"profile": reach_test.changed({"image": "python:3"})}) == set()
}

test_a_member_stays_within_the_ceiling[kind] if {
	wide := reach_test.changed({"limits": {"cpus": 2}})
	some kind in {"Profile", "Scope"}
	codes("member", direct, {"kind": kind, "profile": wide, "ceiling": reach_test.profile}) == {"above_ceiling"}
	codes("member", direct, {"kind": kind, "profile": wide, "ceiling": wide}) == set()
}

test_a_member_may_keep_the_ceilings_runtime if {
	profile := reach_test.changed({"ociRuntime": "runsc"})
	codes("member", direct, {"profile": profile, "ceiling": profile}) == set()
}

test_only_an_owner_grants_the_orgs_connectors if {
	granting := {"kind": "Scope", "granting": ["tracker"], "sameProfile": true}
	codes("member", direct, granting) == {"owner_only"}
	codes("owner", direct, granting) == set()
	codes("owner", direct, object.remove(granting, {"sameProfile"})) == {"forbidden"}
}

test_who_approves[device_owner] if {
	some device_owner, expected in {"": {"administrator", "owner"}, "member-3": {"member"}}
	expected == {name |
		some name, principal in principals
		approval := object.union({"kind": "command"}, {"deviceOwner": device_owner | device_owner != ""})
		request := {"principal": principal, "action": "approval.approve", "scope": direct, "approval": approval}
		access.decision.allow with input as request
	}
}

test_who_visits_a_link[name] if {
	visitor := {"kind": "visitor", "org": "acme", "member": "", "role": ""}
	open := {"signIn": false, "createdBy": principals.platform}
	closed := object.union(open, {"signIn": true})
	some name, [principal, scope, link, expected] in {
		"anybody": [visitor, org, open, set()],
		"not signed in": [visitor, org, closed, {"sign_in_required"}],
		"an agent's": [visitor, org, object.union(open, {"createdBy": principals.agent}), {"sign_in_required"}],
		"a member": [principals.member, org, closed, set()],
		"in their own chat": [principals.member, direct, closed, set()],
		"in another's chat": [principals.owner, direct, closed, {"forbidden"}],
	}
	request := {"action": "link.visit", "principal": principal, "scope": scope, "link": link}
	decision := access.decision with input as request
	{denial.code | some denial in decision.deny} == expected
}
