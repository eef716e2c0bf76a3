package disk

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/ids"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/state/store"
)

// Folder keeps archives on the broker's own disk.
type Folder struct {
	// Path is made with the first archive.
	Path string
	// Free returns how many bytes of that disk are free.
	Free func() (int64, error)
}

var errFolderFull = fault.New(client.CodeStorageFull, "the files cannot be saved, as the broker's disk has no room for them")

func (*Folder) newContent() store.Content { return store.Content{Archive: ids.New(ids.Archive)} }

func (f *Folder) put(ctx context.Context, name string, r io.Reader) (int64, error) {
	size, err := f.write(ctx, name, r)
	switch {
	case errors.Is(err, syscall.ENOSPC):
		return 0, errFolderFull
	case err != nil && !errors.Is(err, errFolderFull):
		return 0, fault.New(client.CodeDiskUnavailable, "the files cannot be saved: %v", err)
	}
	return size, err
}

func (f *Folder) write(ctx context.Context, name string, r io.Reader) (size int64, _ error) {
	if err := os.MkdirAll(f.Path, 0o700); err != nil {
		return 0, err
	}
	file, err := os.OpenFile(filepath.Join(f.Path, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	const step = 8 << 20
	for ctx.Err() == nil {
		if free, err := f.Free(); err == nil && free < layout.FreeForWriters {
			return 0, errFolderFull
		}
		copied, err := io.CopyN(file, r, step)
		size += copied
		if errors.Is(err, io.EOF) {
			return size, errors.Join(file.Sync(), syncFolder(f.Path))
		}
		if err != nil {
			return 0, err
		}
	}
	return 0, ctx.Err()
}

func syncFolder(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

func (f *Folder) get(_ context.Context, name string) (io.ReadCloser, error) {
	file, err := os.Open(filepath.Join(f.Path, name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, damaged(errors.New("their archive is not in the broker's data folder"))
	}
	if err != nil {
		return nil, unavailable("%v", err)
	}
	return file, nil
}

func (f *Folder) remove(_ context.Context, name string) error {
	if err := os.Remove(filepath.Join(f.Path, name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// list returns them all, since whoever is writing one here holds it.
func (f *Folder) list(context.Context, time.Time) (names []string, _ error) {
	entries, err := os.ReadDir(f.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if ids.PrefixOf(entry.Name()) == ids.Archive {
			names = append(names, entry.Name())
		}
	}
	return names, err
}
