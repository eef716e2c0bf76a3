# METADATA
# title: Where a session runs, and with what reach
# description: |
#   Asked when a session opens or wakes, and again at each turn and whenever the policy changes. A
#   session keeps the placement that it opened or woke with; later, only the denials count.
# schemas:
#   - input: schema.placement
package remit.placement

import data.remit.reach
import data.remit.verdict

# METADATA
# description: Teams add to deny, narrow, wait, withhold, ineligible, warn and waive.
# entrypoint: true
decision := verdict.of(ineligible, waive) if {
	input.phase == "choose"
} else := object.union(verdict.warned(verdict.of(deny, waive), warn, waive), {
	"runMode": run_mode,
	"egress": egress,
	"wait": wait,
	"withheld": verdict.of(withhold, waive).deny,
})

# METADATA
# description: What is allowed, but recorded as a warning and alerted about. None, until a team adds one.
warn contains warning if some warning in set()

# METADATA
# description: The codes of the denials to switch off. None, until a team adds one.
waive contains code if some code in set()

# METADATA
# description: Objects with the runMode paired, or an egress level to stay within. None, until a team adds one.
narrow contains narrowing if some narrowing in set()

# METADATA
# description: While run modes are off, every new session runs in a sandbox. Nothing narrows a device to one.
run_mode := "sandbox" if {
	not input.settings.runModes
} else := "paired" if {
	not _on_device
	some narrowing in narrow
	narrowing.runMode == "paired"
} else := input.profile.runMode

# METADATA
# description: The profile's egress, unless a rule narrows it to a lower level.
egress := input.profile.egress if {
	_own_network
} else := {"level": level, "hosts": hosts, "rules": rules} if {
	ranks := {reach.levels[narrowing.egress] | some narrowing in narrow}
	lowest := min(ranks | {reach.levels[input.profile.egress.level]})
	some level, rank in reach.levels
	rank == lowest
	hosts := [host | level == "allowlist"; some host in input.profile.egress.hosts]
	rules := [rule | level == "allowlist"; some rule in input.profile.egress.rules]
}

deny contains {
	"code": "policy_error",
	"message": $"the policy narrows to {narrowing}, which is neither run mode paired nor an egress level",
} if {
	some narrowing in narrow
	not _understood(narrowing)
}

deny contains {
	"code": "run_mode_disabled",
	"message": $"this session runs in {input.profile.runMode} mode, and run modes have been turned off",
} if {
	input.phase == "turn"
	not input.settings.runModes
	input.profile.runMode != "sandbox"
}

deny contains {
	"code": "session_too_wide",
	"message": $"policy narrows this turn, and the session was opened with {what}",
	"hint": "Restart the session, so that this turn opens a narrower one.",
} if {
	input.phase == "turn"
	some what in reach.excess(input.profile, object.union(input.profile, {"runMode": run_mode, "egress": egress}))
}

deny contains {
	"code": "wider_than_profile",
	"message": $"the request asks for {what}, which profile {input.configured.name} does not give",
	"hint": "A request can only narrow the profile in force. The profile's owner can widen it.",
} if {
	some what in (reach.excess(input.profile, input.configured) | _other_place)
}

# A workspace or a channel has grants of its own, which its Owner gave with one profile in mind.
deny contains {
	"code": "profile_not_in_force",
	"message": $"{input.scope.name} runs with profile {input.inForce}, and not {input.profile.name}",
	"hint": "Name no profile here. In the org's own scope or in a direct chat, any can be named.",
} if {
	input.inForce
	not input.scope.kind in {"org", "direct"}
}

deny contains {
	"code": "above_ceiling",
	"message": $"profile {input.profile.name} is above the ceiling for members: it has {what}",
	"hint": "Choose a profile within the ceiling, and restart the session.",
} if {
	some what in reach.excess(input.profile, input.ceiling)
}

deny contains {
	"code": "image_not_allowed",
	"message": $"{input.scope.org} may not use the image {image}",
	"hint": "The service administrator lists an org's images in its Org resource.",
} if {
	count(input.org.images) > 0
	some image in ({input.profile.agentImage} | {input.profile.image | not _on_device})
	not reach.image_listed(image, input.org.images)
}

# Files can carry what one chat has seen into another.
deny contains {
	"code": "from_other_scope",
	"message": $"{input.from.kind} {input.from.name} belongs to {input.from.scope.name}, and not to {input.scope.name}",
	"hint": "A session's files are for its own scope, and a template is for its scope and those beneath it.",
} if {
	input.from
	not _from_own_scope
}

_from_own_scope if input.from.scope.name == input.scope.name

_from_own_scope if {
	input.from.kind in {"template", "environment"}
	reach.scope_within(input.scope, input.from.scope)
}

_understood(narrowing) if {
	count(narrowing) > 0
	every key, value in narrowing {
		value in {"runMode": {"paired"}, "egress": object.keys(reach.levels)}[key]
	}
}

_other_place contains $"image {input.profile.image}" if {
	input.profile.image != input.configured.image
	not _template_image_allowed
}

_other_place contains $"run mode {input.profile.runMode}" if {
	input.profile.runMode != input.configured.runMode
	"device" in {input.profile.runMode, input.configured.runMode}
}

# A template can have any image that the service administrator has listed for the org, or uses in person.
_template_image_allowed if {
	input.templateImage
	reach.image_listed(input.profile.image, input.org.images)
}

_template_image_allowed if {
	input.templateImage
	input.principal.kind == "administrator"
}
