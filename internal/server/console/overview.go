package console

import (
	"cmp"
	"time"

	"github.com/remit-exec/remit/client"
)

type overview struct {
	Status                *client.Status
	Chart                 *chart
	Refusals              []client.AuditRecord
	Waiting, Live, Paused int
	Devices, Online       int
	MoreWaiting, MoreLive bool
	// Start is nil unless the administrator has yet to set the broker up.
	Start *firstSteps
}

func (c *Console) overview(v *visit) (err error) {
	var data overview
	data.Status, err = c.Admin.Status(v.ctx(), v.Who)
	if err != nil {
		return err
	}
	for _, add := range []func(*visit, *overview) error{c.addDecisions, c.addQuestions, c.addSessions, c.addDevices, c.addFirstSteps} {
		if err := unlessRefused(add(v, &data)); err != nil {
			return err
		}
	}
	v.refreshEvery = 5 * time.Second
	return show(v, "overview", cmp.Or(v.Who.Org, "All orgs"), data)
}

func (c *Console) addDecisions(v *visit, data *overview) (err error) {
	dayAgo := time.Now().Add(-24 * time.Hour)
	data.Chart, err = c.chart(v, client.AuditQuery{Notable: true, Since: dayAgo})
	if err != nil {
		return err
	}
	refusals, err := c.Admin.ListAudit(v.ctx(), v.Who, client.AuditQuery{Verdict: client.VerdictDeny, Since: dayAgo, Limit: 6})
	if err == nil {
		data.Refusals = refusals.Records
	}
	return err
}

func (c *Console) addQuestions(v *visit, data *overview) error {
	open, more, err := c.openQuestions(v, "")
	data.Waiting, data.MoreWaiting = len(open), more
	return err
}

func (c *Console) addSessions(v *visit, data *overview) error {
	page, err := c.Sessions.List(v.ctx(), v.Who, client.SessionQuery{})
	if err != nil {
		return err
	}
	data.Paused = count(page.Sessions, func(s client.Session) bool { return s.State == client.SessionPaused })
	data.Live = len(page.Sessions) - data.Paused
	data.MoreLive = page.Next != ""
	return nil
}

func (c *Console) addDevices(v *visit, data *overview) error {
	devices, err := c.visibleDevices(v, "")
	data.Devices = len(devices)
	data.Online = count(devices, func(d client.DeviceStatus) bool {
		return d.Presence == client.PresenceOnline && d.State == client.DeviceEnabled
	})
	return err
}

func count[T any](items []T, holds func(T) bool) (n int) {
	for _, item := range items {
		if holds(item) {
			n++
		}
	}
	return n
}
