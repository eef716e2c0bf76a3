# Agents look at clusters, and not at their secrets.
package remit.connector

deny contains {
	"code": "read_only_kubernetes",
	"message": $"agents do not {input.kubernetes.verb} {input.kubernetes.resource}",
	"hint": "Propose the change as a manifest.",
} if {
	input.kubernetes
	not _only_looks
}

_only_looks if {
	input.kubernetes.verb in {"get", "list", "watch"}
	input.kubernetes.resource != "secrets"
}
