# METADATA
# title: From denials to a verdict
package remit.verdict

# METADATA
# description: |
#   Allows unless a denial stands. Only a waiver of its code removes one, so a denial
#   of the wrong shape still denies.
of(denials, waivers) := {"allow": count(standing) == 0, "deny": standing} if {
	standing := {denial | some denial in denials; not _waived(denial, waivers)}
}

# METADATA
# description: |
#   The same where a person can be asked. A grant answers every question, and lifts the
#   denials that say that they are liftable.
ruling(denials, questions, waivers, granted) := {"allow": allow, "deny": standing, "ask": open} if {
	standing := {denial | some denial in denials; not _waived(denial, waivers); not _lifted(denial, granted)}
	open := {question | some question in questions; not granted; not _waived(question, waivers)}
	allow := count(standing | open) == 0
}

# METADATA
# description: A decision with the warnings that are not waived, if there are any.
warned(decision, warnings, waivers) := object.union(decision, {"warn": standing}) if {
	standing := of(warnings, waivers).deny
	count(standing) > 0
} else := decision

_waived(denial, waivers) if denial.code in waivers

_lifted(denial, true) if denial.liftable == true
