//go:build linux || darwin

package exacttar

import (
	"archive/tar"
	"fmt"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// An overlay notes a deleted file as a character device with the number 0, which it calls a whiteout. A folder that was
// deleted and made again has an attribute that calls it opaque. An archive has the former as an entry of that type.

func (e entry) isWhiteout() bool {
	return e.inLayer && e.info.Mode()&fs.ModeCharDevice != 0 && rawOf(e.info).Rdev == 0
}

func (e entry) isOpaque() (bool, error) {
	if !e.inLayer {
		return false, nil
	}
	dir, err := e.open()
	if err != nil {
		return false, err
	}
	defer dir.Close()
	value := make([]byte, 1)
	size, _ := unix.Fgetxattr(int(dir.Fd()), "user.overlay.opaque", value) // most folders have none
	return size == 1 && value[0] == 'y', nil
}

// empty removes all that is in a folder. name is its path in the archive.
func (u *unpacker) empty(base *os.Root, within, name string) error {
	entries, err := fs.ReadDir(base.FS(), within)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entryName := path.Join(name, entry.Name()); u.tree.skips(entryName) || u.tree.skipsBeneath(entryName) {
			continue
		}
		if err := base.RemoveAll(path.Join(within, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}

// noteOwner adds an entry's owner to its header, unless that is the usual one.
func (t Tree) noteOwner(header *tar.Header, e entry) {
	raw := rawOf(e.info)
	if owner := (Owner{int(raw.Uid), int(raw.Gid)}); t.UsualOwner != nil && owner != *t.UsualOwner {
		header.PAXRecords[ownerRecord] = fmt.Sprintf("%d:%d", owner.UID, owner.GID)
	}
}

func (t Tree) restoreOwner(base *os.Root, within string, header *tar.Header) error {
	if t.UsualOwner == nil {
		return nil
	}
	owner := *t.UsualOwner
	if noted, isOther := header.PAXRecords[ownerRecord]; isOther {
		if _, err := fmt.Sscanf(noted, "%d:%d", &owner.UID, &owner.GID); err != nil {
			return fmt.Errorf("%w: %.40q is no owner", ErrMalformed, noted)
		}
	}
	return base.Lchown(within, owner.UID, owner.GID)
}
