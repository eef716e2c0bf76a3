//go:build linux || darwin

package gate_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine/drive"
	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/internal/testengine/inprocess"
)

// closed returns the closing records that match a query, newest first.
func closed(s *inprocess.Broker, q client.AuditQuery) (connections []client.ClosedConnection) {
	s.TB.Helper()
	time.Sleep(time.Second)
	q.Kind = client.KindConnectionClosed
	for _, record := range s.Records(q) {
		var payload struct{ Details client.ClosedConnection }
		expect.OK(s.TB, json.Unmarshal(record.Payload, &payload))
		connections = append(connections, payload.Details)
	}
	return connections
}

func TestEachConnectionEndsInOneRecordOfWhatItCarried(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s, _ := inprocess.ServeWorld(t)
		s.Profile(`egress: {level: allowlist, hosts: ["echo.example.com:7"]}`)
		s.Grant(apiConnector)
		_, ses := drive.InChat(t, s.Client, "default/eng", "thread")
		echo := ses.Exec(client.ExecRequest{Command: talk("echo.example.com")}).ID
		ses.Blocked(client.CodeHostNotAllowed, talk("web.example.com"))
		first := closed(s, client.AuditQuery{})
		expect.Equal(t, "the records", len(first), 1)
		expect.Equal(t, "the first", fmt.Sprintln(first[0].Host, first[0].BytesSent, first[0].BytesReceived, first[0].ExecID),
			fmt.Sprintln("echo.example.com", len("again\n"), len("hello\nagain\n"), echo))

		other := ses.Start("echo up; sleep 100")
		upload := ses.Exec(client.ExecRequest{Command: callAPI + "-d " + strings.Repeat("x", 50_000) + " $API_URL/up"}).ID
		second := closed(s, client.AuditQuery{Search: "API.example"})[0]
		expect.Equal(t, "who may have made it", fmt.Sprint(second.ExecID, second.Candidates), fmt.Sprint([]string{other, upload}))

		hosts := expect.Got(s.AuditTraffic(t.Context(), client.AuditQuery{Conversation: "thread"}))(t).Hosts
		expect.Equal(t, "the hosts", fmt.Sprintln(len(hosts), hosts[0].Host, hosts[0].BytesSent/10_000, hosts[0].Connectors),
			"2 api.example.com 5 [api]\n")
		expect.Equal(t, "another thread's", len(expect.Got(s.AuditTraffic(t.Context(), client.AuditQuery{Conversation: "Thread"}))(t).Hosts), 0)
	})
}

func TestASessionSendsNoMoreThanItsUploadLimit(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s, w := inprocess.ServeWorld(t)
		s.Profile("egress: {level: public}, limits: {upload: 100Ki}")
		ses := drive.Open(t, s.Client, "default")
		post := func(url string, size int) string { return "curl -f -d " + strings.Repeat("x", size) + " " + url }
		ses.Sh(post("https://web.example.com/up", 60<<10))
		time.Sleep(time.Second)
		s.Stop()
		s.Start()

		w.Requests.Take()
		ses.Blocked(client.CodeUploadLimit, post("http://web.example.com/up", 60<<10))
		expect.Equal(t, "a request that is too large by its own word", w.Requests.Take(), "")
		ses.Sh(post("http://web.example.com/up", 10))
		ses.Blocked(client.CodeUploadLimit, post("https://web.example.com/up", 60<<10))
		expect.Equal(t, "why it ended", closed(s, client.AuditQuery{})[0].Cut, client.CodeUploadLimit)
		var sent int64
		for _, c := range closed(s, client.AuditQuery{}) {
			sent += c.BytesSent
		}
		expect.Equal(t, "within the limit", sent <= 100<<10, true)
	})
}

func TestPolicySeesARequestsSizeAndCanWarn(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s, _ := inprocess.ServeWorld(t)
		s.Grant(apiConnector)
		s.Policy("egress", `deny contains {"code": "large", "message": "No."} if input.http.size > 5
warn contains {"code": "post", "message": "It posts."} if input.http.size > 0`)
		ses := drive.Open(t, s.Client, "default")
		ses.Sh(callAPI + "-d 12345 $API_URL/up")
		ses.Blocked("large", callAPI+"-d 123456 $API_URL/up")
		warned := s.Records(client.AuditQuery{Search: "warning: It posts. [post]"})
		expect.Equal(t, "the warnings", fmt.Sprint(len(warned), warned[0].Verdict), "1allow")
	})
}
