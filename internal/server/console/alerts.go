package console

import (
	"cmp"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/service/admin"
)

// behindAfter is how long a webhook can have something to send without being called behind.
const behindAfter = 30 * time.Second

// alerts shows who is told of denials, warnings and questions, and the latest of each in the last week.
func (c *Console) alerts(v *visit) error {
	type webhook struct {
		admin.Webhook
		Behind bool
	}
	var data struct {
		Webhooks                      []webhook
		Refusals, Warnings, Questions []client.AuditRecord
	}
	hooks, err := c.Admin.Webhooks(v.ctx(), v.Who, v.Query("scope"))
	for _, hook := range hooks {
		data.Webhooks = append(data.Webhooks, webhook{hook, !hook.WaitingSince.IsZero() && time.Since(hook.WaitingSince) > behindAfter})
	}
	latest := func(verdict client.Verdict, search string) []client.AuditRecord {
		query := client.AuditQuery{Scope: v.Query("scope"), Verdict: verdict, Search: search, Since: time.Now().AddDate(0, 0, -7), Limit: 10}
		page, failure := c.Admin.ListAudit(v.ctx(), v.Who, query)
		if failure != nil {
			err = cmp.Or(err, failure)
			return nil
		}
		return page.Records
	}
	if err == nil {
		data.Refusals = latest(client.VerdictDeny, "")
		data.Warnings = latest(client.VerdictAllow, "; warning: ")
		data.Questions = latest(client.VerdictAsk, "")
	}
	if err != nil {
		return err
	}
	v.refreshEvery = 30 * time.Second
	return show(v, "alerts", "Alerts", data)
}
