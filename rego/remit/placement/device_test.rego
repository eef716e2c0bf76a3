package remit.placement_test

import data.remit.placement
import data.remit.reach_test

laptop := {
	"name": "laptop", "scope": "acme", "state": "enabled", "presence": "online",
	"system": {"os": "darwin", "root": false, "home": "/Users/a"},
	"grantedAt": "acme", "selected": true, "turns": 7, "maxTurns": 8,
}

device_profile := {"runMode": "device", "egress": {"level": "unrestricted", "hosts": []}}

on(device) := {"profile": device_profile, "configured": device_profile, "device": object.union(laptop, device)}

test_a_device_takes_a_turn_whatever_the_ceiling_on_egress if {
	decision := decide(object.union(on({}), {"ceiling": reach_test.profile}))
	[decision.allow, decision.runMode, decision.egress.level, decision.wait] == [true, "device", "unrestricted", set()]
}

test_a_turn_fails_at_once[name] if {
	some name, [code, device] in {
		"disabled": ["device_disabled", {"state": "disabled"}],
		"revoked": ["device_revoked", {"state": "revoked"}],
		"deleted": ["device_not_found", {"state": "missing", "grantedAt": ""}],
		"not granted": ["device_out_of_scope", {"grantedAt": ""}],
		"not chosen": ["device_no_longer_selected", {"selected": false}],
		"windows": ["device_unsupported", {"system": {"os": "windows"}}],
		"root": ["device_unsupported", {"system": {"root": true}}],
		"another home": ["device_unsupported", {"system": {"home": "/homeless/a"}}],
	}
	codes(on(device)) == {code}
}

test_a_turn_waits[name] if {
	some name, [code, device] in {
		"offline": ["device_offline", {"presence": "offline", "turns": 8}],
		"paused": ["device_offline", {"presence": "paused"}],
		"updating": ["device_updating", {"presence": "updating"}],
		"busy": ["device_busy", {"turns": 8}],
	}
	decision := decide(on(device))
	decision.allow
	[wait.code | some wait in decision.wait] == [code]
}

test_choosing_needs_a_grant_only_in_a_direct_chat if {
	choose := object.union(on({"grantedAt": "", "presence": "offline"}), {"phase": "choose"})
	codes(choose) == set()
	codes(object.union(choose, {"scope": {"kind": "direct"}})) == {"device_out_of_scope"}
	codes(json.remove(choose, ["device/system"])) == {"device_not_enrolled"}
}

test_nothing_narrows_a_device_to_a_sandbox if {
	decide(on({})).runMode == "device" with placement.narrow as {{"runMode": "paired"}}
	codes(on({})) == {"egress_not_enforceable"} with placement.narrow as {{"egress": "none"}}
	codes({"configured": device_profile, "profile": {"runMode": "paired"}}) == {"wider_than_profile"}
}

test_only_other_sessions_operate_a_device if {
	terminal := {"capability": "devices.terminal", "device": object.union(laptop, {"selected": false})}
	codes(terminal) == set()
	codes(object.union(on({}), terminal)) == {"not_on_device"}
	codes(object.union(on({}), {"capability": "devices.list"})) == set()
}

test_a_device_that_is_confined_to_the_gate_has_egress_and_connectors if {
	profile := {"runMode": "device", "egress": {"level": "public", "hosts": [], "rules": []}}
	gated := object.union(on({"confinement": {"network": "gate"}}), {"profile": profile, "configured": profile})
	decide(gated).egress.level == "none" with placement.narrow as {{"egress": "none"}}
	codes(object.union(gated, {"capability": "connectors.use"})) == set()
	codes(object.union(gated, {"ceiling": reach_test.profile})) == {"above_ceiling"}
	codes(object.union(on({"confinement": {"network": "own"}}), {"capability": "connectors.use"})) == {"not_on_device"}
}
