//go:build linux

package integration

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/moby/moby/api/types/container"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine"
)

// suite is what commands and files must do, wherever they run.
var suite = map[string]func(session){
	"argv and shell text":          testArgvAndShell,
	"exact bytes":                  testExactBytes,
	"failure to start":             testFailureToStart,
	"kill and time-out end a tree": testWholeTree,
	"exit waits for no pipe":       testBackgroundChild,
	"no stdin is end of file":      testNoStdin,
	"here-document and open quote": testShellSyntax,
	"stdin by offset":              testStdin,
	"signals":                      testSignals,
	"terminal":                     testTerminal,
	"detach and reattach":          testReattach,
	"retry by idempotency key":     testIdempotency,
	"output past the cap":          testOutputCap,
	"many at once":                 testConcurrency,
	"uploads":                      testUploads,
	"a failed upload":              testFailedUpload,
	"folders":                      testFolders,
	"attachments and skills":       testProvided,
	"review reads scripts":         testScriptsAreReviewed,
	"secret files":                 testSecretFiles,
	"diff and undo":                testUndo,
	"file errors":                  testFileErrors,
}

func TestCommandsAndFiles(t *testing.T) {
	for _, place := range []struct{ name, runtime, config, profile string }{
		{name: "docker", runtime: "docker"},
		{name: "containerd", runtime: "containerd"},
		{name: "bubblewrap", runtime: "bubblewrap"},
		{name: "paired", runtime: "bubblewrap", profile: "runMode: paired"},
		{name: "docker by relay", runtime: "docker", config: "relay: true"},
		{name: "containerd by relay", runtime: "containerd", config: "relay: true"},
	} {
		t.Run(place.name, func(t *testing.T) {
			s := serve(t, engineFor(t, place.runtime), place.config)
			s.profile("limits: {disk: 32Mi, output: 2Mi}, " + place.profile)
			runSuite(t, s)
		})
	}
	t.Run("device", func(t *testing.T) {
		s := serveDevices(t)
		c := s.computer(smallDisk).enrol("laptop")
		s.profile("limits: {output: 2Mi}, runMode: device, device: laptop")
		s.apply("{kind: Scope, name: default, devices: [laptop]}")
		runSuite(t, s.server)
		equal(t, "its user, and the states of all that user's sockets",
			c.sh(`id -u; cat /proc/net/{tcp,udp}{,6} | awk '$8 == 1000 {print $4}'`), "1000\n01")
	})
	t.Run("confined device", func(t *testing.T) {
		s := serveDevices(t)
		c := s.computer(smallDisk, mayConfine)
		c.launch("remit-runner connect --network gate " + c.invite("laptop").Token)
		s.profile("limits: {output: 2Mi}, runMode: device, device: laptop")
		s.apply("{kind: Scope, name: default, devices: [laptop]}")
		runSuite(t, s.server)
	})
}

func smallDisk(config *container.HostConfig) {
	config.Tmpfs = map[string]string{deviceHome + "/Remit": "size=32m,uid=1000,exec"}
}

func runSuite(t *testing.T, s *server) {
	t.Helper()
	for name, test := range suite {
		t.Run(name, func(t *testing.T) { test(open(t, s.Client, "default")) })
	}
}

// dir returns the session's work directory.
func (s session) dir() string {
	if s.view.RunMode == client.ModeDevice {
		return deviceHome + "/Remit/sessions/" + s.ID
	}
	return "/workspace"
}

func testArgvAndShell(s session) {
	e := s.exec(client.ExecRequest{Argv: []string{"printf", "%s|", "a b", "$HOME", "", "*", "; exit 1"}})
	ended(s, e, client.EndExited, 0)
	equal(s, "argv", e.Stdout, "a b|$HOME||*|; exit 1|")

	s.sh("mkdir sub")
	e = s.exec(client.ExecRequest{
		Command: `echo "$PWD $A"; echo oops >&2; exit 7`,
		Cwd:     "sub",
		Env:     map[string]string{"A": "x=y\nz"},
	})
	ended(s, e, client.EndExited, 7)
	equal(s, "streams", e.Stdout+"/"+e.Stderr, s.dir()+"/sub x=y\nz\n/oops\n")
	equal(s, "the next command's environment", s.sh(`echo "$PWD $A"`), s.dir())
}

func (s session) output(id string, stream client.Stream, offset int64) (string, error) {
	return s.steps().Follow(id, stream, offset)
}

func testExactBytes(s session) {
	e := s.exec(client.ExecRequest{Command: `printf 'a\0\377\r\n'; printf 'é\033[0m' >&2`})
	equal(s, "text", e.Stdout+e.Stderr, "a\x00\uFFFD\r\né\x1b[0m")
	equal(s, "replaced", e.Replaced, true)
	equal(s, "bytes", got(s.output(e.ID, client.Stdout, 0))(s), "a\x00\xff\r\n")

	equal(s, "bytes of stderr", got(s.output(e.ID, client.Stderr, 1))(s), "\xa9\x1b[0m")

	// Text is cut at 1 MiB, here in the middle of a character.
	e = s.exec(client.ExecRequest{Command: `python3 -c 'print("x" + "é" * 600000, end="")'`})
	equal(s, "cut text", fmt.Sprint(len(e.Stdout), e.StdoutBytes, e.Truncated, e.Replaced), "1048575 1200001 true false")
	equal(s, "all bytes", len(got(s.output(e.ID, client.Stdout, 0))(s)), 1200001)
}

func testFailureToStart(s session) {
	s.sh("echo text >plain")
	ended(s, s.exec(client.ExecRequest{Argv: []string{"no-such-program"}}), client.EndProgramNotFound, 127)
	ended(s, s.exec(client.ExecRequest{Argv: []string{"./plain"}}), client.EndNotExecutable, 126)
	ended(s, s.exec(client.ExecRequest{Command: "--version"}), client.EndExited, 127)
	e := s.exec(client.ExecRequest{Command: "true", Cwd: "nowhere"})
	ended(s, e, client.EndStartFailed, 125)
	contains(s, e.Error.Detail, s.dir()+"/nowhere")
}

// sleepers counts the live processes named sleep.
func (s session) sleepers() string {
	s.Helper()
	return s.sh(`cat /proc/[0-9]*/stat 2>/dev/null | grep -c '(sleep) [^Z]'; true`)
}

func testWholeTree(s session) {
	// One in the background, one in a session of its own, one orphaned, and one that ignores signals.
	const tree = `trap '' TERM; sleep 9000 & setsid sleep 9000 & (sleep 9000 &); echo up; sleep 9000`
	s.sh("nohup setsid sleep 9000 >/dev/null 2>&1 &") // another command's, which must live

	id := s.started(client.ExecRequest{Command: tree})
	testengine.Eventually(s, "all five sleep", func() bool { return s.sleepers() == "5" })
	ok(s, s.c.Signal(s.Context(), id, "KILL"))
	ended(s, s.wait(id), client.EndSignaled, 137)
	equal(s, "sleepers after a kill", s.sleepers(), "1")

	ended(s, s.exec(client.ExecRequest{Command: tree, Timeout: client.Duration(300 * time.Millisecond)}),
		client.EndTimeout, 137)
	equal(s, "sleepers after a time-out", s.sleepers(), "1")
}

func testBackgroundChild(s session) {
	equal(s, "output", s.sh("sleep 999 & echo done"), "done")
	testengine.Eventually(s, "the child sleeps", func() bool { return s.sleepers() == "1" })
	// A child that writes on is neither waited for nor broken.
	s.sh("{ until test -e go; do sleep 0.02; done; seq 100000; touch survived; } &")
	s.sh("touch go; until test -e survived; do sleep 0.02; done")
	equal(s, "output before the exit", len(s.sh("sleep 999 & seq 100000")), 588894)
}

func testNoStdin(s session) {
	e := s.exec(client.ExecRequest{Argv: []string{"cat"}})
	ended(s, e, client.EndExited, 0)
	equal(s, "with inline stdin",
		s.exec(client.ExecRequest{Argv: []string{"wc", "-c"}, Stdin: strings.Repeat("x", 1<<20)}).Stdout, "1048576\n")
	ended(s, s.exec(client.ExecRequest{Command: "true", Stdin: strings.Repeat("x", 1<<20)}), client.EndExited, 0)
}

func testShellSyntax(s session) {
	equal(s, "here-document", s.sh("cat <<'EOF'\n$HOME 'quoted\nEOF\necho after"), "$HOME 'quoted\nafter")
	equal(s, "unterminated here-document", s.sh("cat <<EOF\nopen"), "open")
	e := s.exec(client.ExecRequest{Command: `echo "unfinished`})
	ended(s, e, client.EndExited, 2)
	contains(s, e.Stderr, "EOF")
	equal(s, "the session", s.sh("echo goes on"), "goes on")
}

func testStdin(s session) {
	id := s.exec(client.ExecRequest{Argv: []string{"cat"}, Stdin: "ab", OpenStdin: true, Detach: true}).ID
	send := func(offset int64, text string, eof bool) (*client.StdinResult, error) {
		return s.c.WriteStdin(s.Context(), id, offset, strings.NewReader(text), eof)
	}
	equal(s, "offset", got(send(2, "cd", false))(s).Offset, 4)
	equal(s, "offset after a retry", got(send(2, "cdef", false))(s).Offset, 6)
	refused(s, failure(send(9, "x", false)), client.CodeInvalidRequest, "gap")
	equal(s, "offset after appending", got(send(-1, "g", true))(s).Offset, 7)
	equal(s, "output", s.wait(id).Stdout, "abcdefg")
	refused(s, failure(send(-1, "late", false)), client.CodeExecEnded)

	id = s.started(client.ExecRequest{Command: "echo up; sleep 9000"})
	refused(s, failure(send(-1, "x", false)), client.CodeStdinClosed)

	// A sender that has gone quiet is answered when the command exits.
	id = s.exec(client.ExecRequest{Argv: []string{"head", "-c1"}, OpenStdin: true, Detach: true}).ID
	quiet, w := io.Pipe()
	defer w.Close()
	refused(s, failure(s.c.WriteStdin(s.Context(), id, 0, io.MultiReader(strings.NewReader("x"), quiet), false)),
		client.CodeStdinClosed)

	// A retry takes over from a write that is stuck.
	id = s.exec(client.ExecRequest{
		Command:   "until test -e go; do sleep 0.02; done; cksum",
		OpenStdin: true,
		Detach:    true,
	}).ID
	stuck := make(chan error, 2)
	for range cap(stuck) {
		go func() { stuck <- failure(s.c.WriteStdin(s.Context(), id, 0, noise(1<<20), true)) }()
	}
	refused(s, <-stuck, client.CodeInvalidRequest, "later write")
	s.sh("touch go")
	ok(s, <-stuck)
	got(s.files().Write(s.Context(), "sent", 0, noise(1<<20)))(s)
	equal(s, "what arrived", s.wait(id).Stdout, s.sh("cksum <sent")+"\n")
}

func testSignals(s session) {
	id := s.started(client.ExecRequest{
		Command: `trap 'echo caught; exit 5' USR1; echo up; while :; do sleep 0.05; done 2>/dev/null`,
	})
	refused(s, s.c.Signal(s.Context(), id, "NOPE"), client.CodeInvalidRequest, "not a signal")
	ok(s, s.c.Signal(s.Context(), id, "sigusr1"))
	e := s.wait(id)
	ended(s, e, client.EndExited, 5)
	equal(s, "output", e.Stdout, "up\ncaught\n")

	e = s.exec(client.ExecRequest{Command: "kill -TERM $$"})
	ended(s, e, client.EndSignaled, 143)
	equal(s, "signal", e.Signal, "TERM")
}

func testTerminal(s session) {
	id := s.started(client.ExecRequest{
		Command:  `stty -echo; test -t 0 -a -t 2 && stty size; read line; stty size; echo "$line $TERM" >&2; sleep 9000`,
		Terminal: &client.TerminalSize{Rows: 30, Cols: 100}, OpenStdin: true,
	})
	ok(s, s.c.Resize(s.Context(), id, client.TerminalSize{Rows: 40, Cols: 120}))
	got(s.c.WriteStdin(s.Context(), id, -1, strings.NewReader("typed\r"), false))(s)
	testengine.Eventually(s, "it sleeps", func() bool { return s.sleepers() == "1" })
	got(s.c.WriteStdin(s.Context(), id, -1, strings.NewReader("\x03"), false))(s)
	e := s.wait(id)
	ended(s, e, client.EndSignaled, 130)
	equal(s, "output", e.Stdout, "30 100\r\n40 120\r\ntyped xterm-256color\r\n")

	size := &client.TerminalSize{Rows: 24, Cols: 80}
	equal(s, "output before the exit", s.exec(client.ExecRequest{Command: "seq 20000", Terminal: size}).StdoutBytes,
		128894)
	equal(s, "end of file", s.exec(client.ExecRequest{Argv: []string{"wc", "-c"}, Stdin: "abc", Terminal: size}).Stdout,
		"abc3\r\n")
}

func testReattach(s session) {
	id := s.started(client.ExecRequest{
		Command:   "echo one; until test -e go; do sleep 0.02; done; echo two; echo err >&2; touch done; read; echo three",
		OpenStdin: true,
	})
	// A reader that hangs up takes nothing with it.
	gone := errors.New("hung up")
	if _, err := s.c.Attach(s.Context(), id, client.Offsets{}, client.Streams{
		Stdout: failingWriter{gone},
	}); !errors.Is(err, gone) {
		s.Fatal(err)
	}
	s.sh("touch go; until test -e done; do sleep 0.02; done")

	var stdout, stderr bytes.Buffer
	e := got(s.c.Attach(s.Context(), id, client.Offsets{Stdout: 4}, client.Streams{
		Stdin:  strings.NewReader("\n"),
		Stdout: &stdout,
		Stderr: &stderr,
	}))(s)
	ended(s, e, client.EndExited, 0)
	equal(s, "the rest", stdout.String()+stderr.String(), "two\nthree\nerr\n")
	equal(s, "later, from the middle", got(s.output(id, client.Stdout, 2))(s), "e\ntwo\nthree\n")
	equal(s, "past the end", got(s.output(id, client.Stdout, 999))(s), "")
}

type failingWriter struct{ err error }

func (w failingWriter) Write([]byte) (int, error) { return 0, w.err }

func testIdempotency(s session) {
	req := client.ExecRequest{Command: "echo ran >>log; echo result", IdempotencyKey: s.ID}
	results := make([]string, 8)
	var callers sync.WaitGroup
	for i := range results {
		callers.Go(func() {
			e, err := s.c.Exec(s.Context(), s.ID, req)
			results[i] = fmt.Sprint(err)
			if err == nil {
				results[i] = e.ID + e.Stdout
			}
		})
	}
	callers.Wait()
	for _, r := range results {
		equal(s, "a racing retry", r, s.exec(req).ID+"result\n")
	}
	equal(s, "runs", s.sh("cat log"), "ran")

	got(s.c.EndSession(s.Context(), s.ID))(s)
	equal(s, "a retry after the session", s.exec(req).Stdout, "result\n")
	req.Command = "echo other"
	equal(s, "status", refused(s, failure(s.c.Exec(s.Context(), s.ID, req)), client.CodeIdempotencyConflict).Status, 409)
}

func testOutputCap(s session) {
	const size, limit = 20 << 20, 2 << 20
	var out checksum
	e := got(s.c.Run(s.Context(), s.ID, client.ExecRequest{Argv: []string{"cat"}}, client.Streams{
		Stdin:  noise(size),
		Stdout: &out,
	}))(s)
	equal(s, "what an attached reader gets", out, sumOf(s, noise(size)))
	kept, err := s.output(e.ID, client.Stdout, 0)
	equal(s, "what a later one gets", sumOf(s, strings.NewReader(kept)), sumOf(s, noise(limit)))
	equal(s, "and is told", err, client.ErrTruncated)

	e = s.exec(client.ExecRequest{Command: "head -c 20M /dev/zero; echo end >&2"})
	equal(s, "with no reader", fmt.Sprint(e.StdoutBytes, e.Truncated, e.Stderr), fmt.Sprint(size, true, "end\n"))

	// A reader that takes nothing holds the command back, and loses nothing.
	slow, w := io.Pipe()
	go func() {
		_, err := s.c.Run(s.Context(), s.ID, client.ExecRequest{Command: "head -c 100M /dev/zero; touch finished"},
			client.Streams{Stdout: w})
		w.CloseWithError(err)
	}()
	equal(s, "held back", s.sh("sleep 1; ls"), "")
	equal(s, "in the end", sumOf(s, slow).bytes, 100<<20)
}

func testConcurrency(s session) {
	var callers sync.WaitGroup
	for i := range 40 {
		callers.Go(func() {
			e, err := s.c.Exec(s.Context(), s.ID, client.ExecRequest{Command: fmt.Sprintf("echo %d; exit %[1]d", i)})
			if err != nil {
				s.Error(err)
				return
			}
			ended(s, e, client.EndExited, i)
			equal(s, "output", e.Stdout, fmt.Sprintln(i))
		})
	}
	callers.Wait()
}
