//go:build linux

package integration

import (
	"context"
	"fmt"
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
	"github.com/remit-exec/remit/internal/compat"
	"github.com/remit-exec/remit/internal/testengine"
)

// commandsOf returns a function for each of some sessions, which runs a command in an open turn.
func commandsOf(b *testing.B, s *server, sessions int, req client.ExecRequest) (commands []func()) {
	b.Helper()
	platform := s.caller("default", "")
	for n := range sessions {
		turn := got(platform.BeginTurn(b.Context(), client.TurnRequest{Scope: "default", Conversation: fmt.Sprint("bench-", n)}))(b)
		command := func() {
			if e, err := platform.Exec(b.Context(), turn.SessionID, req); err != nil || e.EndReason != client.EndExited {
				b.Errorf("%+v, %v", e, err)
			}
		}
		command()
		commands = append(commands, command)
	}
	return commands
}

// rateOf repeats each call for half a second, all at once, and returns how many they made together in a second.
func rateOf(calls []func()) float64 {
	var made atomic.Int64
	var callers sync.WaitGroup
	began := time.Now()
	for _, call := range calls {
		callers.Go(func() {
			for time.Since(began) < time.Second/2 {
				call()
				made.Add(1)
			}
		})
	}
	callers.Wait()
	return float64(made.Load()) / time.Since(began).Seconds()
}

// BenchmarkThroughput runs `true` in 16 sessions at once, beside 16 goroutines that only start it and wait for it.
func BenchmarkThroughput(b *testing.B) {
	s := serveWith(b, testengine.Remit(b), engineFor(b, "bubblewrap"))
	commands := commandsOf(b, s, 16, client.ExecRequest{Argv: []string{"true"}})
	var forks []func()
	for range commands {
		forks = append(forks, func() { _ = exec.CommandContext(context.Background(), "/bin/true").Run() })
	}
	var remit, bare float64
	for b.Loop() {
		remit += rateOf(commands)
		bare += rateOf(forks)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(remit/float64(b.N), "commands/s")
	b.ReportMetric(bare/float64(b.N), "forks/s")
	b.ReportMetric(100*remit/bare, "%-of-forks")
}

// BenchmarkStored gives what one `echo` adds to the database, beside the first release.
func BenchmarkStored(b *testing.B) {
	const echoes = 1500
	for b.Loop() { // once is enough
	}
	b.ReportMetric(0, "ns/op")
	for name, program := range map[string]string{"remit": testengine.Remit(b), "release": firstRelease(b)} {
		s := serveWith(b, program, engineFor(b, "bubblewrap"))
		size := func() int64 {
			s.stop(syscall.SIGTERM)
			defer s.start()
			return got(os.Stat(s.path("data/remit.db")))(b).Size()
		}
		echo := commandsOf(b, s, 1, client.ExecRequest{Command: "echo hello"})[0]
		before := size()
		for range echoes {
			echo()
		}
		b.ReportMetric(float64(size()-before)/echoes, name+"-bytes")
		if name == "release" { // which lacks routes that the clean-up uses
			s.stop(syscall.SIGTERM)
			s.program = testengine.Remit(b)
		}
	}
}

func firstRelease(b *testing.B) string {
	b.Helper()
	return testengine.ReleasedPrograms(b, compat.Releases()[0]) + "/remit"
}

// BenchmarkSearch searches and charts an org's 10,000 audit records among 50,000 and among 5,000,000. It also searches the
// org that has the rest.
func BenchmarkSearch(b *testing.B) {
	var brokers [2]*server
	for i, records := range []int{50_000, 5_000_000} {
		brokers[i] = serveWith(b, testengine.Remit(b), engineFor(b, "bubblewrap"))
		brokers[i].apply("{kind: Org, name: small}")
		brokers[i].padAudit("small", 10_000)
		brokers[i].padAudit("default", records-10_000)
	}
	syscall.Sync()
	list := func(q client.AuditQuery) func(*server) {
		return func(s *server) { got(s.Audit(b.Context(), q))(b) }
	}
	for name, query := range map[string]func(*server){
		"refusals":           list(client.AuditQuery{Scope: "small", Verdict: client.VerdictDeny}),
		"text":               list(client.AuditQuery{Scope: "small", Search: "nowhere"}),
		"chart":              func(s *server) { got(s.CountAudit(b.Context(), client.AuditQuery{Scope: "small"}, 48))(b) },
		"large-org-refusals": list(client.AuditQuery{Scope: "default", Verdict: client.VerdictDeny, Limit: 20}),
	} {
		b.Run(name, func(b *testing.B) {
			var few, many timings
			for b.Loop() {
				few.once(func() { query(brokers[0]) })
				many.once(func() { query(brokers[1]) })
			}
			compare(b, many, "in-50k", few)
		})
	}
}

// BenchmarkProgram runs three short commands of remit, beside those of the first release. The hook has no broker.
func BenchmarkProgram(b *testing.B) {
	s := serveWith(b, testengine.Remit(b), engineFor(b, "bubblewrap"))
	id := got(s.OpenSession(b.Context(), client.SessionRequest{Scope: "default"}))(b).ID
	const event = `{"hook_event_name": "PreToolUse", "session_id": "s", "cwd": "/tmp", "tool_name": "Bash", "tool_input": {"command": "git status"}}`
	for name, args := range map[string][]string{"version": {"version"}, "exec": {"exec", id, "--", "true"}, "hook": {"hook", "claude-code"}} {
		b.Run(name, func(b *testing.B) {
			run := func(program string) func() {
				home := b.TempDir()
				return func() {
					cmd := exec.CommandContext(b.Context(), program, args...)
					cmd.Env = []string{"HOME=" + home}
					if name == "exec" {
						cmd.Env = append(cmd.Env, s.cli().env...)
					}
					if name == "hook" {
						cmd.Stdin = strings.NewReader(event)
					}
					succeeds(b, cmd)
				}
			}
			remit, release := run(testengine.Remit(b)), run(firstRelease(b))
			var now, then timings
			for b.Loop() {
				for range 3 {
					now.once(remit)
					then.once(release)
				}
			}
			compare(b, now, "release", then)
		})
	}
}

// BenchmarkRoundTrips counts how often a replica sends something to PostgreSQL for one command, less what it sends when idle.
func BenchmarkRoundTrips(b *testing.B) {
	database := got(url.Parse(testengine.Postgres(b).NewDatabase(b)))(b)
	direct := database.Host
	wire := newCable(b, func() string { return direct })
	database.Host = wire.address
	s := serveWith(b, testengine.Remit(b), engineFor(b, "bubblewrap"), "database: "+database.String(), "keysDir: "+b.TempDir())
	command := commandsOf(b, s, 1, client.ExecRequest{Argv: []string{"true"}})[0]
	sentDuring := func(work func()) int64 {
		before := wire.sent.Load()
		work()
		return wire.sent.Load() - before
	}
	var times timings
	var trips int64
	for b.Loop() {
		began := time.Now()
		trips += sentDuring(func() { times.time(command) })
		trips -= sentDuring(func() { time.Sleep(time.Since(began)) })
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(trips)/float64(len(times)), "round-trips")
	b.ReportMetric(times.quantile(0.5), "remit-ms")
}
