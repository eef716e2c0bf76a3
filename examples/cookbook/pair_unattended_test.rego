package remit.pair_unattended_test

import data.remit.placement

default fired := false

fired if {
	some reason in placement.narrow
	reason.runMode == "paired"
}

test_pair_unattended[name] if {
	some name, [request, expected] in {
		"a schedule": [{"profile": {"runMode": "sandbox"}, "trigger": "schedule"}, true],
		"a message": [{"profile": {"runMode": "sandbox"}, "trigger": "message"}, false],
		"on a device": [{"profile": {"runMode": "device"}, "trigger": "schedule"}, false],
	}
	fired == expected with input as request
}
