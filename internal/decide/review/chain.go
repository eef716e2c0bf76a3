package review

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/approval"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/decide/reviewer"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/policies"
)

// Purpose says what follows from a review.
type Purpose int

// The purposes.
const (
	// Final reviews something that the broker is about to do. It can spend a grant, and open a question.
	Final Purpose = iota
	// Early reviews a command that cannot be sent yet. Only a refusal counts, since a final review follows.
	Early
	// Elsewhere reviews something that the caller is about to do, such as a hook. It can spend a grant, but opens no
	// question, since the caller has its own way to ask.
	Elsewhere
	// Dry reviews something that nobody is about to do. It is audited, and neither spends a grant nor opens a question.
	Dry
)

// Case is one thing to decide.
type Case struct {
	Purpose Purpose
	// ExecID is for the audit log.
	ExecID string
	// Awaited is the approval that it has waited for. It does not wait for a second.
	Awaited string
	// awaitedIs is the state of that approval.
	awaitedIs client.ApprovalState
	// Granted says that a person has approved it, and that it is going on already.
	Granted bool

	entry   audit.Entry
	began   time.Time
	subject client.Subject
	// bound is what a grant is bound to, besides the scope.
	bound []string
	rules func(granted bool) (policies.Ruling, policies.Evaluation)
	// sharesAnswer lets one approval serve all that have waited for it. A client opens many connections to a host at once.
	sharesAnswer bool
	// matter is nil unless it is a command.
	matter       *reviewer.Matter
	irreversible []string
	// addLines, unless it is nil, adds to a subject what a person must see of a command that has a verdict with a code.
	addLines func(*client.Subject, client.Code)
}

// Outcome is what has come of a case. With neither a refusal nor an approval, it may go ahead.
type Outcome struct {
	client.CheckResult
	Refusal *client.Problem
	// ApprovalID is the one to wait for, before it is decided again.
	ApprovalID string
}

type details struct {
	policies.Evaluation
	Result  policies.Ruling   `json:"result"`
	Review  client.Review     `json:"review"`
	Request *approval.Request `json:"request,omitempty"`
	ExecID  string            `json:"execId,omitempty"`
	Dry     bool              `json:"dry,omitempty"`
}

// Decide takes a case through the chain, and adds the decision to b.
func (s *Service) Decide(ctx context.Context, b *audit.Batch, c Case) (Outcome, error) {
	settings := s.settings.Settings()
	if err := s.forgetUnanswered(ctx, &c); err != nil {
		return Outcome{}, err
	}
	d := details{ExecID: c.ExecID, Dry: c.Purpose == Dry}
	d.Result, d.Evaluation = c.rules(c.Granted)
	d.Review = fromRules(d.Result)
	unsettled := d.Result.Allow && !d.Result.Safe && c.matter != nil
	switch {
	case c.Purpose == Early && d.Review.Verdict != client.VerdictDeny:
		return Outcome{}, nil
	case unsettled && !settings.enforced() && settings.EscalationMode == auto:
		d.Review = escalate(settings, unreviewed)
	case unsettled || d.Review.Liftable:
		if err := s.seekConsent(ctx, settings, c, &d, unsettled); err != nil {
			return Outcome{}, err
		}
	}
	if c.Purpose == Early && d.Review.Verdict != client.VerdictDeny {
		return Outcome{}, nil
	}
	if err := s.noteIfOutdated(ctx, c, d.Review); err != nil {
		return Outcome{}, err
	}
	o, err := s.record(ctx, b, c, d)
	if unsettled && settings.Any() && !settings.enforced() && c.Purpose != Dry && o.Stage == client.StageEscalation {
		s.observe(settings, c, o.DecisionID)
	}
	return o, err
}

var unreviewed = client.Review{Code: client.CodeEscalated, Reason: "no rule refuses it, and it is not known to be safe"}

func fromRules(ruling policies.Ruling) client.Review {
	r := client.Review{Verdict: client.VerdictDeny, Stage: client.StageRules}
	reasons := ruling.Deny
	switch {
	case ruling.Safe && ruling.Allow:
		return client.Review{
			Verdict: client.VerdictAllow,
			Stage:   client.StageKnownSafe,
			Code:    client.CodeKnownSafe,
			Reason:  "all that it runs is known to be safe",
		}
	case ruling.Allow:
		return client.Review{
			Verdict: client.VerdictAllow,
			Stage:   client.StageRules,
			Code:    client.CodeAutoAccepted,
			Reason:  "no rule refuses it",
		}
	case len(reasons) == 0:
		r.Verdict = client.VerdictAsk
		reasons = ruling.Ask
	}
	const brake = "credential_leak"
	// The reason that is hardest to lift leads.
	rank := func(d policies.Denial) int {
		switch {
		case d.Code == brake:
			return 0
		case !d.Liftable:
			return 1
		}
		return 2
	}
	reasons = slices.SortedStableFunc(slices.Values(reasons), func(a, b policies.Denial) int { return rank(a) - rank(b) })
	var messages []string
	for _, reason := range reasons[:min(len(reasons), 5)] {
		messages = append(messages, plain.Cut(reason.Message, 1000))
	}
	lead := reasons[0]
	if lead.Code == brake {
		r.Stage = client.StageBrake
	}
	r.Code = client.Code(lead.Code)
	r.Reason = strings.Join(messages, "; ")
	r.Hint = lead.Hint
	r.Liftable = lead.Liftable || r.Verdict == client.VerdictAsk
	return r
}

// escalate is the last stage.
func escalate(settings *Settings, r client.Review) client.Review {
	r.Stage = client.StageEscalation
	switch settings.EscalationMode {
	case auto:
		if reviewer.TypedDenies(r.Opinions) {
			r.Verdict = client.VerdictDeny
			r.Code = client.CodeReviewerDenied
			return r
		}
		r.Verdict = client.VerdictAllow
		if r.Code != client.CodeReviewerUnavailable {
			r.Code = client.CodeAutoAccepted
		}
	case refuse:
		r.Verdict = client.VerdictDeny
		r.Hint = "Commands that only read still run."
	default:
		r.Verdict = client.VerdictAsk
	}
	return r
}

// seekConsent takes a case through the stages after the rules: a person's earlier answer, the reviewers, and escalation.
// An unsettled case is a command that the rules neither refuse nor know to be safe. Any other has a refusal or a
// question from the rules, which only a grant can change.
func (s *Service) seekConsent(ctx context.Context, settings *Settings, c Case, d *details, unsettled bool) error {
	d.Request = &approval.Request{Binding: s.bindingOf(c), Subject: c.subject}
	standing, err := s.approvals.Standing(ctx, d.Request.Binding, c.entry.SessionID)
	if err != nil {
		return err
	}
	if standing.State == client.ApprovalApproved {
		granted, err := s.applyGrant(ctx, c, d, standing.ID)
		if granted || err != nil {
			return err
		}
	}
	if c.sharesAnswer && s.wasUsed(ctx, c.Awaited) {
		if ruling, how := c.rules(true); ruling.Allow {
			d.grant(ruling, how, c.Awaited)
			return nil
		}
	}
	switch {
	case standing.State == client.ApprovalDenied && d.Review.Verdict != client.VerdictDeny:
		d.Review = client.Review{
			Verdict:  client.VerdictDeny,
			Stage:    client.StageGrant,
			Code:     client.CodeApprovalDenied,
			Reason:   strings.TrimSuffix(guard.Person(standing.AnsweredBy)+" has denied it: "+standing.Note, ": "),
			DenialID: standing.ID,
		}
	case unsettled:
		d.Review = s.consult(ctx, settings, c)
	}
	if d.Review.Verdict == client.VerdictAsk && c.Purpose == Final {
		d.Review = s.refuseIfCannotAsk(c, d.Review)
	}
	d.Review.Liftable = d.Review.Verdict != client.VerdictAllow && !s.unattended
	if !d.Review.Liftable {
		d.Request = nil
	}
	return context.Cause(ctx) // a caller that has gone must not be recorded as an outage of the reviewers
}

// consult asks the reviewers about a command, if their word counts, and escalates what they leave open.
func (s *Service) consult(ctx context.Context, settings *Settings, c Case) client.Review {
	if !settings.enforced() {
		return escalate(settings, unreviewed)
	}
	r := s.panel.Consult(ctx, settings.Settings, *c.matter)
	if r.Verdict == client.VerdictAsk {
		return escalate(settings, r)
	}
	return r
}

func (s *Service) record(ctx context.Context, b *audit.Batch, c Case, d details) (o Outcome, err error) {
	r := &d.Review
	entry := c.entry
	r.Micros = time.Since(c.began).Microseconds()
	entry.Verdict = r.Verdict
	if r.Verdict != client.VerdictAllow {
		entry.Summary += fmt.Sprintf(": %s [%s]", r.Reason, r.Code)
	} else {
		entry.Summary += d.Result.Warnings()
	}
	var request approval.Request
	if d.Request != nil {
		request = *d.Request
		if c.addLines != nil {
			c.addLines(&request.Subject, r.Code)
		}
		d.Request.Subject = request.Subject.WithoutValues()
	}
	r.DecisionID = audit.Add(b, entry, d)
	if r.Verdict == client.VerdictDeny {
		o.Refusal = fault.Refusal(r.Code, r.Reason)
		r.Hint = cmp.Or(r.Hint, o.Refusal.Hint)
	}
	if r.Liftable && r.Code != client.CodeApprovalDenied && c.Purpose != Dry && !s.inPerson {
		r.Hint = strings.TrimSpace(r.Hint +
			" A person can allow it, from outside this session, with `remit approval approve " + r.DecisionID + "`.")
	}
	if o.Refusal != nil {
		o.Refusal.DecisionID = r.DecisionID
		o.Refusal.Hint = r.Hint
	}
	o.CheckResult = client.CheckResult{Review: *r, Input: d.Input, Irreversible: c.irreversible}
	if r.Verdict == client.VerdictAsk && c.Purpose == Final {
		o.ApprovalID, err = s.approvals.Ask(ctx, b, c.entry, request, *r)
	}
	return o, err
}

// Settle decides a case, waits for a person if it must, and returns once all that is in the audit log.
// describe is called for each decision.
func (s *Service) Settle(ctx context.Context, describe func() (Case, error)) (granted bool, _ error) {
	b := s.audit.Begin()
	defer b.Close(ctx)
	for awaited := ""; ; {
		c, err := describe()
		if err != nil {
			return false, err
		}
		c.Awaited = awaited
		o, err := s.Decide(ctx, b, c)
		awaited = o.ApprovalID
		switch {
		case err != nil:
			return false, err
		case o.Refusal != nil:
			return false, o.Refusal
		case awaited == "":
			return o.GrantID != "", b.Commit(ctx, nil)
		}
		if err := s.approvals.Await(ctx, awaited); err != nil {
			return false, err
		}
	}
}
