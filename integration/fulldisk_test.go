//go:build linux

package integration

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine"
)

// serveOnSmallDisk starts a broker whose data folder is on an ext4 disk of its own, and returns where that is mounted.
func serveOnSmallDisk(t *testing.T, mebibytes int) (_ *server, disk string) {
	t.Helper()
	disk = t.TempDir()
	run := func(script string, args ...string) {
		t.Helper()
		if output, err := exec.CommandContext(t.Context(), "sh", append([]string{"-ec", script}, args...)...).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
	}
	run(`truncate -s "$1M" "$0.img"; mkfs.ext4 -q -m 0 "$0.img"; mount -o loop "$0.img" "$0"`, disk, fmt.Sprint(mebibytes))
	t.Cleanup(func() { ok(t, syscall.Unmount(disk, syscall.MNT_DETACH)) })
	s := serve(t, engineFor(t, "bubblewrap"))
	s.stop(syscall.SIGTERM)
	run(`mv "$0" "$1"; ln -s "$1/data" "$0"`, s.path("data"), disk)
	s.start()
	return s, disk
}

// neighbour is another org's session, with a file and a running command.
type neighbour struct {
	session
	exec, tokenID string
}

func newNeighbour(t *testing.T, s *server) neighbour {
	t.Helper()
	s.apply("{kind: Org, name: other}")
	ses := open(t, s.Client, "other")
	return neighbour{
		session: ses,
		exec:    ses.started(client.ExecRequest{Command: "echo kept >file; echo up; sleep 9000"}),
		tokenID: got(s.CreateToken(t.Context(), client.TokenRequest{Kind: client.PrincipalPlatform, Org: "other"}))(t).ID,
	}
}

// checkOperable checks all that must work however full the disk is. It ends the neighbour's session.
func (n neighbour) checkOperable() {
	n.Helper()
	ctx := n.Context()
	file := got(n.c.Files(n.ID, client.SideExec).Read(ctx, "file"))(n)
	defer file.Close()
	equal(n, "a download", string(got(io.ReadAll(file))(n)), "kept\n")
	equal(n, "a listing", len(got(n.c.Execs(ctx, n.ID, ""))(n).Execs), 1)
	ok(n, n.c.Signal(ctx, n.exec, "KILL"))
	ended(n, n.wait(n.exec), client.EndSignaled, 137)
	ok(n, n.c.RevokeToken(ctx, n.tokenID))
	got(n.c.EndSession(ctx, n.ID))(n)
}

func TestASandboxCannotFillTheBrokersDisk(t *testing.T) {
	s, _ := serveOnSmallDisk(t, 400)
	other := newNeighbour(t, s)
	ses := open(t, s.Client, "default")
	contains(t, fmt.Sprint(ses.view.Warnings), "small_disk")
	contains(t, ses.fails("head -c 500M /dev/zero >filler").Stdout, "No space left")
	ses.sh("sync")
	other.checkOperable()
	equal(t, "the writer's next command", ses.sh("rm filler; echo works"), "works")
}

// Each sandbox's disk fits the room that was free when it started, but together they do not.
func TestSandboxesThatFillTheDiskTogetherAreStopped(t *testing.T) {
	s, _ := serveOnSmallDisk(t, 400)
	other := newNeighbour(t, s)
	first, second := open(t, s.Client, "default"), open(t, s.Client, "default")
	first.sh("head -c 100M /dev/zero >filler; sync filler")
	e := second.exec(client.ExecRequest{Command: "while head -c 2M /dev/zero >>filler; do sync filler; sleep 0.02; done"})
	equal(t, "the writer's end", e.EndReason, client.CodeStorageFull)
	other.checkOperable()
	equal(t, "the first one's file", first.sh("wc -c <filler"), fmt.Sprint(100<<20))
	testengine.Eventually(t, "it is audited", func() bool {
		return len(s.records(client.AuditQuery{Kind: "session.halted"})) > 0
	})
}

func TestABrokerIsOperableWhileSomethingElseKeepsItsDiskFull(t *testing.T) {
	s, disk := serveOnSmallDisk(t, 400)
	before, after := newNeighbour(t, s), newNeighbour(t, s)
	filler := got(os.Create(filepath.Join(disk, "filler")))(t)
	defer filler.Close()
	fill := func() {
		for _, block := range []string{strings.Repeat("x", 1<<20), "x"} {
			for err := error(nil); err == nil; {
				_, err = filler.WriteString(block)
			}
			_ = filler.Sync() // which gives back what the file system had set aside
		}
	}
	fill()
	testengine.Eventually(t, "the reserve is given up", func() bool { return failure(os.Stat(s.path("data/reserve"))) != nil })
	fill()
	before.checkOperable()

	s.stop(syscall.SIGKILL)
	fill()
	s.start()
	after.checkOperable()

	s.stop(syscall.SIGTERM)
	fill()
	s.start()
	refused(t, failure(s.OpenSession(t.Context(), client.SessionRequest{Scope: "default"})), client.CodeStorageFull)
	ok(t, filler.Truncate(0))
	equal(t, "with room again", open(t, s.Client, "default").sh("echo works"), "works")
}

func TestANearlyFullDiskRefusesOnlyNewWork(t *testing.T) {
	s, small := serveOnSmallDisk(t, 128)
	ses := open(t, s.Client, "default")
	id := ses.started(client.ExecRequest{Command: "echo up; sleep 9000"})
	token := got(s.CreateToken(t.Context(), client.TokenRequest{Kind: client.PrincipalPlatform, Org: "default"}))(t)

	// Something else takes every last byte, and stops before the broker frees any.
	ok(t, s.process.Process.Signal(syscall.SIGSTOP))
	filler := filepath.Join(small, "filler")
	err := os.WriteFile(filler, make([]byte, 128<<20), 0o600)
	ok(t, s.process.Process.Signal(syscall.SIGCONT))
	if err == nil {
		t.Fatal("the disk is not full")
	}
	testengine.Eventually(t, "the reserve is given up", func() bool {
		return failure(os.Stat(s.path("data/reserve"))) != nil
	})
	refused(t, failure(s.Exec(t.Context(), ses.ID, client.ExecRequest{Command: "true"})), client.CodeStorageFull)
	refused(t, failure(s.OpenSession(t.Context(), client.SessionRequest{Scope: "default"})), client.CodeStorageFull)
	refused(t, s.Ready(t.Context()), client.CodeStorageFull)
	ok(t, s.Signal(t.Context(), id, "KILL"))
	ended(t, ses.wait(id), client.EndSignaled, 137)
	ok(t, s.RevokeToken(t.Context(), token.ID))
	got(s.EndSession(t.Context(), ses.ID))(t)

	ok(t, os.Remove(filler))
	equal(t, "with room again", open(t, s.Client, "default").sh("echo works"), "works")
}
