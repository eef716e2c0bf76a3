package remit.verdict_test

import data.remit.verdict

test_no_denial_allows if verdict.of(set(), set()).allow

test_a_waiver_removes_only_its_code if {
	verdict.of({{"code": "a"}, {"code": "b"}}, {"a"}) == {"allow": false, "deny": {{"code": "b"}}}
}

test_a_denial_without_a_code_stands if {
	verdict.of({"no", {"message": "no"}}, {"no"}) == {"allow": false, "deny": {"no", {"message": "no"}}}
}
