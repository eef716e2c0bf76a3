# Even where egress is public, nothing goes to sites that take anonymous uploads.
package remit.egress

deny contains {"code": "no_paste_sites", "message": $"{site} takes anonymous uploads"} if {
	some site in {"pastebin.com", "transfer.sh", "webhook.site", "ngrok-free.app", "trycloudflare.com"}
	endswith($".{input.destination.host}", $".{site}")
}
