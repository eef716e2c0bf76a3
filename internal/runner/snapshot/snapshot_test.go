//go:build linux

package snapshot

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/lib/tree"
)

type desk struct {
	testing.TB
	*Store
	home, work string
}

func newDesk(tb testing.TB) *desk {
	tb.Helper()
	if os.Geteuid() == 0 { // whom no mode would hold back
		if err := syscall.Setresuid(65534, 65534, 0); err != nil {
			tb.Fatal(err)
		}
		tb.Cleanup(func() { _ = syscall.Setresuid(0, 0, 0) })
	}
	dir, err := os.MkdirTemp("/tmp", "snapshot")
	d := &desk{TB: tb, home: tree.Resolve(dir)}
	d.must(err)
	d.work, d.Store = d.home+"/tree", New(d.home+"/store", d.home)
	d.must(os.Mkdir(d.work, 0o755))
	tb.Cleanup(func() {
		d.Flush()
		_ = tree.Remove(dir)
	})
	return d
}

func (d *desk) must(err error) {
	d.Helper()
	if err != nil {
		d.Fatal(err)
	}
}

func (d *desk) sh(script string) string {
	d.Helper()
	cmd := exec.CommandContext(d.Context(), "sh", "-ec", script)
	cmd.Dir = d.work
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + d.home}
	out, err := cmd.CombinedOutput()
	if err != nil {
		d.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.Join(strings.Fields(string(out)), " ")
}

// during makes a change as a call of a turn, and returns once that has been scanned.
func (d *desk) during(turn string, change func(), dirs ...string) {
	done := d.Watch(Key{"ses", turn}, d.work, dirs)
	change()
	done()
	roots, _ := d.rootsOf(d.work, dirs)
	for _, r := range roots {
		for watching := true; watching; time.Sleep(time.Millisecond) {
			r.mu.Lock()
			watching = r.records[Key{"ses", turn}].watching()
			r.mu.Unlock()
		}
	}
}

func (d *desk) turn(id, script string, dirs ...string) {
	d.during(id, func() { d.sh(script) }, dirs...)
}

func (d *desk) undo(id string, force bool) (*devicelink.Changes, error) {
	return d.History("ses", devicelink.History{ID: id, UndoID: "undo_" + id, Force: force})
}

func (d *desk) undone(id string) *devicelink.Changes {
	d.Helper()
	changes, err := d.undo(id, false)
	d.must(err)
	return changes
}

func (d *desk) equal(got, want string) {
	d.Helper()
	if got != want {
		d.Errorf("got  %s\nwant %s", got, want)
	}
}

func (d *desk) gaps(changes *devicelink.Changes) string {
	return strings.ReplaceAll(fmt.Sprint(changes.NotCovered), d.home, "~")
}

// picture describes a tree by the standard library alone.
func picture(dir string) map[string]string {
	found := map[string]string{}
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		if info, _ := os.Lstat(path); info != nil {
			target, _ := os.Readlink(path)
			found[path] = fmt.Sprint(info.Mode(), target)
			if info.Mode().IsRegular() {
				content, _ := os.ReadFile(path)
				found[path] += string(content)
			}
		}
		return nil
	})
	return found
}

// churn makes random changes, many of which fail, as when a name is taken or a folder is locked.
func churn(random *rand.Rand, dir string, steps int) {
	names := []string{"a", "b", "c", "-d e", "\xff\n", ".h"}
	pick := func() string {
		path := dir
		for range 1 + random.IntN(3) {
			path = filepath.Join(path, names[random.IntN(len(names))])
		}
		return path
	}
	for range steps {
		switch path := pick(); random.IntN(12) {
		case 0, 1, 2:
			_ = os.MkdirAll(path, 0o755)
		case 3, 4, 5:
			_ = os.WriteFile(path, []byte(strings.Repeat(fmt.Sprint(random.IntN(3)), random.IntN(3))), 0o644)
		case 6:
			_ = os.Symlink([]string{"a", "b/c", "missing"}[random.IntN(3)], path)
		case 7:
			_ = os.Rename(path, pick())
		case 8:
			_ = tree.Remove(path)
		case 9:
			_ = os.Chmod(path, []fs.FileMode{
				0o500, 0o555, 0o700, 0o777 | fs.ModeSticky, 0o755 | fs.ModeSetgid,
			}[random.IntN(5)])
		case 10: // the same size and time, with other content
			if info, err := os.Stat(path); err == nil &&
				os.WriteFile(path, []byte(strings.Repeat("x", int(info.Size()))), 0) == nil {
				_ = os.Chtimes(path, info.ModTime(), info.ModTime())
			}
		case 11:
			if random.IntN(20) == 0 {
				_ = tree.Remove(dir)
			}
		}
	}
}

func TestUndoRestoresAnyTreeAfterAnyChanges(t *testing.T) {
	seeds := 200
	if testing.Short() {
		seeds = 40
	}
	changed := 0
	for seed := range uint64(seeds) {
		d := newDesk(t)
		random := rand.New(rand.NewPCG(seed, 0))
		churn(random, d.work, 60)
		pictures := []map[string]string{picture(d.work)}
		for _, turn := range []string{"one", "two"} {
			for range 1 + random.IntN(2) {
				d.during(turn, func() { churn(random, d.work, 25) })
			}
			pictures = append(pictures, picture(d.work))
		}
		if seed%2 == 0 { // as after a restart
			d.Flush()
			d.Store = New(d.home+"/store", d.home)
		}
		for i, step := range []string{"two", "one", "undo_one", "undo_two"} {
			changes, err := d.undo(step, false)
			if want := pictures[[]int{1, 0, 1, 2}[i]]; err != nil || !maps.Equal(picture(d.work), want) {
				t.Fatalf("seed %d, undoing %s: %v %+v\ngot  %q\nwant %q", seed, step, err, changes, picture(d.work), want)
			}
			changed += len(changes.Changes)
		}
	}
	if changed < 20*seeds {
		t.Errorf("only %d paths were ever restored", changed)
	}
}

func TestAScanAheadServesOnlyUntilSomethingHasRun(t *testing.T) {
	for _, hasRun := range []bool{false, true} {
		d := newDesk(t)
		d.sh("echo prepared >a")
		d.ScanAhead(d.work)
		if hasRun {
			d.Touch()
		}
		d.sh("echo unwatched >a") // which in a sandbox only the runner could have had done
		d.turn("one", "echo turn >a")
		d.undone("one")
		d.equal(d.sh("cat a"), map[bool]string{false: "prepared", true: "unwatched"}[hasRun])
	}
}

func TestUndoLeavesOthersWorkAlone(t *testing.T) {
	d := newDesk(t)
	d.sh("echo 0 | tee a b c shared; mkdir dir; echo 0 >dir/x")
	d.turn("one", "echo 1 | tee a shared; mkdir new; touch new/own; rm dir/x")
	time.Sleep(50*time.Duration(slices.Collect(maps.Values(d.roots))[0].cost.Load()) + time.Millisecond)
	d.sh("echo theirs | tee b shared new/theirs")
	d.turn("one", "echo 1 >>shared")
	d.sh("echo theirs | tee a c; rmdir dir; ln -s .. dir")
	before := picture(d.work)
	_, err := d.undo("one", false)
	d.equal(strings.ReplaceAll(fmt.Sprint(err), d.work+"/", ""), "somebody has changed these since: a, dir/x, shared")
	d.equal(fmt.Sprint(picture(d.work)), fmt.Sprint(before))

	changes, err := d.undo("one", true)
	d.must(err)
	d.equal(d.sh("cat a b c shared; ls new ..")+" "+d.gaps(changes), "0 theirs theirs 0 ..: store tree new: theirs "+
		"[{~/tree/dir/x its folder is something else now} {~/tree/new it holds files that are not the turn's, or that have no copy}]")
	d.undone("undo_one")
	d.equal(fmt.Sprint(picture(d.work)), fmt.Sprint(before))
}

func TestModesThatLockTheOwnerOutAreUndone(t *testing.T) {
	d := newDesk(t)
	d.sh("mkdir -p a/b c; echo 1 | tee a/b/f c/f g")
	before := picture(d.work)
	d.turn("one", "chmod 0 g c; chmod 644 a/b a")
	d.undone("one")
	d.equal(fmt.Sprint(picture(d.work)), fmt.Sprint(before))
}

func TestAGitWorkTreeIsCoveredAndItsStateIsNotTouched(t *testing.T) {
	d := newDesk(t)
	repo := d.home + "/repo"
	d.sh(`git init -q ../repo; cd ../repo; mkdir -p src node_modules/x ../notes; echo one >src/a; echo ignored >.gitignore; echo kept >ignored
		git add src; truncate -s 65M big`)
	state := picture(repo + "/.git")
	removals := []devicelink.Removal{
		{Path: repo + "/src"},
		{Path: repo + "/node_modules"},
		{Path: repo, Pattern: `\.pyc$`},
		{Path: d.work},
		{Path: repo},
		{Path: repo + "/.git/refs"},
		{Path: repo, Pattern: `/b[^/]*$`},
		{Path: d.home + "/notes"},
	}
	d.equal(fmt.Sprint(d.Uncovered(Key{"ses", "one"}, d.work, []string{repo + "/src"}, removals)),
		"[false false false false true true true true]")
	d.turn("one", "cd ../repo; echo two >>src/a; rm -r ignored big node_modules", repo+"/src", d.home+"/notes")
	changes, err := d.History("ses", devicelink.History{Patch: true})
	d.must(err)
	for _, want := range []string{
		"@@ -1 +1,2 @@\n one\n+two\n", "-kept", "not covered: larger than 64 MiB", "notes outside the work directory",
		".git git's own data",
	} {
		if !strings.Contains(fmt.Sprint(changes), want) {
			t.Errorf("%q is missing from %v", want, changes)
		}
	}
	d.equal(d.gaps(d.undone("one")),
		"[{~/repo/big it had no copy: larger than 64 MiB} {~/repo/node_modules it had no copy: a cache, or installed packages}]")
	d.equal(d.sh("cat ../repo/src/a ../repo/ignored"), "one kept")
	d.equal(fmt.Sprint(picture(repo+"/.git")), fmt.Sprint(state))

	d.sh("git init -q ..")
	d.equal(fmt.Sprint(d.Uncovered(Key{"ses", "two"}, d.work, []string{d.home + "/notes"}, removals[7:])), "[true]")
}

func TestARemovalIsJudgedByWhatIsThereNow(t *testing.T) {
	d := newDesk(t)
	key := Key{"ses", "one"}
	defer d.Watch(key, d.work, nil)() // a command that goes on
	d.sh("mkdir data; truncate -s 65M data/big")
	d.equal(fmt.Sprint(d.Uncovered(key, d.work, nil, []devicelink.Removal{{Path: d.work + "/data"}})), "[true]")
}

func TestWhatHasNoCopyIsMovedBackOrLeft(t *testing.T) {
	d := newDesk(t)
	d.sh("git init -q repo; truncate -s 65M big; mkdir app; echo 0 | tee grows app/main.py")
	d.turn("one", "mv repo renamed; mv big huge; truncate -s 66M grows new; touch app/pyvenv.cfg; echo 1 >app/main.py")
	d.equal(d.gaps(d.undone("one")),
		"[{~/tree/grows force would restore it, and lose for good what it is now: larger than 64 MiB} "+
			"{~/tree/new no copy could be kept of it: larger than 64 MiB}]")
	_, err := d.undo("one", true)
	d.must(err)
	d.equal(d.sh("ls -A . app repo; cat grows app/main.py"), ".: app big grows new repo app: main.py repo: .git 0 0")
}

func TestAnEditInABurstOfCallsIsNotOverwritten(t *testing.T) {
	d := newDesk(t)
	d.turn("one", "touch a")
	slices.Collect(maps.Values(d.roots))[0].cost.Store(int64(time.Second)) // as in a large tree
	d.sh("sleep 0.03; touch theirs; sleep 0.03")
	d.turn("one", "touch b")
	_, err := d.undo("one", false)
	if left := d.sh("ls theirs"); err != nil { // on a slow machine a scan came first, and then there is no conflict
		d.equal(err.Error(), "somebody has changed these since: "+d.work+"/"+left)
	}
}

func TestTheStoreKeepsWithinItsLimitAndItsTime(t *testing.T) {
	d := newDesk(t)
	d.SetLimit(100 << 10)
	d.sh("for n in 1 2 3; do yes $n | head -c 40k >$n; done")
	d.turn("one", "rm 1 3")
	d.equal(d.gaps(d.undone("one")), "[{~/tree/3 it had no copy: no room is left for copies}]")
	d.equal(d.sh("ls; cat ../store/1/*/objects/* | wc -c"), "1 2 81920")

	d.turn("two", "rm 2")
	d.sh("for copy in ../store/1/*/objects/*; do echo >$copy; done")
	d.equal(d.gaps(d.undone("two")), "[{~/tree/2 its copy is damaged}]")
	d.Tidy()
	d.equal(d.sh("ls ../store/1/* | grep -c ses"), "4")
	d.tidy(0)
	_, err := d.undo("one", false)
	d.equal(fmt.Sprint(d.sh("ls ../store/1"), err), "there is no snapshot")
}

func TestWhatAKilledRunnerDidNotSeeNeedsForce(t *testing.T) {
	d := newDesk(t)
	d.sh("echo 0 >a")
	d.Watch(Key{"ses", "one"}, d.work, nil)
	d.sh("echo 1 >a")
	_, err := d.undo("one", false)
	d.equal(fmt.Sprint(err), "a command of that turn is still running")

	d = newDesk(t)
	d.sh("echo 0 >a")
	d.Watch(Key{"ses", "one"}, d.work, nil)
	d.sh("echo 1 >a")
	d.Store = New(d.home+"/store", d.home)
	_, err = d.undo("one", false)
	d.equal(fmt.Sprint(err), "somebody has changed these since: "+d.work+"/a")
	_, err = d.undo("one", true)
	d.equal(fmt.Sprint(d.sh("cat a"), err), "0<nil>")
}

// Every later runner must undo what is in a store of format 1.
func TestAStoreOfTheFirstFormatOpens(t *testing.T) {
	sample := t.TempDir() // as the desk's user may not reach the source
	if err := errors.Join(os.CopyFS(sample, os.DirFS("testdata")), os.Chmod(filepath.Dir(sample), 0o755)); err != nil {
		t.Fatal(err)
	}
	d := newDesk(t)
	d.must(os.CopyFS(d.home+"/store", os.DirFS(sample)))
	roots, _ := d.rootsOf("/home/owner/project", nil)
	roots[0].named.Store(&d.work)
	d.sh("chmod 755 .; echo two >text; chmod 700 text; echo new >new; chmod 644 new")
	d.undone("trn")
	d.equal(d.sh("ls; cat dir/gone link; stat -c %a text"), "dir link text kept one 644")
}
