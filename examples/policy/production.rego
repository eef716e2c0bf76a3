package remit.placement

deny contains {
	"code": "production_needs_pairing",
	"message": "production work must run apart from the agent",
	"hint": "Use a channel whose profile has runMode: paired, such as acme/prod/deploys.",
} if {
	lower(input.scope.workspace) == "prod"
	not input.profile.runMode == "paired"
}
