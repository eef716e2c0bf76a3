# Agents push branches, and people merge them.
package remit.connector

deny contains {
	"code": "no_push_to_main",
	"message": $"{ref.name} changes only by pull request",
	"hint": "Push a branch.",
} if {
	some ref in input.git.refs
	ref.name in {"refs/heads/main", "refs/heads/master"}
}
