//go:build linux

package broker_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/remit-exec/remit/broker"
	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine/drive"
	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/internal/testengine/inprocess"
)

func TestPagesAreBoundedByBytesAndMissNothing(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		ses := drive.Open(t, s.Client, "default")
		const commands = 12
		for range commands {
			ses.Sh("true " + strings.Repeat("x ", 60_000))
		}
		follow := func(what string, get func(cursor string) (items int, next string)) {
			t.Helper()
			all, pages := 0, 0
			for cursor := ""; pages == 0 || cursor != ""; pages++ {
				var items int
				items, cursor = get(cursor)
				all += items
			}
			expect.Equal(t, what, all, commands)
			expect.Equal(t, "pages of "+what, pages, 3)
		}
		follow("execs", func(cursor string) (int, string) {
			page := expect.Got(s.Execs(t.Context(), ses.ID, cursor))(t)
			return len(page.Execs), page.Next
		})
		follow("records", func(cursor string) (int, string) {
			page := expect.Got(s.Audit(t.Context(), client.AuditQuery{Kind: "exec.started", Cursor: cursor}))(t)
			return len(page.Records), page.Next
		})
		expect.Equal(t, "those in an export", strings.Count(s.Export(), `"kind":"exec.started"`), commands)
	})
}

func TestALongAnswerIsTheSameAsAShortOne(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		ses := drive.Open(t, s.Client, "default")
		const line = "\x00<é\xff\xfe\"😀\n"
		ses.Put("text", strings.Repeat(line, 100_000))
		e := ses.Exec(client.ExecRequest{Command: "cat text; echo short >&2"})
		want := strings.ToValidUTF8(strings.Repeat(line, 100_000)[:1<<20], "\uFFFD")
		for _, answer := range []*client.Exec{e, ses.Status(e.ID)} {
			expect.Equal(t, "stdout is the stream's start", answer.Stdout == want, true)
			expect.Equal(t, "the rest", [3]bool{answer.Stderr == "short\n", answer.Truncated, answer.Replaced}, [3]bool{true, true, true})
			expect.Ended(t, answer, client.EndExited, 0)
		}
	})
}

func TestTheDatabaseShrinksOnceOutputIsPruned(t *testing.T) {
	for name, sample := range map[string]string{"new": "", "of the first release": "testdata/format-5"} {
		t.Run(name, func(t *testing.T) {
			inprocess.Bubble(t, func(t *testing.T) {
				s := inprocess.Serve(t, func(cfg *broker.Config) {
					cfg.OutputRetention = time.Minute
					if sample != "" {
						expect.OK(t, os.CopyFS(cfg.DataDir, os.DirFS(sample)))
					}
				})
				megabytes := func() int64 {
					return expect.Got(os.Stat(s.Path("data/remit.db")))(t).Size() >> 20
				}
				ses := drive.Open(t, s.Client, "default")
				ses.Put("text", strings.Repeat("x", 5<<20))
				ses.Sh("cat text")
				s.Stop() // which moves the last of it from the log to the file
				s.Start()
				expect.Equal(t, "MiB with the output", megabytes(), 5)
				time.Sleep(3 * time.Minute)
				expect.Equal(t, "MiB without it", megabytes() <= 1, true)
			})
		})
	}
}
