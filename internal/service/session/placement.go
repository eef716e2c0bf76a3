package session

import (
	"context"
	"errors"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/service/catalog"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/target"
	"github.com/remit-exec/remit/internal/target/sandbox"
	"github.com/remit-exec/remit/policies"
	"github.com/remit-exec/remit/runtime"
)

// question is what policy is asked about a session's placement.
type question struct {
	phase policies.Phase
	// by names the principal in the audit log, and asker is on whose behalf the session works.
	by    string
	asker store.Asker
	// about is the target that the question concerns.
	about      target.Admitter
	capability client.Capability
	skills     []policies.Skill
	// takeSlot takes a slot on the target if there is nothing to wait for.
	takeSlot bool
	// polling leaves no record if the answer is still to wait for the same thing.
	polling bool
	// aboutPast is for what the session has done on a device, whichever device its profile chooses now.
	aboutPast bool
	// configured is the profile in force, if the session is being placed.
	configured *client.Profile
}

// question returns the usual question about a live session: whether its exec side is still allowed. The lock is held.
func (ses *session) question(by string) question {
	return question{phase: policies.PhaseRecheck, by: by, asker: ses.lastAsker(), about: ses.execSide}
}

// ask asks policy under today's terms, and adds the decision to b. A refusal is a [*client.Problem].
func (r Ref) ask(ctx context.Context, b *audit.Batch, q question) (policies.Placement, error) {
	terms, err := r.service.catalog.Terms(ctx, r.Scope, "")
	if err != nil {
		return policies.Placement{}, err
	}
	return r.evaluate(ctx, b, q, r.placementInput(q, terms))
}

// evaluate is ask with the input given, but for what only the target knows.
func (r Ref) evaluate(
	ctx context.Context, b *audit.Batch, q question, input policies.PlacementInput,
) (policies.Placement, error) {
	var decision guard.PlacementDecision
	sameWait, err := q.about.Admit(ctx, q.takeSlot, func(device *policies.Device) policies.Placement {
		if q.aboutPast {
			device.Selected = true
		}
		input := input // this may be called again, with other facts
		input.Device = device
		r.showReach(&input, q.configured)
		decision = r.service.guard.Placement(ctx, input)
		return decision.Placement
	})
	if err != nil || (q.polling && sameWait) {
		return decision.Placement, err
	}
	if refusal := decision.Record(b, q.by, r.ID); refusal != nil {
		return decision.Placement, refusal
	}
	return decision.Placement, nil
}

func (r Ref) placementInput(q question, terms catalog.Terms) policies.PlacementInput {
	profile := guard.ProfileFacts(&r.Profile)
	input := policies.PlacementInput{
		Phase:      q.phase,
		Principal:  q.asker.Principal,
		Scope:      guard.ScopeFacts(r.Scope),
		Actor:      q.asker.Actor,
		Trigger:    string(q.asker.Trigger),
		Capability: string(q.capability),
		Skills:     q.skills,
		Profile:    *profile,
		Configured: *profile,
		Org:        policies.Org{Images: terms.Images},
		Settings:   policies.Settings{RunModes: terms.RunModes},
		Runtime:    policies.Runtime{Name: r.service.sandboxes.Runtime().Name, Unenforced: r.unenforcedLimits()},
	}
	if r.placement.MemberChosen {
		input.Ceiling = guard.ProfileFacts(terms.Ceiling)
	}
	return input
}

func (r Ref) unenforcedLimits() []string {
	if r.placement.Device != nil {
		return []string{"cpus", "memory", "pids", "disk"}
	}
	limits := []string{}
	for _, u := range r.service.sandboxes.Runtime().Unenforced {
		limits = append(limits, string(u.Limit))
	}
	return limits
}

// checkPlacement asks again whether the session is allowed. If so its way out is open, and some refusals end the
// session. The lock is held.
func (ses *session) checkPlacement(ctx context.Context, b *audit.Batch, q question) error {
	_, err := ses.ask(ctx, b, q)
	ses.followConfinement(ctx)
	if err == nil {
		ses.service.audit.SetThread(ses.ID, ses.threadOf(q.asker))
		if ses.stopping.unsaved == nil && !ses.stopping.isOutdated {
			ses.gate.Resume(ctx, ses.gateAsker(q.asker))
		}
		return nil
	}
	if refusal, refused := errors.AsType[*client.Problem](err); refused && fault.EndsSession(refusal.Code) {
		if err := ses.end(ctx, b, q.by, endingWith(refusal)); err != nil {
			return err
		}
	}
	return err
}

// checkWeakerSandbox asks about the placement again, now that a sandbox has been found to lack a limit.
func (ses *session) checkWeakerSandbox(ctx context.Context) error {
	b := ses.service.audit.Begin()
	defer b.Close(ctx)
	ses.mu.Lock()
	defer ses.mu.Unlock()
	if _, err := ses.ask(ctx, b, ses.question(audit.Broker)); err != nil {
		return err
	}
	return b.Commit(ctx, nil)
}

// askAgain asks once more for a slot that the session waits for. The lock is held.
func (ses *session) askAgain(ctx context.Context, about target.Admitter, capability client.Capability) error {
	if err := ses.checkLive(); err != nil {
		return err
	}
	b := ses.service.audit.Begin()
	defer b.Close(ctx)
	q := ses.question(audit.Broker)
	q.about = about
	q.capability = capability
	q.takeSlot = true
	q.polling = true
	if _, err := ses.ask(ctx, b, q); err != nil {
		return err
	}
	return b.Commit(ctx, nil)
}

// Warnings words the limits that a runtime cannot enforce, one warning for each reason.
func Warnings(info runtime.Info) []client.Warning {
	var warnings []client.Warning
	for _, w := range sandbox.LimitWarnings(info.Unenforced) {
		warnings = append(warnings, client.Warning{Code: client.Code(w.Code), Message: w.Message})
	}
	return warnings
}
