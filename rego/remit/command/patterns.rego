package remit.command

import data.remit.patterns

deny contains patterns.reason(match.rule, match.line) if {
	some match in _matches
	match.rule[1] == "deny"
}

ask contains patterns.reason(match.rule, match.line) if {
	some match in _matches
	match.rule[1] == "ask"
}

safe contains match.program if {
	some match in _matches
	match.rule[1] == "allow"
	match.line == match.program.line
}

_matches contains {"program": program, "line": line, "rule": rule} if {
	some rules in patterns.commands
	some program in input.programs
	some line in array.concat([program.line], object.get(program, "written", []))
	rule := patterns.last(rules, [line])
	_counts(rule[0], program, line)
}

# What shows no program, such as a bare redirection or text that does not parse, still meets a catch-all.
_matches contains {"line": "(no known program)", "rule": patterns.last(rules, ["?"])} if {
	some rules in patterns.commands
	_unseen
}

_unseen if input.programs == []

_unseen if {
	some unknown in input.unknown
	unknown.kind == "syntax"
}

# A catch-all is for what the agent typed: not for each wrapper, each cd, or each line of a script.
_counts(pattern, _, _) if pattern != "*"

_counts("*", program, line) if {
	line == program.line
	not program.script
	not program.name in {"cd", "pushd", "popd"}
}

_counts("*", program, line) if {
	program.elevated
	line == program.written[0]
}
