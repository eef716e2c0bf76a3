//go:build linux || darwin

package exacttar

import (
	"archive/tar"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/remit-exec/remit/internal/lib/tree"
)

// unpacker reads one archive.
type unpacker struct {
	tree   Tree
	tar    *tar.Reader
	buffer []byte
	// bases holds each folder's Base, open, by the folder's name.
	bases map[string]*os.Root
	// dirs get their modes and times last, since filling a folder changes its time, and its mode may forbid that.
	dirs    []*tar.Header
	isDir   map[string]bool
	skipped int
}

// Unpack writes an archive into the tree, over whatever has the same names. It reads r to its end, and returns how many
// files it has left out because the tree skips them.
func (t Tree) Unpack(r io.Reader) (skipped int, _ error) {
	u := &unpacker{
		tree:   t,
		tar:    tar.NewReader(r),
		buffer: make([]byte, bufferSize),
		bases:  map[string]*os.Root{},
		isDir:  map[string]bool{},
	}
	for _, folder := range t.Folders {
		base, err := os.OpenRoot(folder.Base)
		if err != nil {
			return 0, err
		}
		defer base.Close()
		u.bases[folder.Name] = base
	}
	if err := u.extractAll(); err != nil {
		return 0, asMalformed(err)
	}
	for _, header := range slices.Backward(u.dirs) {
		if err := u.setAttributes(header); err != nil {
			return 0, err
		}
	}
	_, err := io.Copy(io.Discard, r) // a reader may know only at its end that it was damaged
	return u.skipped, err
}

func asMalformed(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%w: it is cut short", ErrMalformed)
	}
	if errors.Is(err, tar.ErrHeader) {
		return fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return err
}

func (u *unpacker) extractAll() error {
	header, err := u.tar.Next()
	if err != nil {
		return err
	}
	if header.Name != firstEntry {
		return fmt.Errorf("%w, or from a later version: it begins with %.80q", ErrMalformed, header.Name)
	}
	for {
		header, err := u.tar.Next()
		switch {
		case err != nil:
			return err
		case header.Name == lastEntry:
			return nil
		case header.Typeflag != tar.TypeDir && u.tree.skipsBeneath(header.Name): // replacing the folder would empty that
			u.skipped++
		case !u.tree.skips(header.Name):
			if err := u.extract(header); err != nil {
				return fmt.Errorf("%.200s: %w", header.Name, err)
			}
		case header.Size > 0: // a mount leaves an empty file or folder behind, which is no loss
			u.skipped++
		}
	}
}

// locate returns where a name in the archive leads.
func (u *unpacker) locate(name string) (base *os.Root, within string, _ error) {
	folder, found := u.tree.folderOf(name)
	if !found {
		return nil, "", fmt.Errorf("%w: it names a place outside its folders", ErrMalformed)
	}
	return u.bases[folder.Name], path.Join(folder.Within, strings.TrimPrefix(name, folder.Name)), nil
}

func (t Tree) folderOf(name string) (_ Folder, found bool) {
	for _, folder := range t.Folders {
		if name == path.Clean(name) && tree.Within(folder.Name, name) {
			return folder, true
		}
	}
	return Folder{}, false
}

func (u *unpacker) extract(header *tar.Header) error {
	base, name, err := u.locate(header.Name)
	if err != nil {
		return err
	}
	// So that no entry is reached through a symlink, which could lead into what is skipped.
	folder, _ := u.tree.folderOf(header.Name)
	isTop := folder.Name == header.Name
	if u.isDir[header.Name] || (!isTop && !u.isDir[path.Dir(header.Name)]) {
		return fmt.Errorf("%w: an entry is not in one of its folders, or replaces one", ErrMalformed)
	}
	if header.Typeflag == tar.TypeChar && folder.IsLayer && !isTop {
		return base.RemoveAll(name)
	}
	if header.Typeflag == tar.TypeDir {
		u.isDir[header.Name] = true
		if !isTop || !folder.IsLayer { // the top of an overlay is the image's, and may be read-only
			u.dirs = append(u.dirs, header)
		}
		info, err := base.Lstat(name)
		switch isThere := err == nil && info.IsDir(); {
		case isThere && header.PAXRecords[opaqueRecord] != "":
			return u.empty(base, name, header.Name)
		case isThere:
			return nil
		}
	}
	err = u.create(base, name, header)
	if errors.Is(err, os.ErrExist) {
		if err := base.RemoveAll(name); err != nil {
			return err
		}
		err = u.create(base, name, header)
	}
	if err != nil || header.Typeflag == tar.TypeDir || header.Typeflag == tar.TypeLink {
		return err
	}
	return u.setAttributes(header)
}

// create makes an entry, and fails without reading its content if the name is taken.
func (u *unpacker) create(base *os.Root, name string, header *tar.Header) error {
	switch header.Typeflag {
	case tar.TypeDir:
		return base.Mkdir(name, 0o700)
	case tar.TypeSymlink:
		return base.Symlink(header.Linkname, name)
	case tar.TypeLink:
		firstBase, firstName, err := u.locate(header.Linkname)
		if u.tree.skips(header.Linkname) { // the archive is sound, but the file's content has been passed over
			return fmt.Errorf("it is a hard link to %.200s, which lies beneath a mount", header.Linkname)
		}
		if err != nil || firstBase != base || !u.isDir[path.Dir(header.Linkname)] {
			return fmt.Errorf("%w: a hard link leads out of the archive's folders", ErrMalformed)
		}
		return base.Link(firstName, name)
	case tar.TypeReg:
		file, err := base.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		return errors.Join(u.fill(file, header), restoreAttributes(file, header), file.Close())
	}
	return fmt.Errorf("%w: it has an entry of type %q", ErrMalformed, header.Typeflag)
}

// restoreAttributes does nothing on a file system that has none, where the file is still of use.
func restoreAttributes(file *os.File, header *tar.Header) error {
	attributes := map[string]string{}
	for record, value := range header.PAXRecords {
		if name, isAttribute := strings.CutPrefix(record, attributeRecord); isAttribute {
			attributes[name] = value
		}
	}
	if err := tree.SetAttributes(file, userAttribute, attributes); !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}

func (u *unpacker) fill(file *os.File, header *tar.Header) error {
	sizeText, isSparse := header.PAXRecords[sparseSize]
	if !isSparse {
		return u.fillExtent(file, extent{0, header.Size})
	}
	size, err := strconv.ParseInt(sizeText, 10, 64)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	for {
		var part extent
		err := binary.Read(u.tar, binary.BigEndian, &part)
		if errors.Is(err, io.EOF) {
			return file.Truncate(size)
		}
		if err == nil {
			err = u.fillExtent(file, part)
		}
		if err != nil {
			return err
		}
	}
}

func (u *unpacker) fillExtent(file *os.File, part extent) error {
	copied, err := io.CopyBuffer(io.NewOffsetWriter(file, part.Offset), io.LimitReader(u.tar, part.Length), u.buffer)
	if err == nil && copied < part.Length {
		return io.ErrUnexpectedEOF
	}
	return err
}

func (u *unpacker) setAttributes(header *tar.Header) error {
	base, name, err := u.locate(header.Name)
	if err != nil {
		return err
	}
	if err := u.tree.restoreOwner(base, name, header); err != nil { // first, as it clears a set-uid bit
		return err
	}
	// os.Root cannot set the time of a symlink itself, so this goes by way of the parent.
	parent, err := base.Open(path.Dir(name))
	if err != nil {
		return err
	}
	defer parent.Close()
	at, err := unix.TimeToTimespec(header.ModTime)
	if err == nil {
		err = unix.UtimesNanoAt(int(parent.Fd()), path.Base(name), []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW)
	}
	if err != nil || header.Typeflag == tar.TypeSymlink {
		return err
	}
	return base.Chmod(name, header.FileInfo().Mode())
}

// Clear removes all that is in the tree's folders, but for its layers, what it skips, and the folders above that.
func (t Tree) Clear() error {
	for _, folder := range t.Folders {
		if folder.IsLayer {
			continue
		}
		base, err := os.OpenRoot(folder.Base)
		if err != nil {
			return err
		}
		err = errors.Join(t.clear(base, folder.Within, folder.Name), base.Close())
		if err != nil {
			return err
		}
	}
	return nil
}

// clear empties the folder at a path beneath base, whose name in an archive is name.
func (t Tree) clear(base *os.Root, within, name string) error {
	if t.skips(name) {
		return nil
	}
	if info, err := base.Lstat(within); err != nil || !info.IsDir() {
		return nil //nolint:nilerr // There is no folder to empty.
	}
	if err := base.Chmod(within, 0o700); err != nil { // an archive gives it its mode again
		return err
	}
	entries, err := fs.ReadDir(base.FS(), within)
	for _, entry := range entries {
		entryPath, entryName := path.Join(within, entry.Name()), path.Join(name, entry.Name())
		err = errors.Join(err, t.clear(base, entryPath, entryName))
		if !t.skips(entryName) && !t.skipsBeneath(entryName) {
			err = errors.Join(err, base.Remove(entryPath))
		}
	}
	return err
}
