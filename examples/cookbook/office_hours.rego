# Production work begins while somebody is there to watch. What is under way goes on.
package remit.placement

deny contains {
	"code": "office_hours",
	"message": "production work begins on weekdays, from 9 to 18 in Berlin",
} if {
	lower(input.scope.workspace) == "prod"
	input.phase in {"open", "turn"}
	not _in_office
}

_in_office if {
	now := [time.parse_rfc3339_ns(input.time), "Europe/Berlin"]
	not time.weekday(now) in {"Saturday", "Sunday"}
	time.clock(now)[0] in numbers.range(9, 17)
}
