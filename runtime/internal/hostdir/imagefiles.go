package hostdir

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/containerd/containerd/v2/pkg/archive"

	"github.com/remit-exec/remit/internal/lib/duplex"
	"github.com/remit-exec/remit/internal/lib/tree"
)

// imageFilesLast is how long the files of an image that no sandbox has asked for are kept.
const imageFilesLast = 7 * 24 * time.Hour

// imageNote, in the folder of a sandbox with root, names the files that its image is made of.
const imageNote = "image"

// WholeImage returns a folder with all the files of the image with a digest, and their owners. It calls export, once for
// each image, for a tar archive of them.
func (d *Dirs) WholeImage(ctx context.Context, digest string, export func(io.Writer) error) (root string, _ error) {
	return d.ImageFiles(ctx, "whole "+digest, func(root string) error {
		return duplex.Pipe(export, func(files io.Reader) error {
			if _, err := archive.Apply(ctx, root, files); err != nil {
				return err
			}
			_, err := io.Copy(io.Discard, files) // an export may fail after what looks like its end
			return err
		})
	})
}

// ImageFiles returns a folder that is like the root of the image with a digest, and has at least what is in [layout.FromImage]. It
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
	d.removeUnused(all, now.Add(-imageFilesLast))
	partial := root + ".partial"
	if err := errors.Join(tree.Remove(partial), os.MkdirAll(partial, 0o700)); err != nil {
		return "", err
	}
	if err := extract(partial); err != nil {
		return "", errors.Join(fmt.Errorf("reading the image's files: %w", err), tree.Remove(partial))
	}
	if entries, _ := os.ReadDir(partial); len(entries) > 0 { // or a power cut could leave a part that passes for the whole
		err = tree.SyncFileSystem(partial)
	}
	return root, cmp.Or(err, os.Rename(partial, root))
}

// removeUnused removes the images' files that no sandbox has, and that none has asked for since a time.
func (d *Dirs) removeUnused(dir string, since time.Time) {
	inUse := map[string]bool{}
	sandboxes, _ := d.List(nil)
	for _, id := range sandboxes {
		files, _ := os.ReadFile(d.Path(id, imageNote))
		inUse[string(files)] = true
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		files := filepath.Join(dir, entry.Name())
		if info, err := entry.Info(); err == nil && info.ModTime().Before(since) && !inUse[files] {
			// It loses its name first, so that a part of it never passes for the whole.
			_ = os.Rename(files, files+".old")
			_ = tree.Remove(files + ".old") // the next new image tries again
		}
	}
}
