//go:build linux || darwin

package exacttar

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/remit-exec/remit/internal/lib/tree"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newTree returns a tree of one folder, in which shell text has run.
func newTree(t *testing.T, script string) Tree {
	t.Helper()
	dir := t.TempDir()
	t.Cleanup(func() { check(t, tree.Remove(dir)) })
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return Tree{Folders: []Folder{{Name: "work", Base: dir, Within: "."}}}
}

func packed(t *testing.T, from Tree) []byte {
	t.Helper()
	var archive bytes.Buffer
	check(t, from.Pack(&archive))
	return archive.Bytes()
}

// describe lists all that is kept of each entry. It reads the tree by other means than Pack does.
func describe(t *testing.T, of Tree) string {
	t.Helper()
	var lines []string
	base := of.Folders[0].Base
	check(t, filepath.Walk(base, func(path string, info fs.FileInfo, _ error) error {
		var content string
		if info.Mode().IsRegular() {
			data, _ := os.ReadFile(path)
			content = fmt.Sprintf("%d %q %d %t", info.Size(), bytes.ReplaceAll(data, []byte{0}, nil), rawOf(info).Nlink, tree.IsSparse(info))
		}
		target, _ := os.Readlink(path)
		lines = append(lines, fmt.Sprintf("%q %s %d %s %s", path[len(base):], info.Mode(), info.ModTime().UnixNano(), target, content))
		return nil
	}))
	return strings.Join(lines, "\n")
}

const awkward = `
mkdir -p empty deep/er locked
echo plain >file; ln file deep/linked; ln -s /etc/passwd out; ln -s nowhere dangling
echo tool >tool; chmod 4711 tool; touch -t 196001020304 tool
echo odd >"$(printf 'line\nbreak é')"; echo long >"$(printf '%0250d' 1)"
echo middle | dd of=sparse bs=1 seek=3000000 2>/dev/null; dd of=sparse bs=1 seek=9000000 count=0 2>/dev/null
dd of=hole bs=1 seek=1000000 count=0 2>/dev/null
echo hidden >locked/inner; echo closed >closed; chmod 0 closed locked; chmod 1555 deep`

func TestATreeComesBackAsItWas(t *testing.T) {
	from := newTree(t, awkward)
	want := describe(t, from)
	archive := packed(t, from)
	if len(archive) > 100<<10 {
		t.Errorf("the archive has %d bytes, so it holds the holes", len(archive))
	}
	to := newTree(t, "mkdir file; ln -s /tmp deep; echo other >tool")
	_, err := to.Unpack(bytes.NewReader(archive))
	check(t, err)
	for name, got := range map[string]string{"the copy": describe(t, to), "the source": describe(t, from)} {
		if got != want {
			t.Errorf("%s is\n%s\nand not\n%s", name, got, want)
		}
	}
}

// The sample is an archive of the awkward tree, with what describe then said. Stored disks are in its format.
func TestAFileKeepsItsAttributes(t *testing.T) {
	from, to := newTree(t, "touch file"), newTree(t, "true")
	open := func(in Tree) *os.File {
		file, err := os.Open(in.Folders[0].Base + "/file")
		check(t, err)
		t.Cleanup(func() { _ = file.Close() })
		return file
	}
	want := map[string]string{"note": "a\x00\xffb", "e2b.by": "me"}
	check(t, tree.SetAttributes(open(from), "user.", want))
	_, err := to.Unpack(bytes.NewReader(packed(t, from)))
	check(t, err)
	if got := tree.Attributes(open(to), "user."); !maps.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTheSampleCanBeRead(t *testing.T) {
	archive, err := os.ReadFile("testdata/format-1.tar")
	check(t, err)
	want, err := os.ReadFile("testdata/format-1.txt")
	check(t, err)
	to := newTree(t, "")
	_, err = to.Unpack(bytes.NewReader(archive))
	check(t, err)
	check(t, os.Chmod(filepath.Join(to.Folders[0].Base, "locked"), 0o700)) // so that not only root can look inside
	check(t, os.Chmod(filepath.Join(to.Folders[0].Base, "closed"), 0o400))
	if got := describe(t, to); got != string(want) {
		t.Errorf("it is read as\n%s\nand not\n%s", got, want)
	}
}

func TestACopyLacksOneFolderAndNothingElse(t *testing.T) {
	from := newTree(t, awkward)
	private := newTree(t, "echo deleted >old").Folders[0]
	private.Name = "private"
	from.Folders = append(from.Folders, private)
	var rest bytes.Buffer
	check(t, CopyWithout(&rest, bytes.NewReader(packed(t, from)), private.Name))
	to := newTree(t, "") // which would refuse an entry of the other folder
	_, err := to.Unpack(&rest)
	check(t, err)
	if got, want := describe(t, to), describe(t, from); got != want {
		t.Errorf("the copy is\n%s\nand not\n%s", got, want)
	}
}

func TestAnArchiveThatIsCutShortIsRefused(t *testing.T) {
	archive := packed(t, newTree(t, "echo a >a; echo b | dd of=b bs=1 seek=9000 2>/dev/null"))
	const endMarker = 2 * 512 // tar's own, which comes after the last entry
	for size := 0; size < len(archive)-endMarker; size += 256 {
		to := Tree{Folders: []Folder{{Name: "work", Base: t.TempDir(), Within: "."}}}
		if _, err := to.Unpack(bytes.NewReader(archive[:size])); !errors.Is(err, ErrMalformed) {
			t.Errorf("with %d of %d bytes: %v", size, len(archive), err)
		}
	}
}

func TestNothingIsReadOrWrittenOutsideTheFolders(t *testing.T) {
	outside := t.TempDir()
	check(t, os.WriteFile(filepath.Join(outside, "secret"), []byte("the secret itself"), 0o600))
	from := newTree(t, "ln -s "+outside+" swapped")
	from.Folders = append(from.Folders, Folder{Name: "other", Base: from.Folders[0].Base, Within: "swapped"})
	if bytes.Contains(packed(t, from), []byte("the secret itself")) {
		t.Error("a symlink was followed")
	}

	for _, entries := range [][]tar.Header{
		{{Name: "work/../planted"}},
		{{Name: outside + "/planted"}},
		{{Name: "work/link", Typeflag: tar.TypeSymlink, Linkname: outside}, {Name: "work/link/planted"}},
		{{Name: "work/hard", Typeflag: tar.TypeLink, Linkname: outside + "/secret"}},
		{{Name: "work/device", Typeflag: tar.TypeChar}},
	} {
		var archive bytes.Buffer
		w := tar.NewWriter(&archive)
		for _, header := range append(append([]tar.Header{{Name: firstEntry}}, entries...), tar.Header{Name: lastEntry}) {
			check(t, w.WriteHeader(&header))
		}
		_, err := newTree(t, "").Unpack(&archive)
		if there, _ := os.ReadDir(outside); err == nil || len(there) != 1 {
			t.Errorf("%s: %v, %v", entries[0].Name, err, there)
		}
	}
}

func TestWhatIsSkippedIsCounted(t *testing.T) {
	from := newTree(t, "mkdir mount mounted; echo a >mount/a; echo b >mounted/b; touch point")
	to := newTree(t, "")
	to.Skip = []string{"work/mount", "work/point"}
	skipped, err := to.Unpack(bytes.NewReader(packed(t, from)))
	check(t, err)
	if got := describe(t, to); skipped != 1 || strings.Count(got, "\n") != 2 || !strings.Contains(got, "/mounted/b") {
		t.Errorf("%d skipped, and there is\n%s", skipped, got)
	}
	from.Skip = to.Skip
	if bytes.Contains(packed(t, from), []byte("work/mount/")) {
		t.Error("what is skipped was packed")
	}
}

func TestAHardLinkIntoAMountIsRefusedWithItsCause(t *testing.T) {
	from := newTree(t, "mkdir mount; echo a >mount/a; ln mount/a z")
	to := newTree(t, "mkdir mount; echo other >mount/a")
	to.Skip = []string{"work/mount"}
	_, err := to.Unpack(bytes.NewReader(packed(t, from)))
	if err == nil || errors.Is(err, ErrMalformed) || !strings.Contains(err.Error(), "work/mount/a, which lies beneath a mount") {
		t.Errorf("the error is %v", err)
	}
}

func TestNothingThatIsSkippedIsRemovedForWhatIsAboveIt(t *testing.T) {
	to := newTree(t, "mkdir -p above/mounted other; echo theirs >above/mounted/file; echo old >above/old")
	to.Skip = []string{"work/above/mounted"}
	check(t, to.Clear())
	skipped, err := to.Unpack(bytes.NewReader(packed(t, newTree(t, "ln -s /tmp above"))))
	check(t, err)
	left, _ := exec.CommandContext(t.Context(), "find", to.Folders[0].Base, "-mindepth", "1").Output()
	if want := "/above\n/above/mounted\n/above/mounted/file\n"; skipped != 1 || strings.ReplaceAll(string(left), to.Folders[0].Base, "") != want {
		t.Errorf("%d were skipped, and it has\n%s", skipped, left)
	}
}

func TestTheFingerprintChangesWithTheTree(t *testing.T) {
	of := newTree(t, "echo a >file")
	file := filepath.Join(of.Folders[0].Base, "file")
	info, err := os.Stat(file)
	check(t, err)
	fingerprint := func() string {
		text, err := of.Fingerprint()
		check(t, err)
		return text
	}
	before := fingerprint()
	if fingerprint() != before {
		t.Error("it changed by itself")
	}
	time.Sleep(20 * time.Millisecond) // a file's times go in steps
	check(t, errors.Join(os.WriteFile(file, []byte("b\n"), 0o644), os.Chtimes(file, info.ModTime(), info.ModTime())))
	if fingerprint() == before {
		t.Error("it missed a write that kept the size and the time")
	}
}
