package remit.office_hours_test

import data.remit.placement

default fired := false

fired if {
	some reason in placement.deny
	reason.code == "office_hours"
}

test_office_hours[name] if {
	some name, [request, expected] in {
		"at nine": [{"scope": {"workspace": "prod"}, "phase": "turn", "time": "2026-12-21T08:00:00Z"}, false],
		"at six": [{"scope": {"workspace": "prod"}, "phase": "turn", "time": "2026-12-21T17:00:00Z"}, true],
		"summer": [{"scope": {"workspace": "prod"}, "phase": "open", "time": "2026-07-01T07:00:00Z"}, false],
		"Sunday": [{"scope": {"workspace": "prod"}, "phase": "open", "time": "2026-12-20T10:00:00Z"}, true],
		"under way": [{"scope": {"workspace": "prod"}, "phase": "recheck", "time": "2026-12-20T10:00:00Z"}, false],
	}
	fired == expected with input as request
}
