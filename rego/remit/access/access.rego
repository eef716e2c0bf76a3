# METADATA
# title: Who may do what
# description: |
#   Asked for every call to the API. A caller outside an org never gets this far: the broker
#   keeps orgs apart whatever is written here.
# schemas:
#   - input: schema.access
package remit.access

import data.remit.reach
import data.remit.verdict

# METADATA
# description: Teams add to deny, permitted, warn and waive.
# entrypoint: true
decision := verdict.warned(verdict.of(deny, waive), warn, waive)

# METADATA
# description: What is allowed, but recorded as a warning and alerted about. None, until a team adds one.
warn contains warning if some warning in set()

# METADATA
# description: The codes of the denials to switch off. None, until a team adds one.
waive contains code if some code in set()

deny contains {
	"code": "forbidden",
	"message": $"{_caller} may not {input.action} {_target}",
} if {
	not permitted
}

deny contains {
	"code": "owner_only",
	"message": $"only an Owner grants the org's connector {name}",
} if {
	input.principal.kind != "administrator"
	input.principal.role != "owner"
	some name in input.resource.granting
}

deny contains {
	"code": "owner_only",
	"message": $"only an Owner grants the org's device {name}",
} if {
	input.principal.kind != "administrator"
	input.principal.role != "owner"
	some name in input.resource.grantingDevices
}

deny contains {
	"code": "device_owner_only",
	"message": $"only {input.approval.deviceOwner} decides what runs on their own device",
	"hint": "Ask them. An Owner can still disable the device.",
} if {
	input.action == "approval.approve"
	input.approval.deviceOwner != input.principal.member
}

# A template can carry what one chat has seen into all the chats beneath its scope.
deny contains {
	"code": "owner_only",
	"message": $"only an Owner saves a session of {input.template.from.scope.name} as a template for {input.scope.name}",
	"hint": "Name no scope, and the template is for the session's own.",
} if {
	input.principal.kind != "administrator"
	input.principal.role != "owner"
	input.template.from.scope.name != input.scope.name
}

# A link is a way out of a sandbox that passes no gate, so one that an agent made by itself stays within the org.
deny contains {
	"code": "sign_in_required",
	"message": "this link is only for those who are signed in",
} if {
	input.principal.kind == "visitor"
	_members_only
}

deny contains {
	"code": "forbidden",
	"message": $"this link is only for {input.scope.member}",
} if {
	input.action == "link.visit"
	input.principal.kind == "member"
	input.scope.kind == "direct"
	not _own_direct_chat
	_members_only
}

# The other denials concern a profile that is being written or chosen.
deny contains {
	"code": "administrator_only",
	"message": "only the service administrator changes a profile's mounts",
} if {
	_written.mounts != _previous.mounts
}

deny contains {
	"code": "administrator_only",
	"message": "only the service administrator changes a profile's OCI runtime",
} if {
	_written.ociRuntime != _previous.ociRuntime
	not _written.ociRuntime == input.resource.ceiling.ociRuntime
}

deny contains {
	"code": "administrator_only",
	"message": "only the service administrator gives a profile root",
} if {
	_written.root
	not _previous.root
}

deny contains {
	"code": "image_not_allowed",
	"message": $"{input.scope.org} may not use the image {image}",
	"hint": "The service administrator lists an org's images in its Org resource.",
} if {
	some image in {_written.image, _written.agentImage}
	not image in {input.resource.defaultImage, _previous.image, _previous.agentImage}
	not reach.image_listed(image, object.get(input.resource, "images", []))
}

deny contains {
	"code": "above_ceiling",
	"message": $"profile {_proposed.name} is above the ceiling for members: it has {what}",
	"hint": $"The Owner sets the ceiling on the scope {input.scope.org}/@*. Without one, it is the org's default profile.",
} if {
	some what in reach.excess(_proposed, input.resource.ceiling)
}

# The work of a chat.
_work := {
	"session.open", "session.read", "session.setTimeout", "session.end",
	"session.pause", "session.resume", "session.fork", "session.narrow",
	"template.save", "template.read", "template.delete",
	"setup.read", "setup.run",
	"link.create", "link.read", "link.revoke",
	"turn.begin", "turn.read", "turn.end",
	"exec.start", "exec.read", "exec.write",
	"file.read", "file.write",
	"port.connect", "command.check",
}

_edits := {
	"resource.write", "resource.delete",
	"device.invite", "device.reassociate", "device.enable", "device.disable", "device.revoke",
}

_tokens := {"token.create", "token.list", "token.revoke"}

_own_direct_chat if {
	input.principal.kind == "member"
	input.scope.kind == "direct"
	input.scope.member == input.principal.member
}

_group_scope if input.scope.kind in {"org", "workspace", "channel", "members"}

_in_org if input.scope.org == input.principal.org

# METADATA
# description: The service administrator runs the broker, and the others have what their part needs.
# scope: document
permitted if input.principal.kind == "administrator"

permitted if input.action in {"status.read", "console.signIn", "link.visit"}

# A platform runs commands for one org, and changes no configuration.
permitted if {
	input.principal.kind == "platform"
	input.action in _work
}

permitted if {
	input.principal.kind == "platform"
	input.action == "resource.read"
	input.resource.kind in {"Profile", "Device", "Scope"}
}

# The agent side runs commands and works on files. The broker holds it to the exec side of its own session.
permitted if {
	input.principal.kind == "agent"
	input.action in {"exec.start", "exec.read", "exec.write", "file.read", "file.write", "session.read"}
}

# It also makes links, for which it needs the right to what they lead to. It has no other route to a port.
permitted if {
	input.principal.kind == "agent"
	input.action in {"link.create", "port.connect"}
}

# Every member manages their own direct chat.
permitted if {
	_own_direct_chat
	input.action in (((_work | _edits) | _tokens) | {"resource.read", "audit.read", "approval.read"})
}

# The owner of a device answers for what runs on it, and an Owner for all else.
permitted if {
	input.action in {"approval.approve", "approval.deny"}
	input.approval.deviceOwner == input.principal.member
}

permitted if {
	input.principal.role == "owner"
	_in_org
	input.action in {"approval.approve", "approval.deny"}
}

# Owners and Admins view their org.
permitted if {
	input.principal.role in {"owner", "admin"}
	_in_org
	input.action in {
		"resource.read", "session.read", "turn.read", "template.read", "setup.read",
		"audit.read", "approval.read",
	}
}

# An Owner edits the org and works in its group chats.
permitted if {
	input.principal.role == "owner"
	_group_scope
	input.action in _work
}

permitted if {
	input.principal.role == "owner"
	_group_scope
	input.action in _edits
	input.resource.kind in {"Member", "Profile", "Connector", "Device", "Scope"}
}

# An Owner changes a member's grants, and leaves the choice of profile to the member.
permitted if {
	input.principal.role == "owner"
	_in_org
	input.action == "resource.write"
	input.resource.sameProfile
}

# An Owner hands out the org's tokens, and can stop or take away anything in it.
permitted if {
	input.principal.role == "owner"
	_in_org
	input.action in (_tokens | {
		"session.end", "turn.end", "template.delete", "link.revoke",
		"device.disable", "device.revoke",
	})
}

permitted if {
	input.principal.role == "owner"
	_in_org
	input.action == "resource.delete"
	input.resource.kind in {"Profile", "Connector", "Device", "Scope"}
}

# Undefined for the service administrator, whom no rule about profiles holds back.
_proposed := input.resource.profile if {
	input.action == "resource.write"
	input.principal.kind != "administrator"
}

_members_only if input.link.signIn

_members_only if input.link.createdBy.kind == "agent"

_written := _proposed if input.resource.kind == "Profile"

_previous := object.get(input.resource, "previous", {"mounts": [], "ociRuntime": "", "image": "", "agentImage": ""})

_caller := $"a member with the role {input.principal.role}" if {
	input.principal.kind == "member"
} else := $"the {input.principal.kind}"

default _target := "for the whole broker"

_target := $"in {input.scope.name}" if input.scope.kind != "service"
