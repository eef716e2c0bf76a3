package remit.read_only_kubernetes_test

import data.remit.connector

default fired := false

fired if {
	some reason in connector.deny
	reason.code == "read_only_kubernetes"
}

test_read_only_kubernetes[name] if {
	some name, [request, expected] in {
		"list pods": [{"kubernetes": {"verb": "list", "resource": "pods"}}, false],
		"exec": [{"kubernetes": {"verb": "create", "resource": "pods"}}, true],
		"read a secret": [{"kubernetes": {"verb": "get", "resource": "secrets"}}, true],
		"another connector": [{"http": {"method": "POST"}}, false],
	}
	fired == expected with input as request
}
