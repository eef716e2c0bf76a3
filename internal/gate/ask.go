package gate

import (
	"slices"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/review"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/policies"
)

// decideEgress records an evaluation, and takes it to a person if it asks for one. An answer about a connection holds for
// each request on it. Call it only from a [decideFunc].
func (a *authorization) decideEgress(b *audit.Batch, e egressEvaluation) *client.Problem {
	c := a.connection
	if !e.asks() {
		return e.record(b)
	}
	var questions []policies.Question
	for _, ask := range e.Ask {
		questions = append(questions, policies.Question{Code: ask.Code, Message: ask.Message})
	}
	question := c.gate.review.Egress(e.entry, e.input, func(granted bool) (policies.Ruling, policies.Evaluation) {
		input := e.input
		if granted {
			input.Approved = slices.Concat(input.Approved, questions)
		}
		return c.gate.guard.EgressRuling(c.ctx, input, e.backstop)
	})
	granted, refusal := a.consult(b, question)
	switch {
	case granted && e.input.HTTP != nil:
		a.approvedQuestions = append(a.approvedQuestions, questions...)
	case granted:
		c.session.mu.Lock()
		defer c.session.mu.Unlock()
		c.approvedQuestions = append(c.approvedQuestions, questions...)
	}
	return refusal
}

// approvedFor returns the questions that a person has answered for the connection, and for an authorization if there is one.
func (c *connection) approvedFor(a *authorization) []policies.Question {
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	if a == nil {
		return slices.Clone(c.approvedQuestions)
	}
	return slices.Concat(c.approvedQuestions, a.approvedQuestions)
}

// consult has the review decide a case, and notes the approval to wait for if there is one. granted says that a person's
// approval has allowed it.
func (a *authorization) consult(b *audit.Batch, question review.Case) (granted bool, _ *client.Problem) {
	c := a.connection
	question.Awaited = a.answeredApproval
	if a.state == active {
		question.Purpose = review.Elsewhere // what is under way cannot wait for a person, so nobody is asked
	}
	outcome, err := c.gate.review.Decide(c.ctx, b, question)
	switch {
	case err != nil:
		return false, fault.From(err)
	case outcome.Verdict == client.VerdictAsk:
		a.pendingApproval = outcome.ApprovalID
		problem := fault.Refusal(outcome.Code, outcome.Reason)
		problem.DecisionID = outcome.DecisionID
		return false, problem
	case outcome.GrantID != "":
		a.answeredApproval = ""
	}
	return outcome.GrantID != "", outcome.Refusal
}
