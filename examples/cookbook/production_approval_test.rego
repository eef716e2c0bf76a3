package remit.production_approval_test

import data.remit.connector

default fired := false

fired if {
	some reason in connector.ask
	reason.code == "production_approval"
}

test_production_approval[name] if {
	some name, [request, expected] in {
		"a write": [{"connector": {"name": "prod-api"}, "http": {"method": "POST"}}, true],
		"a login": [{"connector": {"name": "prod-db"}, "database": {}}, true],
		"a read": [{"connector": {"name": "prod-api"}, "http": {"method": "GET"}}, false],
		"a list": [{"connector": {"name": "prod-k8s"}, "kubernetes": {"verb": "list", "subresource": ""}}, false],
		"a fetch": [{"connector": {"name": "prod-git"}, "git": {"operation": "fetch"}}, false],
		"staging": [{"connector": {"name": "staging-db"}, "database": {}}, false],
	}
	fired == expected with input as request
}
