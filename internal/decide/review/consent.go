package review

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/policies"
)

// forgetUnanswered lets a case ask again if the question that it waited for was withdrawn, or its approval taken back.
func (s *Service) forgetUnanswered(ctx context.Context, c *Case) (err error) {
	if c.Awaited == "" {
		return nil
	}
	c.awaitedIs, err = s.approvals.StateOf(ctx, c.Awaited)
	if c.awaitedIs == client.ApprovalWithdrawn || c.awaitedIs == client.ApprovalRevoked {
		c.Awaited = ""
	}
	return err
}

// noteIfOutdated lets whoever approved a case learn that it is refused all the same.
func (s *Service) noteIfOutdated(ctx context.Context, c Case, r client.Review) error {
	if c.awaitedIs != client.ApprovalApproved || r.Verdict != client.VerdictDeny {
		return nil
	}
	why := "policy refuses it now: " + r.Reason
	if r.Code == client.CodeApprovalOutdated {
		why = "a script had changed meanwhile"
	}
	return s.approvals.NoteOutdated(ctx, c.Awaited, why)
}

// wasUsed reads the approval afresh, since another request may have spent it during this decision.
func (s *Service) wasUsed(ctx context.Context, id string) bool {
	if id == "" {
		return false
	}
	state, err := s.approvals.StateOf(ctx, id)
	return err == nil && state == client.ApprovalUsed
}

// bindingOf returns the digest by which identical cases find the same approval.
func (s *Service) bindingOf(c Case) string {
	mac := hmac.New(sha256.New, s.bindingKey)
	fmt.Fprintf(mac, "%q %q %q", c.entry.Scope, c.subject.Kind, c.bound)
	return fmt.Sprintf("%x", mac.Sum(nil))
}

// applyGrant allows a case by a grant, unless the rules refuse it even so, or another request has just spent the grant.
func (s *Service) applyGrant(ctx context.Context, c Case, d *details, grantID string) (granted bool, _ error) {
	ruling, how := c.rules(true)
	if !ruling.Allow {
		return false, nil
	}
	if c.Purpose == Final || c.Purpose == Elsewhere {
		stands, err := s.approvals.Use(ctx, grantID, c.entry)
		if !stands || err != nil {
			return false, err
		}
	}
	d.grant(ruling, how, grantID)
	return true, nil
}

// grant makes the decision one that a person's approval has allowed.
func (d *details) grant(ruling policies.Ruling, how policies.Evaluation, grantID string) {
	d.Result = ruling
	d.Evaluation = how
	d.Request = nil
	d.Review = client.Review{
		Verdict: client.VerdictAllow,
		Stage:   client.StageGrant,
		Code:    client.CodeGranted,
		Reason:  "a person has approved it",
		GrantID: grantID,
	}
}

// refuseIfCannotAsk turns a question into a refusal if the case has had its one question, or nobody could answer.
func (s *Service) refuseIfCannotAsk(c Case, r client.Review) client.Review {
	switch {
	case c.Awaited != "":
		r.Verdict = client.VerdictDeny
		r.Code = client.CodeApprovalOutdated
		r.Reason = "the approval " + c.Awaited +
			" does not cover it: a script has changed since, or an identical request has used it"
	case s.unattended:
		r.Verdict = client.VerdictDeny
		r.Code = client.CodeNoApprover
		r.Reason = "it needs a person's approval, and nobody can give one here: " + r.Reason
	}
	return r
}
