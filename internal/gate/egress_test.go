//go:build linux || darwin

package gate_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/remit-exec/remit/broker"
	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine/drive"
	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/internal/testengine/inprocess"
)

// talk is shell text that sends a line to an echo server, ends its own side, and prints all that comes back.
func talk(host string) string { return "echo again | nc -N " + host + " 7" }

const echoed = "hello\nagain"

func TestAtLevelNoneNothingIsResolvedOrDialled(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s, _ := inprocess.ServeWorld(t)
		ses := drive.Open(t, s.Client, "default")
		for _, host := range []string{"echo.example.com", "secret-word.example.com", "203.0.113.99"} {
			ses.Blocked(client.CodeHostNotAllowed, talk(host))
		}
		ses.Blocked(client.CodePrivateAddress, talk("10.20.0.8"))
		expect.Contains(t, ses.Blocked(client.CodeHostNotAllowed, "curl -i --fail-with-body http://web.example.com"),
			"403 Forbidden", "Remit-Decision: dec_", `"detail":"the egress level is none"`)
		expect.Contains(t, ses.Blocked(client.CodeHostNotAllowed, "curl https://web.example.com"), "access denied")
		expect.Equal(t, "what the network saw", s.Host.Lookups.Take()+s.Host.Dials.Take(), "")

		s.Profile("egress: {level: public}")
		expect.Equal(t, "at level public", drive.Open(t, s.Client, "default").Sh(talk("echo.example.com")), echoed)
		expect.Equal(t, "what it saw then", s.Host.Lookups.Take()+" "+s.Host.Dials.Take(),
			"echo.example.com 203.0.113.99:7")
		ses.Blocked(client.CodeHostNotAllowed, talk("echo.example.com")) // it keeps the level that it opened with
	})
}

func TestAnAllowlistGivesOnlyWhatItNames(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s, w := inprocess.ServeWorld(t)
		s.Profile(`egress: {level: allowlist, hosts: [web.example.com, "echo.example.com:7", "*.example.net"],
	rules: [{host: api.example.com, methods: [get], paths: ["/docs/**"]}]}`)
		ses := drive.Open(t, s.Client, "default")
		expect.Equal(t, "a listed host, a wildcard, a listed request",
			ses.Sh("curl -f http://web.example.com http://impostor.example.net http://api.example.com/docs/a"),
			"ok 0ok 0ok 0")
		expect.Contains(t, ses.Sh("curl -fv https://web.example.com 2>&1"), "CN=world")
		expect.Contains(t, ses.Sh("curl -fv https://api.example.com/docs/a 2>&1"), "Remit gate")
		expect.Equal(t, "a server that speaks first", ses.Sh(talk("echo.example.com")), echoed)

		w.Requests.Take()
		for request, code := range map[string]client.Code{
			"http://echo.example.com:8080":                                    client.CodeHostNotAllowed,
			"http://example.net":                                              client.CodeHostNotAllowed,
			"http://203.0.113.10":                                             client.CodeHostNotAllowed,
			"-d x https://api.example.com/docs/a":                             "request_not_allowed",
			"http://api.example.com/admin":                                    "request_not_allowed",
			"https://api.example.com/docs/../admin":                           client.CodeProtocolNotAllowed,
			"-X get https://api.example.com/docs/a":                           client.CodeProtocolNotAllowed,
			"-H X-HTTP-Method-Override:DELETE https://api.example.com/docs/a": client.CodeProtocolNotAllowed,
			"-H Upgrade:other http://api.example.com/docs/a":                  client.CodeProtocolNotAllowed,
			// other.example.com is served at the same address as web.example.com.
			"--connect-to web.example.com https://other.example.com": client.CodeHostMismatch,
			"--connect-to api.example.com https://other.example.com": client.CodeHostMismatch,
			"-H Host:other.example.com http://web.example.com":       client.CodeHostMismatch,
		} {
			ses.Blocked(code, "curl -f "+request)
		}
		ses.Blocked(client.CodeProtocolNotAllowed, "echo hello | nc api.example.com 8080")
		expect.Equal(t, "requests that arrived", w.Requests.Take(), "")

		expect.Contains(t, ses.Outage(client.CodeHostNotFound, "curl -f https://typo.example.net"),
			"there is no host typo.example.net")
		expect.Contains(t, ses.Outage(client.CodeUpstreamFailed, "curl -f http://web.example.com:81"), "connection refused")
	})
}

func TestOnlyARouteLeadsToAPrivateAddress(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s, _ := inprocess.ServeWorld(t, func(cfg *broker.Config) { cfg.Gate.Private = []string{"203.0.113.77"} })
		s.Profile("egress: {level: public}")
		s.Policy("egress", `waive contains "private_address"`) // which no policy can
		ses := drive.Open(t, s.Client, "default")
		for _, host := range []string{"10.20.0.8", "[::ffff:10.20.0.8]", "203.0.113.77", "wiki.corp.example"} {
			ses.Blocked(client.CodePrivateAddress, "curl -f 'http://"+host+"'")
		}
		expect.Equal(t, "what was dialled", s.Host.Dials.Take(), "")
		s.Policy("egress", "")

		s.Declare("{kind: Org, name: default, privateRanges: [10.20.0.0/16, 127.0.0.0/8]}")
		s.Profile(`routes: [{cidr: 10.20.1.0/24, ports: [8080]}, {host: intranet, address: 10.20.0.9},
	{host: "*.corp.example", cidr: 10.20.0.0/24, ports: [80]}, {cidr: 127.0.0.1/32, ports: [8080, 7400]}]`)
		ses = drive.Open(t, s.Client, "default")
		expect.Equal(t, "routes at level none",
			ses.Sh("curl -f http://10.20.1.5:8080 http://intranet http://127.0.0.1:8080 http://wiki.corp.example"),
			strings.Repeat("ok 0", 4))
		for _, address := range []string{"10.20.1.5:7", "10.20.2.5:8080", "10.20.0.8", "leak.corp.example"} {
			ses.Blocked(client.CodePrivateAddress, "curl -f http://"+address)
		}
		ses.Blocked(client.CodeBrokerAddress, "curl -f "+inprocess.URL+"/healthz")

		// The session keeps its routes, and the ranges are checked at every dial.
		held := ses.Start("nc intranet 7")
		s.Declare("{kind: Profile, name: default, scope: default}", "{kind: Org, name: default}")
		expect.Equal(t, "why the open connection was cut", ses.Wait(held).Refusals[0].Code, client.CodePrivateAddress)
		ses.Blocked(client.CodePrivateAddress, "curl -f http://intranet")
	})
}

func TestAChangeOfPolicyOrTriggerCutsJustWhatItDenies(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s, _ := inprocess.ServeWorld(t)
		s.Profile("egress: {level: public}")
		turn, ses := drive.InTurn(t, s.Client, "default")
		echo := ses.Start("nc echo.example.com 7")
		other := ses.Start("nc 203.0.113.98 7")
		unread := ses.Start("curl https://api.example.com/events")
		s.Policy("egress", `
deny contains {"code": "bad_network"} if input.destination.addresses[_].ip == "203.0.113.99"
deny contains {"code": "unattended"} if input.session.trigger == "webhook"
inspect if input.destination.host == "api.example.com"
deny contains {"code": "read_only"} if input.http.method != "GET"`)
		expect.Contains(t, fmt.Sprint(ses.Wait(echo).Refusals), "bad_network")
		expect.Contains(t, fmt.Sprint(ses.Wait(unread).Refusals), "policy now inspects")
		expect.Equal(t, "the other", ses.Status(other).State, client.ExecRunning)
		expect.Equal(t, "an inspected request", ses.Sh("curl -f https://api.example.com"), "ok 0")
		ses.Blocked("read_only", "curl -f -d x https://api.example.com")

		expect.Got(s.EndTurn(t.Context(), turn.ID))(t)
		expect.Got(s.BeginTurn(t.Context(), client.TurnRequest{
			Scope:        "default",
			Conversation: "c",
			Trigger:      client.TriggerWebhook,
		}))(t)
		expect.Contains(t, fmt.Sprint(ses.Wait(other).Refusals), "unattended")
		s.Crash()
		s.Start()
		ses.Blocked("unattended", "curl -f https://api.example.com")
	})
}

func TestALoopCannotFillTheAuditLog(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s, _ := inprocess.ServeWorld(t)
		s.Profile("limits: {connectionsPerMinute: 10}")
		ses := drive.Open(t, s.Client, "default")
		ses.Blocked(client.CodeTooManyConnections, "curl -f http://host{1..300}.example.com")
		if records := s.Records(client.AuditQuery{Verdict: client.VerdictDeny}); len(records) < 11 || len(records) > 40 {
			t.Errorf("300 connections left %d records", len(records))
		}

		s.Profile("egress: {level: allowlist, rules: [{host: api.example.com, methods: [PUT]}]}, limits: {gateAudit: 64Ki}")
		ses = drive.Open(t, s.Client, "default")
		ses.Blocked(client.CodeAuditLimit, "curl -f http://api.example.com/"+strings.Repeat("x", 8000)+"{1..40}")
		if written := len(expect.Got(json.Marshal(s.Records(client.AuditQuery{
			SessionID: ses.ID,
			Kind:      "decision.egress",
		})))(t)); written < 64<<10 || written > 128<<10 {
			t.Errorf("long requests left %d bytes", written)
		}

		s.Profile("egress: {level: public}, limits: {connections: 2}")
		ses = drive.Open(t, s.Client, "default")
		held := []string{ses.Start("nc echo.example.com 7"), ses.Start("nc echo.example.com 7")}
		expect.Contains(t, ses.Blocked(client.CodeTooManyConnections, "curl -i --fail-with-body http://api.example.com"),
			"429", "2 connections open")
		for _, id := range held {
			expect.OK(t, s.Signal(t.Context(), id, "KILL"))
		}
		expect.Equal(t, "once they have closed",
			ses.Sh("for i in 1 2 3 4 5; do curl -fs http://api.example.com https://api.example.com; done"),
			strings.Repeat("ok 0", 10))
	})
}

func TestWithoutCaptureTheGateIsAProxy(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s, _ := inprocess.ServeWorld(t)
		s.Engine.StopCapturing()
		s.Profile(`egress: {level: allowlist, hosts: [web.example.com, "echo.example.com:7"]}`)
		s.Grant("pg, type: postgres, url: 'postgres://app@db.corp.example/shop', secret: {value: sesame}",
			"my, type: mysql, url: 'mysql://app@db.corp.example/shop', secret: {value: sesame}")
		ses := drive.Open(t, s.Client, "default")
		expect.Contains(t, fmt.Sprint(ses.View.Warnings), "no_capture")
		expect.Equal(t, "where clients that know no proxy are sent", ses.Sh("echo ${PGHOST%.*} ${MYSQL_HOST%.*}"),
			"127.77.0 127.77.0")
		ask := func(request string) string {
			return `printf '` + request + ` HTTP/1.1\r\n\r\n' | nc -N ` + inprocess.ProxyHost + " 1"
		}
		expect.Contains(t, ses.Sh(ask("CONNECT echo.example.com:7")), "200 Connection established", "hello")
		for request, code := range map[string]client.Code{
			"CONNECT other.example.com:443": client.CodeHostNotAllowed,
			"GET http://other.example.com/": client.CodeHostNotAllowed,
			"GET /":                         client.CodeInvalidRequest,
		} {
			expect.Contains(t, ses.Blocked(code, ask(request)+"; false"), "Remit-Code: "+string(code))
		}
	})
}

func TestAPrivateAddressOnTheAllowlistWarnsThatItNeedsARoute(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s, _ := inprocess.ServeWorld(t)
		s.Declare("{kind: Org, name: default, privateRanges: [10.20.0.0/16]}")
		s.Grant("wiki, type: http, url: 'http://10.20.0.9:8080', secret: {value: sesame}")
		for host, want := range map[string]string{
			"127.0.0.1:8080":  `routes: [{cidr: "127.0.0.1/32", ports: [8080]}]`,
			"localhost:3000":  "routes: [{host: localhost, address: 127.0.0.1, ports: [3000]}]",
			"localhost":       "ports: [PORT]",
			"[::1]:8080":      `privateRanges: ["::1/128"]`,
			"192.168.1.5":     `routes: [{cidr: "192.168.1.5/32"}]`,
			"10.20.1.5:81":    `routes: [{cidr: "10.20.1.5/32", ports: [81]}]`,
			"10.20.1.5:80":    "", // which the route covers
			"10.20.0.9:8080":  "", // which is the connector's
			"203.0.113.10":    "",
			"web.example.com": "",
		} {
			s.Profile("egress: {level: allowlist, hosts: ['" + host + "']}, routes: [{cidr: 10.20.1.0/24, ports: [80]}]")
			warnings := fmt.Sprint(drive.Open(t, s.Client, "default").View.Warnings)
			expect.Equal(t, "a warning about "+host, strings.Contains(warnings, "route_needed"), want != "")
			expect.Contains(t, warnings, want)
		}
	})
}
