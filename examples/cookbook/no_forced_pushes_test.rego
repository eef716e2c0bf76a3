package remit.no_forced_pushes_test

import data.remit.connector

default fired := false

fired if {
	some reason in connector.deny
	reason.code == "forced_push"
}

test_no_forced_pushes[name] if {
	some name, [request, expected] in {
		"a forced push": [{"git": {"refs": [{"name": "a", "action": "update"}]}}, true],
		"a deletion": [{"git": {"refs": [{"name": "a", "action": "delete"}]}}, true],
		"a fast-forward": [{"git": {"refs": [{"name": "a", "action": "update", "fastForward": true}]}}, false],
		"a new branch": [{"git": {"refs": [{"name": "a", "action": "create"}]}}, false],
	}
	fired == expected with input as request
}
