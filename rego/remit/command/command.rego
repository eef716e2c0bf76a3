# METADATA
# title: Which commands run
# description: |
#   Asked for every exec, with the facts of its parse. What is neither denied, nor asked about, nor
#   known to be safe goes on to the reviewers.
# schemas:
#   - input: schema.command
package remit.command

import data.remit.irreversible
import data.remit.machine
import data.remit.secrets
import data.remit.verdict

# METADATA
# description: Teams add to deny, ask, safe, warn and waive.
# entrypoint: true
decision := object.union(
	verdict.warned(verdict.ruling(deny, ask, waive, input.granted), warn, waive),
	{"safe": _known_safe},
)

# METADATA
# description: The codes of the denials and questions to switch off. None, until a team adds one.
waive contains code if some code in set()

deny contains denial if some denial in secrets.denials(input.files, input.place)

deny contains denial if some denial in machine.denials(input.files, input.place)

deny contains denial if some denial in irreversible.reasons(input, "deny")

deny contains {
	"code": "wrecks_machine",
	"message": "this is a fork bomb",
	"hint": "A function must not start copies of itself without end.",
} if {
	input.place.kind == "device"
	input.forkBomb == true
}

# The emergency brake. No grant lifts it.
deny contains {
	"code": "credential_leak",
	"message": $"this would send {credential} to the network, through {send.program}",
	"hint": "Use a connector, or a program that logs in by itself. Nobody can approve this.",
} if {
	some send in input.sends
	some credential in _credentials(send)
}

_credentials(send) := (variables | files) | {"the whole environment" | send.environment} if {
	variables := {concat("", ["$", name]) |
		some name in send.variables
		_names_credential(name)
		not _proper_use(name, send.hosts)
	}
	files := {file.path | some file in send.files; secrets.secret(file, input.place.home)}
}

_names_credential(name) if {
	words := `(?i:secret|token|passw|passphrase|credential|(api|access|private)_?key)`
	regex.match(concat("|", [words, `(^|_)(KEY|PASS|PAT|JWT|AUTH)$`]), name)
	not regex.match(`(?i)_(file|path|dir|url|uri|endpoint|id|name|type)$|tokens$|tokenizer`, name)
	not regex.match(`(?i)(issue|project|object|cache|sort|public|idempotency)_key$`, name)
	not regex.match(`(?i)(page|next|continuation)_?token$`, name)
}

_names_credential(name) if name in {placeholder.variable | some placeholder in input.placeholders}

# A placeholder is worth nothing elsewhere, so a host that is not known passes too.
_proper_use(name, hosts) if {
	some placeholder in input.placeholders
	placeholder.variable == name
	every host in hosts {
		host == placeholder.host
	}
}

# METADATA
# description: What waits for a person. Teams add to it.
# scope: document
ask contains question if some question in machine.questions(input.files, input.place)

ask contains question if some question in irreversible.reasons(input, "ask")

# METADATA
# description: What is allowed, but recorded as a warning and alerted about. Teams add to it.
warn contains warning if some warning in irreversible.reasons(input, "flag")

# Known safe.

# METADATA
# description: The programs that need no reviewer. Teams add to it.
# scope: document
safe contains program if {
	some program in input.programs
	program.readOnly
}

default _known_safe := false

_known_safe if {
	every program in input.programs {
		program in safe
	}
	not _doubtful
}

_doubtful if {
	some unknown in input.unknown
	unknown.kind in {"syntax", "cutShort", "program"}
}

_doubtful if {
	some program in input.programs
	program.elevated
}

_doubtful if {
	some program in input.programs
	some name in program.env
	regex.match(_changes_what_runs, name)
}

_doubtful if {
	some file in input.files
	file.redirect
	file.action == "write"
	not _log(file.path)
}

_log(path) if {
	strings.any_suffix_match(path, [".log", ".out"])
	strings.any_prefix_match(path, [$"{input.place.workDir}/", "/tmp/"])
}

_log(path) if {
	startswith(path, "/tmp/")
	not strings.any_prefix_match(path, [input.place.workDir, input.place.home])
}

_changes_what_runs := concat("|", [
	`^(LD_|DYLD_|BASH|LESS|XDG_CONFIG|PERL5|PYTHON(HOME|STARTUP))`,
	`^(ENV|IFS|HOME|SHELL|SHELLOPTS|PS4|NODE_OPTIONS|RUBYOPT)$`,
	`^GIT_(CONFIG|DIR|EXTERNAL|SSH|TRACE)|(PATH|PAGER|EDITOR|VISUAL|ASKPASS|_COMMAND)$`,
])
