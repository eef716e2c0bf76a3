package disk

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/lib/duplex"
	"github.com/remit-exec/remit/internal/state/store"
)

// window is how far back the compressor looks, and so about what memory it and the decompressor take.
const window = 4 << 20

// archives is a place for archives: the [Folder] or the [Bucket]. Its errors are problems, unless they are a reader's.
type archives interface {
	// newContent returns the record of an archive that is yet to be put.
	newContent() store.Content
	// put returns the archive's size once it would survive a power cut.
	put(ctx context.Context, name string, r io.Reader) (int64, error)
	get(ctx context.Context, name string) (io.ReadCloser, error)
	// remove is no error if the archive does not exist.
	remove(ctx context.Context, name string) error
	// list returns the names of this installation's archives that were begun before a time.
	list(ctx context.Context, before time.Time) ([]string, error)
}

func (k *Keeper) archivesForNew() archives {
	if k.bucket != nil {
		return k.bucket
	}
	return k.folder
}

func (k *Keeper) archivesOf(content store.Content) (archives, error) {
	switch {
	case !content.InBucket:
		return k.folder, nil
	case k.bucket == nil:
		return nil, unavailable("they are in a bucket, and this broker has none in its settings")
	}
	return k.bucket, nil
}

// held is content that no record has yet. Call release once one has, or never will.
type held struct {
	store.Content
	release func(context.Context)
}

// writeArchive compresses files into a new archive.
func (k *Keeper) writeArchive(ctx context.Context, into archives, files io.Reader) (held, error) {
	compressed := duplex.Piped(func(w io.Writer) error {
		encoder, err := zstd.NewWriter(w,
			zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(window), zstd.WithEncoderConcurrency(1))
		if err != nil {
			return err
		}
		if _, err := io.Copy(encoder, files); err != nil {
			return err
		}
		return encoder.Close()
	})
	defer compressed.Close()
	return k.putArchive(ctx, into, compressed)
}

func (k *Keeper) putArchive(ctx context.Context, into archives, compressed io.Reader) (_ held, err error) {
	archive := held{Content: into.newContent()}
	if !archive.InBucket {
		archive.Site = k.site
	}
	archive.SavedAt = store.Now()
	archive.Settled = true
	archive.release = k.hold(archive.Content)
	source := &watchedReader{r: compressed}
	archive.Bytes, err = into.put(ctx, archive.Archive, source)
	if err == nil {
		return archive, nil
	}
	archive.release(ctx)
	if source.err != nil {
		return held{}, source.err
	}
	return held{}, err
}

// openArchive returns an archive's files. The decompressor checks them against their checksum.
func (k *Keeper) openArchive(ctx context.Context, content store.Content) (io.ReadCloser, error) {
	from, err := k.archivesOf(content)
	if err != nil {
		return nil, err
	}
	compressed, err := from.get(ctx, content.Archive)
	if client.CodeOf(err) == client.CodeDiskDamaged && !content.InBucket && content.Site != k.site {
		return nil, errElsewhere
	}
	if err != nil {
		return nil, err
	}
	return duplex.Piped(func(w io.Writer) error {
		defer compressed.Close()
		source := &watchedReader{r: compressed}
		decoder, err := zstd.NewReader(source, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(window))
		if err != nil {
			return err
		}
		defer decoder.Close()
		_, err = decoder.WriteTo(w)
		switch {
		case source.err != nil:
			return unavailable("%v", source.err)
		case err != nil:
			return damaged(err)
		}
		return nil
	}), nil
}

// watchedReader remembers why a reader failed, which tells that from a failure of whoever reads it.
type watchedReader struct {
	r   io.Reader
	err error
}

func (w *watchedReader) Read(p []byte) (int, error) {
	n, err := w.r.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		w.err = err
	}
	return n, err
}
