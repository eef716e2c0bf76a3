//go:build linux || darwin

package inprocess

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/remit-exec/remit/broker"
	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine/drive"
	"github.com/remit-exec/remit/internal/testengine/expect"
)

// Where the broker listens on its [Network].
const (
	APIAddress  = "127.0.0.1:7400"
	LinkAddress = "127.0.0.1:7401"
	// URL is the API's.
	URL = "http://" + APIAddress
)

const (
	// stuckAfter is more fake time than any test needs. The broker's own timers keep the clock moving, so without a
	// bound a test that waits in vain would never end.
	stuckAfter = 3 * time.Hour
	// drainFor lets every timer fire that a goroutine may still be waiting for when a test is over.
	drainFor = time.Hour
)

// Bubble runs a test on a fake clock, in parallel with others. The test fails if it leaves a goroutine behind.
func Bubble(t *testing.T, test func(*testing.T)) {
	t.Helper()
	// Files get their times from the real clock. A day ahead of that, every file is from the past, however slow the
	// machine is.
	BubbleAt(t, time.Now().Add(24*time.Hour), test)
}

// BubbleAt is [Bubble] with a clock that starts at a time.
func BubbleAt(t *testing.T, start time.Time, test func(*testing.T)) {
	t.Helper()
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(start))
		stuck := time.AfterFunc(stuckAfter, func() { panic(t.Name() + " has waited in vain for hours of fake time") })
		t.Cleanup(func() {
			stuck.Stop()
			time.Sleep(drainFor)
		})
		test(t)
	})
}

// Broker is a broker that can be stopped and started again on the same folder. Its client is the administrator's.
type Broker struct {
	drive.Admin
	// Config is what the next [Broker.Start] uses.
	Config broker.Config
	// Secret is the administrator's token.
	Secret  string
	Engine  *Engine
	Network *Network
	// Host is the running broker's on the network, through which its gate resolves and dials.
	Host *Host
	// HTTP reaches the network as the broker's callers do, from the host Callers.
	HTTP    *http.Client
	Callers *Host

	dir       string
	log       logBuffer
	running   *broker.Broker
	computers []*Computer
}

// Serve starts a broker with an empty policy folder, after making the changes to its configuration. When the test ends
// it checks what every test is owed: an audit log that verifies, and no sandbox or disk left once the sessions have ended.
//
// Serve also works outside a [Bubble], on the real clock, for a test that needs a real socket.
func Serve(t *testing.T, changes ...func(*broker.Config)) *Broker {
	t.Helper()
	dir := expect.Got(filepath.EvalSymlinks(t.TempDir()))(t)
	b := &Broker{dir: dir, Network: NewNetwork()}
	b.Engine = &Engine{Keeping: Cloned, dir: b.Path("sandboxes"), sandboxes: map[string]*Sandbox{}}
	b.Engine.makeup.programs = map[string]Program{}
	b.Callers = b.Network.Host()
	b.HTTP = &http.Client{Transport: &http.Transport{DialContext: b.Callers.DialContext}}
	b.Config = broker.Config{
		DataDir: b.Path("data"),
		Policy:  broker.PolicyConfig{Source: b.Path("policy")},
		API:     broker.APIConfig{Listen: APIAddress},
		Devices: broker.DevicesConfig{Listen: LinkAddress},
		Runtime: broker.RuntimeConfig{Runner: b.Path("remit-runner")},
		Logger:  slog.New(slog.NewTextHandler(&b.log, nil)),
	}
	for _, change := range changes {
		change(&b.Config)
	}
	expect.OK(t, os.Mkdir(b.Path("policy"), 0o755))
	b.TB = t
	t.Cleanup(b.tearDown)
	b.Start()
	b.Secret = strings.TrimSpace(string(expect.Got(os.ReadFile(b.running.AdminTokenPath()))(t)))
	b.Client = b.As(b.Secret)
	t.Cleanup(b.finish)
	return b
}

// Start starts the broker, which takes over what the one before it left.
func (b *Broker) Start() {
	b.TB.Helper()
	b.Host = b.Network.Host()
	cfg := b.Config
	cfg.Network = b.Host
	cfg.Runtime.Driver = driver{b.Engine, b.Host}
	b.running = expect.Got(broker.Open(context.Background(), cfg))(b.TB)
}

// Stop stops the broker in good order, as SIGTERM does.
func (b *Broker) Stop() {
	b.TB.Helper()
	err := b.running.Close()
	b.running = nil
	b.Host.Close()
	expect.OK(b.TB, err)
}

// Crash stops the broker as SIGKILL would, once all work has come to rest. Nothing that the broker does from then on
// reaches a runner, a caller or its data folder. It works only in a [Bubble].
func (b *Broker) Crash() {
	b.TB.Helper()
	synctest.Wait()
	saved := b.Path("crashed")
	expect.OK(b.TB, copyFolder(b.Config.DataDir, saved))
	b.Host.Close()
	b.Stop()
	expect.OK(b.TB, os.RemoveAll(b.Config.DataDir))
	expect.OK(b.TB, os.Rename(saved, b.Config.DataDir))
}

func copyFolder(from, to string) error {
	if err := os.Mkdir(to, 0o700); err != nil {
		return err
	}
	return os.CopyFS(to, os.DirFS(from))
}

func (b *Broker) finish() {
	if b.running == nil {
		b.Start()
	}
	b.Finish()
	if b.Config.Runtime.Warm > 0 {
		b.Stop() // which removes the warm ones
	}
	expect.Eventually(b.TB, "no sandbox is left", func() bool { return len(b.Engine.Sandboxes()) == 0 })
	expect.Eventually(b.TB, "no volume or archive is left", func() bool { return len(b.DiskContents()) == 0 })
}

func (b *Broker) tearDown() {
	for _, c := range b.computers {
		c.tearDown()
	}
	b.Callers.Close()
	if b.running != nil {
		b.Stop()
	}
	for _, s := range b.Engine.Sandboxes() {
		expect.OK(b.TB, b.Engine.destroy(s.Spec.ID))
	}
	if log := b.Log(); b.TB.Failed() || strings.Contains(log, "panic") {
		b.TB.Errorf("the broker's log:\n%s", log)
	}
}

// Path returns a path in the test's own folder, which holds the folders data and policy.
func (b *Broker) Path(name string) string { return filepath.Join(b.dir, name) }

// Log returns all that the broker has logged.
func (b *Broker) Log() string { return b.log.String() }

// As returns a client with a token.
func (b *Broker) As(token string) *client.Client {
	b.TB.Helper()
	return expect.Got(client.New(URL, token, client.WithHTTPClient(b.HTTP)))(b.TB)
}

// Caller returns a client of a member, or with no member of the org's platform.
func (b *Broker) Caller(org, member string) *client.Client {
	b.TB.Helper()
	return b.As(b.Token(org, member))
}

// Policy puts rules in force in package remit.NAME, in place of those that an earlier call gave.
func (b *Broker) Policy(name, rules string) {
	b.TB.Helper()
	drive.Write(b.TB, b.Path("policy/team.rego"), "package remit."+name+"\n"+rules)
	expect.Got(b.ReloadPolicy(b.TB.Context()))(b.TB)
}

// Answer is an HTTP response that has been read.
type Answer struct {
	Status int
	Header http.Header
	Body   string
}

// Send makes a request that is given as "METHOD /path body". Its headers are given as names and values in turn.
func (b *Broker) Send(request string, headers ...string) Answer {
	b.TB.Helper()
	method, rest, _ := strings.Cut(request, " ")
	path, body, _ := strings.Cut(rest, " ")
	req := expect.Got(http.NewRequestWithContext(b.TB.Context(), method, URL+path, strings.NewReader(body)))(b.TB)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := b.HTTP.Do(req)
	expect.OK(b.TB, err)
	defer resp.Body.Close()
	return Answer{resp.StatusCode, resp.Header, drive.Text(b.TB, resp.Body)}
}

// OnlySandbox returns the sandbox, of which there must be just one.
func (b *Broker) OnlySandbox() *Sandbox {
	b.TB.Helper()
	all := b.Engine.Sandboxes()
	if len(all) != 1 {
		b.TB.Fatalf("there are %d sandboxes, not one", len(all))
	}
	return all[0]
}

// Acme is a broker with the org [drive.Acme], and a client for each kind of caller in it.
type Acme struct {
	*Broker
	Owner, OrgAdmin, Member, Platform *client.Client
}

// ServeAcme starts a broker with that org and more YAML documents.
func ServeAcme(t *testing.T, documents ...string) Acme {
	t.Helper()
	b := Serve(t)
	b.Declare(append(documents, drive.Acme)...)
	return Acme{
		Broker:   b,
		Owner:    b.Caller("acme", "member-1"),
		OrgAdmin: b.Caller("acme", "member-2"),
		Member:   b.Caller("acme", "member-3"),
		Platform: b.Caller("acme", ""),
	}
}

// logBuffer is a log that can be read while it is written.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) printLine(format string, args ...any) {
	_, _ = io.WriteString(l, fmt.Sprintf(format, args...)+"\n")
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
