//go:build linux

package integration

import (
	"crypto/sha256"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const fileSize, filesSecret = 8 << 20, "x-sesame-of-chaos"

// fileServer serves one file at two addresses: one that a route leads to, and a connector's.
type fileServer struct {
	routed, guarded *httptest.Server
	sum             string
	downloads       atomic.Int64

	mu sync.Mutex
	// logins are the requests that came with the connector's secret.
	logins []login
	// withdrawals holds when each scope has lacked the connector. One that still does has no end.
	withdrawals map[string][]span
}

// login is a request that a command of a scope began to make at one time, and that arrived at another.
type login struct {
	scope          string
	began, arrived time.Time
}

func newFileServer(t *testing.T) *fileServer {
	t.Helper()
	f := &fileServer{withdrawals: map[string][]span{}}
	f.sum = fmt.Sprintf("%x", sha256.Sum256(got(io.ReadAll(noise(fileSize)))(t)))
	start := func() *httptest.Server {
		web := httptest.NewUnstartedServer(f)
		web.Config.ErrorLog = log.New(io.Discard, "", 0) // handshakes are cut too
		web.StartTLS()
		t.Cleanup(web.Close)
		return web
	}
	f.routed, f.guarded = start(), start()
	return f
}

func (f *fileServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("X-Api-Key") == filesSecret {
		nanos, _ := strconv.ParseInt(r.Header.Get("Began"), 10, 64)
		f.mu.Lock()
		f.logins = append(f.logins, login{r.URL.Path[1:], time.Unix(0, nanos), time.Now()})
		f.mu.Unlock()
	}
	if _, err := io.Copy(w, noise(fileSize)); err == nil {
		f.downloads.Add(1)
	}
}

func (f *fileServer) port() uint16 {
	return netip.MustParseAddrPort(f.routed.Listener.Addr().String()).Port()
}

func (f *fileServer) connector() string {
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: f.guarded.Certificate().Raw})
	return fmt.Sprintf("{kind: Connector, name: files, scope: default, type: http, url: %q, ca: %q, env: {placeholder: FILES}, secret: {value: %s}}",
		f.guarded.URL, ca, filesSecret)
}

// commands returns one for each address. If curl says that it has the file, and has something else, the command's output is wrong.
func (f *fileServer) commands(scope string) []string {
	fetch := func(target string) string {
		return fmt.Sprintf("if curl -fskm 5 -o /tmp/got %s; then sha256sum /tmp/got | grep -q %s || echo a wrong download; fi", target, f.sum)
	}
	return []string{fetch(f.routed.URL), fetch(`-H "X-Api-Key: $FILES" -H "Began: $(date +%s%N)" ` + f.guarded.URL + "/" + scope)}
}

// faults returns the uses of the secret that began after its withdrawal was acknowledged.
func (f *fileServer) faults() (found []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, l := range f.logins {
		for _, without := range f.withdrawals[l.scope] {
			if l.began.After(without.from) && (without.to.IsZero() || l.arrived.Before(without.to)) {
				found = append(found, fmt.Sprintf("%s used the connector at %s, after its withdrawal", l.scope, l.began.Format(time.StampMilli)))
			}
		}
	}
	return found
}

func (c *chaos) grantConnector(l *lane, connectors string) {
	c.s.apply(fmt.Sprintf("{kind: Scope, name: %s, profile: %s, connectors: [%s]}", l.scope, filepath.Base(l.scope), connectors))
}

func (c *chaos) toggleConnector() string {
	l := pick(c.dice, c.boxes)
	spans := c.files.withdrawals[l.scope]
	if last := len(spans) - 1; last >= 0 && spans[last].to.IsZero() {
		spans[last].to = time.Now()
		c.grantConnector(l, "files")
	} else {
		c.grantConnector(l, "")
		c.files.withdrawals[l.scope] = append(spans, span{from: time.Now()})
	}
	return "connector"
}
