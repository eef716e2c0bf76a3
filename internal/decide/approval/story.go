package approval

import (
	"slices"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/state/store"
)

// historyOf returns a copy of an approval's history. For a record from a release that kept none, it is what the record's
// other fields say.
func historyOf(a store.Approval) []client.ApprovalStep {
	if len(a.History) > 0 || a.AnsweredBy == "" {
		return slices.Clone(a.History)
	}
	answer := client.ApprovalStep{Type: client.EventApprovalApproved, By: a.AnsweredBy, Note: a.Note}
	if a.State == client.ApprovalDenied {
		answer.Type = client.EventApprovalDenied
	} else if !a.Once {
		answer.Until = new(a.ExpiresAt)
	}
	return []client.ApprovalStep{answer}
}

// story says in a line what has become of an approval, such as "approved by member-1 and run".
func story(a client.Approval) string {
	var parts []string
	if a.State == client.ApprovalPending {
		return "waiting for a person"
	}
	for _, step := range a.History {
		switch step.Type {
		case client.EventApprovalApproved:
			parts = append(parts, "approved by "+guard.Person(step.By)+useOf(a, step))
		case client.EventApprovalDenied:
			parts = append(parts, "denied by "+guard.Person(step.By))
		case client.EventApprovalRevoked:
			parts = append(parts, "taken back by "+guard.Person(step.By))
		case client.EventApprovalWithdrawn:
			parts = append(parts, "withdrawn, as "+step.Note)
		case client.EventApprovalOutdated:
			parts = append(parts, "not run, as "+step.Note)
		default:
		}
	}
	switch {
	case a.State == client.ApprovalExpired && a.AnsweredBy == "":
		parts = append(parts, "expired with no answer")
	case a.State == client.ApprovalExpired:
		parts = append(parts, "expired")
	}
	return strings.Join(slices.Compact(parts), ", then ")
}

// useOf words how long an approval was given for, and what it has allowed.
func useOf(a client.Approval, approval client.ApprovalStep) string {
	switch {
	case a.State == client.ApprovalUsed:
		return " and run"
	case approval.Until == nil:
		return " for one run"
	}
	return " until " + approval.Until.UTC().Format(time.DateTime) + " UTC and used " + plain.Count(a.Uses, "time")
}
