//go:build linux || darwin

package exacttar

import (
	"archive/tar"
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/remit-exec/remit/internal/lib/tree"
)

// archiveOf makes an archive with an entry for each line, which has a type, a name and a target. Each file has the content,
// and a file with a target takes it as its size with holes.
func archiveOf(entries string, content []byte) *bytes.Buffer {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	_ = w.WriteHeader(&tar.Header{Name: firstEntry})
	for line := range strings.Lines("5 work\n" + entries) {
		words := append(strings.Split(strings.TrimSuffix(line, "\n"), " "), "", "")
		if words[0] == "" {
			continue
		}
		header := &tar.Header{Typeflag: words[0][0], Name: words[1], Linkname: words[2], Mode: 0o777}
		if header.Typeflag == tar.TypeReg {
			header.Size = int64(len(content))
			if _, err := strconv.Atoi(header.Linkname); err == nil {
				header.PAXRecords = map[string]string{sparseSize: header.Linkname}
			}
		}
		if w.WriteHeader(header) == nil {
			_, _ = w.Write(content[:header.Size])
		}
	}
	_ = w.WriteHeader(&tar.Header{Name: lastEntry})
	_ = w.Close()
	return &archive
}

// Whatever names, links and extents an archive has, nothing changes beside its folder, or in what the tree skips.
func FuzzUnpack(f *testing.F) {
	oneExtent := []byte("\x00\x00\x00\x00\x00\x00\x10\x00\x00\x00\x00\x00\x00\x00\x00\x02hi")
	f.Add("5 work/a\n0 work/a/holes 8192\n1 work/hard work/a/holes\n", oneExtent, false)
	f.Add("2 work/link ..\n0 work/link/beside\n", []byte("new"), false)
	f.Add("2 work/link mount\n1 work/hard work/link/kept\n", []byte{}, false)
	f.Add("2 work/link mount\n0 work/link/new\n5 work/link\n", []byte{}, false)
	f.Add("1 work/hard work/mount/kept\n", []byte{}, false)
	f.Add("3 work/mount\n3 work/mount/kept\n5 work/../beside\n", []byte{}, true)
	f.Fuzz(func(t *testing.T, entries string, content []byte, isLayer bool) {
		if strings.Count(entries, "..") > 4 || strings.Contains(entries, " /") {
			return // so that even an escape would stay in the test's folder
		}
		top := t.TempDir()
		t.Cleanup(func() { check(t, tree.Remove(top)) })
		outer := filepath.Join(top, "a/a/a/a")
		check(t, os.MkdirAll(outer+"/inner/mount", 0o700))
		untouched := []string{outer + "/beside", outer + "/inner/mount/kept"}
		for _, path := range untouched {
			check(t, os.WriteFile(path, []byte("kept"), 0o600))
		}
		into := Tree{
			Folders: []Folder{{Name: "work", Base: outer + "/inner", Within: ".", IsLayer: isLayer}},
			Skip:    []string{"work/mount"},
		}
		_, _ = into.Unpack(archiveOf(entries, content))
		for _, path := range untouched {
			info, err := os.Lstat(path)
			check(t, err)
			text, _ := os.ReadFile(path)
			if info.Mode() != 0o600 || string(text) != "kept" || rawOf(info).Nlink != 1 {
				t.Errorf("%s is %v with %d names and %.20q", path, info.Mode(), rawOf(info).Nlink, text)
			}
		}
		for dir, count := range map[string]int{outer: 2, outer + "/inner/mount": 1} {
			info, err := os.Lstat(dir)
			check(t, err)
			if listed, _ := os.ReadDir(dir); len(listed) != count || info.Mode().Perm() != 0o700 {
				t.Errorf("%s is %v, and has %v", dir, info.Mode(), listed)
			}
		}
	})
}
