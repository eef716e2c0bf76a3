package remit.pinned_images_test

import data.remit.placement

default fired := false

fired if {
	some reason in placement.deny
	reason.code == "pinned_images"
}

test_pinned_images[name] if {
	some name, [request, expected] in {
		"a tag": [{"phase": "open", "profile": {"image": "host", "agentImage": "node:24"}}, true],
		"a digest": [{"phase": "open", "profile": {"image": "node@sha256:ab", "agentImage": "host"}}, false],
	}
	fired == expected with input as request
}
