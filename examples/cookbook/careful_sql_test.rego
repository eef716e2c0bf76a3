package remit.careful_sql_test

import data.remit.sql

default fired := false

fired if {
	some reason in sql.ask
	reason.code == "careful_sql"
}

test_careful_sql[name] if {
	some name, [request, expected] in {
		"a drop": [{"statement": {"verb": "drop"}}, true],
		"all rows": [{"statement": {"verb": "delete", "hasWhere": false}}, true],
		"some rows": [{"statement": {"verb": "delete", "hasWhere": true}}, false],
		"a query": [{"statement": {"verb": "select", "hasWhere": false}}, false],
	}
	fired == expected with input as request
}
