//go:build linux

package integration

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine"
	"github.com/remit-exec/remit/internal/testengine/drive"
)

// at goes to an address outside the console.
func (b browser) at(address string) browser {
	b.Helper()
	b.root = ""
	return b.open(address)
}

// settled runs a script that gives a promise, and returns what that becomes, or the name of its error.
func (b browser) settled(script string, args ...any) string {
	b.Helper()
	b.eval("window.outcome = undefined, (%s).catch(e => e.name).then(value => window.outcome = value)", fmt.Sprintf(script, args...))
	testengine.Eventually(b, "the promise has settled", func() bool { return b.eval("window.outcome") != "undefined" })
	return b.eval("window.outcome")
}

// fetchThrough gets a link's URL from a broker, whatever its host name leads to.
func fetchThrough(t *testing.T, s *server, address string) string {
	t.Helper()
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, strings.TrimPrefix(s.url, "http://"))
	}}
	resp, err := transport.RoundTrip(got(http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil))(t))
	ok(t, err)
	defer resp.Body.Close()
	return drive.Text(t, resp.Body)
}

func TestViteReloadsAPageThroughALink(t *testing.T) {
	s := serve(t, engineFor(t, "bubblewrap"))
	s.profile(fmt.Sprintf("mounts: [{source: %s, target: /opt/node, readOnly: true}]", nodeTools(t, "")))
	ses := drive.Open(t, s.Client, "default")
	ses.Put("index.html", `<body><script type="module" src="/main.js"></script></body>`)
	ses.Put("main.js", `document.body.append("first draft")`)
	ses.Started(client.ExecRequest{Command: "echo up; /opt/node/bin/node /opt/node/node_modules/vite/bin/vite.js --port 5173"})
	link := got(s.CreateLink(t.Context(), ses.ID, client.LinkRequest{Port: 5173}))(t)
	testengine.Eventually(t, "Vite is up", func() bool { return strings.Contains(fetchThrough(t, s, link.URL), "main.js") })

	b := newBrowser(t, s, "[vite]").at(link.URL).await("first draft")
	testengine.Eventually(t, "the page has reloaded itself", func() bool {
		ses.Put("main.js", `document.body.append("second draft")`) // again, in case the page had not connected yet
		text, _ := chromedp.Run(b.tab, chromedp.Evaluate[string]("document.body.innerText"))
		return strings.Contains(text, "second draft")
	})
}

// generousServer lets any page read its answers, and tries to share a cookie with its whole domain.
const generousServer = `python3 -uc '
import http.server
class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Access-Control-Allow-Origin", self.headers.get("Origin", "*"))
        self.send_header("Access-Control-Allow-Credentials", "true")
        if self.path == "/login": self.send_header("Set-Cookie", "app=private; Domain=links.localhost")
        self.end_headers()
        self.wfile.write(("cookies: [%s]" % self.headers.get("Cookie", "")).encode())
server = http.server.ThreadingHTTPServer(("127.0.0.1", 3000), Page)
print("up")
server.serve_forever()'`

func TestAPageBehindALinkReadsNothingOfTheConsoleOrAnotherLink(t *testing.T) {
	s := serve(t, engineFor(t, "bubblewrap"), "links: {domain: links.localhost}")
	s.apply("{kind: Member, name: member-1, scope: default, role: owner}")
	ses := drive.Open(t, s.Client, "default")
	ses.Start(generousServer)
	private := got(s.CreateLink(t.Context(), ses.ID, client.LinkRequest{Port: 3000, SignIn: true}))(t)
	curious := got(s.CreateLink(t.Context(), ses.ID, client.LinkRequest{Port: 3000}))(t)

	b := newBrowser(t, s, "blocked by CORS", "Framing", "frame-ancestors").at(private.URL + "login")
	b.fill("token", s.tokenOf("default", "member-1")).press("Sign in with the token").shows("port 3000", "not from Remit").press("Open it")
	b.at(private.URL).shows("cookies: [app=private]")

	b.at(curious.URL).shows("cookies: []")
	equal(t, "the page's cookies", b.eval("document.cookie"), "")
	for _, address := range []string{private.URL, s.url + "/console/"} {
		equal(t, "a fetch of "+address, b.settled(`fetch(%q, {credentials: "include"}).then(r => r.text())`, address), "TypeError")
		const framed = `new Promise(loaded => document.body.append(Object.assign(document.createElement("iframe"), {src: %q, onload: loaded})))
			.then(event => event.target.contentWindow.document.body.innerText)`
		equal(t, "a frame of it", b.settled(framed, address), "SecurityError")
	}

	got(s.RevokeLink(t.Context(), curious.ID))(t)
	b.at(curious.URL).shows("link_not_valid")
}

func TestALinkLeadsToADevice(t *testing.T) {
	s := serveDevicesWith(t, engineFor(t, "bubblewrap"), testengine.Runner(t), "", "links: {domain: links.example}")
	s.computer().enrol("laptop")
	s.apply("{kind: Profile, name: laptop, scope: default, runMode: device, device: laptop}", "{kind: Scope, name: default, devices: [laptop]}")
	ses := drive.OpenWith(t, s.Client, client.SessionRequest{Scope: "default", Profile: "laptop"})
	ses.Put("report.txt", "from the laptop")
	link := got(s.CreateLink(t.Context(), ses.ID, client.LinkRequest{Path: "report.txt"}))(t)
	equal(t, "its file", fetchThrough(t, s.server, link.URL), "from the laptop")
	ses.Start(generousServer)
	link = got(s.CreateLink(t.Context(), ses.ID, client.LinkRequest{Port: 3000}))(t)
	equal(t, "its port", fetchThrough(t, s.server, link.URL), "cookies: []")
	s.policy("access", `deny contains {"code": "no_device_ports", "message": "not on a device"} if input.port.onDevice`)
	contains(t, fetchThrough(t, s.server, link.URL), "no_device_ports")
}

func TestAnyReplicaServesALinkAndAnEnvironment(t *testing.T) {
	_, a, b := twoReplicas(t, "links: {domain: links.example}")
	a.profile(`setup: ["echo prepared >file"]`)
	ses := drive.Open(t, a.Client, "default")
	equal(t, "its file", ses.Sh("cat file"), "prepared")
	equal(t, "that of the other replica's", drive.Open(t, b.Client, "default").Sh("cat file"), "prepared")
	ses.Start(generousServer)
	link := got(a.CreateLink(t.Context(), ses.ID, client.LinkRequest{Port: 3000}))(t)
	for _, replica := range []*server{a, b} {
		equal(t, "the page", fetchThrough(t, replica, link.URL), "cookies: []")
	}
	got(b.RevokeLink(t.Context(), link.ID))(t)
	contains(t, fetchThrough(t, a, link.URL), "link_not_valid")
}
