package hostdir

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/exacttar"
	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/runtime"
)

// A volume has a folder of its own. Its content is an image, which is there or in the pool, or else plain files.
const (
	imageFile = "disk"
	filesDir  = "files"
	// writerNote names the last sandbox that had the volume, and loopNote the last loop device that had its image.
	writerNote = "writer"
	loopNote   = "loop"
	// volumeNote, in a sandbox's folder, names its volume.
	volumeNote = "volume"
)

// volumes implements [runtime.Volumes].
type volumes struct {
	dirs *Dirs
	root string
	pool pool
}

// Volumes is [runtime.VolumeDriver.Volumes].
func (d *Dirs) Volumes() runtime.Volumes { return &d.volumes }

func (v *volumes) path(id, name string) string { return filepath.Join(v.root, id, name) }

// content is where a volume's files are. One of its fields is set.
type content struct{ image, files string }

func (v *volumes) find(id string) (content, error) {
	if !validID.MatchString(id) {
		return content{}, fmt.Errorf("%q is not a volume id", id)
	}
	if exists(v.path(id, filesDir)) {
		return content{files: v.path(id, filesDir)}, nil
	}
	if exists(v.path(id, imageFile)) {
		return content{image: v.path(id, imageFile)}, nil
	}
	pool, err := v.pool.find()
	if err != nil {
		return content{}, err
	}
	if pool == "" || !exists(pool+id) {
		return content{}, errMissing
	}
	// A power cut can take the folder and leave the image, since they are on two file systems.
	return content{image: pool + id}, os.MkdirAll(v.path(id, ""), 0o700)
}

var errMissing = fmt.Errorf("%w: it is not in the broker's data folder", runtime.ErrVolumeDamaged)

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// make makes an empty volume, which is an image if it can be.
func (v *volumes) make(ctx context.Context, id string, size int64) error {
	if !validID.MatchString(id) {
		return fmt.Errorf("%q is not a volume id", id)
	}
	if err := errors.Join(os.MkdirAll(v.root, 0o700), os.Mkdir(v.path(id, ""), 0o700)); err != nil {
		return err
	}
	if v.dirs.whyNoImages() != "" {
		return os.Mkdir(v.path(id, filesDir), 0o700)
	}
	pool, err := v.pool.findOrMake(ctx)
	if err != nil {
		return err
	}
	image := v.path(id, imageFile)
	if pool != "" {
		image = pool + id
	}
	return makeImage(ctx, image, size, true)
}

// claim notes a volume's new writer.
func (v *volumes) claim(ctx context.Context, id, sandbox string) error {
	if err := v.checkNoWriter(ctx, id); err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(v.path(id, writerNote), []byte(sandbox), 0o600),
		os.WriteFile(v.dirs.Path(sandbox, volumeNote), []byte(id), 0o600))
}

func (v *volumes) checkNoWriter(ctx context.Context, id string) error {
	writer, err := v.Writer(ctx, id)
	if writer != "" {
		return fmt.Errorf("sandbox %s still has the volume %s", writer, id)
	}
	return err
}

// Writer implements [runtime.Volumes]. A sandbox's folder is the last of it that is removed.
func (v *volumes) Writer(_ context.Context, id string) (string, error) {
	writer, err := os.ReadFile(v.path(id, writerNote))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if !validID.Match(writer) || !exists(v.dirs.Path(string(writer), "")) {
		return "", nil
	}
	return string(writer), nil
}

// List implements [runtime.Volumes].
func (v *volumes) List(context.Context) ([]string, error) {
	pool, err := v.pool.find()
	if err != nil {
		return nil, err
	}
	var ids []string
	for _, dir := range []string{v.root, pool} {
		entries, err := os.ReadDir(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, entry := range entries {
			if validID.MatchString(entry.Name()) {
				ids = append(ids, entry.Name())
			}
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}

// Usage implements [runtime.Volumes].
func (v *volumes) Usage(ctx context.Context, id string) (int64, error) {
	found, err := v.find(id)
	if err != nil {
		return 0, err
	}
	return found.usage(ctx)
}

// Clone implements [runtime.Volumes]. The kernel clones a file at one instant, so the clone of a flushed image is whole.
func (v *volumes) Clone(_ context.Context, from, to string) error {
	source, err := v.find(from)
	switch {
	case err != nil:
		return err
	case source.image == "":
		return errors.ErrUnsupported
	case !validID.MatchString(to):
		return fmt.Errorf("%q is not a volume id", to)
	}
	if err := os.Mkdir(v.path(to, ""), 0o700); err != nil {
		return err
	}
	clone := filepath.Join(filepath.Dir(source.image), to)
	if source.image == v.path(from, imageFile) {
		clone = v.path(to, imageFile)
	}
	if err := v.inside(from, flushImage); err != nil {
		return err
	}
	err = reflink(source.image, clone)
	if errors.Is(err, errors.ErrUnsupported) {
		return errors.Join(err, os.Remove(v.path(to, "")))
	}
	return err
}

// inside calls use with the folder that holds a volume's writable places.
func (v *volumes) inside(id string, use func(top string) error) error {
	found, err := v.find(id)
	if err != nil {
		return err
	}
	checked := func(top string) error {
		if err := checkWritable(top); err != nil {
			return err
		}
		return use(top)
	}
	if found.image == "" {
		return checked(found.files)
	}
	return inImage(found.image, v.path(id, loopNote), checked)
}

// Rest implements [runtime.Volumes].
func (v *volumes) Rest(ctx context.Context, id string) error {
	if err := v.checkNoWriter(ctx, id); err != nil {
		return err
	}
	return v.inside(id, func(top string) error {
		return errors.Join(clearScratch(top), tree.SyncFileSystem(top))
	})
}

// DropSnapshots implements [runtime.Volumes].
func (v *volumes) DropSnapshots(ctx context.Context, id string) error {
	if err := v.checkNoWriter(ctx, id); err != nil {
		return err
	}
	return v.inside(id, func(top string) error {
		snapshots := filepath.Join(writableIn(top, layout.Run), filepath.Base(layout.Snapshots))
		return errors.Join(clearScratch(top), tree.Remove(snapshots), tree.SyncFileSystem(top))
	})
}

// Export implements [runtime.Volumes].
func (v *volumes) Export(ctx context.Context, id string, w io.Writer) error {
	if err := v.checkNoWriter(ctx, id); err != nil {
		return err
	}
	return v.inside(id, func(top string) error {
		locate := func(place string) string { return writableIn(top, place) }
		if !exists(filepath.Join(top, changesDir)) {
			return layout.Kept(locate).Pack(w)
		}
		locateLayer := func(layer string) string { return filepath.Join(top, changesDir, layer) }
		return layout.KeptWithRoot(locate, locateLayer, exacttar.Owner{UID: Nobody, GID: Nobody}).Pack(w)
	})
}

// Remove implements [runtime.Volumes].
func (v *volumes) Remove(ctx context.Context, id string) error {
	if err := v.checkNoWriter(ctx, id); err != nil {
		return err
	}
	found, err := v.find(id)
	if err != nil && !errors.Is(err, errMissing) {
		return err
	}
	if found.image != "" {
		if err := os.Remove(found.image); err != nil {
			return err
		}
	}
	return tree.Remove(v.path(id, ""))
}
