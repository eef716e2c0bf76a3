// Package replay puts recorded decisions to another policy, or to other thresholds, and says what would change.
package replay

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/reviewer"
	"github.com/remit-exec/remit/policies"
)

// Recorded is what the audit log has of a decision.
type Recorded struct {
	Summary string `json:"summary"`
	Details struct {
		policies.Evaluation
		Result policies.Result `json:"result"`
		Review client.Review   `json:"review"`
	} `json:"details"`
}

// Read returns a record's payload. Its package is empty unless a policy made the decision.
func Read(record client.AuditRecord) (r Recorded, _ error) {
	if err := json.Unmarshal(record.Payload, &r); err != nil {
		return r, fmt.Errorf("the record %s is damaged: %w", record.ID, err)
	}
	return r, nil
}

// Proposal is what might be put in force. Either part may be nil.
type Proposal struct {
	Policy     *policies.Policy
	Thresholds *reviewer.Settings
}

// Compare returns how the proposal would change a record's outcome, or nil. judged is false if the proposal has no
// bearing on the record.
func (p Proposal) Compare(ctx context.Context, record client.AuditRecord) (_ *client.Difference, judged bool, _ error) {
	r, err := Read(record)
	if err != nil {
		return nil, false, err
	}
	was := r.Details
	d := &client.Difference{
		DecisionID: cmp.Or(was.Review.DecisionID, record.ID),
		Time:       record.Time,
		Scope:      record.Scope,
		Package:    was.Package,
		Summary:    r.Summary,
	}
	judged = p.Policy != nil && was.Package != ""
	if judged && !was.Overruled {
		now := p.Policy.Decide(ctx, was.Package, was.Input, record.Time)
		// A refusal that stays a refusal has not changed, whatever its reasons.
		d.Before = summarize(was.Result)
		d.After = summarize(now)
		if d.Before != d.After && (now.Allow || now.Verdict() != was.Result.Verdict()) {
			return d, true, nil
		}
	}
	if p.Thresholds == nil || len(was.Review.Opinions) == 0 {
		return nil, judged, nil
	}
	d.Package = "reviewers"
	d.Before = "escalate"
	d.After = p.Thresholds.Reconsider(was.Review.Opinions)
	if was.Review.Stage == client.StageSystemOne || was.Review.Stage == client.StageSecondOpinion {
		d.Before = string(was.Review.Verdict)
	}
	if d.Before == d.After {
		return nil, true, nil
	}
	return d, true, nil
}

// summarize words every effect of a result, so that two results with the same summary have the same effect.
func summarize(r policies.Result) string {
	codes := func(reasons []policies.Denial) string {
		var all []string
		for _, reason := range reasons {
			all = append(all, reason.Code)
		}
		return "[" + strings.Join(slices.Compact(slices.Sorted(slices.Values(all))), ", ") + "]"
	}
	switch r.Verdict() {
	case "deny":
		return "deny " + codes(r.Deny)
	case "ask":
		return "ask " + codes(r.Ask)
	}
	parts := []string{"allow"}
	add := func(holds bool, part string) {
		if holds {
			parts = append(parts, part)
		}
	}
	add(r.Safe, "known safe")
	add(len(r.Warn) > 0, "warns "+codes(r.Warn))
	add(r.Inspect, "inspected")
	add(r.RunMode != "", r.RunMode+" mode")
	add(r.Egress.Level != "", "egress "+r.Egress.Level)
	add(len(r.Wait) > 0, "waits "+codes(r.Wait))
	var withheld []policies.Denial
	for _, w := range r.Withheld {
		withheld = append(withheld, policies.Denial{Code: w.Capability})
	}
	add(len(withheld) > 0, "without "+codes(withheld))
	return strings.Join(parts, ", ")
}
