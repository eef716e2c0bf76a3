//go:build linux

package integration

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/ids"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/testengine"
)

// treeFiles and treeBytes are about those of a checked-out project with its dependencies.
const treeFiles, treeBytes = 45_000, 800_000_000

// writeTree returns the path of a tar of that tree. Half of each file's bytes are random, so it compresses as code and
// binaries do together.
func writeTree(b *testing.B) string {
	b.Helper()
	file := got(os.Create(filepath.Join(b.TempDir(), "tree.tar")))(b)
	defer file.Close()
	archive := tar.NewWriter(file)
	dice := rand.New(rand.NewPCG(1, 1))
	random := noise(treeBytes)
	for i := range treeFiles {
		size := int64(dice.ExpFloat64() * treeBytes / treeFiles)
		ok(b, archive.WriteHeader(&tar.Header{Name: fmt.Sprintf("tree/%d/%d/%d", i/1000, i/10%100, i), Mode: 0o644, Size: size}))
		got(io.CopyN(archive, random, size/2))(b)
		got(archive.Write(make([]byte, size-size/2)))(b)
	}
	ok(b, archive.Close())
	return file.Name()
}

// dockerPeer is a stopped container that has the tree.
type dockerPeer struct {
	*testing.B
	host string
}

func (d dockerPeer) run(args ...string) {
	d.Helper()
	succeeds(d, exec.CommandContext(d.Context(), "docker", append([]string{"--host", d.host}, args...)...))
}

// fork commits the container, and runs a command in the result.
func (d dockerPeer) fork() (took timings) {
	took.once(func() {
		d.run("commit", "source", "forked")
		d.run("run", "--rm", "--network", "none", "--entrypoint", "true", "forked")
	})
	d.run("rmi", "forked")
	return took
}

func (d dockerPeer) wake() (took timings) {
	d.run("kill", "source")
	d.run("wait", "source")
	took.once(func() {
		d.run("start", "source")
		d.run("exec", "source", "true")
	})
	return took
}

// BenchmarkDisks forks and wakes a session that has a large tree, each with a first command, beside Docker's own ways.
func BenchmarkDisks(b *testing.B) {
	image := testengine.Registry(b).Busybox
	tree := writeTree(b)
	peer := dockerPeer{b, testengine.Docker(b)}
	peer.run("run", "--detach", "--name", "source", "--network", "none", "--entrypoint", "sleep", image, "1000000")
	defer peer.run("rm", "--force", "source")
	copyIn := exec.CommandContext(b.Context(), "docker", "--host", peer.host, "cp", "-", "source:/")
	copyIn.Stdin = got(os.Open(tree))(b)
	succeeds(b, copyIn)

	for _, way := range []struct {
		name   string
		engine engine
	}{
		{"docker", engineFor(b, "docker")},
		{"bubblewrap", engineFor(b, "bubblewrap")},
		{"plain", asOrdinaryUser(engineFor(b, "bubblewrap"))},
	} {
		b.Run(way.name, func(b *testing.B) {
			way.engine.list = nil // or the peer's container would count as left behind
			s := serveWith(b, testengine.Remit(b), way.engine)
			base := "persistent: true"
			if way.name == "docker" {
				base += ", image: " + image
			}
			s.profile(base)
			source := got(s.OpenSession(b.Context(), client.SessionRequest{Scope: "default"}))(b).ID
			got(s.Files(source, client.SideExec).WriteArchive(b.Context(), ".", got(os.Open(tree))(b)))(b)
			s.runTrue(source)
			// Undo copies the tree in the background, and that must not count as what a fork adds.
			for last, now := 0.0, s.usedBytes(); now-last > 1<<20; last, now = now, s.usedBytes() {
				time.Sleep(3 * time.Second)
			}
			peer := dockerPeer{b, peer.host}
			b.Run("fork", func(b *testing.B) { benchmarkFork(b, s, source, peer) })
			s.profile(base + ", timeouts: {idle: 1s}")
			got(s.PauseSession(b.Context(), source))(b)
			s.runTrue(source) // which gives it that time-out
			b.Run("wake", func(b *testing.B) { benchmarkWake(b, s, source, peer) })
		})
	}
}

// BenchmarkPrepared opens a session from a prepared environment with a large tree, beside Docker with an image of it.
func BenchmarkPrepared(b *testing.B) {
	image := testengine.Registry(b).Busybox
	tree := writeTree(b)
	peer := dockerPeer{b, testengine.Docker(b)}
	peer.run("create", "--name", "prepared", image)
	copyIn := exec.CommandContext(b.Context(), "docker", "--host", peer.host, "cp", "-", "prepared:/")
	copyIn.Stdin = got(os.Open(tree))(b)
	succeeds(b, copyIn)
	peer.run("commit", "prepared", "prepared")
	peer.run("rm", "prepared")
	defer peer.run("rmi", "prepared")

	const warm = 2
	s := serveWith(b, testengine.Remit(b), engineFor(b, "docker"), fmt.Sprint("warm: ", warm))
	s.profile("image: " + image)
	source := got(s.OpenSession(b.Context(), client.SessionRequest{Scope: "default"}))(b).ID
	got(s.Files(source, client.SideExec).WriteArchive(b.Context(), "/home/agent", got(os.Open(tree))(b)))(b)
	got(s.SaveTemplate(b.Context(), client.TemplateRequest{Name: "tree", SessionID: source}))(b)
	got(s.EndSession(b.Context(), source))(b)
	s.profile(`template: tree, setup: ["mv ~/tree ."], image: ` + image)
	s.cli().run(0, "setup", "logs", "default")

	for name, command := range map[string]string{"reads": "true", "writes": "touch file"} {
		b.Run(name, func(b *testing.B) {
			var remit, docker timings
			for b.Loop() {
				time.Sleep(2 * time.Second) // in which the pool fills again
				var id string
				remit.once(func() {
					id = got(s.OpenSession(b.Context(), client.SessionRequest{Scope: "default"}))(b).ID
					ended(b, got(s.Exec(b.Context(), id, client.ExecRequest{Command: command}))(b), client.EndExited, 0)
				})
				got(s.EndSession(b.Context(), id))(b)
				time.Sleep(2 * time.Second)
				docker.once(func() {
					dockerPeer{b, peer.host}.run("run", "--rm", "--network", "none", "--entrypoint", "sh", "prepared", "-c", command)
				})
			}
			compare(b, remit, "docker", docker)
		})
	}
}

// runTrue runs a command in a session.
func (s *server) runTrue(sessionID string) {
	s.tb.Helper()
	e := got(s.Exec(s.tb.Context(), sessionID, client.ExecRequest{Argv: []string{"true"}}))(s.tb)
	ended(s.tb, e, client.EndExited, 0)
}

// usedBytes returns what the data folder takes of the machine's disk.
func (s *server) usedBytes() (bytes float64) {
	syscall.Sync()
	got(fmt.Sscan(string(got(exec.CommandContext(s.tb.Context(), "du", "-sxB1", s.path("data")).Output())(s.tb)), &bytes))(s.tb)
	return bytes
}

func benchmarkFork(b *testing.B, s *server, source string, peer dockerPeer) {
	const slowRounds = 3 // a commit, and a plain fork, take many seconds
	var remit, docker timings
	var added []float64
	for round := 0; b.Loop(); round++ {
		if round >= slowRounds && remit.quantile(0.5) > 1000 {
			continue
		}
		before := s.usedBytes()
		var fork string
		remit.once(func() {
			fork = got(s.OpenSession(b.Context(), client.SessionRequest{Scope: "default", From: source}))(b).ID
			s.runTrue(fork)
		})
		added = append(added, 100*(s.usedBytes()-before)/treeBytes)
		got(s.EndSession(b.Context(), fork))(b)
		if round < slowRounds {
			docker = append(docker, peer.fork()...)
		}
	}
	compare(b, remit, "docker", docker)
	slices.Sort(added)
	b.ReportMetric(added[len(added)/2], "%-of-tree-added")
	b.ReportMetric(slices.Max(added), "%-at-most")
}

func benchmarkWake(b *testing.B, s *server, source string, peer dockerPeer) {
	var remit, docker timings
	for b.Loop() {
		s.awaitStopped(1)
		remit.once(func() { s.runTrue(source) })
		s.awaitStopped(1)
		docker = append(docker, peer.wake()...)
	}
	compare(b, remit, "docker", docker)
}

// awaitStopped waits until so many sessions are paused, and have no sandbox.
func (s *server) awaitStopped(n int) {
	s.tb.Helper()
	testengine.Eventually(s.tb, "sessions have stopped", func() bool {
		return strings.Contains(s.metrics(), fmt.Sprintf("remit_sessions_paused{org=\"default\"} %d\n", n))
	})
}

// BenchmarkPaused runs a command by turns on an empty broker, and on one with 10,000 paused sessions. One of those has
// run, and the others are copies of its records, each with an empty folder for a volume.
func BenchmarkPaused(b *testing.B) {
	const paused = 10_000
	e := engineFor(b, "bubblewrap")
	empty, full := serveWith(b, testengine.Remit(b), e), serveWith(b, testengine.Remit(b), e)
	full.profile("persistent: true, timeouts: {idle: 1s}")
	model := got(full.OpenSession(b.Context(), client.SessionRequest{Scope: "default"}))(b).ID
	full.awaitStopped(1)
	full.profile("")
	full.stop(syscall.SIGTERM)
	copySession(b, full, model, paused-1)
	full.start()
	full.awaitStopped(paused)

	sessions := map[*server]string{}
	times := map[*server]*timings{empty: {}, full: {}}
	for s := range times {
		sessions[s] = got(s.OpenSession(b.Context(), client.SessionRequest{Scope: "default"}))(b).ID
	}
	for b.Loop() {
		for range 10 {
			for s, took := range times {
				took.time(func() { s.runTrue(sessions[s]) })
			}
		}
		time.Sleep(2 * time.Second) // so that the run takes in the reaper's rounds
	}
	resident := func(s *server) float64 {
		return sumFields(b, fmt.Sprintf("/proc/%d/status", s.process.Process.Pid), "VmHWM:") * 1024 / 1e6
	}
	compare(b, *times[full], "empty", *times[empty])
	b.ReportMetric(resident(full)-resident(empty), "peak-MB-added")
}

func copySession(b *testing.B, s *server, id string, copies int) {
	ctx := b.Context()
	db := got(store.Open(ctx, s.path("data/remit.db"), store.Durable))(b)
	defer db.Close()
	session := got(db.Session(ctx, id))(b)
	disk := got(db.Disks(ctx, id))(b)[0]
	ok(b, db.Write(ctx, func(tx store.Tx) (err error) {
		for range copies {
			session.ID = ids.New(ids.Session)
			session.Conversation = session.ID
			disk.ID, disk.SessionID, disk.Volume = ids.New(ids.Disk), session.ID, ids.New(ids.Volume)
			err = errors.Join(err, tx.InsertSession(ctx, session), tx.UpdateSession(ctx, session, store.Running),
				tx.InsertDisk(ctx, disk), os.MkdirAll(s.path("data/volumes/"+disk.Volume+"/files"), 0o700))
		}
		return err
	}))
}
