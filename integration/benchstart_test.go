//go:build linux

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine"
)

// BenchmarkSession opens a session and runs `true` in it, beside the engine's own command line with the same image.
// The peer also removes its container, so the time is given with the session's end too.
func BenchmarkSession(b *testing.B) {
	image := testengine.Registry(b).Busybox
	dockerRun := []string{
		"docker", "--host", testengine.Docker(b), "run", "--rm", "--network", "none", "--entrypoint", "true", image,
	}
	ctrRun := []string{"ctr", "--address", testengine.Containerd(b), "run", "--rm", image, "peer", "true"}
	for _, way := range []struct {
		name, engine string
		warm         int
		peer         []string
	}{
		{"warm", "docker", 2, dockerRun},
		{"cold/docker", "docker", 0, dockerRun},
		{"cold/containerd", "containerd", 0, ctrRun},
	} {
		b.Run(way.name, func(b *testing.B) {
			s := serveWith(b, testengine.Remit(b), engineFor(b, way.engine), fmt.Sprint("warm: ", way.warm))
			s.profile("image: " + image)
			platform := s.caller("default", "")
			var first, whole, peer timings
			use := func() {
				began := time.Now()
				id := got(platform.OpenSession(b.Context(), client.SessionRequest{Scope: "default"}))(b).ID
				ended(b, got(platform.Exec(b.Context(), id, client.ExecRequest{Argv: []string{"true"}}))(b),
					client.EndExited, 0)
				first = append(first, time.Since(began))
				got(platform.EndSession(b.Context(), id))(b)
				whole = append(whole, time.Since(began))
			}
			use() // which pulls the image
			first = nil
			whole = nil
			for b.Loop() {
				for range 3 {
					s.awaitWarm(2 * way.warm) // of this kind, and of the one that it began with
					use()
					s.awaitWarm(2 * way.warm)
					peer.once(func() { succeeds(b, exec.CommandContext(b.Context(), way.peer[0], way.peer[1:]...)) })
				}
			}
			compare(b, first, "peer", peer)
			b.ReportMetric(whole.quantile(0.5), "with-end-ms")
			b.ReportMetric(whole.quantile(0.5)/peer.quantile(0.5), "with-end-x-peers-time")
		})
	}
}

// BenchmarkRun runs `true` in a bubblewrap sandbox that is made for it, by `remit run` and by Anthropic's srt.
func BenchmarkRun(b *testing.B) {
	testengine.Require(b, "socat", "rg")
	c, state := local(b, engineFor(b, "bubblewrap"))
	var remit, peer timings
	for b.Loop() {
		for range 3 {
			remit.once(func() { c.run(0, "run", "--runtime", "bubblewrap", "--", "true") })
			srt := exec.CommandContext(b.Context(), nodeTools(b, "bin/node"), nodeTools(b, "node_modules/.bin/srt"), "-c",
				"true")
			srt.Dir = state
			srt.Env = append(os.Environ(), "HOME="+state)
			peer.once(func() { succeeds(b, srt) })
		}
	}
	compare(b, remit, "srt", peer)
}

// tenThousandFiles is shell text that makes as many, in 500 folders.
const tenThousandFiles = `for dir in part{1..20}/package{1..25}; do mkdir -p $dir; for n in {1..20}; do echo $dir $n >$dir/file$n.go; done; done`

// BenchmarkHere runs a command in an unchanged project of 10,000 files as an ordinary user, by `remit run --here` and by srt.
// The review knows that `true` changes nothing. It does not know that of the other program, so that run takes snapshots.
func BenchmarkHere(b *testing.B) {
	testengine.Require(b, "socat", "rg")
	d := newDeveloper(b)
	d.sh(tenThousandFiles + "; git add -A; git commit -qm all; echo A=1 >.env; cp /bin/true unknown")
	node := filepath.Dir(d.home) + "/node"
	succeeds(b, exec.CommandContext(b.Context(), "cp", "-a", filepath.Dir(filepath.Dir(nodeTools(b, "bin/node"))), node))
	for name, program := range map[string]string{"true": "true", "unknown": "./unknown"} {
		b.Run(name, func(b *testing.B) {
			d.sh("remit run --here -- " + program)
			var remit, peer timings
			for b.Loop() {
				for range 3 {
					remit.once(func() { d.sh("remit run --here -- " + program) })
					peer.once(func() { d.sh(node + "/bin/node " + node + "/node_modules/.bin/srt -c " + program) })
				}
			}
			compare(b, remit, "srt", peer)
		})
	}
}

func succeeds(tb testing.TB, cmd *exec.Cmd) {
	tb.Helper()
	if out, err := cmd.CombinedOutput(); err != nil {
		tb.Fatalf("%s: %v: %s", strings.Join(cmd.Args, " "), err, out)
	}
}
