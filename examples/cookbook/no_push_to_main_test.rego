package remit.no_push_to_main_test

import data.remit.connector

default fired := false

fired if {
	some reason in connector.deny
	reason.code == "no_push_to_main"
}

test_no_push_to_main[name] if {
	some name, [request, expected] in {
		"main among others": [{"git": {"refs": [{"name": "refs/heads/a"}, {"name": "refs/heads/main"}]}}, true],
		"a branch": [{"git": {"refs": [{"name": "refs/heads/main-fix"}]}}, false],
		"a fetch": [{"git": {"refs": []}}, false],
	}
	fired == expected with input as request
}
