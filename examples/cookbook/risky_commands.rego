# A person looks at what publishes, destroys infrastructure or rewrites a remote's history.
package remit.command

ask contains {"code": "risky_commands", "message": $"`{program.line}` cannot be taken back"} if {
	some program in input.programs
	_irreversible(program)
}

_irreversible(program) if {
	actions := {
		"npm": {"publish"}, "pnpm": {"publish"}, "yarn": {"publish"}, "cargo": {"publish"}, "twine": {"upload"},
		"terraform": {"apply", "destroy"},
	}
	some arg in program.args
	arg in actions[program.name]
}

_irreversible(program) if {
	[program.name, program.subcommand] == ["git", "push"]
	some arg in program.args
	regex.match(`^(-[a-z]*[fd]|--(force|delete|mirror)|[+:])`, arg)
}
