//go:build linux

package integration

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine"
	"github.com/remit-exec/remit/internal/tree"
)

func (s session) files() client.Files { return s.c.Files(s.ID, client.SideExec) }

func (s session) roundTrip(size int64) {
	s.Helper()
	info := got(s.files().Write(s.Context(), "new folder/ü&?.bin", 0o750, noise(size)))(s)
	equal(s, "written", fmt.Sprint(info.Size, " ", info.Mode), fmt.Sprint(size, " 750"))
	content := got(s.files().Read(s.Context(), "/workspace/new folder/ü&?.bin"))(s)
	defer content.Close()
	equal(s, "read back", sumOf(s, content), sumOf(s, noise(size)))
}

func testUploads(s session) {
	s.roundTrip(0)
	s.roundTrip(20 << 10)
	s.sh("ln -s new*/*.bin link")
	got(s.files().Write(s.Context(), "link", 0, strings.NewReader("through")))(s)
	equal(s, "mode, owner and link", s.sh("stat -Lc '%a %U' link; test -L link && cat link"), "750 agent\nthrough")

	list := got(s.files().List(s.Context(), "."))(s).Files
	equal(s, "listing", fmt.Sprintln(len(list), list[0].Name, list[0].Type, list[1].Type), "2 link symlink dir\n")
	refused(s, s.files().Remove(s.Context(), "new folder", false), client.CodeFileError, "not empty")
	ok(s, s.files().Remove(s.Context(), "new folder", true))
	equal(s, "left", s.sh("ls -A"), "link")
}

func TestAnUploadOfTwoGigabytes(t *testing.T) {
	onEachRuntime(t, func(t *testing.T, e engine) {
		s := serveWith(t, testengine.Remit(t), e)
		s.profile("limits: {memory: 256Mi}")
		open(t, s.Client, "default").roundTrip(2<<30 + 1)
	})
}

func testFailedUpload(s session) {
	s.sh("echo old >file; mkdir folder; echo old >folder/a")
	intact := func() bool { return s.sh("cat file folder/a; find . -mindepth 1 | wc -l") == "old\nold\n3" }

	refused(s, failure(s.files().Write(s.Context(), "file", 0, noise(64<<20))), client.CodeDiskFull, "/workspace/file")
	equal(s, "intact after a full disk", intact(), true)

	broken := io.MultiReader(noise(1<<20), iotest.ErrReader(errors.New("unplugged")))
	if _, err := s.files().Write(s.Context(), "file", 0, broken); err == nil {
		s.Error("half an upload succeeded")
	}
	testengine.Eventually(s, "the half upload is gone", intact)

	whole := archiveOf(s, tar.Header{Name: "a", Size: 3}, tar.Header{Name: "b", Size: 9000})
	refused(s, failure(s.files().WriteArchive(s.Context(), "folder", bytes.NewReader(whole[:4096]))), client.CodeFileError, "EOF")
	refused(s, failure(s.files().WriteArchive(s.Context(), "folder", bytes.NewReader(archiveOf(s, tar.Header{Name: "../file"})))), client.CodeFileError, "outside")
	refused(s, failure(s.files().WriteArchive(s.Context(), "folder", bytes.NewReader(whole[:1024]))), client.CodeFileError, "EOF")
	s.sh("chmod 555 folder")
	partly := archiveOf(s, tar.Header{Name: "file", Size: 3}, tar.Header{Name: "folder/a", Size: 3})
	refused(s, failure(s.files().WriteArchive(s.Context(), ".", bytes.NewReader(partly))), client.CodeFileError, "cannot write into folder")
	equal(s, "intact after bad archives", intact(), true)
}

func archiveOf(tb testing.TB, headers ...tar.Header) []byte {
	tb.Helper()
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	for _, header := range headers {
		ok(tb, w.WriteHeader(&header))
		got(io.Copy(w, noise(header.Size)))(tb)
	}
	ok(tb, w.Close())
	return buf.Bytes()
}

func testFolders(s session) {
	const describe = `find . -mindepth 1 -printf '%p %y %m %l\n' | sort; cat bin/tool`
	s.sh(`mkdir -p a/{bin,empty,ro} && cd a && echo text >bin/tool && chmod 751 bin/tool && ln -s bin/tool link && touch ro/f && chmod 555 ro`)
	want := s.sh("cd a; " + describe)

	here := filepath.Join(s.TempDir(), "a")
	archive := got(s.files().ReadArchive(s.Context(), "a"))(s)
	defer archive.Close()
	ok(s, tree.Unpack(archive, here))
	var packed bytes.Buffer
	ok(s, tree.Pack(&packed, here, os.Open))
	got(s.files().WriteArchive(s.Context(), "deep/b", &packed))(s)
	equal(s, "the folder, out and in again", s.sh("cd deep/b; "+describe), want)
}

func testFileErrors(s session) {
	s.sh("mkfifo pipe")
	refused(s, failure(s.files().Read(s.Context(), "missing")), client.CodeFileNotFound, "/workspace/missing")
	refused(s, failure(s.files().Write(s.Context(), "/usr/file", 0, noise(9))), client.CodeFileError, "/usr/file")
	refused(s, failure(s.files().Write(s.Context(), ".", 0, noise(9))), client.CodeFileError, "directory")
	refused(s, failure(s.files().List(s.Context(), "pipe")), client.CodeFileError, "not a directory")
	for _, path := range []string{"pipe", "/dev/zero", "/proc/self/maps"} {
		refused(s, failure(s.files().Read(s.Context(), path)), client.CodeFileError, "not a regular file")
	}
}
