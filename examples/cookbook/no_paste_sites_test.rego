package remit.no_paste_sites_test

import data.remit.egress

default fired := false

fired if {
	some reason in egress.deny
	reason.code == "no_paste_sites"
}

test_no_paste_sites[name] if {
	some name, [request, expected] in {
		"the site": [{"destination": {"host": "pastebin.com"}}, true],
		"beneath it": [{"destination": {"host": "a.ngrok-free.app"}}, true],
		"a lookalike": [{"destination": {"host": "mywebhook.site"}}, false],
	}
	fired == expected with input as request
}
