//go:build linux

package broker_test

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/testengine/drive"
	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/internal/testengine/inprocess"
)

func TestRecordsAreFoundByThreadActorAndText(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		work := func(conversation, actor, intent, command string) {
			turn := expect.Got(s.BeginTurn(t.Context(), client.TurnRequest{
				Scope: "default/eng", Conversation: conversation, Actor: actor, Intent: intent,
			}))(t)
			expect.Got(s.Exec(t.Context(), turn.SessionID, client.ExecRequest{Command: command}))(t)
			expect.Got(s.EndTurn(t.Context(), turn.ID))(t)
		}
		work(`a"%_<`, "U1", "use https://me:sesame@example.com", "echo one")
		work(`a"%_<`, "U2", "", "echo "+strings.Repeat("x", 300)+" Needle")
		work(`a"xy<`, "U1", "", "echo three")
		for want, q := range map[int]client.AuditQuery{
			2: {Conversation: `a"%_<`}, 1: {Conversation: `a"%_<`, Actor: "U2", Search: "nEEDLE"}, 0: {Search: "execId"},
		} {
			q.Kind = "exec.started"
			expect.Equal(t, fmt.Sprint(q), len(s.Records(q)), want)
		}
		expect.Contains(t, s.Records(client.AuditQuery{Kind: "turn.begun", Search: "example.com"})[0].Subject().Summary, "me:[redacted]@")
		expect.Equal(t, "the thread's opening", len(s.Records(client.AuditQuery{Kind: "session.opened", Conversation: `a"xy<`})), 1)

		since := time.Now().Add(time.Second)
		time.Sleep(2 * time.Second)
		followed := make(chan string, 1)
		go func() {
			_ = s.FollowAudit(t.Context(), client.AuditQuery{Kind: "exec.started", Actor: "U3"}, "", func(r client.AuditRecord) error {
				followed <- r.Subject().Summary
				return io.EOF
			})
		}()
		time.Sleep(time.Second)
		work("b", "U1", "", "echo four")
		work("b", "U3", "", "echo five")
		expect.Contains(t, <-followed, "echo five")

		export := expect.Got(s.ExportAuditSince(t.Context(), "default", since))(t)
		defer export.Close()
		text := drive.Text(t, export)
		expect.Equal(t, "what the export has", fmt.Sprint(strings.Contains(text, "echo three"), strings.Contains(text, "echo four")), "false true")
		report := expect.Got(audit.VerifyExport(strings.NewReader(text), nil))(t)
		expect.Equal(t, "it verifies, and says what it lacks", report.OK && report.Chains[0].Skipped > 0, true)
		_, headless, _ := strings.Cut(text, "\n")
		expect.Equal(t, "without its start", expect.Got(audit.VerifyExport(strings.NewReader(headless), nil))(t).OK, false)
	})
}

func TestTheProfileSaysWhatBecomesOfAnIrreversibleCommand(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		const command = "kubectl delete namespace prod"
		drive.Open(t, s.Client, "default").Exec(client.ExecRequest{Command: command})
		expect.Contains(t, s.Records(client.AuditQuery{Kind: "decision.command"})[0].Subject().Summary,
			"warning: this cannot be undone: cluster [irreversible]")
		s.Profile("irreversible: ask")
		drive.Open(t, s.Client, "default").Asks(client.ExecRequest{Command: command})
		s.Profile("irreversible: deny")
		expect.Refused(t, drive.Open(t, s.Client, "default").Try(command), "irreversible")

		for command, want := range map[string]client.Verdict{
			"rm -rf /srv/app/.git": client.VerdictAsk, "rm -rf ~/app/.git": client.VerdictAsk,
			"mv ~ /tmp/away": client.VerdictDeny, "mv /home/me/ /srv": client.VerdictDeny, "mv ~/* /tmp/away": client.VerdictDeny,
		} {
			check := client.CheckRequest{Command: command, RunMode: client.ModeDevice, Home: "/home/me", Cwd: "/srv/app"}
			expect.Equal(t, command, expect.Got(s.Check(t.Context(), check))(t).Verdict, want)
		}
	})
}
