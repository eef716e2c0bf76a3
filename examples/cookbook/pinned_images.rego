# An image is named by its digest, so that what runs is what was scanned.
package remit.placement

deny contains {
	"code": "pinned_images",
	"message": $"the image {image} is not pinned",
	"hint": "Name it like python@sha256:…",
} if {
	input.phase == "open"
	some image in {input.profile.image, input.profile.agentImage}
	image != "host"
	not contains(image, "@sha256:")
}
