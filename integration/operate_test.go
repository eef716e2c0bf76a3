//go:build linux

package integration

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
	"syscall"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	traces "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine"
)

func TestMetricsLogsAndTraces(t *testing.T) {
	var spans journal
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var batch traces.ExportTraceServiceRequest
		body, _ := io.ReadAll(r.Body)
		if err := proto.Unmarshal(body, &batch); err != nil {
			t.Error(err)
		}
		for _, span := range batch.GetResourceSpans()[0].GetScopeSpans()[0].GetSpans() {
			spans.add("%x %s %v", span.GetTraceId(), span.GetName(), span)
		}
	}))
	t.Cleanup(collector.Close)
	e := engineFor(t, "bubblewrap")
	address := freeAddress(t)
	e.env = append(e.env, "OTEL_EXPORTER_OTLP_ENDPOINT="+collector.URL)
	s := serve(t, e, "log: {format: json, level: debug}", "metricsListen: "+address)
	ses := open(t, s.Client, "default")
	decision := refused(t, ses.try("cat .env"), "secret_file")
	const trace = "4bf92f3577b34da6a3ce929d0e0e4736"
	req := got(http.NewRequestWithContext(t.Context(), http.MethodPost, s.url+"/v1/sessions/"+ses.ID+"/execs",
		strings.NewReader(`{"command": "echo private-word"}`)))(t)
	req.Header = http.Header{
		"Authorization": {"Bearer " + s.token},
		"X-Request-Id":  {"from-the-platform"},
		"Traceparent":   {"00-" + trace + "-00f067aa0ba902b7-01"},
	}
	resp, err := http.DefaultClient.Do(req)
	ok(t, err)
	ok(t, resp.Body.Close())
	equal(t, "the request's id", resp.Header.Get("X-Request-Id"), "from-the-platform")

	_, metrics := (&server{tb: t, url: "http://" + address}).get("/metrics")
	contains(t, metrics, `remit_sessions{org="default",run_mode="sandbox"} 1`,
		`remit_decisions_total{kind="command",verdict="deny"} 1`, "remit_execs 0",
		`remit_http_requests_total{method="POST",route="/v1/sessions/{id}/execs",status="403"} 1`,
		`remit_audit_events_total{kind="exec.started"} 1`)
	equal(t, "what Prometheus's linter says", fmt.Sprint(got(promlint.New(strings.NewReader(metrics)).Lint())(t)), "[]")
	for token, want := range map[string]int{
		"": 401,
		strings.TrimSpace(s.cli().run(0, "token", "create").stdout): 403,
		s.token: 200,
	} {
		answer, _ := s.get("/metrics", "Authorization", "Bearer "+token)
		equal(t, "at the API's address", answer.StatusCode, want)
	}

	s.stop(syscall.SIGTERM)
	for line := range strings.Lines(s.log()) {
		equal(t, "JSON: "+line, json.Valid([]byte(line)), true)
	}
	contains(t, s.log(), `"requestId":"from-the-platform","traceId":"`+trace,
		fmt.Sprintf(`"code":"secret_file","decisionId":%q,"requestId":%q`, decision.DecisionID, decision.RequestID))
	sent := spans.take()
	equal(t, "a command's text gets out", strings.Contains(sent+s.log()+metrics, "private-word"), false)
	for _, name := range []string{"POST /v1/sessions/{id}/execs", "review", "commit", "exec"} {
		equal(t, "the span "+name, strings.Contains(sent, trace+" "+name+" "), true)
	}
}

func TestStoppingLetsOpenRequestsFinish(t *testing.T) {
	s := serve(t, engineFor(t, "bubblewrap"), "shutdownGrace: 2m")
	ses := open(t, s.Client, "default")
	// Which must not hold it up.
	_, events := s.cli().background("events", "--after", s.records(client.AuditQuery{Kind: "session.opened"})[0].ID)
	answered := make(chan string)
	go func() {
		e, err := s.Exec(t.Context(), ses.ID, client.ExecRequest{Command: "sleep 2; echo whole"})
		answered <- fmt.Sprint(e, err)
	}()
	contains(t, nextLine(t, events), "turn.begun")
	s.stop(syscall.SIGTERM)
	contains(t, <-answered, "whole")
	s.start()
}

func TestABackupUnderLoadRestores(t *testing.T) {
	s, w := serveWorld(t, engineFor(t, "bubblewrap"))
	s.grant(apiConnector)
	ses := withDeploy(t, s, s.Client, "default")
	waiting := ses.asks(client.ExecRequest{Command: "./deploy later", IdempotencyKey: "key"})
	grant := ses.asks(client.ExecRequest{Command: "deploy once"})
	s.cli().run(0, "approval", "approve", grant.ApprovalID, "--for", "1h", "--yes")
	ses.wait(grant.ID)
	running := ses.started(client.ExecRequest{Command: "echo up; sleep 900"})
	invitation := got(s.InviteDevice(t.Context(), "default", "laptop", client.InvitationRequest{}))(t)
	catalog := s.cli().run(0, "get", "--json").stdout

	var load sync.WaitGroup
	done := make(chan struct{})
	for range 4 {
		load.Go(func() {
			for range 2000 {
				select {
				case <-done:
					return
				default:
					if _, err := s.Exec(t.Context(), ses.ID, client.ExecRequest{Command: "seq 1000"}); err != nil {
						t.Error(err)
					}
				}
			}
		})
	}
	testengine.Eventually(t, "there is load", func() bool {
		return len(s.records(client.AuditQuery{Kind: "exec.ended"})) > 20
	})
	c := cli{t, nil}
	file := s.path("remit.backup")
	c.run(0, "backup", "--config", s.path("config.yaml"), file)
	close(done)
	load.Wait()
	equal(t, "its mode", got(os.Stat(file))(t).Mode(), 0o600)
	// The backup holds the grant as live, and the restore must not bring it back.
	s.cli().run(0, "approval", "revoke", grant.ApprovalID)
	equal(t, "the grant", got(s.Approval(t.Context(), grant.ApprovalID))(t).State, client.ApprovalRevoked)

	s.stop(syscall.SIGKILL)
	contains(t, c.run(1, "restore", "--config", s.path("config.yaml"), file).stderr, "is not empty")
	whole := got(os.ReadFile(file))(t)
	flipped := slices.Clone(whole)
	flipped[len(whole)-6] ^= 1
	for _, damaged := range [][]byte{whole[:len(whole)/2], whole[:len(whole)-2], flipped, nil} {
		c.run(1, "restore", "--data-dir", s.path("other"), write(t, s.path("damaged"), string(damaged)))
		equal(t, "what a damaged one leaves", len(got(os.ReadDir(s.path("other")))(t)), 1) // its lock
	}
	ok(t, os.Rename(s.path("data"), s.path("lost")))
	contains(t, c.run(0, "restore", "--config", s.path("config.yaml"), file).stderr, "ended 1 session,", "and 2 approvals")
	s.start()

	equal(t, "the catalog", s.cli().run(0, "get", "--json").stdout, catalog)
	for _, id := range []string{waiting.ID, running} {
		ended(t, ses.wait(id), client.EndRestored, -1)
	}
	equal(t, "a retry", ses.exec(client.ExecRequest{Command: "./deploy later", IdempotencyKey: "key", Detach: true}).ID,
		waiting.ID)
	refused(t, ses.try("true"), client.CodeSessionEnded)
	equal(t, "the invitation stands",
		got(s.DescribeDevice(t.Context(), "default", invitation.Name))(t).InvitedUntil != nil, false)
	next := open(t, s.Client, "default")
	next.asks(client.ExecRequest{Command: "deploy once"})
	w.requests.take()
	next.sh(`curl -fs -H "X-Api-Key: $API_TOKEN" $API_URL`)
	contains(t, w.requests.take(), "sesame")
	c.run(0, "audit", "verify", write(t, s.path("export"), s.cli().run(0, "audit", "export").stdout))

	// The sandbox of the lost folder is still there, so a broker on that one ends it.
	got(s.EndSession(t.Context(), next.ID))(t)
	s.engine.awaitClean(t, s.path("data"))
	s.stop(syscall.SIGTERM)
	ok(t, os.Rename(s.path("data"), s.path("restored")))
	ok(t, os.Rename(s.path("lost"), s.path("data")))
	s.start()
}
