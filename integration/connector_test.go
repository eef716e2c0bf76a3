//go:build linux

package integration

import (
	"encoding/base64"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine"
)

const (
	apiConnector = "api, type: http, url: 'https://api.example.com', query: key, secret: {value: " + webSecret + "}"
	callAPI      = `curl -fsS -H "Authorization: Bearer $API_TOKEN" `
)

// keptSecret checks that no text holds a secret, as it is or in base64.
func (s *server) keptSecret(ses session, secrets ...string) {
	s.tb.Helper()
	places := map[string]string{
		"the sandbox": ses.sh(`env; cat /proc/[0-9]*/{environ,cmdline} 2>/dev/null; find /run/remit ~ /tmp . /etc/ssh /dev/shm -type f -size -900k ! -name ca.pem -exec cat {} + | tr -cd '[:print:]' | head -c 900k`),
		"the log":     s.log(),
		"the API": s.cli().run(0, "get", "--json").stdout +
			s.cli().run(0, "describe", "session", ses.ID, "--json").stdout,
		"the audit": string(got(io.ReadAll(got(s.ExportAudit(s.tb.Context(), ""))(s.tb)))(s.tb)),
	}
	if s.engine.name == "docker" {
		ids := strings.Fields(string(got(exec.CommandContext(s.tb.Context(), "docker",
			s.engine.list[1:]...).Output())(s.tb)))
		places["docker inspect"] = string(got(exec.CommandContext(s.tb.Context(), "docker",
			append([]string{"--host", s.engine.list[2], "inspect"}, ids...)...).Output())(s.tb))
	}
	ok(s.tb, filepath.WalkDir(s.path("data"), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && strings.HasPrefix(entry.Name(), "remit.db") {
			places[entry.Name()] = string(got(os.ReadFile(path))(s.tb))
		}
		return err
	}))
	contains(s.tb, places["the sandbox"], "REMIT_SESSION=")
	contains(s.tb, places["remit.db"]+places["remit.db-wal"], `"kind":"Connector"`)
	for place, text := range places {
		for _, secret := range append(secrets, "sesame", base64.StdEncoding.EncodeToString([]byte(webSecret))[:20]) {
			if strings.Contains(text, secret) {
				s.tb.Errorf("%s holds %q", place, secret)
			}
		}
	}
}

func TestAConnectorAddsItsSecretAndTakesItOutAgain(t *testing.T) {
	onEachRuntime(t, testConnector)
	t.Run(onGatedDevice, func(t *testing.T) {
		s, w := serveWorldAt(t, onGatedDevice)
		testConnectorOn(t, s, w)
	})
}

func testConnector(t *testing.T, e engine) {
	s, w := serveWorld(t, e)
	testConnectorOn(t, s, w)
}

func testConnectorOn(t *testing.T, s *server, w *world) {
	s.grant(apiConnector)
	s.profile("egress: {level: allowlist, hosts: [elsewhere.example.com]}")
	ses := open(t, s.Client, "default")
	s.cli().run(0, "cp", got(os.Executable())(t), ses.ID+":client")
	placeholder := ses.sh("echo $API_TOKEN")
	w.requests.take()
	arrives := func(command, printed, seen string) {
		t.Helper()
		equal(t, command, strings.ReplaceAll(ses.sh(command), placeholder, "P"), printed)
		equal(t, "what the server saw of "+command, strings.ReplaceAll(w.requests.take(), placeholder, "P"), seen)
	}
	bearer := "Bearer " + webSecret
	arrives(callAPI+"--http1.1 $API_URL/a%2fb/%7e?x=1';'y=%zz", "ok 0",
		"HTTP/2.0 GET api.example.com/a%2fb/%7e?x=1;y=%zz "+bearer)
	arrives("head -c 20M /dev/zero | "+callAPI+"--http2 -T - $API_URL/up", "ok 20971520",
		"HTTP/2.0 PUT api.example.com/up "+bearer)
	arrives(`curl -fs "$API_URL/echo?other=$API_TOKEN&key=$API_TOKEN"`, "other=P&key=P",
		"HTTP/2.0 GET api.example.com/echo?other=P&key="+url.QueryEscape(webSecret)+" ")
	arrives(`curl -fs -u me:$API_TOKEN $API_URL/echo`,
		"Basic "+base64.StdEncoding.EncodeToString([]byte("me:"+placeholder))+" me:P",
		"HTTP/2.0 GET api.example.com/echo Basic "+base64.StdEncoding.EncodeToString([]byte("me:"+webSecret)))
	arrives(`curl -fsL -H "X-Api-Key: $API_TOKEN" "$API_URL/redirect?key=$API_TOKEN"`, "ok 0",
		"HTTP/2.0 GET api.example.com/redirect?key="+url.QueryEscape(webSecret)+" "+webSecret+
			"\nHTTP/2.0 GET elsewhere.example.com/landed?key=P P")
	// Still over TLS.
	arrives(callAPI+"http://api.example.com:443/plain", "ok 0", "HTTP/2.0 GET api.example.com/plain "+bearer)
	arrives(`python3 -c '
import os, ssl, urllib.request as u
strict = ssl.create_default_context(); strict.verify_flags |= ssl.VERIFY_X509_STRICT
print(u.urlopen(u.Request(os.environ["API_URL"] + "/drip", headers={"X-Api-Key": os.environ["API_TOKEN"]}), context=strict).read().decode())'`,
		"P", "HTTP/2.0 GET api.example.com/drip "+webSecret)
	arrives(`node -e 'fetch(process.env.API_URL + "/gzip", {headers: {"x-api-key": process.env.API_TOKEN}}).then(r => r.text()).then(console.log)'`,
		"P", "HTTP/2.0 GET api.example.com/gzip "+webSecret)
	equal(t, "in a header, a body and a trailer",
		ses.sh(callAPI+"--http1.1 -i --raw $API_URL/echo | grep -c $API_TOKEN"), "3")
	contains(t, ses.outage(client.CodeUpstreamFailed, callAPI+"$API_URL/brotli"), "encoding")

	// gRPC counts its bytes, so there the placeholder is cut to the secret's length.
	status := "rpc error: code = NotFound desc = no Bearer P [Bearer P]\n"
	equal(t, "Go's clients",
		strings.NewReplacer(placeholder, "P", placeholder[:len(webSecret)], "p").Replace(ses.sh(goClientVariable+
			"=api.example.com ./client")),
		"one Bearer p\ntwo Bearer p\n"+status+"packed Bearer p\n"+status+status+"ws short Bearer P\nws  Bearer P")
	equal(t, "their requests with the secret", strings.Count(w.requests.take(), bearer), 6)

	ses.blocked(client.CodeHostNotAllowed, callAPI+"http://api.example.com")
	ses.blocked("misplaced_placeholder", `curl -fs -A $API_TOKEN $API_URL`)
	ses.blocked(client.CodeHostMismatch, callAPI+"-H Host:elsewhere.example.com $API_URL")
	equal(t, "refused requests that arrived", w.requests.take(), "")
	contains(t, fmt.Sprint(s.cli().run(0, "audit", "list", "--kind", "decision.connector").stdout), "grant api",
		"use api: PUT /up")
	s.keptSecret(ses)
}

func TestWhatLimitsAConnectorCannotBeShed(t *testing.T) {
	s, w := serveWorld(t, engineFor(t, "bubblewrap"))
	s.apply("{kind: Org, name: default, privateRanges: [10.20.0.0/16]}", "{kind: Member, name: member-1, scope: default}")
	s.grant(apiConnector+", methods: [GET]",
		"wiki, type: http, url: 'http://web.example.com:8080', secret: {value: sesame}")
	s.profile(`egress: {level: allowlist, hosts: ["*.example.com"], rules: [{host: api.example.com, methods: [GET]}]},
		routes: [{host: web.example.com, address: 10.20.0.9}]`)
	for _, egress := range []*client.Egress{nil, {Level: client.EgressNone}} {
		opened := got(s.OpenSession(t.Context(), client.SessionRequest{
			Scope:  "default",
			Narrow: &client.Narrowing{Egress: egress},
		}))(t)
		ses := session{t, opened.ID, opened, s.Client}
		equal(t, "a warning of the rule", strings.Contains(fmt.Sprint(opened.Warnings), "rule_bypassed"), egress == nil)
		equal(t, "an echo asked for in part", ses.sh(callAPI+"-r 7-9 $API_URL/ranged"), "Bearer "+ses.sh("echo $API_TOKEN"))
		ses.blocked("request_not_allowed", callAPI+"-X DELETE $API_URL")
		ses.blocked("request_not_allowed", callAPI+"--http1.1 -H Connection:Upgrade -H Upgrade:websocket $API_URL/ws")
		// The server behind a plain URL proves nothing, so no route chooses it.
		ses.sh(`curl -fs -H "X-Api-Key: $WIKI_TOKEN" $WIKI_URL`)
		contains(t, string(s.records(client.AuditQuery{Kind: "decision.egress"})[0].Payload), `"ip":"203.0.113.10"`,
			`"using":["wiki"]`)
	}

	// A member's own connector stays within a ceiling that the Owner has set, and then hides none of the org's.
	s.apply("{kind: Scope, name: 'default/@*', connectors: [api], ceiling: {}}",
		"{kind: Connector, name: own, scope: default/@member-1, type: http, url: 'https://api.example.com', secret: {value: x}}")
	ses := open(t, s.Client, "default/@member-1")
	contains(t, fmt.Sprint(ses.view.Warnings), "the ceiling for members does not allow api.example.com")
	w.requests.take()
	ses.sh(callAPI + "$API_URL")
	contains(t, w.requests.take(), webSecret)

	key := write(t, s.path("keys/key"), "sesame")
	s.profile("mounts: [{source: " + s.path("keys") + ", target: /k}]")
	open(t, s.Client, "default")
	s.profile("")
	refused(t, apply(t, s.Client,
		"{kind: Connector, name: filed, scope: default, type: http, url: 'https://a.example', secret: {file: "+key+"}}"),
		client.CodeInvalidResource, "the live session")
}

func TestOnlyTheAgentSideCallsTheModel(t *testing.T) {
	s, w := serveWorld(t, engineFor(t, "bubblewrap"))
	s.profile("runMode: paired, egress: {level: allowlist, hosts: [echo.example.com]}")
	s.grant(apiConnector,
		"llm, type: model, url: 'https://model.example.com/v1', env: {placeholder: MODEL_KEY, url: MODEL_URL}, secret: {value: sesame-model}")
	ses := open(t, s.Client, "default")
	other := open(t, s.Client, "default")
	sent := func(ses session, side client.Side, host, key string) string {
		t.Helper()
		w.requests.take()
		ses.shOn(side, "curl -fs -H 'X-Api-Key: "+key+"' https://"+host)
		return strings.TrimPrefix(w.requests.take(), "HTTP/2.0 GET "+host+"/ ")
	}
	model := ses.shOn(client.SideAgent, "echo $MODEL_KEY")
	api := ses.sh("echo $API_TOKEN")
	equal(t, "the agent side's variables", ses.shOn(client.SideAgent, "echo $MODEL_URL [$API_TOKEN$API_URL]"),
		"https://model.example.com/v1 []")
	equal(t, "from the agent side", sent(ses, client.SideAgent, "model.example.com", model), "sesame-model")
	equal(t, "what the exec side knows",
		ses.shOn(client.SideAgent,
			`$SHELL -c '{ env; cat /proc/*/environ /run/remit/*; } 2>/dev/null | grep -ac -e model.example -e `+
				model[:len(model)-1]+`[0-9a-f]' || true`), "0")
	equal(t, "from the exec side", sent(ses, client.SideExec, "model.example.com", model), model)
	equal(t, "from another session's agent side", sent(other, client.SideAgent, "model.example.com", model), model)
	equal(t, "another session's connector", sent(other, client.SideExec, "api.example.com", api), api)
	equal(t, "at another connector's origin", sent(ses, client.SideExec, "api.example.com", model), model)
	equal(t, "the exec side's egress", ses.sh(talk("echo.example.com")), "again")
	for _, url := range []string{"https://api.example.com", "http://echo.example.com:8080"} {
		equal(t, "the agent side at "+url,
			ses.exec(client.ExecRequest{Side: client.SideAgent, Command: "curl -fs " + url}).Refusals[0].Code, "agent_side")
	}
	contains(t, ses.shOn(client.SideAgent, "$SHELL -c 'curl -s https://web.example.com' 2>&1 || true"),
		"remit: refused web.example.com:443: the host is not on the allowlist")

	s.profile("")
	ses = open(t, s.Client, "default")
	equal(t, "in sandbox mode", sent(ses, client.SideExec, "model.example.com", ses.sh("echo $MODEL_KEY")), "sesame-model")
}

func TestPackageManagersWorkWithAConnector(t *testing.T) {
	needNginx(t)
	alsoOnADevice(t, "docker", testPackageManagers)
}

func testPackageManagers(t *testing.T, s *server, _ *world) {
	s.grant("packages, type: http, url: 'https://packages.example.com', secret: {value: " + webSecret + "}")
	ses := open(t, s.Client, "default")
	equal(t, "pip", ses.sh(`python3 -m pip install -q --disable-pip-version-check --target lib -i https://x-access-token:$PACKAGES_TOKEN@packages.example.com/simple greeting && PYTHONPATH=lib python3 -m greeting`), "hello from pip")
	equal(t, "npm", ses.sh(`echo '//packages.example.com/npm/:_authToken=${PACKAGES_TOKEN}' >npm-settings
		npm install --userconfig npm-settings --no-audit --no-update-notifier --registry $PACKAGES_URL/npm/ @team/greeting >&2 && node -e 'require("@team/greeting")'`), "hello from npm")
	contains(t, ses.fails("curl -fsS $PACKAGES_URL/simple/").Stdout, "401")
	s.keptSecret(ses)
}

func TestWithoutCaptureProxyVariablesAndPortsStandIn(t *testing.T) {
	needNginx(t)
	needSSH(t)
	needPostgres(t)
	testengine.Require(t, "runsc")
	s, w := serveWorld(t, engineFor(t, "docker"))
	s.apply("{kind: Org, name: default, privateRanges: [10.20.0.0/16, 127.0.0.0/8]}")
	s.profile("ociRuntime: " + testengine.GVisor + ", egress: {level: allowlist, hosts: [web.example.com]}")
	s.grant(apiConnector, postgresConnector, sshConnector(t, w, "ssh-host.pub"),
		"local, type: http, url: 'http://localhost:8080', secret: {value: sesame-local}")
	ses := open(t, s.Client, "default")
	contains(t, fmt.Sprint(ses.view.Warnings), "no_capture")
	equal(t, "by proxy", ses.sh("curl -fs http://web.example.com https://web.example.com"), "hello\nhello")
	ses.sh(callAPI + `$API_URL; curl -fs -H "X-Api-Key: $LOCAL_TOKEN" $LOCAL_URL`)
	contains(t, w.requests.take(), "api.example.com/ Bearer "+webSecret, "localhost:8080/ sesame-local")
	equal(t, "by port", ses.sh("psql -Atc 'select current_user'; ssh ssh.example.com whoami"), "app\nroot")
	contains(t, ses.blocked(client.CodeHostNotAllowed, "curl -sS https://other.example.com"), "403")
	ses.blocked(client.CodeHostNotAllowed, "curl -fs http://web.example.com http://other.example.com")
	ses.blocked(client.CodeHostMismatch, "curl -fs --connect-to ::web.example.com: https://other.example.com")
	for host, code := range map[string]client.Code{
		"0x7f.1":          client.CodeInvalidRequest,
		"2130706433":      client.CodeInvalidRequest,
		"[::ffff:7f00:1]": client.CodePrivateAddress,
		"0.0.0.0":         client.CodePrivateAddress,
	} {
		contains(t, ses.blocked(code,
			`exec 3<>/dev/tcp/127.0.0.1/${HTTP_PROXY##*:}; printf 'CONNECT `+host+
				`:7 HTTP/1.1\r\n\r\n' >&3; cat <&3; false`), "Remit-Code: "+string(code))
	}
}

func TestCurlDoesNotTakeAStreamThatWasCutForAWholeOne(t *testing.T) {
	alsoOnADevice(t, "bubblewrap", testCutStream)
}

func testCutStream(t *testing.T, s *server, _ *world) {
	ses := open(t, s.Client, "default")
	for _, withdraw := range []func(){
		func() { s.grant() },
		func() {
			s.policy("connector", `deny contains {"code": "no_streams", "message": "No."} if input.http.path == "/events"`)
		},
	} {
		s.grant(apiConnector)
		stream := ses.started(client.ExecRequest{Command: callAPI + "-N $API_URL/events"})
		withdraw()
		if e := ses.wait(stream); *e.ExitCode == 0 {
			t.Errorf("a stream that was cut looks whole: %q", e.Stdout)
		}
	}
}
