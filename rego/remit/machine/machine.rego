# METADATA
# title: What would wreck a device
# description: A device is somebody's computer. A sandbox that wrecks itself harms nobody.
package remit.machine

# METADATA
# description: The denials for some uses of files, in a place. No grant lifts them.
denials(files, place) := {denial |
	place.kind == "device"
	some file in files
	denial := _denial(file, place.home)
}

# METADATA
# description: What a person is asked first.
questions(files, place) := {question |
	place.kind == "device"
	some file in files
	file.action == "remove"
	file.recursive
	not file.covered
	_may_be_in(file.path, place.home)
	question := {"code": "no_snapshot", "message": $"this would remove {file.path}, and no snapshot could bring it back"}
}

_denial(file, home) := {
	"code": "wrecks_machine",
	"message": $"this would {verb} all of {file.path}",
	"hint": "Name just the files that are meant.",
} if {
	file.recursive
	verb := _verbs[file.action]
	_vital(regex.replace(file.path, `/(\.?\*)?$`, ""), home)
}

_denial(file, home) := {
	"code": "wrecks_machine",
	"message": $"this would move all of {file.path} away",
	"hint": "Name just the files that are meant.",
} if {
	file.moved
	not file.recursive
	_vital(trim_suffix(file.path, "/*"), home)
}

_denial(file, _) := {
	"code": "wrecks_machine",
	"message": $"this would write to the disk {file.path}",
	"hint": "A person does that by hand.",
} if {
	file.action == "write"
	regex.match(`^/dev/([hsv]d|xvd|nvme|mmcblk|r?disk|md|dm-|mapper/|mem$)`, file.path)
}

_verbs := {"remove": "remove", "touch": "change the modes or owners of"}

_vital(path, home) if startswith($"{home}/", $"{path}/")

_vital(path, _) if regex.match(`^(/usr)?/(s?bin|lib(64)?|share)$|^/var/lib$`, path)

_vital(path, _) if path in {"/boot", "/etc", "/usr", "/var", "/Applications", "/Library", "/System"}

_may_be_in(path, home) if startswith(path, $"{home}/")

# A project's history is worth as much outside the home.
_may_be_in(path, _) if regex.match(`/\.git(/\*)?$`, path)

_may_be_in(path, _) if regex.match(`^((/home|/Users)?/[*$]|[^/])`, path)
