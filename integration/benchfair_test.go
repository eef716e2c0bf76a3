//go:build linux

package integration

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine"
)

// hog is an org that loads a broker, with a session that has something large for every route.
type hog struct {
	*server
	// owner is its Owner's client, and ownerToken and cookie let that Owner in.
	owner              *client.Client
	ownerToken, cookie string
	session            string
	// printer has printed 1 MiB of NULs on each stream, and large has a command of 1 MB.
	printer, large string
}

// largeCommand has 1 MB.
var largeCommand = client.ExecRequest{Argv: strings.Fields("true" + strings.Repeat(" "+strings.Repeat("x", 125_000), 8))}

func newHog(b *testing.B, records int, config ...string) *hog {
	b.Helper()
	s := serveWith(b, testengine.Remit(b), engineFor(b, "bubblewrap"), config...)
	s.apply("{kind: Org, name: hog}", "{kind: Member, name: member-1, scope: hog, role: owner}",
		"{kind: Profile, name: default, scope: hog, egress: {level: public}}")
	s.padAudit("default", records)
	s.padAudit("hog", records/4)
	h := &hog{server: s, ownerToken: s.tokenOf("hog", "member-1")}
	h.owner = s.as(h.ownerToken)
	h.session = h.newSession()
	h.printer = h.run(client.ExecRequest{Command: "head -c 1M /dev/zero | tee /dev/stderr; head -c 64M /dev/zero >/tmp/large"}).ID
	for range 40 {
		h.large = h.run(largeCommand).ID
	}
	signIn := got(http.NewRequestWithContext(b.Context(), http.MethodPost, s.url+"/console/sign-in",
		strings.NewReader(url.Values{"token": {h.ownerToken}}.Encode())))(b)
	signIn.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	answer, err := http.DefaultTransport.RoundTrip(signIn)
	ok(b, err)
	defer answer.Body.Close()
	h.cookie = "remit=" + answer.Cookies()[0].Value
	return h
}

func (h *hog) newSession() string {
	return got(h.owner.OpenSession(h.tb.Context(), client.SessionRequest{Scope: "hog"}))(h.tb).ID
}

func (h *hog) run(req client.ExecRequest) *client.Exec {
	return got(h.owner.Exec(h.tb.Context(), h.session, req))(h.tb)
}

// ask sends a request, which is given as "METHOD /path" with any more headers, and leaves its answer unread.
func (h *hog) ask(request string, headers ...string) net.Conn {
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error { // so that the kernel holds little for it
		return raw.Control(func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 4096) })
	}}
	conn := got(dialer.DialContext(h.tb.Context(), "tcp", strings.TrimPrefix(h.url, "http://")))(h.tb)
	headers = append(headers, "Host: remit", "Authorization: Bearer "+h.ownerToken, "Cookie: "+h.cookie)
	got(fmt.Fprintf(conn, "%s HTTP/1.1\r\n%s\r\n\r\n", request, strings.Join(headers, "\r\n")))(h.tb)
	return conn
}

// getOften returns a load that gets a path again and again.
func (h *hog) getOften(path string) func(context.Context) {
	return func(ctx context.Context) {
		for ctx.Err() == nil {
			req, _ := http.NewRequestWithContext(ctx, http.MethodGet, h.url+path, nil)
			req.Header = http.Header{"Authorization": {"Bearer " + h.ownerToken}, "Cookie": {h.cookie}}
			if answer, err := http.DefaultClient.Do(req); err == nil {
				_, _ = io.Copy(io.Discard, answer.Body)
				_ = answer.Body.Close()
				equal(h.tb, path, answer.StatusCode, http.StatusOK)
			}
		}
	}
}

// stall returns a load that gets a path, and does not read.
func (h *hog) stall(path string) func(context.Context) {
	return func(ctx context.Context) {
		conn := h.ask("GET " + path)
		defer conn.Close()
		<-ctx.Done()
	}
}

// runOften returns a load that runs a command again and again. It lets the last one end.
func (h *hog) runOften(req client.ExecRequest) func(context.Context) {
	return func(ctx context.Context) {
		for ctx.Err() == nil {
			if _, err := h.owner.Exec(context.WithoutCancel(ctx), h.session, req); err != nil {
				h.tb.Error(err)
				return
			}
		}
	}
}

// BenchmarkFairness runs `true` for one org, first on an idle broker and then while another org loads it. No quota is set.
func BenchmarkFairness(b *testing.B) {
	needNginx(b)
	h := newHog(b, 450_000, theWorld(b).settings())
	platform := h.caller("default", "")
	turn := got(platform.BeginTurn(b.Context(), client.TurnRequest{Scope: "default", Conversation: "bench"}))(b)
	// The pauses spread the commands over the load, as those of an agent would be.
	commands := func(into *timings) {
		for range 20 {
			time.Sleep(20 * time.Millisecond)
			into.once(func() {
				ended(b, got(platform.Exec(b.Context(), turn.SessionID, client.ExecRequest{Argv: []string{"true"}}))(b), client.EndExited, 0)
			})
		}
	}
	const stalledDownload = "curl -sk https://web.example.com/large | { head -c 8M >/dev/null; sleep 1; }"
	for _, load := range []struct {
		name    string
		callers int
		run     func(context.Context)
	}{
		{"searches", 8, h.getOften("/v1/audit?verdict=deny")},
		{"text-searches", 8, h.getOften("/v1/audit?search=nowhere")},
		{"front-pages", 8, h.getOften("/console/")},
		{"stalled-answers", 20, h.stall("/v1/execs/" + h.printer)},
		{"stalled-listings", 10, h.stall("/v1/sessions/" + h.session + "/execs")},
		{"large-commands", 10, h.runOften(largeCommand)},
		{"printing", 32, h.runOften(client.ExecRequest{Command: "head -c 16M /dev/zero"})},
		{"stalled-downloads", 8, h.runOften(client.ExecRequest{Command: stalledDownload})},
		{"snapshots", 1, h.runOften(client.ExecRequest{Command: "rm -rf part*; " + tenThousandFiles})},
	} {
		b.Run(load.name, func(b *testing.B) {
			var idle, loaded timings
			for b.Loop() {
				commands(&idle)
			}
			ctx, stop := context.WithCancel(b.Context())
			var callers sync.WaitGroup
			for range load.callers {
				callers.Go(func() { load.run(ctx) })
			}
			for range b.N {
				commands(&loaded)
			}
			stop()
			callers.Wait()
			compare(b, loaded, "idle", idle)
			b.ReportMetric(loaded.quantile(0.5)/idle.quantile(0.5), "x-idle")
			b.ReportMetric(loaded.quantile(0.99)/idle.quantile(0.99), "x-idle-p99")
		})
	}
}

// BenchmarkStalled has 1,000 callers ask one route for something large, and not read. It gives the most that the broker's memory
// grows by, from just after a restart.
func BenchmarkStalled(b *testing.B) {
	h := newHog(b, 40_000)
	var scopes []string
	for n := range 5000 {
		scopes = append(scopes, fmt.Sprintf("{kind: Scope, name: hog/w%d, profile: default}", n))
	}
	h.apply(scopes...)
	h.run(client.ExecRequest{Command: "mkdir /tmp/many; cd /tmp/many; seq -f 'file-with-a-long-name-%g' 20000 | xargs touch"})
	h.run(client.ExecRequest{Command: "for n in 1 2 3 4; do seq 30000 >numbers$n; done"})
	streamer := h.run(client.ExecRequest{Command: "head -c 16M /dev/zero"}).ID
	session := "/v1/sessions/" + h.session
	get := func(path string, headers ...string) func() net.Conn {
		return func() net.Conn { return h.ask("GET "+path, headers...) }
	}
	webSocket := []string{"Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA=="}
	for _, route := range []struct {
		name string
		call func() net.Conn
	}{
		{"exec", get("/v1/execs/" + h.printer)},
		{"large-exec", get("/v1/execs/" + h.large)},
		{"execs", get(session + "/execs")},
		{"output", get("/v1/execs/" + streamer + "/output")},
		{"attach", get("/v1/execs/"+streamer+"/attach", webSocket...)},
		{"audit", get("/v1/audit?kind=exec.started&limit=200")},
		{"export", get("/v1/audit/export")},
		{"resources", get("/v1/resources")},
		{"file", get(session + "/files?path=/tmp/large")},
		{"folder", get(session + "/files/list?path=/tmp/many")},
		{"diff", get(session + "/diff?patch=true")},
		{"console", get("/console/execs/" + h.large)},
		{"request", func() net.Conn {
			conn := h.ask("POST "+session+"/execs", "Content-Length: 4000000")
			go func() { _, _ = conn.Write(almostABody()) }()
			return conn
		}},
	} {
		b.Run(route.name, func(b *testing.B) {
			for b.Loop() { // once is enough
			}
			h.stop(syscall.SIGTERM)
			h.start()
			h.run(client.ExecRequest{Command: "true", Cwd: "/tmp"})
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(h.growthUnder(b, route.call), "MB")
		})
	}
}

var almostABody = sync.OnceValue(func() []byte { return []byte(strings.Repeat(" ", 3_999_999)) })

func (h *hog) growthUnder(b *testing.B, call func() net.Conn) (megabytes float64) {
	b.Helper()
	before := h.residentBytes()
	conns := make([]net.Conn, 1000)
	for i := range conns {
		conns[i] = call()
	}
	defer closeAll(conns...)
	for range 100 {
		time.Sleep(100 * time.Millisecond)
		megabytes = max(megabytes, (h.residentBytes()-before)/1e6)
	}
	ok(b, conns[0].SetReadDeadline(time.Now().Add(time.Second)))
	if status, _ := bufio.NewReader(conns[0]).ReadString('\n'); strings.HasPrefix(status, "HTTP/1.1 40") {
		b.Errorf("the route has refused the first caller: %s", status)
	}
	return megabytes
}
