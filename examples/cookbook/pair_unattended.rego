# Work that no person started is kept apart from the agent and the model's credential.
package remit.placement

narrow contains {"runMode": "paired"} if {
	input.profile.runMode == "sandbox"
	not input.trigger == "message"
}
