package remit.risky_commands_test

import data.remit.command

default fired := false

fired if {
	some reason in command.ask
	reason.code == "risky_commands"
}

test_risky_commands[name] if {
	some name, [request, expected] in {
		"publish": [{"programs": [{"name": "npm", "args": ["publish"]}]}, true],
		"force": [{"programs": [{"name": "git", "subcommand": "push", "args": ["push", "-uf"]}]}, true],
		"a plain push": [{"programs": [{"name": "git", "subcommand": "push", "args": ["push", "-u"]}]}, false],
	}
	fired == expected with input as request
}
