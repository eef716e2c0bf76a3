//go:build linux || darwin

package snapshot

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/remit-exec/remit/devicelink"
)

// BenchmarkSnapshot takes the snapshot before a new turn of an unchanged tree of 10,000 files, in
// turns with git status. A runner that has been idle first loads its last scan from disk.
func BenchmarkSnapshot(b *testing.B) {
	d := newDesk(b)
	for i := range 10_000 {
		dir := fmt.Sprintf("%s/%d/%d", d.work, i/400, i/20)
		d.must(os.MkdirAll(dir, 0o755))
		d.must(os.WriteFile(fmt.Sprintf("%s/file%d.go", dir, i), []byte(strings.Repeat(fmt.Sprintln(i), 400)), 0o644))
	}
	d.sh("sleep 1; git init -q; git add .; git -c user.name=n -c user.email=n@example.com -c gc.auto=0 commit -qm all; git status")
	began := time.Now()
	d.during("first", func() {})
	first := time.Since(began)
	var warm, cold, git []float64
	measure := func(into *[]float64, run func()) {
		began := time.Now()
		run()
		*into = append(*into, time.Since(began).Seconds()*1000)
	}
	snapshot := func(into *[]float64) {
		began := time.Now()
		d.during(fmt.Sprint("turn", len(warm)+len(cold)), func() {
			*into = append(*into, time.Since(began).Seconds()*1000)
		})
	}
	for b.Loop() {
		snapshot(&warm)
		d.Flush()
		d.Store = New(d.home+"/store", d.home)
		snapshot(&cold)
		measure(&git, func() {
			status := exec.CommandContext(b.Context(), "git", "-C", d.work, "status", "--porcelain")
			status.Env = []string{"HOME=" + d.home}
			d.must(status.Run())
		})
	}
	median := func(times []float64) float64 { return slices.Sorted(slices.Values(times))[len(times)/2] }
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(first.Seconds()*1000, "first-ms")
	b.ReportMetric(median(warm), "snapshot-ms")
	b.ReportMetric(median(cold), "from-disk-ms")
	b.ReportMetric(median(git), "git-status-ms")
	b.ReportMetric(median(warm)/median(git), "x-git-status")
	b.ReportMetric(median(cold)/median(git), "from-disk-x-git-status")
}

// BenchmarkLargeTree takes the first snapshot of 100,000 small files, and undoes their removal, beside `cp -a` of them.
func BenchmarkLargeTree(b *testing.B) {
	d := newDesk(b)
	for i := range 100_000 {
		dir := fmt.Sprintf("%s/all/%d/%d", d.work, i/2000, i/40)
		d.must(os.MkdirAll(dir, 0o755))
		d.must(os.WriteFile(fmt.Sprintf("%s/file%d.go", dir, i), []byte(strings.Repeat(fmt.Sprintln(i), 400)), 0o644))
	}
	seconds := func(run func()) float64 {
		syscall.Sync()
		began := time.Now()
		run()
		return time.Since(began).Seconds()
	}
	copying := seconds(func() { d.sh("cp -a all ../copy") })
	var done func()
	first := seconds(func() { done = d.Watch(Key{"ses", "turn"}, d.work, nil) })
	d.sh("mv all ../removed") // ext4 is slow to use the inodes of files that have just been deleted, for cp too
	done()
	d.Settle(time.Minute)
	undo := seconds(func() {
		_, err := d.History("ses", devicelink.History{ID: "turn", UndoID: "undo"})
		d.must(err)
	})
	d.sh("diff -r all ../copy")
	for b.Loop() { // once is long enough
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(copying, "cp-s")
	b.ReportMetric(first, "first-s")
	b.ReportMetric(undo, "undo-s")
}
