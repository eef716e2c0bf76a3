package disk

import (
	"context"
	"errors"

	"github.com/remit-exec/remit/internal/state/store"
)

// Settle brings a disk that no sandbox has to rest: its volume is flushed and measured, and if there is a bucket the
// disk moves there. If that fails, the disk stays usable as it is, and [Keeper.Reap] tries again.
func (k *Keeper) Settle(ctx context.Context, id string) {
	err := k.settle(ctx, id)
	if err != nil && ctx.Err() == nil && !errors.Is(err, store.ErrNotFound) && !errors.Is(err, store.ErrChanged) {
		k.logger.WarnContext(ctx, "cannot settle a disk yet", "disk", id, "error", err)
	}
}

func (k *Keeper) settle(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, transferWithin)
	defer cancel()
	unlock, err := k.locks.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	row, err := k.store.Disk(ctx, id)
	if err != nil || k.isInUse(id) {
		return err
	}
	release := k.hold(row.Content)
	defer release(ctx)
	hasVolume := k.hasVolume(ctx, row.Content)
	if hasVolume && !row.Settled {
		row, err = k.restVolume(ctx, row)
		if err != nil {
			return err
		}
	}

	var moved held
	switch {
	case k.bucket == nil:
		return nil
	case hasVolume:
		moved, err = k.archiveVolume(ctx, row.Volume)
	case row.Volume == "" && row.Archive != "" && !row.InBucket:
		moved, err = k.uploadArchive(ctx, row.Content)
	default:
		return nil
	}
	if err != nil {
		return err
	}
	defer moved.release(ctx)
	_, err = k.setContent(ctx, row, moved.Content)
	return err
}

func (k *Keeper) restVolume(ctx context.Context, row store.Disk) (_ store.Disk, err error) {
	if err := k.vacate(ctx, row.Volume); err != nil {
		return row, err
	}
	if err := k.volumes.Rest(ctx, row.Volume); err != nil {
		return row, err
	}
	content := row.Content
	content.Settled = true
	content.Bytes, err = k.volumes.Usage(ctx, row.Volume)
	if err != nil {
		return row, err
	}
	return k.setContent(ctx, row, content)
}

// uploadArchive is for an archive from before the broker had a bucket.
func (k *Keeper) uploadArchive(ctx context.Context, content store.Content) (held, error) {
	compressed, err := k.folder.get(ctx, content.Archive)
	if err != nil {
		return held{}, err
	}
	defer compressed.Close()
	moved, err := k.putArchive(ctx, k.bucket, compressed)
	moved.SavedAt = content.SavedAt
	moved.Settled = content.Settled
	return moved, err
}
