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

_waived(denial, waivers) if denial.code in waivers
