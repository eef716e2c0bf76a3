//go:build linux

package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine"
)

// lane is a chat that sends one command after another.
type lane struct {
	scope string
	// place is a device, or its own name for sandboxes. ledger is the folder in which commands there leave their traces,
	// as the test sees it. A lane whose sandboxes come from the pool can have none.
	place, ledger string
	// downloads are commands that fetch something through the gate, which a fault may cut.
	downloads []string
	// brief keeps each command's output within what a runner holds.
	brief bool
	front *client.Client
	dice  *rand.Rand
	// good counts the commands that went well.
	good atomic.Int64

	session  string
	since    time.Time
	commands []*command
	// inner holds the traces that were fetched from sandboxes, for the commands before fetched.
	inner   string
	fetched int
}

const ledgerDir = deviceHome + "/ledger"

// outputs spares each command a copy of its own.
var outputs = sync.OnceValue(func() map[int]string {
	// The last is more than a runner holds.
	return map[int]string{2: numbers(1, 2), 3000: numbers(1, 3000), 250_000: numbers(1, 250_000)}
})

func (l *lane) run(ctx context.Context, stop *atomic.Bool) {
	for n := 0; !stop.Load() && ctx.Err() == nil; n++ {
		c := l.send(ctx, n)
		l.commands = append(l.commands, c)
		if c.wentWell() {
			l.good.Add(1)
			l.since = c.sent
		} else {
			time.Sleep(100 * time.Millisecond)
		}
		if code := client.CodeOf(c.refusal); l.dice.IntN(12) == 0 || code == client.CodeSandboxInterrupted ||
			code == client.CodeSandboxStartFailed {
			l.endSession(ctx)
		}
	}
	l.endSession(ctx)
}

func (l *lane) send(ctx context.Context, n int) *command {
	lines := []int{2, 3000}[l.dice.IntN(2)]
	if l.dice.IntN(40) == 0 && !l.brief {
		lines = 250_000
	}
	c := &command{
		key:    fmt.Sprint(l.scope, "#", n),
		scope:  l.scope,
		place:  l.place,
		since:  l.since,
		sent:   time.Now(),
		stdout: outputs()[lines],
		status: n % 3,
	}
	defer func() { c.answered = time.Now() }()
	if l.session == "" {
		opened, err := retry(ctx, func(ctx context.Context) (*client.Session, error) {
			return l.front.OpenSession(ctx, client.SessionRequest{Scope: l.scope, Conversation: c.key})
		})
		c.refusal = err
		if err != nil {
			return c
		}
		l.session = opened.ID
	}
	c.session = l.session
	extra := []string{"(setsid sleep 9999.$(date +%s%N) >/dev/null 2>&1 &)", pick(l.dice, l.downloads), ":", ":"}[l.dice.IntN(4)]
	req := client.ExecRequest{
		IdempotencyKey: c.key,
		Detach:         l.dice.IntN(2) == 0,
		Stdin:          c.key + "\n",
		Command: fmt.Sprintf(
			`trace() { echo "%s $spot $(date +%%s%%N) $1" >>%s/traces; }; spot=$(grep -om1 'sbx_[0-9a-z]*' /proc/self/mountinfo || pwd); mkdir -p %[2]s
		trace false; seq %[3]d; %s; sleep 0.%02d; seq %d %d; cat >&2; trace true; exit %d`,
			c.key, ledgerDir, lines/2, extra, l.dice.IntN(30), lines/2+1, lines, c.status),
	}
	e, err := retry(ctx, func(ctx context.Context) (*client.Exec, error) { return l.front.Exec(ctx, c.session, req) })
	for c.refusal = err; err == nil && !e.Ended() && time.Since(c.sent) < testengine.WaitLimit; {
		c.latest = e
		e, err = l.status(ctx, e.ID, 10*time.Second)
	}
	if err == nil {
		c.answer = e
		c.latest = e
	}
	return c
}

func (l *lane) status(ctx context.Context, id string, wait time.Duration) (*client.Exec, error) {
	return retry(ctx, func(ctx context.Context) (*client.Exec, error) { return l.front.ExecStatus(ctx, id, wait) })
}

func (l *lane) endSession(ctx context.Context) {
	if l.session == "" {
		return
	}
	if l.ledger == "" {
		e, err := retry(ctx, func(ctx context.Context) (*client.Exec, error) {
			return l.front.Exec(ctx, l.session, client.ExecRequest{Command: "cat " + ledgerDir + "/traces"})
		})
		seen := err == nil && e.EndReason == client.EndExited
		if seen {
			l.inner += e.Stdout
		}
		for ; l.fetched < len(l.commands); l.fetched++ {
			l.commands[l.fetched].unseen = !seen
		}
	}
	// Or it shows as a leak.
	_, _ = retry(ctx, func(ctx context.Context) (*client.Session, error) { return l.front.EndSession(ctx, l.session) })
	l.session = ""
}

// describe says where a lane that has stopped had got to.
func (l *lane) describe() string {
	text := l.scope + " sent last:"
	for _, c := range l.commands[max(len(l.commands)-3, 0):] {
		text += fmt.Sprintf("\n%s, of %d bytes, from %s to %s: %v %s", c.key, len(c.stdout),
			c.sent.Format(time.StampMilli), c.answered.Format(time.StampMilli), c.refusal, outcome(c.latest))
	}
	return text
}

// addTraces reads a ledger.
func (h *history) addTraces(place, ledger string) {
	for line := range strings.Lines(ledger) {
		var key, spot string
		var nanos int64
		var last bool
		_, _ = fmt.Sscan(line, &key, &spot, &nanos, &last) // one that was cut short is in the wrong place
		h.traces[key] = append(h.traces[key], trace{place, spot, time.Unix(0, nanos), last})
	}
}

// addKept asks the broker again about every command, and counts its audit records.
func (h *history) addKept(s *server) {
	export := got(s.ExportAudit(s.tb.Context(), "default"))(s.tb)
	defer export.Close()
	counts := map[string]int{}
	for lines := json.NewDecoder(export); lines.More(); {
		var line struct {
			Record struct {
				Kind    string
				Payload struct{ Details struct{ ExecID string } }
			}
		}
		ok(s.tb, lines.Decode(&line))
		counts[line.Record.Kind+line.Record.Payload.Details.ExecID]++
	}
	for _, c := range h.commands {
		if c.answer == nil {
			continue
		}
		var wrote strings.Builder
		c.kept, _ = s.ExecStatus(s.tb.Context(), c.answer.ID, 0)
		// The checker misses it.
		_ = s.CopyOutput(s.tb.Context(), &wrote, c.answer.ID, client.OutputQuery{Stream: client.Stdout})
		c.wrote = wrote.String()
		c.queued = counts["exec.queued"+c.answer.ID]
		c.starts = counts["exec.started"+c.answer.ID]
		c.ends = counts["exec.ended"+c.answer.ID]
	}
}
