package remit.command_test

import data.remit.command

blank := {
	"place": {"kind": "device", "home": "/home/me", "workDir": "/home/me/app"},
	"programs": [], "files": [], "sends": [], "unknown": [], "placeholders": [], "granted": false,
}

decided(facts) := decision if {
	decision := command.decision with input as object.union(blank, facts)
}

codes(facts) := {reason.code | decision := decided(facts); some reason in (decision.deny | decision.ask)}

sent(variable, host) := {
	"sends": [{"program": "curl", "variables": [variable], "hosts": [host], "files": []}],
	"placeholders": [{"variable": "TRACKER", "host": "tracker.example"}],
}

test_the_brake[name] if {
	some name, [variable, host, expected] in {
		"a key": ["API_KEY", "tracker.example", {"credential_leak"}],
		"where a key is": ["TOKEN_FILE", "other.example", set()],
		"a placeholder at home": ["TRACKER", "tracker.example", set()],
		"a placeholder elsewhere": ["TRACKER", "other.example", {"credential_leak"}],
	}
	codes(sent(variable, host)) == expected
	codes(object.union(sent(variable, host), {"granted": true})) == expected
}

test_files[path] if {
	some path, [action, on_device, granted, in_sandbox] in {
		"/home/me/app/.env": ["read", {"secret_file"}, set(), {"secret_file"}],
		"/home/me/app/.env.example": ["read", set(), set(), set()],
		"/home/me/app/prod.env": ["write", {"secret_file"}, set(), set()],
		"/srv/remit/vault.key": ["read", {"remit_secret"}, {"remit_secret"}, {"remit_secret"}],
		"/home/me/notes": ["remove", {"no_snapshot"}, set(), set()],
		"/home/me": ["remove", {"wrecks_machine"}, {"wrecks_machine"}, set()],
		"/dev/sda": ["write", {"wrecks_machine"}, {"wrecks_machine"}, set()],
		"/tmp/x": ["remove", set(), set(), set()],
	}
	files := [{"path": path, "action": action, "recursive": action == "remove"}]
	codes({"files": files}) == on_device
	codes({"files": files, "granted": true}) == granted
	codes({"files": files, "place": {"kind": "sandbox"}}) == in_sandbox
}

ls := {"name": "ls", "line": "ls", "readOnly": true}

test_known_safe[name] if {
	some name, [facts, expected] in {
		"only reads": [{}, true],
		"to a log": [{"files": [{"path": "/home/me/app/a.log", "action": "write", "redirect": true}]}, true],
		"to a file": [{"files": [{"path": "/a.go", "action": "write", "redirect": true}]}, false],
		"a locale": [{"programs": [object.union(ls, {"env": ["LANG"]})]}, true],
		"a preload": [{"programs": [object.union(ls, {"env": ["LD_PRELOAD"]})]}, false],
		"as root": [{"programs": [object.union(ls, {"elevated": true})]}, false],
		"cut short": [{"unknown": [{"kind": "cutShort"}]}, false],
	}
	decided(object.union({"programs": [ls]}, facts)).safe == expected
}

test_the_last_pattern_wins[line] if {
	rules := [["*", "ask"], ["git *", "allow"], ["git push *", "deny"]]
	some line, expected in {"git": set(), "git push": {"pattern_deny"}, "git pushy": set(), "gitk": {"pattern_ask"}}
	codes({"programs": [{"name": "git", "line": line}]}) == expected with data.remit.patterns.commands as {rules}
}

test_a_catch_all_meets_what_does_not_parse if {
	facts := {"programs": [ls], "unknown": [{"kind": "syntax"}]}
	codes(facts) == {"pattern_ask"} with data.remit.patterns.commands as {[["*", "ask"], ["ls", "allow"]]}
}
