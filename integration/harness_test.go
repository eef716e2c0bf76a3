//go:build linux

package integration

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"hash/crc32"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine"
	"github.com/remit-exec/remit/internal/testengine/drive"
	"github.com/remit-exec/remit/internal/testengine/expect"
)

func TestMain(m *testing.M) {
	if address := os.Getenv(goClientVariable); address != "" {
		goClient(address)
		return
	}
	testengine.MainIsolated(m)
}

// server is a `remit serve`, and a client with its administrator's token.
type server struct {
	*client.Client
	tb              testing.TB
	engine          engine
	program         string
	dir, url, token string
	process         *exec.Cmd
	// runner is the file that it offers to devices.
	runner string
	// device, if it is set, is the one that profile chooses and that grant keeps granted.
	device string
	// links is where a replica takes them.
	links string
}

// A broker with the race detector takes about seven times the processor time, which CI cannot afford for every test.
var allRaced = flag.Bool("raced", false, "give every broker the race detector, if the tests have it")

// serve starts a broker with an empty policy folder, and with more lines for its configuration.
func serve(tb testing.TB, e engine, config ...string) *server {
	tb.Helper()
	if e.raced || *allRaced {
		return serveWith(tb, testengine.RacedRemit(tb), e, config...)
	}
	return serveWith(tb, testengine.Remit(tb), e, config...)
}

func serveWith(tb testing.TB, program string, e engine, config ...string) *server {
	tb.Helper()
	address := freeAddress(tb)
	s := &server{tb: tb, engine: e, program: program, dir: tb.TempDir(), url: "http://" + address}
	ok(tb, os.Mkdir(s.path("policy"), 0o755))
	for name, usual := range map[string]string{"policy: ": "policy", "warm: ": "0"} { // tests count sandboxes
		if !slices.ContainsFunc(config, func(line string) bool { return strings.HasPrefix(line, name) }) {
			config = append(config, name+usual)
		}
	}
	write(tb, s.path("config.yaml"),
		strings.Join(append(config, e.config, "dataDir: data", "runtime: "+e.name, "listen: "+address), "\n"))
	if e.user != 0 {
		ok(tb, errors.Join(os.Chmod(filepath.Dir(s.dir), 0o755), os.Chown(s.dir, int(e.user), int(e.user))))
	}
	tb.Cleanup(s.cleanUp)
	s.start()
	s.token = strings.TrimSpace(string(got(os.ReadFile(cmp.Or(s.setting("keysDir"), s.path("data")) +
		"/admin.token"))(tb)))
	s.Client = s.as(s.token)
	return s
}

func freeAddress(tb testing.TB) string {
	tb.Helper()
	return got(testengine.FreeAddress())(tb)
}

func (s *server) path(name string) string { return filepath.Join(s.dir, name) }

// setting returns the value on a line of its configuration.
func (s *server) setting(name string) string {
	_, rest, _ := strings.Cut("\n"+string(got(os.ReadFile(s.path("config.yaml")))(s.tb)), "\n"+name+": ")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

func (s *server) log() string {
	text, _ := os.ReadFile(s.path("log"))
	return string(text)
}

// speaks matches a whole line, since a reader of the log can see part of a write.
var speaks = regexp.MustCompile(`(?m)(listening on|^remit: [^w]).*\n`)

func (s *server) start() {
	s.tb.Helper()
	before := len(s.log())
	log := got(os.OpenFile(s.path("log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600))(s.tb)
	defer log.Close()
	s.process = exec.CommandContext(context.Background(), s.program, "serve", "--config", s.path("config.yaml"))
	s.process.Env = append(os.Environ(), s.engine.env...)
	s.process.Stderr = log
	s.process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if user := s.engine.user; user != 0 {
		s.process.SysProcAttr.Credential = &syscall.Credential{Uid: user, Gid: user}
	}
	ok(s.tb, s.process.Start())
	testengine.Eventually(s.tb, "the broker speaks", func() bool { return speaks.MatchString(s.log()[before:]) })
	if !strings.Contains(s.log()[before:], "listening on") {
		s.tb.Fatal("the broker did not start")
	}
}

func (s *server) stop(signal syscall.Signal) {
	s.tb.Helper()
	ok(s.tb, s.process.Process.Signal(signal))
	if err := s.process.Wait(); err != nil && signal != syscall.SIGKILL {
		s.tb.Errorf("the broker did not stop cleanly: %v", err)
	}
}

// cleanUp ends every session, and checks what every test is owed: an audit log that verifies, no
// sandbox or disk left, and no race.
func (s *server) cleanUp() {
	defer func() {
		if s.process.ProcessState == nil {
			s.stop(syscall.SIGTERM)
		}
		if log := s.log(); s.tb.Failed() || strings.Contains(log, "DATA RACE") || strings.Contains(log, "panic") {
			s.tb.Errorf("the broker's log:\n%s", log)
		}
	}()
	if s.Client == nil {
		return
	}
	if s.process.ProcessState != nil {
		s.start()
	}
	s.asAdmin().Finish()
	if warm := s.setting("warm"); warm != "" && warm != "0" {
		// A volume that could not be removed while the engine was down waits for the reaper's next round.
		testengine.Eventually(s.tb, "only the warm sandboxes have volumes", func() bool {
			sandboxes, _ := filepath.Glob(s.path("data/sandboxes/*/volume"))
			return len(s.diskContents()) <= len(sandboxes)
		})
		s.stop(syscall.SIGTERM) // which removes the warm ones
	}
	s.engine.awaitClean(s.tb, s.path("data"))
	testengine.Eventually(s.tb, "no volume or archive is left", func() bool { return len(s.diskContents()) == 0 })
}

// diskContents returns the paths of the volumes and the archives in its data folder.
func (s *server) diskContents() []string {
	volumes, _ := filepath.Glob(s.path("data/volumes/vol_*"))
	archives, _ := filepath.Glob(s.path("data/archives/*"))
	return append(volumes, archives...)
}

func (s *server) as(token string) *client.Client {
	s.tb.Helper()
	return got(client.New(s.url, token))(s.tb)
}

func (s *server) cli() cli {
	return cli{s.tb, []string{"REMIT_URL=" + s.url, "REMIT_TOKEN=" + s.token}}
}

func (s *server) apply(documents ...string) {
	s.tb.Helper()
	s.asAdmin().Declare(documents...)
}

// profile replaces the default org's profile by one with the fields.
func (s *server) profile(fields string) {
	s.tb.Helper()
	if s.device != "" {
		fields = "runMode: device, device: " + s.device + ", " + fields
	}
	s.asAdmin().Profile(fields)
}

// policy puts rules in force, in package remit.NAME.
func (s *server) policy(name, rules string) {
	s.tb.Helper()
	write(s.tb, s.path("policy/team.rego"), "package remit."+name+"\n"+rules)
	got(s.ReloadPolicy(s.tb.Context()))(s.tb)
}

func (s *server) records(q client.AuditQuery) []client.AuditRecord {
	s.tb.Helper()
	return s.asAdmin().Records(q)
}

// session is an open session.
type session struct {
	*testing.T
	ID   string
	view *client.Session
	c    *client.Client
}

func open(t *testing.T, c *client.Client, scope string) session {
	t.Helper()
	request := client.SessionRequest{Scope: scope, Wait: new(client.Duration(time.Minute))} // the most that it waits
	opened := got(c.OpenSession(t.Context(), request))(t)
	t.Cleanup(func() { _, _ = c.EndSession(context.Background(), opened.ID) })
	return session{t, opened.ID, opened, c}
}

func (s session) exec(req client.ExecRequest) *client.Exec {
	s.Helper()
	return s.steps().Exec(req)
}

// sh runs shell text, which must succeed, and returns its output.
func (s session) sh(command string) string {
	s.Helper()
	return s.shOn(client.SideExec, command)
}

func (s session) shOn(side client.Side, command string) string {
	s.Helper()
	return s.steps().ShOn(side, command)
}

// started detaches a command, and waits until it has printed something.
func (s session) started(req client.ExecRequest) string {
	s.Helper()
	return s.steps().Started(req)
}

func (s session) wait(id string) *client.Exec {
	s.Helper()
	return s.steps().Wait(id)
}

// checksum is a writer that sums what it gets.
type checksum struct {
	sum   uint32
	bytes int64
}

func (c *checksum) Write(p []byte) (int, error) {
	c.sum = crc32.Update(c.sum, crc32.IEEETable, p)
	c.bytes += int64(len(p))
	return len(p), nil
}

func sumOf(tb testing.TB, r io.Reader) (c checksum) {
	tb.Helper()
	got(io.Copy(&c, r))(tb)
	return c
}

// Short names for the helpers that these tests share with the in-process ones.
var (
	ok       = expect.OK
	contains = expect.Contains
	refused  = expect.Refused
	ended    = expect.Ended
	write    = drive.Write
	apply    = drive.Apply
	noise    = drive.Noise
)

func got[T any](value T, err error) func(testing.TB) T { return expect.Got(value, err) }

func failure[T any](value T, err error) error { return expect.Failure(value, err) }

func equal[T comparable](tb testing.TB, what string, got, want T) {
	tb.Helper()
	expect.Equal(tb, what, got, want)
}

// asAdmin returns the steps that the server shares with the in-process broker.
func (s *server) asAdmin() drive.Admin { return drive.Admin{TB: s.tb, Client: s.Client} }

// steps returns those that the session shares with an in-process one.
func (s session) steps() drive.Session {
	return drive.Session{T: s.T, ID: s.ID, View: s.view, Client: s.c}
}
