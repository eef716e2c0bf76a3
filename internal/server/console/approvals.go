package console

import (
	"cmp"
	"slices"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/lib/plain"
)

const (
	// maxCards bounds the questions on a page. The oldest are shown.
	maxCards = 50
	// runsWithin is how long an answer waits to see whether the request that it has approved goes ahead.
	runsWithin = 2 * time.Second
)

// card is an approval, with what its forms need.
type card struct {
	*visit
	client.Approval
	MayApprove, MayDeny, MayRevoke bool
	// Target is what is answered: the approval, or else the decision that it would lift.
	Target string
	Grants []client.Duration
}

func (c *Console) card(v *visit, a client.Approval) card {
	may := func(state client.ApprovalState, verdict client.Verdict) bool {
		return a.State == state && c.Approvals.May(v.ctx(), v.Who, a, verdict)
	}
	shown := card{
		visit:      v,
		Approval:   a,
		Target:     cmp.Or(a.ID, a.DecisionID),
		MayApprove: may(client.ApprovalPending, client.VerdictAllow),
		MayDeny:    a.ID != "" && may(client.ApprovalPending, client.VerdictDeny),
		MayRevoke:  may(client.ApprovalApproved, client.VerdictDeny),
	}
	for _, grant := range []time.Duration{15 * time.Minute, time.Hour, 8 * time.Hour, 24 * time.Hour} {
		if client.Duration(grant) <= c.Approvals.MaxGrant() {
			shown.Grants = append(shown.Grants, client.Duration(grant))
		}
	}
	return shown
}

// Typed returns a field of the card's own form, if that has just failed.
func (c card) Typed(name string) string {
	if c.Value("card") != c.Target {
		return ""
	}
	return c.Value(name)
}

// ShowsLines reports whether the lines of a command say more than its text.
func (c card) ShowsLines() bool {
	lines := c.Subject.Lines
	return len(lines) > 1 || (len(lines) == 1 && cmp.Or(lines[0].Resolved, lines[0].Text) != c.Subject.Action)
}

// SingleCovers says whom an approval for one run serves.
func (c card) SingleCovers() string {
	switch {
	case c.SessionID == "":
		return "the next such request in " + c.Scope
	case c.Conversation == "":
		return "one run in this session"
	}
	return "one run in this conversation"
}

// GrantCovers says whom a grant for a period serves.
func (c card) GrantCovers() string {
	if c.Subject.Kind == client.SubjectEgress {
		return "every such connection of this session"
	}
	return "every conversation in the scope " + c.Scope
}

// openQuestions returns those within a scope, oldest first, so that a new one does not move a button from under a finger. more
// says that there are too many to return them all.
func (c *Console) openQuestions(v *visit, in string) (open []client.Approval, more bool, _ error) {
	const maxPages = 20
	query := client.ApprovalQuery{Scope: in, Waiting: true}
	for range maxPages {
		page, err := c.Approvals.List(v.ctx(), v.Who, query)
		if err != nil {
			return nil, false, err
		}
		open = append(open, page.Approvals...)
		query.Cursor = page.Next
		if page.Next == "" {
			break
		}
	}
	slices.Reverse(open)
	return open, query.Cursor != "", nil
}

func (c *Console) approvals(v *visit) error {
	open, _, err := c.openQuestions(v, v.Query("scope"))
	if err != nil {
		return err
	}
	found, err := c.Approvals.List(v.ctx(), v.Who, client.ApprovalQuery{Scope: v.Query("scope"), All: v.Query("all") != "", Cursor: v.Query("cursor")})
	if err != nil {
		return err
	}
	data := struct {
		Waiting, Others []card
		MoreWaiting     int
		Next            string
	}{MoreWaiting: max(len(open)-maxCards, 0), Next: found.Next}
	for _, a := range open[:min(len(open), maxCards)] {
		data.Waiting = append(data.Waiting, c.card(v, a))
	}
	for _, a := range found.Approvals {
		if a.State != client.ApprovalPending {
			data.Others = append(data.Others, c.card(v, a))
		}
	}
	v.refreshEvery = 2 * time.Second
	return show(v, "approvals", "Approvals", data)
}

func (c *Console) approval(v *visit) error {
	a, err := c.Approvals.Get(v.ctx(), v.Who, v.id())
	if err != nil {
		return err
	}
	v.refreshEvery = 2 * time.Second
	return show(v, "approval", "Approval", c.card(v, *a))
}

func (v *visit) note() (client.Answer, error) {
	const maxNote = 4000
	if len(v.field("note")) > maxNote {
		return client.Answer{}, fault.Invalid("the note is too long")
	}
	return client.Answer{Note: v.field("note")}, nil
}

func (c *Console) answer(v *visit) (outcome, error) {
	answer, err := v.note()
	if err != nil {
		return outcome{}, err
	}
	verdict := client.Verdict(v.field("verdict"))
	if verdict != client.VerdictAllow && verdict != client.VerdictDeny {
		return outcome{}, fault.Invalid("the answer is allow or deny")
	}
	if verdict == client.VerdictAllow {
		answer.For, err = v.durationField("for")
	}
	if err != nil {
		return outcome{}, err
	}
	a, err := c.Approvals.Answer(v.ctx(), v.Who, v.id(), verdict, answer)
	if err != nil {
		return outcome{}, err
	}
	if verdict == client.VerdictDeny {
		return done(v.from(), "Denied %s.", quoted(a))
	}
	return c.approved(v, a), nil
}

func quoted(a *client.Approval) string { return "“" + plain.Cut(a.Subject.Action, 100) + "”" }

// approved says what has come of an approval. Its request is decided again, and may yet be refused.
func (c *Console) approved(v *visit, a *client.Approval) outcome {
	given := len(a.History)
	wasAwaited := a.History[0].Type == client.EventApprovalRequested
	for until := time.Now().Add(runsWithin); wasAwaited && len(a.History) == given && time.Now().Before(until); {
		time.Sleep(runsWithin / 10)
		now, err := c.Approvals.Get(v.ctx(), v.Who, a.ID)
		if err != nil {
			break
		}
		a = now
	}
	result := outcome{To: v.from(), Message: "Approved " + quoted(a)}
	if !a.Once {
		result.Message += ", for " + v.field("for") + " and " + (card{Approval: *a}).GrantCovers()
	}
	outdated := slices.IndexFunc(a.History, func(step client.ApprovalStep) bool { return step.Type == client.EventApprovalOutdated })
	switch {
	case outdated >= 0:
		result.Message = "Your approval of " + quoted(a) + " came too late: nothing ran, as " + a.History[outdated].Note + "."
		result.Idle = true
		if a.State == client.ApprovalApproved {
			result.Message += " It still stands for the request as you saw it, unless you take it back."
		}
	case a.Uses > 0:
		result.Message += ". It has gone ahead."
	default:
		result.Message += ". Nothing has used the approval yet."
	}
	return result
}

func (c *Console) revokeApproval(v *visit) (outcome, error) {
	answer, err := v.note()
	if err != nil {
		return outcome{}, err
	}
	a, err := c.Approvals.Revoke(v.ctx(), v.Who, v.id(), answer)
	if err != nil {
		return outcome{}, err
	}
	return done(v.from(), "Took back the approval of %s, which had been used %s. It no longer allows anything.", quoted(a), plain.Count(a.Uses, "time"))
}
