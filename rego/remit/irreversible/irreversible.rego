# METADATA
# title: What cannot be undone
# description: By default such a command runs and is flagged, since a run of questions becomes a blind yes.
package remit.irreversible

# METADATA
# description: The reason about a command that cannot be undone, if its profile has made this choice.
reasons(command, choice) := {reason |
	command.onIrreversible == choice
	count(command.irreversible) > 0
	reason := object.union(_more[choice], {
		"code": "irreversible",
		"message": $"this cannot be undone: {concat(", ", command.irreversible)}",
	})
}

_more := {"flag": {}, "ask": {}, "deny": {"hint": "Leave that to a person.", "liftable": true}}
