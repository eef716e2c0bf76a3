package remit.placement_test

import data.remit.placement
import data.remit.reach_test

request(change) := object.union(
	{
		"phase": "open",
		"scope": {"name": "acme/eng", "org": "acme"},
		"profile": reach_test.profile,
		"configured": reach_test.profile,
		"org": {"images": []},
		"settings": {"runModes": true},
	},
	change,
)

decide(change) := decision if {
	decision := placement.decision with input as request(change)
}

codes(change) := {denial.code | some denial in decide(change).deny}

paired := {"profile": {"runMode": "paired"}, "configured": {"runMode": "paired"}}

allowed := {"allow": true, "deny": set(), "wait": set(), "withheld": set()}

no_egress := {"level": "none", "hosts": [], "rules": []}

test_placement_follows_the_profile if {
	decide(paired) == object.union(allowed, {"runMode": "paired", "egress": reach_test.profile.egress})
}

test_new_sessions_are_sandboxes_while_run_modes_are_off if {
	decision := decide(object.union(paired, {"settings": {"runModes": false}}))
	decision.allow
	decision.runMode == "sandbox"
}

test_a_paired_session_fails_its_next_turn_while_run_modes_are_off if {
	off := {"phase": "turn", "settings": {"runModes": false}}
	codes(object.union(paired, off)) == {"run_mode_disabled"}
	codes(off) == set()
}

test_a_request_only_narrows if {
	codes({"profile": {"runMode": "paired"}}) == set()
	codes({"configured": {"runMode": "paired"}}) == {"wider_than_profile"}
	codes({"profile": {"egress": {"level": "public"}}}) == {"wider_than_profile"}
	codes({"profile": {"image": "other"}}) == {"wider_than_profile"}
}

test_a_profile_is_named_only_where_no_scope_has_grants_of_its_own if {
	codes({"inForce": "builds", "scope": {"kind": "workspace"}}) == {"profile_not_in_force"}
	codes({"inForce": "builds", "scope": {"kind": "org"}}) == set()
}

test_the_ceiling_holds if {
	codes({"ceiling": reach_test.profile}) == set()
	codes({"ceiling": reach_test.changed({"limits": {"pids": 64}})}) == {"above_ceiling"}
}

test_an_orgs_list_of_images_holds if {
	codes({"org": {"images": ["host"]}}) == set()
	codes({"org": {"images": ["python:*"]}}) == {"image_not_allowed"}
}

test_a_team_waives_by_code if {
	decide({"org": {"images": ["python:*"]}}).allow with placement.waive as {"image_not_allowed"}
}

test_a_team_narrows if {
	decision := decide({}) with placement.narrow as {{"runMode": "paired"}, {"egress": "none"}}
	decision == object.union(allowed, {"runMode": "paired", "egress": no_egress})
}

test_a_turn_that_needs_narrowing_is_refused_in_a_wider_session if {
	codes({"phase": "turn"}) == {"session_too_wide"} with placement.narrow as {{"runMode": "paired"}}
	codes({"phase": "turn"}) == {"session_too_wide"} with placement.narrow as {{"egress": "none"}}
	codes(object.union(paired, {"phase": "turn"})) == set() with placement.narrow as {{"runMode": "paired"}}
}

test_narrow_never_widens if {
	decision := decide({}) with placement.narrow as {{"egress": "public"}}
	decision.egress == reach_test.profile.egress
}

test_a_misspelt_narrowing_denies[narrowing] if {
	some narrowing in {{"egress": "nothing"}, {"mode": "paired"}, "paired"}
	codes({}) == {"policy_error"} with placement.narrow as {narrowing}
}

test_where_files_may_come_from[name] if {
	some name, [kind, scope, expected] in {
		"a session of the scope": ["session", "acme/eng", set()],
		"a session of the scope above": ["session", "acme", {"from_other_scope"}],
		"a session beneath": ["session", "acme/eng/deploys", {"from_other_scope"}],
		"a template of the scope": ["template", "acme/eng", set()],
		"a template of the scope above": ["template", "acme", set()],
		"a template beneath": ["template", "acme/eng/deploys", {"from_other_scope"}],
		"a template of a scope whose name begins alike": ["template", "acme/en", {"from_other_scope"}],
	}
	codes({"from": {"kind": kind, "name": "ready", "scope": {"name": scope}}}) == expected
}

test_a_template_has_a_listed_image[name] if {
	other := {"profile": {"image": "python:3"}, "templateImage": true, "principal": {"kind": "platform"}}
	listed := {"org": {"images": ["host", "python:*"]}}
	some name, [change, expected] in {
		"listed": [listed, set()],
		"not listed": [{}, {"wider_than_profile"}],
		"the administrator's": [{"principal": {"kind": "administrator"}}, set()],
		"no template's": [object.union(listed, {"templateImage": false}), {"wider_than_profile"}],
	}
	codes(object.union(other, change)) == expected
}
