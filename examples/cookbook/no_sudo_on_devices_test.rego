package remit.no_sudo_on_devices_test

import data.remit.command

default fired := false

fired if {
	some reason in command.deny
	reason.code == "no_sudo_on_devices"
}

test_no_sudo_on_devices[name] if {
	some name, [request, expected] in {
		"sudo": [{"place": {"kind": "device"}, "programs": [{"name": "apt", "elevated": true}]}, true],
		"without": [{"place": {"kind": "device"}, "programs": [{"name": "apt"}]}, false],
		"in a sandbox": [{"place": {"kind": "sandbox"}, "programs": [{"name": "apt", "elevated": true}]}, false],
	}
	fired == expected with input as request
}
