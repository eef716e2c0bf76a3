package console

import (
	"github.com/remit-exec/remit/client"
)

const chartBars, chartHeight = 48, 100

// chart is decisions over time, as stacked bars.
type chart struct {
	client.AuditInterval // the sums, and the start
	Bars                 []bar
	Peak                 int64
}

// bar has the top of each of its parts, from the denials at the bottom up.
type bar struct {
	client.AuditInterval
	X                            int
	DenyTop, AskTop, AllowTop    int64
	DenyHigh, AskHigh, AllowHigh int64
}

// chart counts just what a listing with the same query has.
func (c *Console) chart(v *visit, q client.AuditQuery) (*chart, error) {
	counts, err := c.Admin.CountAllAudit(v.ctx(), v.Who, q, chartBars)
	if err != nil {
		return nil, err
	}
	ch := &chart{}
	ch.Start = counts.Intervals[0].Start
	for _, n := range counts.Intervals {
		ch.Allowed += n.Allowed
		ch.Asked += n.Asked
		ch.Denied += n.Denied
		ch.Peak = max(ch.Peak, n.Allowed+n.Asked+n.Denied)
	}
	// One refusal among thousands must still show.
	high := func(n int64) int64 { return max(n*(chartHeight-6)/max(ch.Peak, 1), 3*min(n, 1)) }
	for i, n := range counts.Intervals {
		b := bar{
			AuditInterval: n,
			X:             10*i + 1,
			DenyHigh:      high(n.Denied),
			AskHigh:       high(n.Asked),
			AllowHigh:     high(n.Allowed),
		}
		b.DenyTop = chartHeight - b.DenyHigh
		b.AskTop = b.DenyTop - b.AskHigh
		b.AllowTop = b.AskTop - b.AllowHigh
		ch.Bars = append(ch.Bars, b)
	}
	return ch, nil
}
