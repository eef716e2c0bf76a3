//go:build linux || darwin

package gate_test

import (
	"bufio"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/remit-exec/remit/broker"
	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine/drive"
	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/internal/testengine/inprocess"
)

const (
	apiConnector = "api, type: http, url: 'https://api.example.com', query: key, secret: {value: sesame}"
	callAPI      = `curl -f -H "Authorization: Bearer $API_TOKEN" `
)

func TestASecretGoesOnlyToItsServerAndNeverComesBack(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s, w := inprocess.ServeWorld(t)
		s.Grant(apiConnector)
		s.Profile("egress: {level: allowlist, hosts: [elsewhere.example.com], rules: [{host: api.example.com, methods: [GET]}]}")
		ses := drive.Open(t, s.Client, "default")
		expect.Contains(t, fmt.Sprint(ses.View.Warnings), "rule_bypassed")
		placeholder := ses.Sh("echo $API_TOKEN")
		arrives := func(command, printed, seen string) {
			t.Helper()
			expect.Equal(t, command, strings.ReplaceAll(ses.Sh(command), placeholder, "P"), printed)
			expect.Equal(t, "what the server saw of "+command, strings.ReplaceAll(w.Requests.Take(), placeholder, "P"),
				"HTTP/2.0 "+seen)
		}
		basic := func(password string) string {
			return "Basic " + base64.StdEncoding.EncodeToString([]byte("me:"+password))
		}
		arrives(callAPI+"--http1.1 -d body $API_URL/up", "ok 4", "POST api.example.com/up Bearer sesame")
		arrives(callAPI+"$API_URL/gzip", "Bearer P", "GET api.example.com/gzip Bearer sesame")
		arrives(callAPI+"$API_URL/drip", "Bearer P", "GET api.example.com/drip Bearer sesame")
		arrives(callAPI+"http://api.example.com:443/", "ok 0", "GET api.example.com/ Bearer sesame") // still over TLS
		arrives(`curl -f "$API_URL/echo?a=$API_TOKEN&key=$API_TOKEN"`, "a=P&key=P",
			"GET api.example.com/echo?a=P&key=sesame ")
		arrives("curl -f -u me:$API_TOKEN $API_URL/echo", basic(placeholder)+" me:P",
			"GET api.example.com/echo "+basic("sesame"))
		expect.Contains(t, ses.Outage(client.CodeUpstreamFailed, callAPI+"$API_URL/brotli"), "encoding")

		w.Requests.Take()
		ses.Blocked("misplaced_placeholder", "curl -f -A $API_TOKEN $API_URL")
		ses.Blocked(client.CodeHostMismatch, callAPI+"-H Host:elsewhere.example.com $API_URL")
		expect.Equal(t, "refused requests that arrived", w.Requests.Take(), "")
		arrives(`curl -f -H "X-Api-Key: `+placeholder+`" https://elsewhere.example.com`, "ok 0",
			"GET elsewhere.example.com/ P")
		expect.Equal(t, "a log holds the secret", strings.Contains(s.Export()+s.Log(), "sesame"), false)
	})
}

func TestAServerMustProveItselfToGetASecret(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s, w := inprocess.ServeWorld(t, func(cfg *broker.Config) { cfg.Gate.CAFile = "" })
		ca := fmt.Sprintf(", ca: %q", w.CA)
		s.Grant(apiConnector, "impostor, type: http, url: 'https://impostor.example.net', secret: {value: sesame}"+ca)
		ses := drive.Open(t, s.Client, "default")
		w.Requests.Take()
		expect.Contains(t, ses.Outage(client.CodeUpstreamFailed, callAPI+"$API_URL"), "unknown authority")
		expect.Contains(t, ses.Outage(client.CodeUpstreamFailed, `curl -fs -H "X-Api-Key: $IMPOSTOR_TOKEN" $IMPOSTOR_URL`),
			"not impostor.example.net")
		expect.Equal(t, "requests that arrived", w.Requests.Take(), "")
		s.Grant(apiConnector + ca)
		expect.Equal(t, "with its own authority", ses.Sh(callAPI+"$API_URL"), "ok 0")
	})
}

// Rule 10.
func TestTheModelsKeyServesOnlyItsOwnAgentSide(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s, w := inprocess.ServeWorld(t)
		s.Profile("runMode: paired")
		s.Grant(apiConnector, "llm, type: model, url: 'https://model.example.com', secret: {value: sesame-model}")
		ses := drive.Open(t, s.Client, "default")
		key := ses.ShOn(client.SideAgent, "echo $LLM_TOKEN")
		sent := func(ses drive.Session, side client.Side) string {
			t.Helper()
			ses.ShOn(side, "curl -f -H 'X-Api-Key: "+key+"' https://model.example.com")
			return strings.TrimPrefix(w.Requests.Take(), "HTTP/2.0 GET model.example.com/ ")
		}
		expect.Equal(t, "what each side knows of the other's",
			ses.Sh("echo $LLM_TOKEN$LLM_URL")+ses.ShOn(client.SideAgent, "echo $API_TOKEN$API_URL"), "")
		expect.Equal(t, "from the agent side", sent(ses, client.SideAgent), "sesame-model")
		expect.Equal(t, "from the exec side", sent(ses, client.SideExec), key)
		expect.Equal(t, "from another session's agent side", sent(drive.Open(t, s.Client, "default"), client.SideAgent),
			key)
		e := ses.Exec(client.ExecRequest{Side: client.SideAgent, Command: "curl -f https://api.example.com"})
		expect.Equal(t, "the agent side at another connector", e.Refusals[0].Code, "agent_side")
	})
}

func TestSecretsRotateAndGrantsAreWithdrawnAtOnce(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s, w := inprocess.ServeWorld(t)
		s.Engine.Install("twice", requestTwice)
		ses := drive.Open(t, s.Client, "default")
		sends := func(secret string) {
			t.Helper()
			ses.Sh(callAPI + "$API_URL")
			if seen := w.Requests.Take(); !strings.HasSuffix(seen, "Bearer "+secret) {
				t.Errorf("want %s in %s", secret, seen)
			}
		}
		stream := func() string { return ses.Started(client.ExecRequest{Command: callAPI + "$API_URL/events"}) }
		const api = "api, type: http, url: 'https://api.example.com'"
		s.Grant(api + ", secret: {value: first-key}")
		sends("first-key")
		open := stream()
		twice := ses.Started(client.ExecRequest{OpenStdin: true, Command: "twice"})
		w.Requests.Take()
		s.Grant(api + ", secret: {value: second-key}")
		s.Grant(api) // which keeps it
		expect.Got(s.WriteStdin(t.Context(), twice, -1, strings.NewReader(""), true))(t)
		expect.Equal(t, "the answers on one connection", ses.Wait(twice).Stdout, "ok 0ok 0")
		expect.Contains(t, w.Requests.Take(), "Bearer second-key")
		sends("second-key")
		expect.Equal(t, "a stream across a rotation", expect.Got(s.ExecStatus(t.Context(), open, 0))(t).State,
			client.ExecRunning)
		s.Crash()
		s.Start()
		sends("second-key")

		file := drive.Write(t, s.Path("api.key"), "\ufeffthird-key\r\n")
		s.Grant(api + ", secret: {file: " + file + "}")
		sends("third-key")
		drive.Write(t, file, "fourth-key")
		sends("fourth-key")
		expect.OK(t, os.Remove(file))
		ses.Outage(client.CodeSecretUnavailable, callAPI+"$API_URL")
		expect.Contains(t, s.Log(), file)

		for code, withdraw := range map[client.Code][]func(){
			client.CodeConnectorWithdrawn: {
				func() { s.Grant() },
				func() {
					expect.Got(s.Delete(t.Context(), client.Ref{Kind: client.KindConnector, Scope: "default", Name: "api"},
						false))(t)
				},
				func() {
					s.Policy("connector", `deny contains {"code": "no", "message": "Not here."} if input.phase == "grant"`)
				},
			},
			"no_streams": {func() {
				s.Policy("connector",
					`deny contains {"code": "no_streams", "message": "No."} if input.http.path == "/events"`)
			}},
		} {
			for _, withdraw := range withdraw {
				s.Policy("connector", "")
				s.Grant(apiConnector)
				open := stream()
				withdraw()
				// The cut is made before the change is acknowledged, so there is nothing to wait for.
				expect.Contains(t, fmt.Sprint(expect.Got(s.ExecStatus(t.Context(), open, 0))(t).Refusals), string(code))
				if e := ses.Wait(open); *e.ExitCode == 0 {
					t.Errorf("a stream that was cut for %s looks whole: %q", code, e.Stdout)
				}
				if code == client.CodeConnectorWithdrawn {
					expect.Equal(t, "its variables", ses.Sh("echo $API_TOKEN$API_URL"), "")
					ses.Blocked(client.CodeHostNotAllowed, "curl -s https://api.example.com")
				}
			}
		}
	})
}

// requestTwice calls the API, and again on the same connection once its stdin has ended.
func requestTwice(p *inprocess.Process) error {
	plain, err := p.Dial("api.example.com:443")
	if err != nil {
		return err
	}
	conn := tls.Client(plain, &tls.Config{ServerName: "api.example.com", RootCAs: p.Roots()})
	defer conn.Close()
	return requestTwiceOn(p, conn)
}

func requestTwiceOn(p *inprocess.Process, conn io.ReadWriter) error {
	answers := bufio.NewReader(conn)
	for range 2 {
		fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: api.example.com\r\nAuthorization: Bearer %s\r\n\r\n", p.Env["API_TOKEN"])
		resp, err := http.ReadResponse(answers, nil)
		if err != nil {
			return err
		}
		_, _ = io.Copy(p.Stdout, resp.Body) // the test checks what is printed
		_ = resp.Body.Close()
		_, _ = io.Copy(io.Discard, p.Stdin)
	}
	return nil
}

func TestGrantsAddUpAndTheNarrowestServesAHost(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s, w := inprocess.ServeWorld(t)
		connector := func(name, owner, host string) string {
			return fmt.Sprintf("{kind: Connector, name: %s, scope: %s, type: http, url: 'https://%s.example.com', env: {placeholder: %[3]s}, secret: {value: key-of-%[1]s}}", name, owner, host)
		}
		s.Declare("{kind: Org, name: acme, privateRanges: [10.20.0.0/16]}",
			"{kind: Member, name: owner, scope: acme, role: owner}", "{kind: Member, name: member-1, scope: acme}")
		owner := s.Caller("acme", "owner")
		member := s.Caller("acme", "member-1")
		expect.OK(t, drive.Apply(t, owner, connector("org", "acme", "api"), connector("team", "acme", "elsewhere"),
			connector("channel", "acme", "api"),
			"{kind: Scope, name: acme, connectors: [org]}", "{kind: Scope, name: acme/eng, connectors: [team]}",
			"{kind: Scope, name: acme/eng/ops, connectors: [channel]}"))
		has := func(scope, want string) {
			t.Helper()
			w.Requests.Take()
			drive.Open(t, s.Client, scope).Sh(`for host in api elsewhere; do curl -s -H "X-Api-Key: ${!host}" https://$host.example.com; done; true`)
			expect.Equal(t, "the keys of "+scope,
				strings.Join(strings.Fields(strings.NewReplacer("HTTP/2.0 GET", "", "api.example.com/", "",
					"elsewhere.example.com/", "").Replace(w.Requests.Take())), " "), want)
		}
		has("acme/sales", "key-of-org")
		has("acme/eng/other", "key-of-org key-of-team")
		has("acme/eng/ops", "key-of-channel key-of-team")
		has("acme/@member-1", "")
		described := expect.Got(s.DescribeScope(t.Context(), "acme/eng/ops"))(t).Connectors
		expect.Contains(t, string(expect.Got(json.Marshal(described))(t)), `"team"`, "https://elsewhere.example.com",
			`"acme/eng"`)

		expect.Refused(t, drive.Apply(t, member, "{kind: Scope, name: acme/@member-1, connectors: [org]}"), "owner_only")
		expect.Refused(t, drive.Apply(t, member, connector("org", "acme", "api")), client.CodeForbidden)
		expect.OK(t, drive.Apply(t, owner, "{kind: Scope, name: acme/@member-1, connectors: [org]}",
			"{kind: Scope, name: 'acme/@*', connectors: [team]}"))
		has("acme/@member-1", "key-of-org key-of-team")
		expect.OK(t, drive.Apply(t, member, connector("own", "acme/@member-1", "elsewhere"),
			"{kind: Scope, name: acme/@member-1, connectors: [org, own]}"))
		expect.OK(t, drive.Apply(t, owner, connector("own", "acme", "model")))
		has("acme/@member-1", "key-of-org key-of-own")
		expect.Got(member.Delete(t.Context(),
			client.Ref{Kind: client.KindConnector, Scope: "acme/@member-1", Name: "own"}, false))(t)
		expect.Equal(t, "grants once the org has a namesake",
			len(expect.Got(s.DescribeScope(t.Context(), "acme/@member-1"))(t).Connectors), 2)

		// A member's connector is no way into the org's ranges.
		expect.OK(t, drive.Apply(t, member,
			"{kind: Connector, name: wiki, scope: acme/@member-1, type: http, url: 'http://wiki.corp.example:8080', secret: {value: x}}"))
		drive.Open(t, s.Client, "acme/@member-1").Blocked(client.CodePrivateAddress, "curl -fs $WIKI_URL")

		// Whoever cannot read a secret cannot send it elsewhere.
		file := drive.Write(t, s.Path("keys/api.key"), "sesame")
		fromFile := "{kind: Connector, name: filed, scope: acme, type: http, secret: {file: " + file + "}, url: 'https://"
		s.Declare(fromFile + "api.example.com'}")
		expect.OK(t, drive.Apply(t, owner, fromFile+"api.example.com', env: {url: RENAMED}}"))
		expect.Refused(t, drive.Apply(t, owner, fromFile+"elsewhere.example.com'}"), client.CodeForbidden,
			"only the service administrator")
		expect.Refused(t, drive.Apply(t, owner,
			"{kind: Connector, name: org, scope: acme, type: http, url: 'https://elsewhere.example.com'}"),
			client.CodeInvalidResource, "needs the secret again")
		expect.Refused(t, drive.Apply(t, s.Client,
			"{kind: Profile, name: p, scope: default, mounts: [{source: "+s.Path("keys")+", target: /k}]}"),
			client.CodeInvalidResource, "outside every mount")
		listed := expect.Got(json.Marshal(expect.Got(owner.Resources(t.Context(), client.Ref{}))(t)))(t)
		expect.Equal(t, "a listing shows a secret",
			strings.Contains(string(listed), "key-of") || strings.Contains(string(listed), "sealed"), false)
	})
}

func TestAQuietStreamIsNotCut(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s, w := inprocess.ServeWorld(t)
		s.Profile("egress: {level: public}")
		s.Grant(apiConnector)
		ses := drive.Open(t, s.Client, "default")
		streams := []string{
			ses.Start(callAPI + "--http1.1 $API_URL/quiet"),
			ses.Start(callAPI + "$API_URL/quiet"),
			ses.Start("curl https://elsewhere.example.com/quiet"),
		}
		time.Sleep(6 * time.Minute)
		close(w.Proceed)
		for _, id := range streams {
			expect.Contains(t, ses.Wait(id).Stdout, "data: last")
		}
	})
}

func TestAConnectorThatIsGrantedLateLendsNoSecretToAnOpenConnection(t *testing.T) {
	for name, late := range map[string]string{
		"TLS on a connection in the clear": "type: http, url: 'https://api.example.com:8080'",
		"a database's password over HTTP":  "type: postgres, url: 'postgres://app@api.example.com:8080/shop'",
	} {
		t.Run(name, func(t *testing.T) {
			inprocess.Bubble(t, func(t *testing.T) {
				s, w := inprocess.ServeWorld(t)
				s.Engine.Install("twice", func(p *inprocess.Process) error {
					conn, err := p.Dial("api.example.com:8080")
					if err != nil {
						return err
					}
					defer conn.Close()
					return requestTwiceOn(p, conn)
				})
				s.Profile("egress: {level: public}")
				s.Policy("egress", `inspect if input.destination.port == 8080`)
				// A placeholder depends on the connector's name alone, so the command has it before the connector moves.
				s.Grant("api, type: http, url: 'https://elsewhere.example.com', secret: {value: first-key}")
				ses := drive.Open(t, s.Client, "default")
				twice := ses.Started(client.ExecRequest{OpenStdin: true, Command: "twice"})

				s.Grant("api, " + late + ", secret: {value: second-key}")
				expect.Got(s.WriteStdin(t.Context(), twice, -1, strings.NewReader(""), true))(t)
				ses.Wait(twice)
				seen := w.Requests.Take()
				expect.Contains(t, seen, "Bearer remit_placeholder_")
				if strings.Contains(seen, "second-key") {
					t.Errorf("the server got the secret: %s", seen)
				}
			})
		})
	}
}

func TestAConnectorOffersNoRanges(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s, _ := inprocess.ServeWorld(t)
		s.Grant(apiConnector)
		ses := drive.Open(t, s.Client, "default")
		for _, flags := range []string{"-H Range:bytes=7-9", "-X HEAD"} {
			answer := ses.Sh(callAPI + "-i " + flags + " $API_URL/ranged")
			expect.Contains(t, answer, "200 OK")
			expect.Equal(t, "the answer to "+flags+" offers ranges", strings.Contains(answer, "Accept-Ranges"), false)
		}
	})
}

func TestARouteThatAnUnverifiedConnectorIgnoresIsNamed(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s, w := inprocess.ServeWorld(t)
		s.Declare("{kind: Org, name: default, privateRanges: [10.20.1.0/24]}")
		s.Profile(`routes: [{host: intranet, address: 10.20.1.9}, {host: wiki.corp.example, address: 10.20.1.9},
	{host: tracker.corp.example, address: 10.20.1.9}]`)
		s.Grant("unknown, type: http, url: 'http://intranet', secret: {value: sesame}",
			"elsewhere, type: http, url: 'http://wiki.corp.example', secret: {value: sesame}",
			"verified, type: http, url: 'https://tracker.corp.example', secret: {value: sesame}")
		ses := drive.Open(t, s.Client, "default")
		const why = "is ignored, because the server of the connector"
		expect.Equal(t, "warnings", strings.Count(fmt.Sprint(ses.View.Warnings), "route_ignored"), 2)
		expect.Contains(t, ses.Outage(client.CodeHostNotFound, "curl -f $UNKNOWN_URL"),
			"the route to intranet "+why+" unknown is not verified")
		expect.Contains(t, ses.Blocked(client.CodePrivateAddress, "curl --fail-with-body $ELSEWHERE_URL"), why, "https://")
		expect.Equal(t, "requests that arrived", w.Requests.Take(), "")
		expect.Equal(t, "a verified server", ses.Sh("curl -f $VERIFIED_URL"), "ok 0")
	})
}
