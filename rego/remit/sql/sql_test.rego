package remit.sql_test

import data.remit.sql

_input(read_only, statement) := {
	"connector": {"name": "shop", "readOnly": read_only},
	"statement": statement,
	"granted": false,
}

test_a_read_only_connector_takes_reads if {
	sql.decision.allow with input as _input(true, {"parsed": true, "verb": "select", "readOnly": true})
}

test_a_read_only_connector_takes_nothing_else if {
	every statement in [{"parsed": true, "verb": "drop", "readOnly": false}, {"parsed": false, "readOnly": false}] {
		decision := sql.decision with input as _input(true, statement)
		{denial.code | some denial in decision.deny} == {"read_only"}
	}
}

test_another_connector_takes_anything if {
	sql.decision.allow with input as _input(false, {"parsed": false, "verb": "unknown", "readOnly": false})
}
