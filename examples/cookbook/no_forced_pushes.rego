# A branch on the server only grows. It is not deleted either, since it could then be made again without its commits.
# A push of commits that the server has already proves nothing, and is refused too.
package remit.connector

deny contains {
	"code": "forced_push",
	"message": $"this push would {ref.action} {ref.name}, and is not proven to keep its commits",
	"hint": "Merge, or push a new branch. Leave deleting to a person.",
} if {
	some ref in input.git.refs
	ref.action != "create"
	not ref.fastForward
}
