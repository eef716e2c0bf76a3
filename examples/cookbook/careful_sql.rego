# A person approves SQL that drops something, changes every row, or cannot be read.
package remit.sql

ask contains {"code": "careful_sql", "message": $"this {input.statement.verb} could lose much data"} if _sweeping

_sweeping if input.statement.verb in {"drop", "truncate", "unknown"}

_sweeping if {
	input.statement.verb in {"delete", "update"}
	not input.statement.hasWhere
}
