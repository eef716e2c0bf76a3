package remit.placement

# Which device may be chosen.

# METADATA
# description: Why a device cannot be chosen for a profile. At the phase choose, only these count. Teams add to it.
# scope: document
ineligible contains denial if some denial in _unusable

ineligible contains {
	"code": "device_not_enrolled",
	"message": $"device {input.device.name} has never connected",
	"hint": "Its owner pastes the command from `remit device invite` first.",
} if {
	input.device.state != "missing"
	not input.device.system
}

# An org's profile may choose any of the org's devices.
ineligible contains _out_of_scope if {
	input.scope.kind == "direct"
	_not_granted
}

# Choosing is not granting. These fail a turn at once, and never send its commands to a sandbox.

deny contains denial if some denial in _unusable

deny contains _out_of_scope if _not_granted

deny contains {
	"code": "device_no_longer_selected",
	"message": $"profile {input.profile.name} no longer chooses the device {input.device.name}",
} if {
	_on_device
	not input.capability
	not input.device.selected
}

deny contains {
	"code": "egress_not_enforceable",
	"message": $"policy narrows egress to {narrowing.egress}, and a device uses its own network",
} if {
	run_mode == "device"
	_own_network
	some narrowing in narrow
	narrowing.egress
}

_not_granted if {
	input.device.state != "missing"
	input.device.grantedAt == ""
}

_out_of_scope := {
	"code": "device_out_of_scope",
	"message": $"device {input.device.name} is not granted to {input.scope.name}",
	"hint": "Choosing a device grants nothing. An Owner lists it under devices in the chat's Scope.",
}

_unusable contains {
	"code": "device_disabled",
	"message": $"device {input.device.name} is disabled",
	"hint": "Its owner can turn it on again with `remit device enable`.",
} if {
	input.device.state == "disabled"
}

_unusable contains {
	"code": "device_revoked",
	"message": $"device {input.device.name} has been revoked",
	"hint": "Its owner can give it a computer again with `remit device reassociate`.",
} if {
	input.device.state == "revoked"
}

_unusable contains {
	"code": "device_not_found",
	"message": $"there is no device {input.device.name}, or it has been deleted",
	"hint": "Choose another device, or invite one of that name.",
} if {
	input.device.state == "missing"
}

_unusable contains {
	"code": "device_unsupported",
	"message": $"device {input.device.name} cannot execute commands: {why}",
	"hint": "Run the runner on Linux or macOS, as an ordinary user whose home directory is under /home or /Users.",
} if {
	some why in _unsupported
}

_unsupported contains $"it runs {input.device.system.os}" if not input.device.system.os in {"linux", "darwin"}

_unsupported contains "its runner runs as root" if input.device.system.root

_unsupported contains $"its home directory is {home}" if {
	home := input.device.system.home
	not regex.match(`^/(home|Users)/[^/]`, home)
}

# Waiting.

# METADATA
# description: What a turn waits for, up to the device's wait, before it fails with that code. Teams add to it.
# scope: document
wait contains {"code": "device_offline", "message": $"device {input.device.name} is {input.device.presence}"} if {
	input.device.presence in {"offline", "paused"}
}

wait contains {"code": "device_updating", "message": $"device {input.device.name} is updating its runner"} if {
	input.device.presence == "updating"
}

wait contains {
	"code": "device_busy",
	"message": $"device {input.device.name} is at its limit of {input.device.maxTurns} turns",
} if {
	input.device.presence == "online"
	input.device.turns >= input.device.maxTurns
}

_on_device if input.profile.runMode == "device"

# Where the owner has taken the device's own network away, input.profile has the profile's egress and routes.
_own_network if input.profile.egress.level == "unrestricted"

_through_gate if input.device.confinement.network == "gate"
