# METADATA
# title: Which SQL goes to a database
# description: |
#   Asked about each thing that a statement does, on a connector that is read-only, or on every
#   database connector once a team has a rule here. It imports nothing, since a policy that
#   replaces the defaults and lacks this package is given it.
# schemas:
#   - input: schema.sql
package remit.sql

# METADATA
# description: Teams add to deny, ask, warn and waive.
# entrypoint: true
decision := {"allow": count(denials | questions) == 0, "deny": denials, "ask": questions, "warn": _unwaived(warn)} if {
	denials := {denial | some denial in _unwaived(deny); not _lifted(denial)}
	questions := {question | some question in _unwaived(ask); not input.granted}
}

_unwaived(reasons) := {reason | some reason in reasons; not _waived(reason)}

_waived(reason) if reason.code in waive

_lifted(denial) if {
	input.granted
	denial.liftable == true
}

# METADATA
# description: The statements that wait for a person. None, until a team adds one.
ask contains question if some question in set()

# METADATA
# description: What is allowed, but recorded as a warning and alerted about. None, until a team adds one.
warn contains warning if some warning in set()

# METADATA
# description: The codes of the denials to switch off. None, until a team adds one.
waive contains code if some code in set()

deny contains {
	"code": "read_only",
	"message": $"connector {input.connector.name} is read-only, and {_why_no_read}",
	"hint": "Use plain queries and built-in functions, or ask for a connector that may write.",
} if {
	input.connector.readOnly
	not input.statement.readOnly
}

default _why_no_read := "this could not be parsed"

_why_no_read := $"this {input.statement.verb} may write" if input.statement.parsed
