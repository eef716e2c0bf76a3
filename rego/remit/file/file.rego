# METADATA
# title: Which files the file API reads and changes
# description: Asked for every call, and for each file in an archive or a diff.
# schemas:
#   - input: schema.file
package remit.file

import data.remit.machine
import data.remit.patterns
import data.remit.secrets
import data.remit.verdict

# METADATA
# description: Teams add to deny, ask, warn and waive.
# entrypoint: true
decision := verdict.warned(verdict.ruling(deny, ask, waive, input.granted), warn, waive)

# METADATA
# description: What is allowed, but recorded as a warning and alerted about. None, until a team adds one.
warn contains warning if some warning in set()

# METADATA
# description: The codes of the denials and questions to switch off. None, until a team adds one.
waive contains code if some code in set()

deny contains denial if some denial in secrets.denials(input.files, input.place)

deny contains denial if some denial in machine.denials(input.files, input.place)

deny contains patterns.reason(match.rule, match.path) if {
	some match in _matches
	match.rule[1] == "deny"
}

ask contains question if some question in machine.questions(input.files, input.place)

ask contains patterns.reason(match.rule, match.path) if {
	some match in _matches
	match.rule[1] == "ask"
}

_lists := {"read": patterns.reads, "write": patterns.edits, "remove": patterns.edits}

_matches contains {"path": file.path, "rule": patterns.last(rules, _spellings(file.path))} if {
	some file in input.files
	some rules in _lists[file.action]
}

_spellings(path) := {path, trim_prefix(path, $"{input.place.workDir}/"), _from_home(path)}

_from_home(path) := $"~{trim_prefix(path, input.place.home)}" if {
	startswith($"{path}/", $"{input.place.home}/")
} else := path
