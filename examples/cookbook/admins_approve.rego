# Admins answer approvals too. A member's own device stays theirs alone, by the default rule device_owner_only.
package remit.access

permitted if {
	input.principal.role == "admin"
	input.scope.org == input.principal.org
	input.action in {"approval.approve", "approval.deny"}
}
