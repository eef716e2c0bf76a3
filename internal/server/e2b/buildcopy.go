package e2b

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/duplex"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/service/files"
)

// An upload is a tar archive of what a step's source matches, by paths within the caller's project. A step puts that where
// a Dockerfile's COPY would: a folder's content goes into the destination, and a file goes there or takes its name.

func (b *builder) file(name string) files.Path {
	return files.Path{SessionID: b.session.ID, Path: layout.Unalias(name, usualUser)}
}

func (b *builder) copyFiles(ctx context.Context, s step) error {
	source, destination, owner := path.Clean(s.arg(0)), b.resolve(s.arg(1)), s.arg(2)
	mode, err := modeOf(s.arg(3))
	if err != nil {
		return err
	}
	upload, err := uploadOf(b.inbox.ID, s.FilesHash)
	if err != nil {
		return err
	}
	uploaded := duplex.Piped(func(w io.Writer) error { return b.door.cfg.Files.Read(ctx, b.who, upload, w) })
	defer uploaded.Close()
	archive, first, err := openUpload(uploaded)
	if err != nil {
		return err
	}

	into := destination
	rename := func(name string) string { return beneath(fixedPart(source), name) }
	if path.Clean(first.Name) == source && first.Typeflag != tar.TypeDir {
		name := path.Base(source)
		if !b.isFolder(ctx, s.arg(1)) {
			into, name = path.Split(destination)
		}
		rename = func(string) string { return name }
	}
	copied := make(chan []string, 1)
	renamed := duplex.Piped(func(w io.Writer) error {
		names, err := rewrite(w, archive, first, rename, mode)
		copied <- names
		return err
	})
	defer renamed.Close()
	if _, err := b.door.cfg.Files.WriteArchive(ctx, b.who, b.file(into), renamed); err != nil {
		return b.withRootHint(err)
	}
	if user, _, _ := strings.Cut(owner, ":"); isUsual(user) {
		return nil
	}
	return b.giveTo(ctx, owner, into, <-copied)
}

// giveTo changes the owner of some of a folder's entries.
func (b *builder) giveTo(ctx context.Context, owner, folder string, names []string) error {
	const atOnce = 100
	for some := range slices.Chunk(names, atOnce) {
		words := []string{"chown", "-h", "--", owner}
		for _, name := range some {
			words = append(words, path.Join(folder, name))
		}
		if err := b.command(ctx, plain.Shell(words), rootUser); err != nil {
			return err
		}
	}
	return nil
}

// modeOf returns nil if a step leaves the files' modes as they are.
func modeOf(octal string) (*int64, error) {
	if octal == "" {
		return nil, nil //nolint:nilnil // See above.
	}
	mode, err := strconv.ParseUint(octal, 8, 12)
	if err != nil {
		return nil, fault.Invalid("%.20q is not a mode", octal)
	}
	return new(int64(mode)), nil
}

func (b *builder) isFolder(ctx context.Context, name string) bool {
	if strings.HasSuffix(name, "/") {
		return true
	}
	found, err := b.door.cfg.Files.Stat(ctx, b.who, b.file(b.resolve(name)))
	return err == nil && found.Type == client.TypeDir
}

// openUpload returns an archive, and its first entry. The SDK compresses it unless the caller has said otherwise.
func openUpload(r io.Reader) (*tar.Reader, *tar.Header, error) {
	buffered := bufio.NewReader(r)
	magic, err := buffered.Peek(2)
	r = buffered
	if err == nil && string(magic) == "\x1f\x8b" {
		r, err = gzip.NewReader(buffered)
	}
	if err != nil {
		return nil, nil, errBadUpload(err)
	}
	archive := tar.NewReader(r)
	first, err := archive.Next()
	if err != nil {
		return nil, nil, errBadUpload(err)
	}
	return archive, first, nil
}

func errBadUpload(cause error) error {
	return fault.Invalid("the files to copy cannot be read: %.200v", cause)
}

// fixedPart returns a source up to its first part that is a pattern.
func fixedPart(source string) string {
	parts := strings.Split(source, "/")
	if i := slices.IndexFunc(parts, func(part string) bool { return strings.ContainsAny(part, "*?[{") }); i >= 0 {
		parts = parts[:i]
	}
	return path.Clean(strings.Join(parts, "/"))
}

// beneath returns an entry's name within a folder.
func beneath(folder, name string) string {
	return path.Clean(strings.TrimPrefix(path.Clean(name)+"/", folder+"/"))
}

// maxNameBytes bounds the names in one step's files, which are kept in memory.
const maxNameBytes = 16 << 20

// rewrite copies an archive, from an entry that has been read on, with other names. It returns those, but for the top's.
// mode, unless it is nil, is for its files.
func rewrite(w io.Writer, from *tar.Reader, header *tar.Header, rename func(string) string, mode *int64) (names []string, err error) {
	to := tar.NewWriter(w)
	for room := maxNameBytes; err == nil; header, err = from.Next() {
		header.Format = tar.FormatPAX // which holds any name
		header.Name = rename(header.Name)
		if header.Typeflag == tar.TypeLink {
			header.Linkname = rename(header.Linkname)
		}
		if mode != nil && header.Typeflag == tar.TypeReg {
			header.Mode = *mode
		}
		room -= len(header.Name)
		if room < 0 {
			return nil, fault.WithHint(fault.New(client.CodeTooLarge, "one step copies too many files"), "Copy an archive, and unpack it.")
		}
		if header.Name != "." {
			names = append(names, header.Name)
		}
		if err := to.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := io.Copy(to, from); err != nil { //nolint:gosec // The disk's limit bounds it.
			return nil, errBadUpload(err)
		}
	}
	if !errors.Is(err, io.EOF) {
		return nil, errBadUpload(err)
	}
	return names, to.Close()
}
