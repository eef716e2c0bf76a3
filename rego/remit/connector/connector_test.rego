package remit.connector_test

import data.remit.connector

codes(path, use) := {denial.code |
	decision := connector.decision with input as object.union({"connector": {"name": "c", "path": path}}, use)
	some denial in decision.deny
}

test_a_grant_is_allowed if {
	connector.decision.allow with input as {"phase": "grant", "connector": {"name": "c", "path": "shop"}}
}

test_headers_that_carry_keys[header] if {
	some header in {"authorization", "x-api-key", "cookie", "private-token", "sec-websocket-protocol"}
	codes("", {"headers": [header]}) == set()
}

test_headers_that_servers_keep_or_show[header] if {
	some header in {"user-agent", "content-type", "accept", "referer", "x-forwarded-for", "x-amz-meta-note"}
	codes("", {"headers": ["authorization", header]}) == {"misplaced_placeholder"}
}

test_a_connector_that_names_a_database_is_for_that_one if {
	codes("shop", {"database": {"name": "shop"}}) == set()
	codes("shop", {"database": {"name": "other"}}) == {"other_database"}
	codes("", {"database": {"name": "other"}}) == set()
}

test_only_a_use_waits_for_a_person[phase] if {
	some phase, allowed in {"grant": true, "use": false}
	request := {"phase": phase, "connector": {"name": "c", "path": ""}}
	connector.decision.allow == allowed with input as request with connector.ask as {{"code": "look"}}
}
