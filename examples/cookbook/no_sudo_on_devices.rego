# On somebody's computer nothing runs as another user, unless a person lifts the refusal.
package remit.command

deny contains {
	"code": "no_sudo_on_devices",
	"message": $"{program.name} would run as another user",
	"liftable": true,
} if {
	input.place.kind == "device"
	some program in input.programs
	program.elevated
}
