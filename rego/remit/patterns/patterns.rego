# METADATA
# title: Patterns in the manner of OpenCode
# description: |
#   A team adds lists of [pattern, effect] to commands, reads and edits. A pattern is anchored; * matches
#   anything, ? one character, and a trailing " *" is optional. In a list the last match wins.
package remit.patterns

# METADATA
# description: For each program's line.
commands contains rules if some rules in set()

# METADATA
# description: For the paths that the file API reads.
reads contains rules if some rules in set()

# METADATA
# description: For the paths that it writes or removes.
edits contains rules if some rules in set()

# METADATA
# description: The last rule that matches one of some texts.
last(rules, texts) := matching[count(matching) - 1] if {
	matching := [rule |
		some rule in rules
		some text in texts
		regex.match(_expression(rule[0]), text)
	]
}

# METADATA
# description: What to say of a rule that denies or asks.
reason(rule, text) := {
	"code": $"pattern_{rule[1]}",
	"message": $"`{text}` matches the pattern `{rule[0]}`, which says {rule[1]}",
	"liftable": true,
}

_expression(pattern) := $"(?s)^{regex.replace(wild, ` \.\*$`, "( .*)?")}$" if {
	wild := strings.replace_n({"*": ".*", "?": "."}, regex.replace(pattern, `[.+^${}()|\[\]\\]`, `\$0`))
}
