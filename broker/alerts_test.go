//go:build linux

package broker_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	logs "go.opentelemetry.io/proto/otlp/logs/v1"
	"google.golang.org/protobuf/proto"

	"github.com/remit-exec/remit/broker"
	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine"
	"github.com/remit-exec/remit/internal/testengine/drive"
	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/internal/testengine/inprocess"
)

// receiver is a server that keeps the bodies that it has taken.
type receiver struct {
	*httptest.Server
	isDown atomic.Bool

	mu     sync.Mutex
	bodies []string
}

func newReceiver(t *testing.T) *receiver {
	r := &receiver{}
	r.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if r.isDown.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		body, _ := io.ReadAll(req.Body)
		switch {
		case strings.Contains(string(body), "unwelcome"):
			w.WriteHeader(http.StatusBadRequest)
			return
		case len(body) > 8<<10: // which is a few records
			w.WriteHeader(http.StatusRequestEntityTooLarge)
			return
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.bodies = append(r.bodies, string(body))
	}))
	t.Cleanup(r.Close)
	return r
}

// await returns all the bodies, once one holds some text.
func (r *receiver) await(t *testing.T, text string) (bodies []string) {
	t.Helper()
	testengine.Eventually(t, text+" arrives", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		bodies = slices.Clone(r.bodies)
		return strings.Contains(strings.Join(bodies, ""), text)
	})
	return bodies
}

func TestALoopSendsOneAlertAndUsersTextStaysText(t *testing.T) {
	plain, slack := newReceiver(t), newReceiver(t)
	s := inprocess.Serve(t, func(cfg *broker.Config) {
		cfg.Alerts = &broker.AlertsConfig{Webhooks: []broker.AlertWebhook{
			{Name: "all", URL: plain.URL},
			{Name: "slack", URLFile: drive.Write(t, t.TempDir()+"/url", slack.URL+"\r\n"), Format: "slack", On: []string{"ask"}},
		}}
	})
	s.Policy("command", `ask contains {"code": "sleepy", "message": "Ask."} if input.programs[_].name == "sleep"`)
	const thread = "<!channel> <https://evil.example|x>"
	turn := expect.Got(s.BeginTurn(t.Context(), client.TurnRequest{Scope: "default/eng", Conversation: thread, Actor: "U1"}))(t)
	run := func(command string) {
		_, _ = s.Exec(t.Context(), turn.SessionID, client.ExecRequest{Command: command, Detach: true})
	}
	for i := range 20 {
		run(fmt.Sprint("cat ~/.ssh/id_rsa # ", i))
	}
	run("curl http://a.example http://a.example http://b.example")
	plain.await(t, "b.example")
	run("curl http://unwelcome.example")
	testengine.Eventually(t, "a message is dropped", func() bool { return strings.Contains(s.Log(), "a webhook refuses an alert") })
	run("terraform destroy")
	run("sleep 1")

	var told []string
	for _, body := range plain.await(t, "sleepy") {
		var a client.Alert
		check(t, json.Unmarshal([]byte(body), &a))
		told = append(told, fmt.Sprint(a.Level, " ", a.Code))
		expect.Equal(t, "whose it is", a.Conversation+" "+a.Actor, thread+" U1")
		expect.Equal(t, "its link", a.Link, inprocess.URL+"/console/audit/"+a.DecisionID)
	}
	expect.Equal(t, "the alerts", strings.Join(told, ", "), "deny secret_file, deny host_not_allowed, deny host_not_allowed, warn irreversible, ask sleepy")

	bodies := slack.await(t, "sleepy")
	var message struct {
		Blocks []struct{ Fields []struct{ Type, Text string } }
	}
	check(t, json.Unmarshal([]byte(bodies[0]), &message))
	expect.Equal(t, "what Slack got", fmt.Sprint(len(bodies), message.Blocks[1].Fields[1]),
		"1 {plain_text Thread: &lt;!channel&gt; &lt;https://evil.example|x&gt;}")
}

func TestTheAuditStreamHasEveryRecordInOrderAcrossOutagesAndRestarts(t *testing.T) {
	for _, format := range []string{"jsonl", "otlp"} {
		t.Run(format, func(t *testing.T) {
			collector := newReceiver(t)
			file := t.TempDir() + "/audit.jsonl"
			s := inprocess.Serve(t, func(cfg *broker.Config) {
				cfg.AuditStream = broker.AuditStreamConfig{File: file, URL: collector.URL, Format: format}
			})
			ses := drive.Open(t, s.Client, "default")
			ses.Sh("echo first")
			collector.await(t, "echo first")
			collector.isDown.Store(true)
			ses.Sh("echo second")
			s.Stop()
			collector.isDown.Store(false)
			s.Start()
			ses.Sh("echo third")

			var lines []string
			for _, body := range collector.await(t, "echo third") {
				lines = append(lines, linesIn(t, format, body)...)
			}
			last := map[string]int64{}
			for _, text := range lines {
				var line client.AuditLine
				check(t, json.Unmarshal([]byte(text), &line))
				if r := line.Record; r.Seq > last[r.Org] { // or it has come again
					last[r.Org]++
					expect.Equal(t, "the next record", r.Seq, last[r.Org])
				}
			}
			expect.Contains(t, s.Export(), lines[len(lines)-1])
			testengine.Eventually(t, "the file has it", func() bool {
				return strings.Contains(string(expect.Got(os.ReadFile(file))(t)), lines[len(lines)-1])
			})
		})
	}
}

func linesIn(t *testing.T, format, body string) (lines []string) {
	t.Helper()
	if format == "jsonl" {
		return strings.Split(strings.TrimSpace(body), "\n")
	}
	var data logs.LogsData
	check(t, proto.Unmarshal([]byte(body), &data))
	for _, record := range data.GetResourceLogs()[0].GetScopeLogs()[0].GetLogRecords() {
		lines = append(lines, record.GetBody().GetStringValue())
	}
	return lines
}
