//go:build linux

package integration

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/remit-exec/remit/client"
)

// history is all that is known of a time of chaos, from the platform's side and from the places where commands ran.
type history struct {
	commands []*command
	// traces are what commands have written down as they began and ended, by their keys.
	traces map[string][]trace
	// deaths are of runners, and outages of engines, by place. withdrawals are by scope: from when each was
	// acknowledged, until the grant was asked for again.
	deaths, outages, withdrawals map[string][]span
}

type span struct {
	// asked is when it was set going, if that is before from.
	asked, from, to time.Time
	// heard says of a withdrawal that the device was online.
	heard bool
}

type trace struct {
	// spot is a sandbox's id, or a work directory on a device.
	place, spot string
	at          time.Time
	// last says that it was left as the command ended.
	last bool
}

// command is one that a platform has sent, as often as it was told to.
type command struct {
	key, scope, place, session string
	// since is when the last one that went well was sent.
	since, sent, answered time.Time
	stdout                string
	status                int

	// refusal is set if it was never acknowledged.
	refusal error
	// answer is how it ended, and kept what the broker says of it when all is over.
	answer, kept *client.Exec
	// latest is the last that was heard of it.
	latest *client.Exec
	// wrote is all its stdout, as kept. queued, starts and ends count its audit records.
	wrote                string
	queued, starts, ends int
	// unseen says that its traces went with its sandbox.
	unseen bool
}

// faults returns all that should not have happened.
func (h *history) faults() (found []string) {
	pairs := map[string]string{}
	for _, c := range h.commands {
		for _, fault := range slices.Concat(h.checkRuns(c), h.checkTraces(c, pairs), h.checkEnd(c), c.checkKept(), h.checkAudit(c)) {
			found = append(found,
				fmt.Sprintf("%s in %s, sent at %s: %s", c.key, c.session, c.sent.Format(time.StampMilli), fault))
		}
	}
	return found
}

func (c *command) wentWell() bool { return c.answer != nil && c.answer.EndReason == client.EndExited }

func (h *history) checkRuns(c *command) (found []string) {
	traces := slices.DeleteFunc(slices.Clone(h.traces[c.key]), func(t trace) bool { return t.last })
	switch {
	case len(traces) > 1:
		found = append(found, fmt.Sprintf("it ran %d times", len(traces)))
	case len(traces) > 0 && c.refusal != nil:
		found = append(found, fmt.Sprintf("it ran, and was refused: %v", c.refusal))
	case len(traces) == 0 && c.wentWell() && !c.unseen:
		found = append(found, "it has a status, and never ran")
	}
	return found
}

// checkTraces keeps in pairs the spot of each session, and the session of each spot.
func (h *history) checkTraces(c *command, pairs map[string]string) (found []string) {
	for _, t := range h.traces[c.key] {
		pairs[t.spot], pairs[c.session] = cmp.Or(pairs[t.spot], c.session), cmp.Or(pairs[c.session], t.spot)
		if t.place != c.place || pairs[t.spot] != c.session || pairs[c.session] != t.spot ||
			!strings.HasPrefix(t.spot, "sbx_") && !strings.HasSuffix(t.spot, c.session) {
			found = append(found, fmt.Sprintf("it ran in the wrong place: %s on %s", t.spot, t.place))
		}
		if slices.ContainsFunc(h.withdrawals[c.scope], func(w span) bool {
			return t.at.Before(w.to) && (c.sent.After(w.from) || w.heard && t.at.After(w.from))
		}) {
			found = append(found, "it ran after its grant was withdrawn")
		}
	}
	return found
}

// checkEnd asks for a cause of whatever did not go well.
func (h *history) checkEnd(c *command) []string {
	meanwhile := func(spans []span) bool {
		return slices.ContainsFunc(spans, func(s span) bool { return !s.to.Before(c.since) && !s.asked.After(c.answered) })
	}
	code := client.CodeOf(c.refusal)
	if c.answer != nil {
		code = c.answer.EndReason
	}
	var right bool
	switch died := meanwhile(h.deaths[c.place]); {
	case c.refusal == nil && c.answer == nil:
		return []string{"it was acknowledged, and has vanished"}
	case code == client.EndExited:
		right = c.answer.ExitCode != nil && *c.answer.ExitCode == c.status
	case code == client.CodeSandboxInterrupted || code == client.CodeDeviceInterrupted:
		right = died
	case code == client.CodeSandboxStartFailed:
		right = len(h.traces[c.key]) == 0 && (died || meanwhile(h.outages[c.place]))
	case code == client.CodeDeviceOutOfScope:
		right = meanwhile(h.withdrawals[c.scope])
		// Its runner could not be asked.
		if c.answer != nil && c.answer.State == client.ExecLost && len(h.traces[c.key]) > 0 {
			right = right && (died || meanwhile(slices.DeleteFunc(slices.Clone(h.withdrawals[c.scope]), func(w span) bool {
				return w.heard
			})))
		}
	case code == client.EndSignaled: // the runner saw its keeper or its command go first
		right = died
	}
	if !right {
		return []string{fmt.Sprintf("it ended without cause: %s: %v %s", code, c.refusal, outcome(c.answer))}
	}
	return nil
}

func outcome(e *client.Exec) string {
	if e == nil {
		return ""
	}
	status := "none"
	if e.ExitCode != nil {
		status = fmt.Sprint(*e.ExitCode)
	}
	return fmt.Sprintf("%s, %s, status %s, %d bytes, %v", e.State, e.EndReason, status, e.StdoutBytes, e.Error)
}

func (c *command) checkKept() (found []string) {
	if c.answer == nil {
		return nil
	}
	if outcome(c.kept) != outcome(c.answer) {
		found = append(found,
			fmt.Sprintf("it has vanished or changed: it was %q, and is %q", outcome(c.answer), outcome(c.kept)))
	}
	exact := strings.HasPrefix(c.stdout, c.wrote) && strings.HasPrefix(c.stdout, c.answer.Stdout) &&
		strings.HasPrefix(c.key+"\n", c.answer.Stderr)
	if c.wentWell() {
		exact = exact && c.wrote == c.stdout && (c.answer.Truncated || c.answer.Stdout == c.stdout) &&
			c.answer.Stderr == c.key+"\n"
	}
	if !exact {
		found = append(found,
			fmt.Sprintf("its output is not exact: %d and %d bytes of %d, and %.80q", len(c.answer.Stdout), len(c.wrote),
				len(c.stdout), c.answer.Stderr))
	}
	return found
}

// checkAudit asks for one start and one end. A command that ended while it waited for its runner has no start.
func (h *history) checkAudit(c *command) []string {
	if c.answer == nil {
		return nil
	}
	neverRan := len(h.traces[c.key]) == 0 && c.answer.ExitCode == nil && c.wrote == ""
	endedInQueue := c.queued == 1 && c.starts == 0 && neverRan
	if c.ends == 1 && (c.starts == 1 || endedInQueue) {
		return nil
	}
	return []string{fmt.Sprintf("the audit log has %d waits, %d starts and %d ends of it", c.queued, c.starts, c.ends)}
}

func TestTheChaosCheckerNamesEachKindOfFault(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	lose := func(c *command) {
		c.answer.State = client.ExecLost
		c.answer.EndReason = client.CodeDeviceInterrupted
		c.answer.ExitCode = nil
	}
	endInQueue := func(h *history, c *command) {
		lose(c)
		clear(h.traces)
		h.deaths["laptop"] = []span{{asked: at(11), to: at(12)}}
		c.wrote, c.queued, c.starts = "", 1, 0
	}
	for _, test := range []struct {
		want  string
		plant func(*history, *command)
	}{
		{"", func(*history, *command) {}},
		{"", func(h *history, c *command) { lose(c); h.deaths["laptop"] = []span{{asked: at(11), to: at(12)}} }},
		{"without cause", func(_ *history, c *command) { lose(c) }},
		{"without cause", func(h *history, c *command) { lose(c); h.deaths["desk"] = []span{{asked: at(11), to: at(12)}} }},
		{"without cause", func(h *history, c *command) { lose(c); h.deaths["laptop"] = []span{{asked: at(1), to: at(2)}} }},
		{"without cause", func(_ *history, c *command) { c.status = 1 }},
		{"ran 2 times", func(h *history, _ *command) { h.traces["k"] = append(h.traces["k"], h.traces["k"]...) }},
		{"never ran", func(h *history, _ *command) { clear(h.traces) }},
		{"vanished", func(_ *history, c *command) { c.answer = nil }},
		{"vanished", func(_ *history, c *command) { c.kept = nil }},
		{"wrong place", func(h *history, _ *command) { h.traces["k"][0].place = "desk" }},
		{"wrong place", func(h *history, _ *command) { h.traces["k"][0].spot = "/home/ses_2" }},
		{"after its grant", func(h *history, _ *command) { h.withdrawals["s"] = []span{{from: at(9), to: at(20)}} }},
		{"", func(h *history, _ *command) { h.withdrawals["s"] = []span{{from: at(11), to: at(20)}} }},
		{
			"after its grant", func(h *history, _ *command) {
				h.withdrawals["s"] = []span{{from: at(11), to: at(20), heard: true}}
			},
		},
		{"without cause", func(h *history, c *command) {
			lose(c)
			c.answer.EndReason, h.withdrawals["s"] = client.CodeDeviceOutOfScope, []span{{
				from:  at(13),
				to:    at(20),
				heard: true,
			}}
		}},
		{"wrong place", func(h *history, _ *command) {
			h.traces["k"] = append(h.traces["k"], trace{"laptop", "sbx_1", at(13), true})
		}},
		{"not exact", func(_ *history, c *command) { c.wrote = "1\n" }},
		{"", endInQueue},
		{"0 waits, 0 starts", func(h *history, c *command) { endInQueue(h, c); c.queued = 0 }},
		{"1 waits, 0 starts", func(_ *history, c *command) { c.queued, c.starts = 1, 0 }},
		{"0 ends", func(_ *history, c *command) { c.ends = 0 }},
	} {
		e := &client.Exec{
			State:     client.ExecExited,
			EndReason: client.EndExited,
			ExitCode:  new(0),
			Stdout:    "1\n2\n",
			Stderr:    "k\n",
		}
		c := &command{
			key:      "k",
			scope:    "s",
			place:    "laptop",
			session:  "ses_1",
			since:    at(5),
			sent:     at(10),
			answered: at(15),
			stdout:   e.Stdout,
			wrote:    e.Stdout,
			answer:   e,
			kept:     e,
			starts:   1,
			ends:     1,
		}
		h := newHistory()
		h.commands, h.traces["k"] = []*command{c}, []trace{{"laptop", "/home/ses_1", at(12), false}}
		test.plant(h, c)
		if found := h.faults(); len(found) != min(len(test.want), 1) ||
			!strings.Contains(strings.Join(found, ""), test.want) {
			t.Errorf("got %q, want %q", found, test.want)
		}
	}
}

func newHistory() *history {
	return &history{
		traces:      map[string][]trace{},
		deaths:      map[string][]span{},
		outages:     map[string][]span{},
		withdrawals: map[string][]span{},
	}
}
