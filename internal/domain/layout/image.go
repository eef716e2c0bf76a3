//go:build linux || darwin

package layout

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/remit-exec/remit/internal/lib/duplex"
	"github.com/remit-exec/remit/internal/lib/exacttar"
)

// The writable places are mounted over whatever an image has there. So a new disk starts with a copy of that.

// FromImage returns the places whose files come from the image. The home of the user's alias, if it has one, is among them.
func FromImage(alias string) []string {
	if alias == "" {
		return []string{WorkDir, Home}
	}
	return []string{WorkDir, Home, AliasHome(alias)}
}

// CopyFromImage copies what an image has in each place of [FromImage] to the folder that to returns for it. It follows no
// symlink out of the image's root, and leaves out what this process may not read.
func CopyFromImage(root, alias string, to func(place string) string) error {
	image, err := os.OpenRoot(root)
	if err != nil {
		return err
	}
	defer image.Close()
	for _, place := range FromImage(alias) {
		if info, err := image.Lstat(place[1:]); err != nil || !info.IsDir() {
			continue
		}
		if err := copyFolder(exacttar.Folder{Name: "files", Base: root, Within: place[1:]}, to(place)); err != nil {
			return fmt.Errorf("copying the image's %s: %w", place, err)
		}
	}
	return nil
}

func copyFolder(from exacttar.Folder, to string) error {
	if err := os.MkdirAll(to, fs.ModePerm); err != nil {
		return err
	}
	source := exacttar.Tree{Folders: []exacttar.Folder{from}, Skip: closedIn(from)}
	if slices.Contains(source.Skip, from.Name) {
		return nil
	}
	return duplex.Pipe(source.Pack, func(files io.Reader) error {
		_, err := exacttar.Tree{Folders: []exacttar.Folder{{Name: from.Name, Base: to, Within: "."}}}.Unpack(files)
		return err
	})
}

// closedIn returns, by their names in an archive, the parts of a folder that this process may not read.
func closedIn(folder exacttar.Folder) (closed []string) {
	top := filepath.Join(folder.Base, folder.Within)
	_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		needed := uint32(unix.R_OK)
		if err == nil && entry.IsDir() {
			needed |= unix.X_OK
		}
		if err == nil && entry.Type() != fs.ModeSymlink && unix.Access(path, needed) != nil {
			closed = append(closed, folder.Name+path[len(top):])
		}
		return nil
	})
	return closed
}
