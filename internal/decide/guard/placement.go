package guard

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/policies"
)

// PlacementDecision is policy's answer about a placement. It may be acted on only once it has been recorded.
type PlacementDecision struct {
	policies.Placement
	input policies.PlacementInput
	how   policies.Evaluation
}

// Placement asks about a placement.
func (g *Guard) Placement(ctx context.Context, input policies.PlacementInput) PlacementDecision {
	input.Time = Minute()
	placement, how := g.engine.Placement(ctx, input)
	return PlacementDecision{Placement: placement, input: input, how: how}
}

// Record adds the decision to b under a caller's name, and returns the problem if it is a refusal.
func (d PlacementDecision) Record(b *audit.Batch, by, sessionID string) *client.Problem {
	entry := audit.Entry{
		Kind:      "decision.placement",
		Principal: by,
		Scope:     scope.Scope(d.input.Scope.Name),
		SessionID: sessionID,
		Summary:   d.summary(),
	}
	if d.input.Device != nil {
		entry.Device = d.input.Device.Name
	}
	return record(b, entry, d.Decision, decisionDetails[policies.Placement]{d.how, d.Placement})
}

func (d PlacementDecision) summary() string {
	what := cmp.Or(d.input.Capability, string(d.input.Phase))
	summary := strings.TrimSpace(fmt.Sprintf("%s with profile %s", what, d.input.Profile.Name))
	if d.input.Waking {
		summary = "wake with profile " + d.input.Profile.Name
	}
	if from := d.input.From; from != nil {
		summary += fmt.Sprintf(", from %s %s", from.Kind, from.Name)
	}
	if d.input.Device != nil {
		summary += ", on device " + d.input.Device.Name
	}
	if d.Allow && d.input.Phase == policies.PhaseOpen {
		summary += fmt.Sprintf(": %s mode, egress %s", d.RunMode, d.Egress.Level)
	}
	if d.Allow && len(d.Wait) > 0 {
		summary += ": waits for " + d.Wait[0].Code
	}
	return summary
}
