//go:build linux || darwin

package exacttar

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/remit-exec/remit/internal/lib/tree"
)

// entry is a file, a folder or a symlink that a walk has come to.
type entry struct {
	// name is its path in the archive, and base its name in parent.
	name, base string
	parent     *os.Root
	info       fs.FileInfo
	inLayer    bool
}

func (t Tree) skips(name string) bool {
	return tree.WithinAny(t.Skip, name)
}

// skipsBeneath reports whether something strictly beneath a name is skipped.
func (t Tree) skipsBeneath(name string) bool {
	return slices.ContainsFunc(t.Skip, func(skipped string) bool { return skipped != name && tree.Within(name, skipped) })
}

// walk visits each entry in the order of their names, a folder before what is in it. An entry that vanishes meanwhile
// is left out.
func (t Tree) walk(visit func(entry) error) error {
	for _, folder := range t.Folders {
		if err := t.walkFolder(folder, visit); err != nil {
			return err
		}
	}
	return nil
}

func (t Tree) walkFolder(folder Folder, visit func(entry) error) error {
	relock, err := unlockBase(folder.Base)
	if err != nil {
		return err
	}
	defer relock()
	base, err := os.OpenRoot(folder.Base)
	if err != nil {
		return err
	}
	defer base.Close()
	if info, err := base.Lstat(folder.Within); err == nil && !info.IsDir() {
		return nil // something else has been put in its place
	}
	return t.walkFrom(entry{name: folder.Name, base: folder.Within, parent: base, inLayer: folder.IsLayer}, 0, visit)
}

func (t Tree) walkFrom(e entry, depth int, visit func(entry) error) (err error) {
	if t.skips(e.name) {
		return nil
	}
	e.info, err = e.parent.Lstat(e.base)
	if err == nil {
		err = visit(e)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil || !e.info.IsDir() {
		return err
	}
	if depth >= maxDepth {
		return fmt.Errorf("%.200s holds folders that are nested more than %d deep", e.name, maxDepth)
	}

	relock := e.unlock(0o500)
	defer relock()
	dir, names, err := e.list()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("%s: %w", e.name, err)
	}
	defer dir.Close()
	for _, name := range names {
		child := entry{name: path.Join(e.name, name), base: name, parent: dir, inLayer: e.inLayer}
		if err := t.walkFrom(child, depth+1, visit); err != nil {
			return err
		}
	}
	return nil
}

// list opens a folder, and returns the sorted names in it.
func (e entry) list() (*os.Root, []string, error) {
	dir, err := e.parent.OpenRoot(e.base)
	if err != nil {
		return nil, nil, err
	}
	self, err := dir.Open(".")
	if err != nil {
		return nil, nil, errors.Join(err, dir.Close())
	}
	defer self.Close()
	names, err := self.Readdirnames(0)
	if err != nil {
		return nil, nil, errors.Join(err, dir.Close())
	}
	slices.Sort(names)
	return dir, names, nil
}

// unlock gives the owner the permissions that reading needs, if the entry's mode withholds them.
func (e entry) unlock(needed fs.FileMode) (relock func()) {
	mode := e.info.Mode()
	if mode&needed == needed || e.parent.Chmod(e.base, mode|needed) != nil {
		return func() {}
	}
	return func() { _ = e.parent.Chmod(e.base, mode) }
}

// unlockBase is unlock for the top of a tree, whose mode is then not kept in the archive.
func unlockBase(base string) (relock func(), _ error) {
	info, err := os.Stat(base)
	if err != nil || info.Mode()&0o500 == 0o500 {
		return func() {}, err
	}
	return func() { _ = os.Chmod(base, info.Mode()) }, os.Chmod(base, info.Mode()|0o500)
}

// open opens a regular file. It does not wait, should a pipe have been put in the file's place.
func (e entry) open() (*os.File, error) {
	relock := e.unlock(0o400)
	defer relock()
	return e.parent.OpenFile(e.base, os.O_RDONLY|unix.O_NONBLOCK, 0)
}
