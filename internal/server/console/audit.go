package console

import (
	"cmp"
	"errors"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/lib/duration"
	"github.com/remit-exec/remit/internal/state/audit"
)

const auditPage = 50

// auditQuery returns the search that the page's address holds.
func (v *visit) auditQuery() (q client.AuditQuery, err error) {
	q = client.AuditQuery{
		Scope:        v.Query("scope"),
		SessionID:    v.Query("session"),
		Device:       v.Query("device"),
		Conversation: v.Query("conversation"),
		Actor:        v.Query("actor"),
		Search:       v.Query("search"),
		Kind:         v.Query("kind"),
		Verdict:      client.Verdict(v.Query("verdict")),
		Notable:      v.Query("all") == "",
		Limit:        auditPage,
		Cursor:       v.Query("cursor"),
	}
	q.Since, err = v.timeQuery("since")
	if err != nil {
		return q, err
	}
	q.Until, err = v.timeQuery("until")
	if audit.IsDay(v.Query("until")) { // "until Friday" includes Friday
		q.Until = q.Until.AddDate(0, 0, 1)
	}
	if err == nil && !q.Since.Before(cmp.Or(q.Until, time.Now())) {
		err = inField("since", fault.Invalid("since: that is not before until, which is now unless you give it"))
	}
	return q, err
}

func (v *visit) timeQuery(name string) (time.Time, error) {
	text := v.Query(name)
	if text == "" {
		return time.Time{}, nil
	}
	at, err := audit.ParseTime(text, time.UTC)
	if caveat := duration.Caveat(text); err == nil && caveat != "" {
		err = errors.New(caveat)
	}
	if err != nil {
		return at, inField(name, fault.Invalid("%s: %v", name, err))
	}
	return at, nil
}

func (c *Console) audit(v *visit) error {
	v.values = v.r.URL.Query()
	var data struct {
		client.AuditPage
		Chart *chart
	}
	q, err := v.auditQuery()
	var found *client.AuditPage
	if err == nil {
		found, err = c.Admin.ListAudit(v.ctx(), v.Who, q)
	}
	if err == nil {
		data.AuditPage = *found
		data.Chart, err = c.chart(v, q)
	}
	if err != nil {
		v.fail(err)
	}
	return show(v, "audit", "Audit", data)
}

func (c *Console) record(v *visit) (err error) {
	var data struct {
		Record      client.AuditRecord
		Explanation *client.Explanation
		// Card is the approval behind the decision. Lift is the one that approving the decision now would make.
		Card, Lift *card
	}
	data.Record, err = c.Workbench.Record(v.ctx(), v.Who, v.id())
	if err != nil {
		return err
	}
	if data.Record.Verdict == "" {
		return show(v, "record", "Record", data)
	}
	data.Explanation, err = c.Workbench.Explain(v.ctx(), v.Who, v.id())
	if err != nil {
		return err
	}
	cardOf := func(id string) *card {
		a, err := c.Approvals.Get(v.ctx(), v.Who, id)
		if err != nil {
			return nil
		}
		return new(c.card(v, *a))
	}
	if id := data.Explanation.ApprovalID; id != "" {
		data.Card = cardOf(id)
	}
	if review := data.Explanation.Review; review != nil && review.Liftable {
		data.Lift = cardOf(v.id())
	}
	if data.Card != nil && data.Lift != nil && data.Card.ID == data.Lift.ID {
		data.Lift = nil
	}
	return show(v, "record", "Decision", data)
}
