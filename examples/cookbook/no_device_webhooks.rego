# Only a person's message starts work on somebody's computer.
package remit.placement

deny contains {
	"code": "no_device_webhooks",
	"message": $"a turn started by a {input.trigger} does not work on devices",
	"hint": "Use a channel that runs in a sandbox.",
} if {
	input.device
	input.phase != "choose"
	not input.trigger == "message"
}
