package remit.production_test

import data.remit.placement

codes contains denial.code if some denial in placement.deny

test_production_refuses_sandbox_mode if {
	request := {"scope": {"workspace": "prod"}, "profile": {"runMode": "sandbox"}}
	"production_needs_pairing" in codes with input as request
}

test_production_allows_paired_mode if {
	request := {"scope": {"workspace": "prod"}, "profile": {"runMode": "paired"}}
	not "production_needs_pairing" in codes with input as request
}
