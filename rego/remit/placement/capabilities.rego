package remit.placement

# METADATA
# description: The capabilities and skills that a session does not get, each with what to do instead. Teams add to it.
# scope: document
withhold contains {
	"capability": "connectors.use",
	"code": "not_on_device",
	"message": "commands on a device get no connector's credential",
	"hint": "Use the device's own logins.",
} if {
	_on_device
	not _through_gate
}

withhold contains {
	"capability": "artifacts.publish",
	"code": "not_on_device",
	"message": "a session on a device cannot publish artifacts",
	"hint": "Deliver the file as an attachment.",
} if {
	_on_device
}

withhold contains {
	"capability": capability,
	"code": "not_on_device",
	"message": "a session on a device does not operate devices",
	"hint": "Run the command directly, or use a chat that runs in a sandbox.",
} if {
	_on_device
	some capability in {"devices.terminal", "devices.files", "devices.screenshot", "devices.desktop"}
}

withhold contains {
	"capability": $"skill:{skill.name}",
	"code": "program_missing",
	"message": $"it requires {concat(", ", skill.missing)}, which is not there",
	"hint": "Install what it requires, or work without the skill.",
} if {
	some skill in input.skills
	count(skill.missing) > 0
}

# What is withheld is refused when a session asks for it.
deny contains object.remove(withheld, {"capability"}) if {
	some withheld in withhold
	withheld.capability == input.capability
}
