package remit.admins_approve_test

import data.remit.access

request(role) := {
	"principal": {"kind": "member", "org": "acme", "member": "member-2", "role": role},
	"action": "approval.approve",
	"scope": {"kind": "workspace", "org": "acme"},
}

test_an_admin_approves if access.permitted with input as request("admin")

test_a_member_does_not if not access.permitted with input as request("member")
