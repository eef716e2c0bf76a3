//go:build linux

package integration

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine"
	"github.com/remit-exec/remit/internal/testengine/drive"
)

// nodeTools returns the path of something that scripts/node has installed.
func nodeTools(tb testing.TB, name string) string {
	tb.Helper()
	tools := got(filepath.Abs("../.tools/node"))(tb)
	testengine.Require(tb, tools+"/bin/node")
	return filepath.Join(tools, name)
}

// node runs the tests in a script of testdata/node, which must pass.
func node(t *testing.T, script string, env ...string) {
	t.Helper()
	dir := t.TempDir()
	ok(t, os.Symlink(nodeTools(t, "node_modules"), dir+"/node_modules"))
	ctx, cancel := context.WithTimeout(t.Context(), 3*testengine.WaitLimit)
	defer cancel()
	cmd := exec.CommandContext(ctx, nodeTools(t, "bin/node"), "--test-reporter=spec",
		write(t, dir+"/"+script, string(got(os.ReadFile("testdata/node/"+script))(t))))
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "TMPDIR=" + dir}, env...)
	cmd.WaitDelay = 5 * time.Second
	if r := finish(t, cmd); r.status != 0 || !strings.Contains(r.stdout, "✔") {
		t.Errorf("%s%s", r.stdout, r.stderr)
	}
}

// servePlaces starts a broker whose default org has the profiles default, apart and laptop, and asks about deploys.
func servePlaces(t *testing.T) (s deviceServer, platformToken string) {
	t.Helper()
	s = serveDevicesWith(t, engineFor(t, "bubblewrap"), testengine.Runner(t), "", "links: {domain: links.localhost}")
	s.computer().enrol("laptop")
	const egress = "egress: {level: allowlist, hosts: [a.example, b.example]}"
	s.profile(egress)
	s.apply("{kind: Profile, name: apart, scope: default, runMode: paired, "+egress+"}",
		"{kind: Profile, name: laptop, scope: default, runMode: device, device: laptop}",
		"{kind: Scope, name: default, devices: [laptop]}")
	s.policy("command", askAboutDeploys)
	return s, strings.TrimSpace(s.cli().run(0, "token", "create").stdout)
}

func TestE2BsOwnSDK(t *testing.T) {
	s, token := servePlaces(t)
	open(t, s.Client, "default") // which the SDK must not list
	write(t, s.path("policy/files.rego"), `package remit.file
deny contains "locked" if { some file in input.files; file.action in {"write", "remove"}; regex.match("/locked/a$|/frozen/b$", file.path) }`)
	got(s.ReloadPolicy(t.Context()))(t)
	oldKey := strings.TrimSpace(s.cli().run(0, "token", "create", "--e2b").stdout)
	for _, template := range []string{"base", "apart", "laptop"} {
		t.Run(template, func(t *testing.T) {
			node(t, "e2b.mjs", "E2B_API_URL="+s.url, "E2B_SANDBOX_URL="+s.url, "E2B_API_KEY="+token, "TEMPLATE="+template,
				"ADMIN_TOKEN="+s.token, "OLD_KEY="+oldKey)
		})
	}
	contains(t, s.cli().run(0, "audit", "list", "--verdict", "deny", "--device", "laptop").stdout, "platform",
		"cat .env", "move /home/agent/Remit")
	equal(t, "a variable's value is in the audit log",
		strings.Contains(s.cli().run(0, "audit", "export").stdout, "of the sandbox"), false)
}

func TestE2BsSDKWithDisks(t *testing.T) {
	s := serve(t, engineFor(t, "bubblewrap"))
	image := testengine.Registry(t).Busybox
	s.apply("{kind: Org, name: default, privateRanges: [127.0.0.1/32], images: [host, '"+image+"']}", "{kind: Profile, name: rooted, scope: default, root: true}")
	s.profile("egress: {level: allowlist, hosts: [a.example, b.example]}, routes: [{cidr: 127.0.0.1/32, ports: [5999]}]")
	const rule = `deny contains "the folder is closed" if { some file in input.files; startswith(file.path, "/workspace/closed/"); file.action == "write" }`
	write(t, s.path("policy/files.rego"), "package remit.file\n"+rule)
	s.policy("command", rule)
	token := strings.TrimSpace(s.cli().run(0, "token", "create").stdout)
	node(t, "lasting.mjs", "E2B_API_URL="+s.url, "E2B_SANDBOX_URL="+s.url, "E2B_API_KEY="+token, "ADMIN_TOKEN="+s.token, "LISTED_IMAGE="+image)
}

// openThroughE2B opens a session as E2B's SDK would.
func (s *server) openThroughE2B(t *testing.T) drive.Session {
	t.Helper()
	req := got(http.NewRequestWithContext(t.Context(), http.MethodPost, s.url+"/sandboxes", strings.NewReader(`{"timeout": 3600}`)))(t)
	req.Header.Set("X-Api-Key", s.token)
	resp, err := http.DefaultClient.Do(req)
	ok(t, err)
	defer resp.Body.Close()
	var created struct{ SandboxID, Message string }
	ok(t, json.NewDecoder(resp.Body).Decode(&created))
	equal(t, "the refusal", created.Message, "")
	return drive.Session{T: t, Client: s.Client, ID: created.SandboxID}
}

func TestE2BsHomeIsOnEachRuntime(t *testing.T) {
	onEachRuntime(t, func(t *testing.T, e engine) {
		s := serve(t, e)
		busybox := "image: " + testengine.Registry(t).Busybox
		for _, profile := range []string{"image: host", busybox, "root: true", busybox + ", root: true"} {
			s.profile(profile + ", mounts: [{source: " + t.TempDir() + ", target: /workspace/mounted}]")
			const command = "id -un; pwd; echo x >mounted/a; cat /workspace/mounted/a"
			equal(t, "with "+profile, s.openThroughE2B(t).Sh(command), "user\n/home/user\nx")
		}
		project := "image: " + testengine.Registry(t).Project
		s.profile(project)
		equal(t, "the image's", s.openThroughE2B(t).Sh("cat ~/for-e2b main.c"), "e2b\nsource")
		s.profile(project + `, setup: ["echo prepared >~/cache"]`)
		equal(t, "a prepared home", s.openThroughE2B(t).Sh("cat ~/cache"), "prepared")
	})
}

// Each request goes to the replica that did not get the one before.
func TestE2BsSDKThroughReplicas(t *testing.T) {
	_, a, b := twoReplicas(t)
	var requests atomic.Int64
	balancer := httptest.NewServer(&httputil.ReverseProxy{FlushInterval: -1, Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL.Scheme = "http"
		r.Out.URL.Host = strings.TrimPrefix([]*server{a, b}[requests.Add(1)%2].url, "http://")
	}})
	defer balancer.Close()
	node(t, "replicas.mjs", "E2B_API_URL="+balancer.URL, "E2B_SANDBOX_URL="+balancer.URL, "E2B_API_KEY="+a.token)
}

func TestE2BsSDKAcrossARestart(t *testing.T) {
	s := serve(t, engineFor(t, "bubblewrap"), "shutdownGrace: 1s")
	done := make(chan struct{})
	go func() {
		defer close(done)
		node(t, "restart.mjs", "E2B_API_URL="+s.url, "E2B_SANDBOX_URL="+s.url, "E2B_API_KEY="+s.token)
	}()
	defer func() { <-done }()
	testengine.Eventually(t, "the command runs", func() bool {
		return len(s.records(client.AuditQuery{Kind: "exec.started"})) > 0
	})
	s.stop(syscall.SIGTERM)
	s.start()
}

// background starts remit, and returns the lines that it prints. It is stopped when the test ends.
func (c cli) background(args ...string) (*exec.Cmd, *bufio.Scanner) {
	c.tb.Helper()
	cmd := c.command(args...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 10 * time.Second
	lines := bufio.NewScanner(got(cmd.StdoutPipe())(c.tb))
	cmd.Stderr = cmd.Stdout
	ok(c.tb, cmd.Start())
	c.tb.Cleanup(func() { _ = cmd.Wait() })
	return cmd, lines
}

func nextLine(tb testing.TB, lines *bufio.Scanner) string {
	tb.Helper()
	if !lines.Scan() {
		tb.Fatal("it has printed nothing more")
	}
	return lines.Text()
}

func TestARealMCPClient(t *testing.T) {
	s, token := servePlaces(t)
	as := []string{"REMIT_URL=" + s.url, "REMIT_TOKEN=" + token}
	stdio := func(args ...string) string {
		return "MCP_COMMAND=" + string(got(json.Marshal(append([]string{testengine.Remit(t)}, args...)))(t))
	}
	t.Run("stdio", func(t *testing.T) {
		node(t, "mcp.mjs", append(as, stdio("mcp", "--scope", "default/eng"), "PLACE=sandbox")...)
		testengine.Eventually(t, "its session has ended", func() bool {
			return len(got(s.Sessions(t.Context(), client.SessionQuery{}))(t).Sessions) == 0
		})
	})
	t.Run("http to a device", func(t *testing.T) {
		_, lines := cli{t, as[:1]}.background("mcp", "--profile", "laptop", "--listen", "127.0.0.1:0")
		node(t, "mcp.mjs", append(as, "MCP_URL="+strings.TrimSuffix(strings.Fields(nextLine(t, lines))[4], ","),
			"PLACE=the computer laptop")...)
	})
	t.Run("the agent side of a device's session", func(t *testing.T) {
		id := got(s.OpenSession(t.Context(), client.SessionRequest{Scope: "default", Profile: "laptop"}))(t).ID
		node(t, "mcp.mjs", append(as, stdio("exec", id, "--side", "agent", "--", "remit-runner", "mcp"),
			"PLACE=the computer laptop")...)
		equal(t, "who wrote", s.records(client.AuditQuery{SessionID: id, Kind: "decision.file"})[0].Principal, "agent")
	})
	t.Run("with no broker", func(t *testing.T) {
		c, state := local(t, s.engine)
		project := t.TempDir()
		callTool(t, c.command("mcp", "-v", project+":/workspace"),
			`{"name": "write", "arguments": {"path": "made", "content": "here"}}`)
		equal(t, "the file", string(got(os.ReadFile(project+"/made"))(t)), "here")
		s.engine.awaitClean(t, state)
	})
	t.Run("short output that was not all kept", func(t *testing.T) {
		s.apply("{kind: Profile, name: brief, scope: default, limits: {output: 1Ki}}")
		answer := callTool(t, cli{t, as}.command("mcp", "--profile", "brief"),
			`{"name": "run", "arguments": {"command": "yes | head -c 1500; echo whole >&2"}}`)
		contains(t, answer, `[476 bytes were not kept.]\nstderr:\nwhole"`)
	})
}

// callTool returns the answer of an MCP server, which it starts and ends, to one call.
func callTool(t *testing.T, server *exec.Cmd, params string) (answer string) {
	t.Helper()
	stdin := got(server.StdinPipe())(t)
	answers := bufio.NewScanner(got(server.StdoutPipe())(t))
	ok(t, server.Start())
	for _, line := range []string{
		`{"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}}`,
		`{"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": ` + params + `}`,
	} {
		fmt.Fprintln(stdin, line)
		answer = nextLine(t, answers)
		contains(t, answer, `"result"`)
	}
	ok(t, stdin.Close())
	ok(t, server.Wait())
	return answer
}

func TestTheOpenCodeExample(t *testing.T) {
	s := serveDevices(t)
	opencode := tool(t, "opencode")
	c := s.cli()
	c.run(0, "apply", "-f", "../examples/opencode/setup.yaml")
	s.computer().enrol("acme:laptop")
	for profile, place := range map[string]string{"paired": "/workspace,", "device": deviceHome + "/Remit/sessions/"} {
		c.run(0, "apply", "-f", "../examples/opencode/"+profile+".yaml")
		cmd := exec.CommandContext(t.Context(), "../examples/opencode/run")
		cmd.Env = append(append(os.Environ(), c.env...), "OPENCODE="+opencode,
			"PATH="+filepath.Dir(testengine.Remit(t))+":"+os.Getenv("PATH"))
		r := finish(t, cmd)
		equal(t, "its status", r.status, 0)
		contains(t, r.stdout+r.stderr, "It now prints: Hello from "+place, "the model's key is unknown")
	}
}
