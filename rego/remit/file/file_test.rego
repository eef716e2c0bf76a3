package remit.file_test

import data.remit.file

codes(action, path) := {reason.code |
	place := {"kind": "device", "home": "/home/me", "workDir": "/home/me/app"}
	decision := file.decision with input as {"place": place, "files": [{"path": path, "action": action}], "granted": false}
	some reason in (decision.deny | decision.ask)
}

test_a_secret_file_can_only_be_listed[action] if {
	some action, expected in {"read": {"secret_file"}, "remove": {"secret_file"}, "list": set()}
	codes(action, "/home/me/.ssh/work") == expected
}

test_a_pattern_may_spell_a_path_in_three_ways[pattern] if {
	some pattern in {"/home/me/app/go.sum", "~/app/*", "go.su?"}
	codes("write", "/home/me/app/go.sum") == {"pattern_ask"} with data.remit.patterns.edits as {[[pattern, "ask"]]}
	codes("read", "/home/me/app/go.sum") == set() with data.remit.patterns.edits as {[[pattern, "ask"]]}
}

test_a_pattern_for_the_home_allows_nothing_outside_it[path] if {
	some path in {"/etc/hosts", "/home/me-too/notes"}
	codes("read", path) == {"pattern_deny"} with data.remit.patterns.reads as {[["*", "deny"], ["~*", "allow"]]}
}
