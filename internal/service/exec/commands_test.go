//go:build linux || darwin

package exec_test

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine/drive"
	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/internal/testengine/inprocess"
	"github.com/remit-exec/remit/runtime"
)

// onEachTarget runs a test with a session in a sandbox, and again with one on a device.
func onEachTarget(t *testing.T, test func(*testing.T, *inprocess.Broker, drive.Session)) {
	t.Helper()
	t.Parallel()
	for _, target := range []string{"sandbox", "device"} {
		t.Run(target, func(t *testing.T) {
			inprocess.Bubble(t, func(t *testing.T) {
				s := inprocess.Serve(t)
				if target == "device" {
					s.Laptop()
				}
				test(t, s, drive.Open(t, s.Client, "default"))
			})
		})
	}
}

func TestHowACommandEnds(t *testing.T) {
	onEachTarget(t, func(t *testing.T, s *inprocess.Broker, ses drive.Session) {
		ses.Sh("mkdir sub; echo text >plain")
		e := ses.Exec(client.ExecRequest{
			Command: `echo "$A"; touch here; echo oops >&2; exit 7`,
			Cwd:     "sub",
			Env:     map[string]string{"A": "x=y"},
		})
		expect.Ended(t, e, client.EndExited, 7)
		expect.Equal(t, "its streams and its folder", e.Stdout+e.Stderr+ses.Sh("ls sub"), "x=y\noops\nhere")
		expect.Ended(t, ses.Exec(client.ExecRequest{Argv: []string{"no-such-program"}}), client.EndProgramNotFound, 127)
		expect.Ended(t, ses.Exec(client.ExecRequest{Argv: []string{"./plain"}}), client.EndNotExecutable, 126)
		expect.Ended(t, ses.Exec(client.ExecRequest{Command: "true", Cwd: "nowhere"}), client.EndStartFailed, 125)
		expect.Ended(t, ses.Exec(client.ExecRequest{Command: "sleep 99", Timeout: client.Duration(time.Second)}),
			client.EndTimeout, 137)
		expect.Equal(t, "with a child that lives on", ses.Sh("sleep 999 & echo done"), "done")

		time.Sleep(time.Second) // commands are listed by their ids, which hold the time
		id := ses.Start("echo up; sleep 99")
		expect.Refused(t, s.Signal(t.Context(), id, "NOPE"), client.CodeInvalidRequest, "not a signal")
		expect.OK(t, s.Signal(t.Context(), id, "sigterm"))
		e = ses.Wait(id)
		expect.Ended(t, e, client.EndSignaled, 143)
		expect.Equal(t, "its signal", e.Signal, "TERM")

		expect.Refused(t, ses.Try("cat .env"), "secret_file")
		listed := expect.Got(s.Execs(t.Context(), ses.ID, ""))(t).Execs
		expect.Equal(t, "the commands that were accepted, newest first", fmt.Sprint(len(listed), listed[0].ID == id),
			"9 true")
	})
}

func TestStdinIsAddressedByOffset(t *testing.T) {
	onEachTarget(t, func(t *testing.T, s *inprocess.Broker, ses drive.Session) {
		id := ses.Exec(client.ExecRequest{Argv: []string{"cat"}, Stdin: "ab", OpenStdin: true, Detach: true}).ID
		send := func(offset int64, text string, eof bool) (*client.StdinResult, error) {
			return s.WriteStdin(t.Context(), id, offset, strings.NewReader(text), eof)
		}
		expect.Equal(t, "offset", expect.Got(send(2, "cd", false))(t).Offset, 4)
		s.Crash()
		s.Start()
		expect.Equal(t, "offset after a retry", expect.Got(send(2, "cdef", false))(t).Offset, 6)
		expect.Refused(t, expect.Failure(send(9, "x", false)), client.CodeInvalidRequest, "gap")
		expect.Equal(t, "offset after appending", expect.Got(send(-1, "g", true))(t).Offset, 7)
		expect.Equal(t, "output", ses.Wait(id).Stdout, "abcdefg")
		expect.Refused(t, expect.Failure(send(-1, "late", false)), client.CodeExecEnded)

		id = ses.Start("echo up; sleep 99")
		expect.Refused(t, expect.Failure(send(-1, "x", false)), client.CodeStdinClosed)

		id = ses.Started(client.ExecRequest{
			Command:  "stty size; sleep 5; stty size >&2",
			Terminal: &client.TerminalSize{Rows: 30, Cols: 100},
		})
		expect.OK(t, s.Resize(t.Context(), id, client.TerminalSize{Rows: 40, Cols: 120}))
		expect.Equal(t, "a terminal's sizes", ses.Wait(id).Stdout, "30 100\n40 120\n")
	})
}

func TestARetryNeverRunsACommandTwice(t *testing.T) {
	onEachTarget(t, func(t *testing.T, s *inprocess.Broker, ses drive.Session) {
		req := client.ExecRequest{Command: "echo ran >>log; echo result", IdempotencyKey: ses.ID}
		results := make([]string, 8)
		var callers sync.WaitGroup
		for i := range results {
			callers.Go(func() {
				e, err := s.Exec(t.Context(), ses.ID, req)
				results[i] = fmt.Sprint(err)
				if err == nil {
					results[i] = e.ID + e.Stdout
				}
			})
		}
		callers.Wait()
		for _, r := range results {
			expect.Equal(t, "a racing retry", r, ses.Exec(req).ID+"result\n")
		}
		expect.Equal(t, "runs", ses.Sh("cat log"), "ran")

		expect.Got(s.EndSession(t.Context(), ses.ID))(t)
		expect.Equal(t, "a retry after the session", ses.Exec(req).Stdout, "result\n")
		req.Command = "echo other"
		expect.Equal(t, "status",
			expect.Refused(t, expect.Failure(s.Exec(t.Context(), ses.ID, req)), client.CodeIdempotencyConflict).Status, 409)
	})
}

func TestACommandOutlivesItsBroker(t *testing.T) {
	onEachTarget(t, func(t *testing.T, s *inprocess.Broker, ses drive.Session) {
		// One ends while the broker is away. The other writes more than its runner holds.
		short := client.ExecRequest{
			Command:        "echo ran >>log; echo first; sleep 5; echo last >&2; exit 7",
			IdempotencyKey: "short",
			Detach:         true,
		}
		for round, stop := range []func(){s.Crash, s.Stop} {
			short.IdempotencyKey += "!"
			shortID := ses.Started(short)
			longID := ses.Start("echo ran >>log; echo 1; sleep 5; seq 2 300000")
			stop()
			time.Sleep(10 * time.Second)
			s.Start()

			expect.Equal(t, "a retry", ses.Exec(short).ID, shortID)
			e := ses.Wait(shortID)
			expect.Ended(t, e, client.EndExited, 7)
			expect.Equal(t, "output", e.Stdout+e.Stderr, "first\nlast\n")
			expect.Equal(t, "long output", expect.Got(ses.Follow(longID, client.Stdout, 0))(t), numbers(300000))
			expect.Equal(t, "runs", ses.Sh("cat log; rm log"), "ran\nran")
			expect.Equal(t, "ends in the audit log", len(s.Records(client.AuditQuery{Kind: "exec.ended"})), 3*(round+1))
		}
	})
}

// numbers returns what seq prints.
func numbers(last int) string {
	var text strings.Builder
	for n := range last {
		fmt.Fprintln(&text, n+1)
	}
	return text.String()
}

func TestACommandAcceptedBeforeItsSandboxRunsOnceAfterACrash(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		s.Engine.OnPull(func(ctx context.Context, _ runtime.Spec) error {
			<-ctx.Done()
			return ctx.Err()
		})
		turn, ses := drive.InChat(t, s.Client, "default", "c")
		id := ses.Exec(client.ExecRequest{
			Command: `echo "$A" >>log; cat`,
			Env:     map[string]string{"A": "ran"},
			Stdin:   "input",
			Detach:  true,
		}).ID
		s.Crash()
		s.Engine.OnPull(nil)
		s.Start()
		expect.Equal(t, "output", ses.Wait(id).Stdout, "input")
		expect.Equal(t, "runs", ses.Sh("cat log"), "ran")
		expect.Equal(t, "the turn", expect.Got(s.Turn(t.Context(), turn.ID))(t).State, client.TurnOpen)
	})
}

func TestBrokenLinksAndConnectionsLoseAndRepeatNothing(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		ses := drive.Open(t, s.Client, "default")
		link := s.OnlySandbox().Link
		id := ses.Start("echo ran >>log; for i in $(seq 0 19); do seq $((i*50+1)) $((i*50+50)); sleep 1; done")
		followed := make(chan string)
		go func() {
			var out strings.Builder
			_, err := s.Attach(t.Context(), id, client.Offsets{}, client.Streams{Stdout: &out})
			followed <- fmt.Sprint(out.String(), err)
		}()
		for range 5 {
			link.Silence()
			time.Sleep(1500 * time.Millisecond)
			link.Cut()
			time.Sleep(1500 * time.Millisecond)
			s.Callers.Cut()
		}
		expect.Equal(t, "what a follower got", <-followed, numbers(1000)+"<nil>")
		expect.Equal(t, "runs", ses.Sh("cat log"), "ran")
	})
}

func TestOutputIsKeptUpToItsLimitAndStreamedPastIt(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		s.Profile("limits: {output: 1Mi}")
		ses := drive.Open(t, s.Client, "default")
		e := ses.Exec(client.ExecRequest{Command: `printf 'a\0\377\r\n'; printf 'é' >&2`})
		expect.Equal(t, "text", fmt.Sprint(e.Stdout+e.Stderr, e.Replaced), "a\x00\uFFFD\r\nétrue")
		expect.Equal(t, "bytes", expect.Got(ses.Follow(e.ID, client.Stdout, 1))(t), "\x00\xff\r\n")
		expect.Equal(t, "past the end", expect.Got(ses.Follow(e.ID, client.Stdout, 999))(t), "")

		sent := drive.Text(t, drive.Noise(4<<20))
		var out strings.Builder
		cat := client.ExecRequest{Argv: []string{"cat"}}
		e = expect.Got(s.Run(t.Context(), ses.ID, cat, client.Streams{Stdin: strings.NewReader(sent), Stdout: &out}))(t)
		expect.Equal(t, "an attached reader gets all", out.String() == sent, true)
		kept, err := ses.Follow(e.ID, client.Stdout, 0)
		expect.Equal(t, "a later one gets the start", kept == sent[:1<<20], true)
		expect.Equal(t, "and is told", err, client.ErrTruncated)

		all := numbers(1000000)
		e = ses.Exec(client.ExecRequest{Command: "seq 1000000; echo end >&2"})
		expect.Equal(t, "with no reader", fmt.Sprint(e.StdoutBytes, e.Truncated, e.Stderr),
			fmt.Sprint(len(all), true, "end\n"))

		// A reader that takes nothing holds the command back, and loses nothing.
		slow, w := io.Pipe()
		go func() {
			req := client.ExecRequest{Command: "seq 1000000; seq 1000000; seq 1000000; touch finished"}
			_, err := s.Run(t.Context(), ses.ID, req, client.Streams{Stdout: w})
			w.CloseWithError(err)
		}()
		expect.Equal(t, "held back", ses.Sh("sleep 5; ls"), "")
		expect.Equal(t, "in the end", drive.Text(t, slow) == all+all+all, true)
	})
}

func TestAWaitingCommandIsReviewedAgainOnceItIsApproved(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		s.Policy("command", drive.AskAboutDeploys)
		ses := drive.Open(t, s.Client, "default")
		ses.Put("deploy", "echo ran >>runs")
		deploy := client.ExecRequest{Command: "./deploy"}
		waiting := ses.Asks(deploy)
		s.Crash()
		s.Start()
		expect.Got(s.Approve(t.Context(), waiting.ApprovalID, client.Answer{}))(t)
		expect.Ended(t, ses.Wait(waiting.ID), client.EndExited, 0)

		waiting = ses.Asks(deploy)
		ses.Put("deploy", "echo other >>runs")
		expect.Got(s.Approve(t.Context(), waiting.ApprovalID, client.Answer{}))(t)
		expect.Ended(t, ses.Wait(waiting.ID), client.CodeApprovalOutdated, expect.Lost)

		waiting = ses.Asks(deploy)
		expect.Got(s.Deny(t.Context(), waiting.ApprovalID, client.Answer{}))(t)
		expect.Ended(t, ses.Wait(waiting.ID), client.CodeApprovalDenied, expect.Lost)
		expect.Equal(t, "runs", ses.Sh("cat runs"), "ran")

		waiting = ses.Asks(client.ExecRequest{Command: "./deploy again"})
		ses.End()
		expect.Ended(t, ses.Wait(waiting.ID), client.CodeSessionEnded, expect.Lost)
	})
}

func TestACommandReportsTheConnectionsThatFailed(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s, _ := inprocess.ServeWorld(t)
		s.Profile("egress: {level: allowlist, hosts: [web.example.com, typo.example.com]}")
		ses := drive.Open(t, s.Client, "default")
		e := ses.Fails("curl -f http://web.example.com http://other.example.com http://other.example.com http://typo.example.com")
		expect.Equal(t, "refusals", fmt.Sprint(len(e.Refusals), e.Refusals[0].Code), "1host_not_allowed")
		expect.Equal(t, "outages", fmt.Sprint(len(e.Outages), e.Outages[0].Code), "1host_not_found")
		expect.Equal(t, "the next command's", len(ses.Exec(client.ExecRequest{Command: "true"}).Refusals), 0)
	})
}
