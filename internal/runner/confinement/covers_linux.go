package confinement

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/remit-exec/remit/internal/lib/tree"
)

// covers makes the warden's mounts.
type covers struct {
	// own is a folder that commands cannot reach. It has the files that cover others, and the twins.
	own   *os.File
	files int
	// twins holds a second mount of each writable folder, by the folder's path.
	twins  map[string]*os.File
	pinned map[string]bool
}

func newCovers(writable []string) (*covers, error) {
	own, err := newMount("tmpfs", plainFiles, "mode=0700")
	if err != nil {
		return nil, err
	}
	if err := attachAt(own, unix.AT_FDCWD, wardenDir); err != nil {
		return nil, err
	}
	c := &covers{own: own, twins: map[string]*os.File{}, pinned: map[string]bool{}}
	for i, folder := range writable {
		c.twins[folder], err = clonePath(unix.AT_FDCWD, folder, readOnlyFiles)
		if err == nil {
			err = mountIn(own, c.twins[folder], fmt.Sprint("/twin-", i))
		}
		if err != nil {
			return nil, err
		}
	}
	lid, err := emptyMount()
	if err != nil {
		return nil, err
	}
	defer lid.Close()
	return c, attachAt(lid, unix.AT_FDCWD, wardenDir)
}

// pinAbove keeps each folder above a path from being renamed or removed, or the path could be swapped for another.
//
// The kernel refuses that for a mount point anywhere in the namespace. So the mount is made in the twin, and commands see
// none. If they did, no file could be renamed into or out of the folder.
func (c *covers) pinAbove(path string) error {
	dir := filepath.Dir(path)
	for folder, twin := range c.twins {
		if c.pinned[dir] || dir == folder || !tree.Within(folder, dir) {
			continue
		}
		c.pinned[dir] = true
		return errors.Join(c.pinAbove(dir), remount(int(twin.Fd()), strings.TrimPrefix(dir, folder+"/"), readOnlyFiles))
	}
	return nil
}

// apply gives a path its treatment, unless it has it. It reports whether it had anything to do.
func (c *covers) apply(path string, t treatment, isFirst bool) (applied bool, _ error) {
	point, err := openPath(unix.AT_FDCWD, path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	defer point.Close()
	var info unix.Statx_t
	if err := unix.Statx(int(point.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_MODE, &info); err != nil {
		return false, &os.PathError{Op: "stat", Path: path, Err: err}
	}
	if !isFirst && info.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 {
		return false, nil
	}
	cover, err := c.coverFor(point, t, uint32(info.Mode))
	if err != nil {
		return false, err
	}
	defer cover.Close()
	if err := attach(cover, point); err != nil && !errors.Is(err, fs.ErrNotExist) { // or it has just been replaced again
		return false, err
	}
	return true, nil
}

func (c *covers) coverFor(point *os.File, t treatment, mode uint32) (*os.File, error) {
	path := point.Name()
	var content []byte
	switch {
	case t == protect:
		return cloneMount(point, readOnlyFiles)
	case mode&unix.S_IFMT == unix.S_IFDIR:
		return emptyMount()
	case t == redact:
		content = withoutLogins(readSmall(path))
	case t == hide:
		content = trackedContent(path)
	}
	c.files++
	return textMount(c.own, fmt.Sprint("file-", c.files), content, mode&0o777|0o400)
}
