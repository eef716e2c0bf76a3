//go:build linux

package integration

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine"
)

// BenchmarkGate has curl fetch from nginx over HTTPS: from a sandbox through the gate, and from the
// host through Squid's CONNECT and with nothing in between. The times are curl's own. With a
// connector the gate also terminates TLS, adds a secret and scrubs the answer, which Squid does not. So that download
// also has nginx as a peer, as a reverse proxy with TLS on both sides.
func BenchmarkGate(b *testing.B) {
	needNginx(b)
	needSquid(b)
	s := serveWith(b, testengine.Remit(b), engineFor(b, "docker"), theWorld(b).settings())
	s.profile("egress: {level: allowlist, hosts: [web.example.com]}, limits: {connectionsPerMinute: 100000}")
	id := got(s.OpenSession(b.Context(), client.SessionRequest{Scope: "default"}))(b).ID
	inSandbox := func(command string) string {
		e := got(s.Exec(b.Context(), id, client.ExecRequest{Command: command}))(b)
		ended(b, e, client.EndExited, 0)
		return e.Stdout
	}
	onHost := func(command string) string {
		return string(got(exec.CommandContext(b.Context(), "sh", "-c", command).Output())(b))
	}
	const curl = `curl -fsk --fail-early --http1.1 -o /dev/null -w '%{time_total}s ' -H Connection:close `
	var key string
	fetchAll := func(b *testing.B, path string) (gate, squid, direct timings) {
		fetch := curl + key + "'https://web.example.com" + path + "'"
		for b.Loop() {
			gate.parse(b, inSandbox(fetch))
			squid.parse(b, onHost(fetch+" --proxy "+squidAddress))
			direct.parse(b, onHost(fetch+" --connect-to ::203.0.113.10:"))
		}
		compare(b, gate, "squid", squid)
		return gate, squid, direct
	}
	for _, way := range []string{"passed", "connector"} {
		if way == "connector" {
			s.grant("web, type: http, url: 'https://web.example.com', secret: {value: " + webSecret + "}")
			key = `-H "X-Api-Key: $WEB_TOKEN" `
		}
		b.Run(way+"/download", func(b *testing.B) {
			const megabytes = 256 << 20 / 1e6
			gate, squid, direct := fetchAll(b, "/large")
			b.ReportMetric(1000*megabytes/gate.quantile(0.5), "remit-MB/s")
			b.ReportMetric(1000*megabytes/squid.quantile(0.5), "squid-MB/s")
			b.ReportMetric(1000*megabytes/direct.quantile(0.5), "direct-MB/s")
			if way == "connector" {
				var nginx timings
				for range b.N {
					nginx.parse(b, onHost(curl+"https://"+reverseProxyAddress+"/large"))
				}
				b.ReportMetric(1000*megabytes/nginx.quantile(0.5), "nginx-MB/s")
			}
		})
		b.Run(way+"/connection", func(b *testing.B) {
			_, _, direct := fetchAll(b, "/?[1-40]")
			b.ReportMetric(direct.quantile(0.5), "direct-ms")
		})
	}
}

// parse adds the durations in a text.
func (t *timings) parse(tb testing.TB, text string) {
	tb.Helper()
	for word := range strings.FieldsSeq(text) {
		*t = append(*t, got(time.ParseDuration(word))(tb))
	}
}
