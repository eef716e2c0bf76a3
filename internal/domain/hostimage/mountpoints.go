package hostimage

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/runtime"
)

// WithMountPoints returns etc if it has a place for each of the mounts beneath /etc. Otherwise it makes a copy in the
// folder own that has, since nothing can be added once it is mounted read-only.
func WithMountPoints(etc, own string, mounts []runtime.Mount) (string, error) {
	lacking := false
	for _, m := range beneathEtc(mounts) {
		info, err := os.Lstat(filepath.Join(filepath.Dir(etc), m.Target))
		lacking = lacking || err != nil || info.Mode().Type() == fs.ModeSymlink
	}
	if !lacking {
		return etc, nil
	}
	ownEtc := filepath.Join(own, "etc")
	err := filepath.WalkDir(etc, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		copied := ownEtc + path[len(etc):]
		switch {
		case entry.IsDir():
			return makeFolders(copied)
		case entry.Type() == fs.ModeSymlink && leadsToMount("/etc"+path[len(etc):], mounts):
			return nil // the mount point would be made wherever the link leads
		}
		return os.Link(path, copied)
	})
	if err != nil {
		return "", err
	}
	return ownEtc, addMountPoints(own, mounts)
}

func leadsToMount(path string, mounts []runtime.Mount) bool {
	return slices.ContainsFunc(mounts, func(m runtime.Mount) bool { return tree.Within(path, m.Target) })
}

func beneathEtc(mounts []runtime.Mount) []runtime.Mount {
	return slices.DeleteFunc(slices.Clone(mounts), func(m runtime.Mount) bool {
		return !strings.HasPrefix(m.Target, "/etc/")
	})
}

// addMountPoints makes an empty file or folder for each mount beneath /etc that has none.
func addMountPoints(root string, mounts []runtime.Mount) error {
	for _, m := range beneathEtc(mounts) {
		point := filepath.Join(root, m.Target)
		if _, err := os.Lstat(point); err == nil {
			continue
		}
		source, err := os.Stat(m.Source)
		switch {
		case err != nil:
		case source.IsDir():
			err = makeFolders(point)
		default:
			err = writeFile(point, nil, 0o644)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// makeFolders and writeFile let anybody read what they make, whatever the umask.
func makeFolders(path string) error {
	if _, err := os.Lstat(path); err == nil {
		return nil
	}
	return errors.Join(makeFolders(filepath.Dir(path)), os.Mkdir(path, 0o755), os.Chmod(path, 0o755))
}

func writeFile(path string, content []byte, mode fs.FileMode) error {
	return errors.Join(makeFolders(filepath.Dir(path)), os.WriteFile(path, content, mode), os.Chmod(path, mode))
}
