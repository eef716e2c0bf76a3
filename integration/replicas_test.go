//go:build linux

package integration

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine"
)

// replicas are brokers on this machine with one database and one policy folder, behind two cables.
type replicas struct {
	tb        testing.TB
	all       []*server
	database  string
	link, api *cable
	// prefer is the replica that the cables lead to while it is up.
	prefer atomic.Int32
	// wires lead from each replica to the database.
	wires []*cable
}

// replicaLease lengthens a lease on a busy machine, where a healthy replica could otherwise lose it. A takeover must
// still fit in the 20 seconds after which a linked device ends the commands that no broker has asked for.
func replicaLease(usual time.Duration) time.Duration {
	return min(testengine.Stretch(usual), 14*time.Second)
}

func leaseSetting(lease time.Duration) string { return fmt.Sprintf("replica: {lease: %s}", lease) }

func serveReplicas(tb testing.TB, program string, e engine, n int, config ...string) *replicas {
	tb.Helper()
	r := &replicas{tb: tb, database: testengine.Postgres(tb).NewDatabase(tb)}
	shared := tb.TempDir()
	links := make([]string, n)
	apis := make([]atomic.Pointer[string], n)
	choose := func(address func(int) string) func() string {
		return func() (to string) {
			for i := range n {
				to = address((int(r.prefer.Load()) + i) % n)
				if conn, err := net.Dial("tcp", to); err == nil && conn.Close() == nil { //nolint:noctx // It is loopback.
					break
				}
			}
			return to
		}
	}
	for i := range n {
		links[i] = freeAddress(tb)
		apis[i].Store(new(""))
	}
	r.link, r.api = newCable(tb, choose(func(i int) string { return links[i] })), newCable(tb,
		choose(func(i int) string { return *apis[i].Load() }))
	ok(tb, os.Mkdir(shared+"/policy", 0o755))
	for i := range n {
		database := got(url.Parse(r.database))(tb)
		direct := database.Host
		r.wires = append(r.wires, newCable(tb, func() string { return direct }))
		if _, isTest := tb.(*testing.T); isTest {
			database.Host = r.wires[i].address
		}
		s := serveWith(tb, program, e, append([]string{
			"database: " + database.String(), "keysDir: " + shared, "policy: " + shared + "/policy",
			"publicUrl: http://" + r.api.address,
			fmt.Sprintf("devices: {listen: '%s', publicAddress: '%s'}", links[i], r.link.address),
		}, config...)...)
		ok(tb, os.Remove(s.path("policy")))
		ok(tb, os.Symlink(shared+"/policy", s.path("policy")))
		apis[i].Store(new(strings.TrimPrefix(s.url, "http://")))
		s.links, r.all = links[i], append(r.all, s)
	}
	return r
}

// twoReplicas returns them, and the first and the second.
func twoReplicas(t *testing.T, config ...string) (r *replicas, a, b *server) {
	t.Helper()
	r = serveReplicas(t, testengine.RacedRemit(t), engineFor(t, "bubblewrap"), 2, config...)
	return r, r.all[0], r.all[1]
}

// via returns the session as another replica serves it.
func (s session) via(other *server) session {
	s.c = other.Client
	return s
}

func TestCommandsAndFilesThroughAnotherReplica(t *testing.T) {
	t.Run("sandbox", func(t *testing.T) {
		_, a, b := twoReplicas(t)
		a.profile("limits: {disk: 32Mi, output: 2Mi}")
		for name, test := range suite {
			t.Run(name, func(t *testing.T) { test(open(t, a.Client, "default").via(b)) })
		}
	})
	t.Run("device", func(t *testing.T) {
		_, a, b := twoReplicas(t)
		a.computer(smallDisk).enrol("laptop")
		a.profile("limits: {output: 2Mi}, runMode: device, device: laptop")
		a.apply("{kind: Scope, name: default, devices: [laptop]}")
		runSuite(t, b)
		contains(t, a.metrics(), "remit_device_links 1", "remit_replicas 2")
		contains(t, b.metrics(), "remit_device_links 0", `remit_devices{presence="online"} 1`)
	})
}

func (s *server) metrics() string {
	s.tb.Helper()
	req := got(http.NewRequestWithContext(s.tb.Context(), http.MethodGet, s.url+"/metrics", nil))(s.tb)
	req.Header.Set("Authorization", "Bearer "+s.token)
	resp, err := http.DefaultClient.Do(req)
	ok(s.tb, err)
	defer resp.Body.Close()
	return string(got(io.ReadAll(resp.Body))(s.tb))
}

func TestReplicasAreOneBroker(t *testing.T) {
	w := theWorld(t)
	_, a, b := twoReplicas(t, w.settings())

	t.Run("a conversation has one session", func(t *testing.T) {
		var opening sync.WaitGroup
		var sessions sync.Map
		for i := range 6 {
			opening.Go(func() {
				opened, err := []*server{a, b}[i%2].OpenSession(t.Context(), client.SessionRequest{
					Scope:        "default",
					Conversation: "one\x00",
				})
				if err != nil {
					t.Error(err)
					return
				}
				sessions.Store(opened.ID, opened.Conversation)
			})
		}
		opening.Wait()
		turn, ses := inChat(t, b.Client, "default", "one\x00")
		for id, conversation := range sessions.Range {
			equal(t, "a session", fmt.Sprint(id, conversation), ses.ID+"one\x00")
		}
		for _, s := range []*server{a, b} {
			refused(t, failure(s.BeginTurn(t.Context(), client.TurnRequest{Scope: "default", Conversation: "one\x00"})),
				client.CodeTurnInProgress)
			equal(t, "its turn in a list", got(s.Sessions(t.Context(), client.SessionQuery{}))(t).Sessions[0].TurnID,
				turn.ID)
		}
		got(a.EndSession(t.Context(), ses.ID))(t)
	})
	t.Run("E2B's routes and the console", func(t *testing.T) {
		script := exec.CommandContext(t.Context(), "bash", "-euo", "pipefail", "-c",
			`call() { curl -sS --fail-with-body -H "X-Api-Key: $TOKEN" "$@"; }
read -r id access < <(call -d {} $A/sandboxes | python3 -c 'import json; s = json.loads(input()); print(s["sandboxID"], s["envdAccessToken"])')
inside() { curl -sS --fail-with-body -H "E2b-Sandbox-Id: $id" -H "X-Access-Token: $access" "$@"; }
inside -F file=@<(echo through) "$B/files?path=note" >/dev/null; inside "$B/files?path=note"
curl -fsS -c "$JAR" -d "token=$TOKEN" $B/console/sign-in; curl -fsS -b "$JAR" $B/console/sessions/$id | grep -o running | sort -u
call -X DELETE $B/sandboxes/$id`)
		script.Env = append(os.Environ(), "A="+a.url, "B="+b.url, "TOKEN="+a.token, "JAR="+t.TempDir()+"/cookies")
		equal(t, "through the other replica", finish(t, script), result{stdout: "through\nrunning\n"})
	})
	t.Run("quotas", func(t *testing.T) {
		a.apply("{kind: Org, name: small, quotas: {sessions: 2, execs: 1}}")
		first := open(t, a.Client, "small")
		second := open(t, b.Client, "small")
		refused(t, failure(a.OpenSession(t.Context(), client.SessionRequest{Scope: "small"})), client.CodeQuotaExceeded)
		first.started(client.ExecRequest{Command: "echo; sleep 600"})
		refused(t, second.try("touch ran"), client.CodeQuotaExceeded)
		got(b.EndSession(t.Context(), first.ID))(t)
		equal(t, "what the refused command did", second.sh("ls"), "")
		got(a.Delete(t.Context(), client.Ref{Kind: client.KindOrg, Name: "small"}, false))(t)
		testengine.Eventually(t, "the org's session ends", func() bool {
			return got(b.Session(t.Context(), second.ID, 0))(t).State == client.SessionEnded
		})
	})
	t.Run("a revoked token's stream, and events", func(t *testing.T) {
		token := got(a.CreateToken(t.Context(), client.TokenRequest{Kind: client.PrincipalPlatform, Org: "default"}))(t)
		var heard journal
		ended := make(chan error, 1)
		go func() {
			ended <- b.as(token.Secret).Events(t.Context(), client.EventQuery{}, func(e client.Event) error {
				heard.add("%s", e.Type)
				return nil
			})
		}()
		testengine.Eventually(t, "the other replica's events come", func() bool {
			open(t, a.Client, "default")
			time.Sleep(300 * time.Millisecond)
			return strings.Contains(heard.take(), "session.opened")
		})
		ok(t, a.RevokeToken(t.Context(), token.ID))
		if err := <-ended; err == nil {
			t.Error("the stream ended without an error")
		}
	})
	t.Run("a withdrawn connector", func(t *testing.T) {
		a.grant(apiConnector)
		ses := open(t, b.Client, "default")
		equal(t, "with the grant", ses.sh(callAPI+"$API_URL"), "ok 0")
		held := ses.started(client.ExecRequest{Command: `python3 -uc '
import os, http.client as h
c = h.HTTPSConnection("api.example.com"); c.request("GET", "/", headers={"X-Api-Key": os.environ["API_TOKEN"]}); print(c.getresponse().read()); c.sock.recv(1)'`})
		a.grant()
		ses.wait(held)
		ses.blocked(client.CodeHostNotAllowed, "curl -fs https://api.example.com")
	})
	t.Run("an approval is used once", func(t *testing.T) {
		ses := withDeploy(t, a, b.Client, "default")
		testengine.Eventually(t, "both have the policy", func() bool {
			return got(a.Status(t.Context()))(t).Policy.Revision == got(b.Status(t.Context()))(t).Policy.Revision
		})
		first := ses.asks(deploy)
		second := ses.via(a).asks(deploy)
		got(a.Approve(t.Context(), first.ApprovalID, client.Answer{}))(t)
		contains(t, string(ses.wait(first.ID).EndReason+" "+ses.wait(second.ID).EndReason), "exited", "approval_outdated")
		equal(t, "runs", ses.sh("cat runs"), "ran")
	})
	t.Run("only replicas reach a replica", func(t *testing.T) {
		address := got(exec.CommandContext(t.Context(), "psql", "-Atc", "SELECT address FROM replicas LIMIT 1",
			a.setting("database")).Output())(t)
		stranger := http.Client{
			Transport: &http.Transport{
				TLSClientConfig: &tls.Config{ServerName: "administrator.remit", InsecureSkipVerify: true},
			},
		}
		resp, err := stranger.Do(got(http.NewRequestWithContext(t.Context(), http.MethodGet,
			"https://"+strings.TrimSpace(string(address))+"/v1/tokens", nil))(t))
		if err == nil {
			_ = resp.Body.Close()
		}
		contains(t, fmt.Sprint(err), "certificate required")
		contains(t, cli{t, nil}.run(1, "serve", "--runtime", "none", "--listen", freeAddress(t), "--data-dir",
			t.TempDir(), "--database", a.setting("database")).stderr, "does not have this database's keys")
	})
}

func TestADeviceIsOneAmongReplicas(t *testing.T) {
	r, a, b := twoReplicas(t, "replica: {lease: 1m}")
	c := a.computer().enrol("laptop")
	a.useLaptop()
	a.apply("{kind: Device, name: laptop, scope: default, maxTurns: 1}")
	turn, first := inChat(t, a.Client, "default", "first")
	waiting, second := inChat(t, b.Client, "default", "second")
	equal(t, "the second turn", waiting.WaitingFor, client.CodeDeviceBusy)
	equal(t, "turns, as the other sees them", got(b.DescribeDevice(t.Context(), "default", "laptop"))(t).Turns, 1)
	got(b.EndTurn(t.Context(), turn.ID))(t)

	// The link moves to the session's replica and back, during a command.
	id := second.started(client.ExecRequest{Command: "echo before; until [ -e go ]; do sleep 0.1; done; echo after"})
	for _, to := range []int32{1, 0} {
		r.prefer.Store(to)
		r.link.cut()
		testengine.Eventually(t, "the link has moved", func() bool {
			return strings.Contains(r.all[to].metrics(), "remit_device_links 1")
		})
	}
	second.sh("touch go")
	equal(t, "its output", second.wait(id).Stdout, "before\nafter\n")

	id = second.started(client.ExecRequest{Command: "echo; sleep 600"})
	c.sh("remit-runner pause")
	equal(t, "a command when its owner pauses", second.wait(id).EndReason, client.CodeDeviceInterrupted)
	testengine.Eventually(t, "the other replica shows that", func() bool {
		return got(b.DescribeDevice(t.Context(), "default", "laptop"))(t).Presence == client.PresencePaused
	})
	c.sh("remit-runner resume")
	second.detach(701)
	got(a.EndSession(t.Context(), second.ID))(t)
	c.awaitSleepers("")

	// What a session in a sandbox left on the device is not forgotten when that session changes hands.
	a.apply("{kind: Profile, name: boxed, scope: default}", "{kind: Scope, name: default/ops, profile: boxed}")
	operator := open(t, b.Client, "default/ops").via(a)
	ended(t, operator.exec(client.ExecRequest{Device: "laptop", Command: "nohup sleep 702 >/dev/null 2>&1 &"}),
		client.EndExited, 0)
	b.stop(syscall.SIGKILL)
	b.start()
	c.awaitSleepers("702")
	got(a.EndSession(t.Context(), operator.ID))(t)
	c.awaitSleepers("")

	// A session ends while its replica cannot reach the one that holds the link.
	operator = open(t, b.Client, "default/ops")
	ended(t, operator.exec(client.ExecRequest{Device: "laptop", Command: "nohup sleep 704 >/dev/null 2>&1 &"}),
		client.EndExited, 0)
	c.awaitSleepers("704")
	b.stop(syscall.SIGTERM)
	ok(t, a.process.Process.Signal(syscall.SIGSTOP))
	b.start()
	got(b.EndSession(t.Context(), operator.ID))(t)
	ok(t, a.process.Process.Signal(syscall.SIGCONT))
	c.awaitSleepers("")

	first.detach(703)
	c.awaitSleepers(thrice(703))
	got(b.RevokeDevice(t.Context(), "default", "laptop"))(t)
	c.awaitSleepers("")
}

func TestDevicesRideOutReplicasAndTheirDatabase(t *testing.T) {
	lease := replicaLease(6 * time.Second)
	r := serveReplicas(t, testengine.RacedRemit(t), engineFor(t, "bubblewrap"), 3, leaseSetting(lease),
		"shutdownGrace: 1s")
	front := &server{tb: t, Client: got(client.New("http://"+r.api.address, r.all[0].token))(t)}
	front.computer().enrol("laptop")
	front.useLaptop()
	load := &workload{t: t, front: front.Client}
	for _, s := range r.all {
		load.add(got(s.OpenSession(t.Context(), client.SessionRequest{Scope: "default"}))(t).ID)
	}
	load.start()

	// A frozen replica is taken for dead. When it thaws it changes nothing, and joins again.
	frozen := r.all[1]
	ok(t, frozen.process.Process.Signal(syscall.SIGSTOP))
	load.goesOn("a replica is frozen")
	ok(t, frozen.process.Process.Signal(syscall.SIGCONT))
	testengine.Eventually(t, "it starts again", func() bool { return strings.Count(frozen.log(), "listening on") == 2 })
	contains(t, frozen.log(), "lost its lease")

	// The one with the device's link and the callers is cut off from the database.
	r.wires[0].unplugged.Store(true)
	r.wires[0].cut()
	refused(t, failure(r.all[0].OpenSession(t.Context(), client.SessionRequest{Scope: "default"})),
		client.CodeUnavailable, "database")
	refused(t, r.all[0].Ready(t.Context()), client.CodeUnavailable)
	r.prefer.Store(2)
	r.api.cut()
	load.goesOn("a replica has no database")
	r.wires[0].unplugged.Store(false)
	testengine.Eventually(t, "it starts again", func() bool { return strings.Count(r.all[0].log(), "listening on") == 2 })

	r.all[2].stop(syscall.SIGKILL)
	load.goesOn("a replica is killed")
	r.all[2].start()
	restart := testengine.Postgres(t).Crash(t)
	time.Sleep(lease + time.Second) // until every lease has run out
	restart()
	load.goesOn("PostgreSQL has crashed")
	equal(t, "times that the last one lost its lease", strings.Count(r.all[2].log(), "lost its lease"), 0)
	load.check()
}

func TestAReplicaWhoseDatabaseFallsSilentCutsWhatItServes(t *testing.T) {
	r, a, _ := twoReplicas(t, leaseSetting(replicaLease(5*time.Second)), theWorld(t).settings())
	a.profile("egress: {level: public}")
	ses := open(t, a.Client, "default")
	id := ses.started(client.ExecRequest{Command: "cat </dev/tcp/echo.example.com/7; echo cut; sleep 600"})
	output, into := io.Pipe()
	go func() {
		into.CloseWithError(a.CopyOutput(t.Context(), into, id, client.OutputQuery{Follow: true}))
	}()
	got(output.Read(make([]byte, 1)))(t)
	r.all[1].stop(syscall.SIGTERM) // so that nobody takes it for dead
	r.wires[0].lossy.Store(true)
	if _, err := io.ReadAll(output); err == nil {
		t.Error("the stream ended as if it were whole")
	}
	r.wires[0].lossy.Store(false)
	r.wires[0].cut()
	testengine.Eventually(t, "its connection was cut", func() bool {
		e, err := a.ExecStatus(t.Context(), id, 0)
		return err == nil && e.Stdout == "hello\ncut\n"
	})
	r.all[1].start()
}

func TestAnInstallationMovesToPostgreSQLWhole(t *testing.T) {
	w := theWorld(t)
	database := testengine.Postgres(t).NewDatabase(t)
	s := serve(t, engineFor(t, "bubblewrap"), w.settings())
	s.grant(apiConnector)
	ses := withDeploy(t, s, s.Client, "default")
	ses.sh("echo kept")
	running := ses.started(client.ExecRequest{Command: "echo before; until [ -e go ]; do sleep 0.1; done; echo after"})
	question := ses.asks(deploy)
	before := s.cli().run(0, "get", "--json").stdout + s.cli().run(0, "token", "list", "--json").stdout
	head := got(s.VerifyAudit(t.Context(), "default"))(t).Chains[0].Head

	local := cli{t, nil}
	move := []string{"database", "import", "--config", s.path("config.yaml"), "--database", database}
	contains(t, local.run(1, move...).stderr, "stop it first")
	s.stop(syscall.SIGTERM)
	contains(t, local.run(1, "serve", "--config", s.path("config.yaml"), "--database", database).stderr,
		"remit database import")
	contains(t, local.run(0, move...).stderr, " audit\n", "1  approvals", "1  sandboxes")
	contains(t, local.run(1, "serve", "--config", s.path("config.yaml")).stderr, "keeps its state in PostgreSQL")
	contains(t, local.run(1, "backup", "--config", s.path("config.yaml"), t.TempDir()+"/file").stderr, "pg_dump")

	s.engine.env = append(s.engine.env, "REMIT_DATABASE="+database)
	s.start()
	equal(t, "resources and tokens",
		s.cli().run(0, "get", "--json").stdout+s.cli().run(0, "token", "list", "--json").stdout, before)
	equal(t, "the secret", ses.sh("touch go; "+callAPI+"$API_URL"), "ok 0")
	equal(t, "the running command", ses.wait(running).Stdout, "before\nafter\n")
	equal(t, "the audit log", got(s.VerifyAudit(t.Context(), "default", head))(t).OK, true)

	// A dump is taken while a question is open, and restored after its command has run.
	dump := got(exec.CommandContext(t.Context(), "pg_dump", "--no-owner", database).Output())(t)
	got(s.Approve(t.Context(), question.ApprovalID, client.Answer{}))(t)
	ended(t, ses.wait(question.ID), client.EndExited, 0)
	contains(t, local.run(1, "database", "settle", "--config", s.path("config.yaml"), "--database", database).stderr,
		"stop them")
	s.stop(syscall.SIGTERM)
	restored := testengine.Postgres(t).NewDatabase(t)
	psql := exec.CommandContext(t.Context(), "psql", "-v", "ON_ERROR_STOP=1", restored)
	psql.Stdin = strings.NewReader(string(dump) + "UPDATE public.replicas SET expires_at = now();")
	equal(t, "psql's status", finish(t, psql).status, 0)
	contains(t, local.run(0, "database", "settle", "--config", s.path("config.yaml"), "--database", restored).stderr,
		"ended 1 session, 1 command and 1 approval")
	s.engine.env = append(s.engine.env, "REMIT_DATABASE="+restored)
	s.start()
	ended(t, got(s.ExecStatus(context.Background(), question.ID, 0))(t), client.EndRestored, -1)
}
