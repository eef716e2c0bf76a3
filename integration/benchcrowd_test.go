//go:build linux

package integration

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/ids"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/testengine"
)

// BenchmarkIdle watches the runner of a sandbox that has run some commands and now has nothing to do.
func BenchmarkIdle(b *testing.B) {
	s := serveWith(b, testengine.Remit(b), engineFor(b, "docker"))
	var id string
	for range 2 { // so that the program's own pages are shared, as they are on a broker in use
		id = got(s.OpenSession(b.Context(), client.SessionRequest{Scope: "default"}))(b).ID
		for range 200 {
			ended(b, got(s.Exec(b.Context(), id, client.ExecRequest{Command: "seq 1000 | tee file"}))(b), client.EndExited,
				0)
		}
	}
	runner := fmt.Sprint("/proc/", s.runners()[0])
	time.Sleep(5 * time.Second)
	before := sumFields(b, runner+"/task/*/status", "voluntary_ctxt_switches:")
	began := time.Now()
	for b.Loop() {
		time.Sleep(4 * time.Second)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric((sumFields(b, runner+"/task/*/status",
		"voluntary_ctxt_switches:")-before)/time.Since(began).Minutes(), "thread-wakings/min")
	b.ReportMetric(sumFields(b, runner+"/smaps_rollup", "Private_")*1024/1e6, "private-MB")
}

// sumFields adds up the numbers on the lines that begin with a name, in some files.
func sumFields(tb testing.TB, pattern, name string) (sum float64) {
	tb.Helper()
	for _, path := range got(filepath.Glob(pattern))(tb) {
		for line := range strings.Lines(string(got(os.ReadFile(path))(tb))) {
			if strings.HasPrefix(line, name) {
				var n float64
				got(fmt.Sscan(strings.Fields(line)[1], &n))(tb)
				sum += n
			}
		}
	}
	return sum
}

// residentBytes is the memory that the broker holds, without the files that it has mapped.
func (s *server) residentBytes() float64 {
	return sumFields(s.tb, fmt.Sprint("/proc/", s.process.Process.Pid, "/status"), "RssAnon:") * 1024
}

// BenchmarkCrowd runs a command by turns on an empty broker, and on one that has 200 live sandboxes, 1,000,000 audit
// records and 10,000 scopes, all in the command's org.
func BenchmarkCrowd(b *testing.B) {
	const sandboxes, records, scopes = 200, 1_000_000, 10_000
	e := engineFor(b, "bubblewrap")
	empty := serveWith(b, testengine.Remit(b), e)
	crowded := serveWith(b, testengine.Remit(b), e)
	crowded.padAudit("default", records)
	documents := make([]string, scopes)
	for n := range documents {
		documents[n] = fmt.Sprintf("{kind: Scope, name: default/w%d/c%d, profile: default}", n%100, n)
	}
	crowded.apply(documents...)
	for n := range sandboxes {
		id := got(crowded.OpenSession(b.Context(), client.SessionRequest{
			Scope: fmt.Sprintf("default/w%d/c%d", n%100, n),
		}))(b).ID
		ended(b, got(crowded.Exec(b.Context(), id, client.ExecRequest{Command: "true"}))(b), client.EndExited, 0)
	}
	syscall.Sync()
	command := func(s *server) func() {
		platform := s.caller("default", "")
		turn := got(platform.BeginTurn(b.Context(), client.TurnRequest{Scope: "default/w1/c1", Conversation: "bench"}))(b)
		return func() {
			ended(b, got(platform.Exec(b.Context(), turn.SessionID, client.ExecRequest{Argv: []string{"true"}}))(b),
				client.EndExited, 0)
		}
	}
	onEmpty := command(empty)
	onCrowded := command(crowded)
	var alone, among timings
	for b.Loop() {
		alone.time(onEmpty)
		among.time(onCrowded)
	}
	compare(b, among, "empty", alone)
	b.ReportMetric(crowded.residentBytes()/(1<<20),
		"broker-MiB")
}

// padAudit adds records the size of a decision's to an org, as of 1,000 earlier sessions. One in 1,000 is a refusal.
func (s *server) padAudit(org scope.Scope, records int) {
	s.tb.Helper()
	s.stop(syscall.SIGTERM)
	defer s.start()
	db := got(store.Open(s.tb.Context(), s.path("data/remit.db"), store.Scratch))(s.tb)
	defer db.Close()
	log := audit.New(db, db, auditKey(s), s.path("data/audit.signed"), slog.New(slog.DiscardHandler))
	for session := range 1000 {
		batch := log.Begin()
		entry := audit.Entry{
			Kind:      "decision.access",
			Principal: "platform",
			Scope:     org,
			SessionID: ids.New(ids.Session),
		}
		for n := range records / 1000 {
			entry.Verdict = client.VerdictAllow
			if (session*(records/1000)+n)%1000 == 0 {
				entry.Verdict = client.VerdictDeny
			}
			audit.Add(batch, entry, strings.Repeat("x", 400))
		}
		ok(s.tb, batch.Commit(s.tb.Context(), nil))
	}
}

func auditKey(s *server) ed25519.PrivateKey {
	s.tb.Helper()
	block, _ := pem.Decode(got(os.ReadFile(s.path("data/audit.key")))(s.tb))
	key, _ := got(x509.ParsePKCS8PrivateKey(block.Bytes))(s.tb).(ed25519.PrivateKey)
	return key
}
