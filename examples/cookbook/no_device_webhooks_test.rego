package remit.no_device_webhooks_test

import data.remit.placement

default fired := false

fired if {
	some reason in placement.deny
	reason.code == "no_device_webhooks"
}

test_no_device_webhooks[name] if {
	some name, [request, expected] in {
		"a webhook": [{"phase": "turn", "device": {}, "trigger": "webhook"}, true],
		"a message": [{"phase": "turn", "device": {}, "trigger": "message"}, false],
		"in a sandbox": [{"phase": "turn", "trigger": "webhook"}, false],
		"a form": [{"phase": "choose", "device": {}}, false],
	}
	fired == expected with input as request
}
