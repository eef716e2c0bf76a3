package hostdir

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/exacttar"
	"github.com/remit-exec/remit/internal/lib/tree"
)

// The writable places are mounted over whatever an image has there. So a new disk starts with a copy of that.

// FromImage returns the places whose files come from the image.
func FromImage() []string { return []string{layout.WorkDir, layout.Home} }

// imageFilesLast is how long the files of an image that no sandbox has asked for are kept.
const imageFilesLast = 7 * 24 * time.Hour

// ImageFiles returns a folder that is like the root of the image with a digest, and has only what is in [FromImage]. It
// calls extract to fill the folder, once for each image.
func (d *Dirs) ImageFiles(ctx context.Context, digest string, extract func(root string) error) (root string, _ error) {
	unlock, err := d.extracting.Lock(ctx, digest)
	if err != nil {
		return "", err
	}
	defer unlock()
	all := filepath.Join(filepath.Dir(d.root), "image-files")
	root = filepath.Join(all, fmt.Sprintf("%.16x", sha256.Sum256([]byte(digest))))
	now := time.Now()
	if os.Chtimes(root, now, now) == nil {
		return root, nil
	}
	removeOlder(all, now.Add(-imageFilesLast))
	partial := root + ".partial"
	if err := errors.Join(tree.Remove(partial), os.MkdirAll(partial, 0o700)); err != nil {
		return "", err
	}
	if err := extract(partial); err != nil {
		return "", errors.Join(fmt.Errorf("reading the image's %s and home: %w", layout.WorkDir, err), tree.Remove(partial))
	}
	if entries, _ := os.ReadDir(partial); len(entries) > 0 { // or a power cut could leave a part that passes for the whole
		err = tree.SyncFileSystem(partial)
	}
	return root, cmp.Or(err, os.Rename(partial, root))
}

func removeOlder(dir string, than time.Time) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.ModTime().Before(than) {
			_ = tree.Remove(filepath.Join(dir, entry.Name())) // the next new image tries again
		}
	}
}

// CopyFromImage copies what an image has in each place of [FromImage] to the folder that to returns for it. It follows no
// symlink out of the image's root.
func CopyFromImage(root string, to func(place string) string) error {
	image, err := os.OpenRoot(root)
	if err != nil {
		return err
	}
	defer image.Close()
	for _, place := range FromImage() {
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
	r, w := io.Pipe()
	packed := make(chan struct{})
	go func() {
		defer close(packed)
		w.CloseWithError(exacttar.Tree{Folders: []exacttar.Folder{from}}.Pack(w))
	}()
	_, err := exacttar.Tree{Folders: []exacttar.Folder{{Name: from.Name, Base: to, Within: "."}}}.Unpack(r)
	_ = r.Close()
	<-packed
	return err
}
