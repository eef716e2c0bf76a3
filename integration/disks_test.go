//go:build linux

package integration

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine"
	"github.com/remit-exec/remit/internal/testengine/drive"
)

// ordinaryUser runs a broker that has no privileges.
const ordinaryUser = 1234

func asOrdinaryUser(e engine) engine {
	e.user = ordinaryUser
	return e
}

// withBucket returns an engine whose brokers keep their disks in a bucket, which they reach at an address.
func withBucket(e engine, bucket testengine.Bucket, address string) engine {
	e.env = append(slices.Clone(e.env), bucket.Env...)
	e.config += fmt.Sprintf("\ndisks: {bucket: 'http://%s/%s/folder'}", address, bucket.Name)
	return e
}

func TestFilesLast(t *testing.T) {
	onEachRuntime(t, func(t *testing.T, e engine) { testFilesLast(t, e, *cycles) })
	t.Run("an ordinary user", func(t *testing.T) { testFilesLast(t, asOrdinaryUser(engineFor(t, "bubblewrap")), *cycles) })
}

func TestKubernetesFilesLast(t *testing.T) {
	bucket := testengine.NewBucket(t)
	t.Cleanup(func() { equal(t, "what is left in the bucket", fmt.Sprint(bucket.Keys(t)), "[]") })
	testFilesLast(t, withBucket(engineFor(t, "kubernetes"), bucket, bucket.Address), *podCycles)
}

// awkwardFiles makes what a careless copy would change, and listFiles shows all of that.
const (
	awkwardFiles = `mkdir -p empty deep/er locked; echo plain >file; ln file deep/linked; ln -s /etc/passwd out
		echo tool >tool; chmod 751 tool; touch -d '1999-01-02 03:04:05.123456789' tool; echo odd >$'line\nbreak \xff'
		truncate -s 40M sparse; echo middle | dd of=sparse bs=1 seek=20M conv=notrunc status=none
		head -c 2M /dev/urandom >noise; echo closed >closed; chmod 0 closed; chmod 500 locked; echo home >~/note`
	listFiles = `find . ~/note ! -name cycles -a \( -type d -printf '%p %m\n' -o -printf '%p %y %m %s %n %T@ %l %u\n' \) | sort
		cksum file noise sparse ~/note; (($(stat -c %b sparse) < 2000)) && echo holes`
)

// openLasting opens a persistent session, which has awkward files, and returns their listing.
func openLasting(t *testing.T, s *server, conversation string) (drive.Session, string) {
	t.Helper()
	turn := got(s.BeginTurn(t.Context(), client.TurnRequest{Scope: "default", Conversation: conversation, Persistent: new(true)}))(t)
	ses := drive.Session{T: t, ID: turn.SessionID, View: &client.Session{Scope: "default"}, Client: s.Client}
	listing := ses.Sh(awkwardFiles + "\n" + listFiles)
	contains(t, listing, "holes")
	got(s.EndTurn(t.Context(), turn.ID))(t)
	return ses, listing
}

// testFilesLast is the one suite that every runtime passes.
func testFilesLast(t *testing.T, e engine, rounds int) {
	lease := testengine.Stretch(4 * time.Second)
	s := serve(t, e, fmt.Sprint("lease: ", lease))
	s.profile("limits: {disk: 64Mi}")
	ses, listing := openLasting(t, s, "c")
	checkWakes := func(after string) {
		t.Helper()
		first := ses.Exec(client.ExecRequest{Command: listFiles})
		equal(t, "the files after "+after, strings.TrimSpace(first.Stdout), listing)
		equal(t, "it was woken after "+after, first.Woken, true)
	}

	sleep := sleeper()
	ses.Start(sleep + " & echo up; wait")
	ok(t, syscall.Kill(runnerOf(t, processes(sleep)[0]), syscall.SIGKILL))
	equal(t, "why it paused", ses.Await(client.SessionPaused).PauseReason, client.CodeSandboxInterrupted)
	checkWakes("a killed sandbox")

	s.profile("limits: {disk: 80Mi}, timeouts: {idle: 1s}") // from its next waking on
	ses.Sh(sleep + " >/dev/null 2>&1 &")
	s.stop(syscall.SIGKILL)
	testengine.Eventually(t, "the lease has run out", func() bool { return len(processes(sleep)) == 0 })
	s.start()
	ses.Await(client.SessionPaused)
	checkWakes("a broker was away past its lease, on a disk of another size")

	equal(t, "why it paused", ses.Await(client.SessionPaused).PauseReason, client.EndIdle)
	s.profile("limits: {disk: 80Mi}")
	checkWakes("idleness")

	testCopies(t, s, ses, listing)
	testUndoAfterAWaking(t, s, ses)
	testCycles(t, s, rounds)
}

func testCopies(t *testing.T, s *server, source drive.Session, listing string) {
	source.Sh("touch /tmp/scratch")
	fork := source.Fork()
	equal(t, "a fork's files", fork.Sh("ls -A /tmp; "+listFiles), listing)
	fork.Sh("echo more >>file")
	equal(t, "its source's files", source.Sh(listFiles), listing)
	forkListing := fork.Sh(listFiles)

	got(s.SaveTemplate(t.Context(), client.TemplateRequest{Name: "ready", SessionID: fork.ID}))(t)
	fork.End()
	started := drive.OpenWith(t, s.Client, client.SessionRequest{Scope: "default/eng", From: "ready"})
	equal(t, "the files of a template", started.Sh(listFiles), forkListing)
	started.End()
}

// restart has a session give up its sandbox at once, as it does when it is woken under another profile.
func restart(s *server, ses drive.Session, round int) {
	ses.Helper()
	ses.Pause()
	s.profile(fmt.Sprintf("limits: {disk: 80Mi, connections: %d}", 1+round))
}

func testUndoAfterAWaking(t *testing.T, s *server, ses drive.Session) {
	turn := got(s.BeginTurn(t.Context(), client.TurnRequest{Scope: "default", Conversation: "c"}))(t)
	ses.Sh("echo changed >tool; rm noise")
	restart(s, ses, 0)
	got(s.Undo(t.Context(), ses.ID, client.UndoRequest{ID: turn.ID}))(t)
	equal(t, "after an undo", ses.Sh("cat tool; stat -c %s noise"), "tool\n2097152")
	equal(t, "its wakings", len(s.records(client.AuditQuery{Kind: "session.woken", SessionID: ses.ID})), 4)
}

var (
	cycles = flag.Int("cycles", 100, "how often TestFilesLast writes, pauses and wakes")
	// A pod takes seconds to start, so only `make chaos` has it do as many.
	podCycles = flag.Int("pod-cycles", 3, "the same for TestKubernetesFilesLast")
)

// A disk that is saved as a difference, or that reads from a stale copy, loses changes from the second cycle on.
func testCycles(t *testing.T, s *server, rounds int) {
	ses, listing := openLasting(t, s, "cycles")
	want := ""
	for round := 1; round <= rounds+1; round++ {
		e := ses.Exec(client.ExecRequest{Command: fmt.Sprintf("cat cycles; echo %d >>cycles", round)})
		if e.Stdout != want || e.Woken != (round > 1) {
			t.Fatalf("in cycle %d: woken is %t, and the file has %q; %v", round, e.Woken, e.Stdout, e.Error)
		}
		want += fmt.Sprintln(round)
		restart(s, ses, round)
	}
	equal(t, "the other files", ses.Sh(listFiles), listing)
}

func TestPauseStopsEveryProcessWhereItIs(t *testing.T) {
	check := func(t *testing.T, s *server) {
		ses := drive.Open(t, s.Client, "default")
		free, stopped := sleeper(), sleeper()
		pid := ses.Sh(fmt.Sprintf("setsid %s >/dev/null 2>&1 & %s >/dev/null 2>&1 & echo $!", free, stopped))
		// Until a job has become its program, it has the shell's command line, which names both.
		testengine.Eventually(t, "both jobs have become their programs", func() bool {
			first, second := processes(free), processes(stopped)
			return len(first) == 1 && len(second) == 1 && first[0] != second[0]
		})
		ses.Sh("kill -STOP " + pid)
		// A shell that saw its job stop would go on without it.
		job := ses.Started(client.ExecRequest{
			Argv: []string{"bash", "--norc", "-ic", `sh -c 'echo up; until [ -e go ]; do sleep 0.05; done'; echo "status $?"`}, Terminal: &client.TerminalSize{Rows: 24, Cols: 80},
		})
		states := func() (all string) {
			for _, name := range []string{free, stopped} {
				stat := string(got(os.ReadFile(fmt.Sprintf("/proc/%d/stat", processes(name)[0])))(t))
				all += strings.Fields(stat)[2]
			}
			return strings.ReplaceAll(all, "R", "S")
		}
		ses.Pause()
		equal(t, "the processes while it is paused", states(), "TT")
		ses.Sh("touch go")
		equal(t, "the processes afterwards", states(), "ST")
		contains(t, ses.Wait(job).Stdout, "status 0")
	}
	onEachRuntime(t, func(t *testing.T, e engine) { check(t, serve(t, e)) })
	t.Run("device", func(t *testing.T) {
		s := serveDevices(t)
		s.computer().enrol("laptop")
		s.profile("runMode: device, device: laptop")
		s.apply("{kind: Scope, name: default, devices: [laptop]}")
		check(t, s.server)
	})
}

// The writer keeps two files in step, so a copy that was taken over a stretch of time would show them far apart.
func TestAForkOfABusySessionShowsOneMoment(t *testing.T) {
	for name, e := range map[string]engine{"cloned": engineFor(t, "bubblewrap"), "plain": asOrdinaryUser(engineFor(t, "bubblewrap"))} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, e)
			source := drive.Open(t, s.Client, "default")
			source.Start("head -c 30M /dev/urandom >middle; echo >a; echo >z; echo up; while :; do echo >>a; echo >>z; done")
			for range 3 {
				fork := source.Fork()
				contains(t, "0 1", fork.Sh("echo $(($(stat -c %s a) - $(stat -c %s z)))"))
				fork.End()
			}
			before := source.Sh("stat -c %s a")
			testengine.Eventually(t, "the source goes on", func() bool { return source.Sh("stat -c %s a") != before })
			archives, _ := os.ReadDir(s.path("data/archives"))
			equal(t, "it went by way of archives", archives != nil, name == "plain")
		})
	}
}

func TestAMountIsNoPartOfADisk(t *testing.T) {
	s := serve(t, asOrdinaryUser(engineFor(t, "bubblewrap")))
	project := s.path("project")
	ok(t, errors.Join(os.Mkdir(project, 0o755), os.Chown(project, ordinaryUser, ordinaryUser)))
	s.profile(fmt.Sprintf("mounts: [{source: %s, target: /workspace/project}]", project))
	source := drive.Open(t, s.Client, "default")
	source.Sh("echo first >project/file; echo own >own")
	got(s.SaveTemplate(t.Context(), client.TemplateRequest{Name: "ready", SessionID: source.ID}))(t)
	source.Sh("echo second >project/file")
	ready := client.SessionRequest{Scope: "default", From: "ready"}
	equal(t, "with the mount", drive.OpenWith(t, s.Client, ready).Sh("cat own project/file"), "own\nsecond")
	s.profile("")
	bare := drive.OpenWith(t, s.Client, ready)
	equal(t, "without it", bare.Sh("ls"), "own")

	bare.Sh("ln -s /tmp project")
	s.profile(fmt.Sprintf("mounts: [{source: %s, target: /workspace/project/inner}]", project))
	equal(t, "where a symlink was, in a fork", bare.Fork().Sh("cat project/inner/file"), "second")
	bare.Pause()
	equal(t, "after a waking", bare.Sh("cat project/inner/file; ls /tmp"), "second")
	contains(t, fmt.Sprint(bare.Now().Warnings), "moved_for_mount")
}

func TestADamagedImageIsRefusedAndLeftAsItIs(t *testing.T) {
	s := serve(t, engineFor(t, "bubblewrap"), "disks: {noPool: true}")
	s.profile("limits: {disk: 80Mi}")
	ses, listing := openLasting(t, s, "c")
	equal(t, "a fork without a pool", ses.Fork().Sh(listFiles), listing)
	image := s.diskContents()[0] + "/disk"
	s.profile("limits: {disk: 80Mi}, timeouts: {idle: 1s}")
	ses.Pause()
	ses.Sh("true")
	ses.Await(client.SessionPaused)
	testengine.Eventually(t, "the image is let go", func() bool { return len(processes(image)) == 0 && !isOnLoop(image) })

	file := got(os.OpenFile(image, os.O_RDWR, 0))(t)
	defer file.Close()
	head := make([]byte, 4096)
	got(file.ReadAt(head, 0))(t)
	got(file.WriteAt(make([]byte, len(head)), 0))(t)
	refused(t, failure(s.ResumeSession(t.Context(), ses.ID)), client.CodeDiskDamaged, "cannot be mounted")
	refused(t, failure(s.OpenSession(t.Context(), client.SessionRequest{Scope: "default", From: ses.ID})), client.CodeDiskDamaged)
	got(file.WriteAt(head, 0))(t)

	s.profile("limits: {disk: 2Mi}")
	refused(t, failure(s.ResumeSession(t.Context(), ses.ID)), client.CodeDiskFull, "do not fit")
	s.profile("limits: {disk: 80Mi}")
	equal(t, "the files", ses.Sh(listFiles), listing)
}

func isOnLoop(image string) bool {
	notes, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	return slices.ContainsFunc(notes, func(note string) bool {
		backing, _ := os.ReadFile(note)
		return strings.TrimSpace(string(backing)) == image
	})
}

func TestKeptDisksGoWhenTheBrokersDiskIsNearlyFull(t *testing.T) {
	s, disk := serveOnSmallDisk(t, 600)
	s.profile("limits: {disk: 100Mi}, timeouts: {idle: 1s}")
	filled := func(persistent bool, until client.SessionState) drive.Session {
		ses := drive.OpenWith(t, s.Client, client.SessionRequest{Scope: "default", Persistent: &persistent})
		ses.Sh("head -c 60M /dev/urandom >~/big")
		ses.Await(until)
		return ses
	}
	lasting := filled(true, client.SessionPaused)
	older, newer := filled(false, client.SessionEnded), filled(false, client.SessionEnded)
	s.engine.awaitClean(t, s.path("data"))

	var room syscall.Statfs_t
	ok(t, syscall.Statfs(disk, &room))
	filler := got(os.Create(filepath.Join(disk, "filler")))(t)
	defer filler.Close()
	ok(t, syscall.Fallocate(int(filler.Fd()), 0, 0, int64(room.Bavail)*room.Bsize-170<<20))
	testengine.Eventually(t, "the older is deleted", func() bool { return older.Now().FilesKeptUntil == nil })
	equal(t, "the record of that", s.records(client.AuditQuery{Kind: "disk.evicted"})[0].SessionID, older.ID)
	equal(t, "the newer is kept", newer.Now().FilesKeptUntil != nil, true)
	equal(t, "the persistent one's file", lasting.Sh("stat -c %s ~/big"), "62914560")
}

func TestAnyReplicaWakesASessionFromTheBucket(t *testing.T) {
	bucket := testengine.NewBucket(t)
	var down atomic.Bool
	wire := newCable(t, func() string {
		if down.Load() {
			return "127.0.0.1:1"
		}
		return bucket.Address
	})
	r := serveReplicas(t, testengine.RacedRemit(t), withBucket(engineFor(t, "bubblewrap"), bucket, wire.address), 2,
		leaseSetting(replicaLease(4*time.Second)), fmt.Sprint("lease: ", testengine.Stretch(3*time.Second)))
	a, b := r.all[0], r.all[1]
	ses, listing := openLasting(t, a, "c")
	ses.Client = b.Client
	fork := ses.Fork()
	equal(t, "a fork through the other replica", fork.Sh(listFiles), listing)
	got(b.SaveTemplate(t.Context(), client.TemplateRequest{Name: "ready", SessionID: fork.ID}))(t)
	fork.End()

	// The first replica's machine is lost, with the volume of a session that was running there.
	b.profile("timeouts: {idle: 1s}")
	a.stop(syscall.SIGKILL)
	testengine.Eventually(t, "it has paused", func() bool {
		now, err := b.Session(t.Context(), ses.ID, 0)
		return err == nil && now.State == client.SessionPaused
	})
	equal(t, "the files as the turn left them", ses.Sh(listFiles+"; echo later >~/later"), listing)
	contains(t, fmt.Sprint(ses.Now().Warnings), "files_rolled_back")
	started := drive.OpenWith(t, b.Client, client.SessionRequest{Scope: "default", From: "ready"})
	equal(t, "the template", started.Sh(listFiles), listing)
	started.End()

	ses.Await(client.SessionPaused)
	testengine.Eventually(t, "it is only in the bucket", func() bool { return len(b.diskContents()) == 0 })
	a.start()
	b.stop(syscall.SIGTERM)
	ses.Client = a.Client
	down.Store(true)
	wire.cut()
	refused(t, failure(a.ResumeSession(t.Context(), ses.ID)), client.CodeDiskUnavailable, "bucket")
	down.Store(false)
	equal(t, "back on the first", ses.Sh("cat ~/later"), "later")

	for _, key := range bucket.Keys(t) {
		ok(t, bucket.Client.RemoveObject(t.Context(), bucket.Name, key, minio.RemoveObjectOptions{}))
	}
	refused(t, failure(a.OpenSession(t.Context(), client.SessionRequest{Scope: "default", From: "ready"})),
		client.CodeDiskDamaged, "not in the bucket")
	b.start()
}

func TestWithoutABucketASessionWakesWhereItsDiskIs(t *testing.T) {
	_, a, b := twoReplicas(t)
	a.profile("timeouts: {idle: 1s}")
	ses, listing := openLasting(t, a, "c")
	ses.Client = b.Client
	contains(t, fmt.Sprint(ses.Resume().Warnings), "disk_on_one_replica")
	ses.Await(client.SessionPaused)
	fork := ses.Fork()
	equal(t, "a fork through the other replica", fork.Sh(listFiles), listing)
	equal(t, "a waking", ses.Sh(listFiles), listing)
	equal(t, "the other replica's disks", len(b.diskContents()), 0)

	ses.Await(client.SessionPaused)
	a.engine.awaitClean(t, a.path("data"))
	a.stop(syscall.SIGTERM)
	refused(t, failure(b.ResumeSession(t.Context(), ses.ID)), client.CodeDiskUnavailable, "no running broker has")
	a.start()
	equal(t, "once it is back", ses.Sh(listFiles), listing)
}

func TestARestoreKeepsWhatIsInTheBucketAndSaysWhatIsLost(t *testing.T) {
	bucket := testengine.NewBucket(t)
	s := serve(t, withBucket(engineFor(t, "bubblewrap"), bucket, bucket.Address))
	running, _ := openLasting(t, s, "running")
	s.profile("timeouts: {idle: 1s}")
	paused, listing := openLasting(t, s, "paused")
	paused.Await(client.SessionPaused)
	testengine.Eventually(t, "it has stopped", func() bool { return strings.Contains(s.metrics(), `remit_sessions_paused{org="default"} 1`) })
	config := s.path("config.yaml")
	contains(t, s.cli().run(0, "backup", "--config", config, s.path("backup")).stderr, "leaves out the sessions' files")
	running.End()
	s.stop(syscall.SIGTERM)
	ok(t, os.Rename(s.path("data"), s.path("lost")))

	contains(t, s.cli().run(0, "restore", "--config", config, s.path("backup")).stderr, "ended 1 session", "lost 1 disk")
	s.start()
	equal(t, "the paused session's files", paused.Sh(listFiles), listing)
	refused(t, failure(s.OpenSession(t.Context(), client.SessionRequest{Scope: "default", From: running.ID})), client.CodeDiskNotKept)
}
