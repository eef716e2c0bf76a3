package remit.large_uploads_test

import data.remit.egress

default fired := false

fired if {
	some reason in egress.ask
	reason.code == "large_upload"
}

test_large_uploads[name] if {
	some name, [request, expected] in {
		"a large body": [{"destination": {"host": "a"}, "http": {"size": 20000000}}, true],
		"a stream": [{"destination": {"host": "a"}, "http": {"size": -1}}, true],
		"a small body": [{"destination": {"host": "a"}, "http": {"size": 100}}, false],
	}
	fired == expected with input as request
}

test_the_web_is_inspected if egress.inspect with input as {"destination": {"port": 443}}
