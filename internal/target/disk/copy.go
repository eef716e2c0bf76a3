package disk

import (
	"context"
	"errors"
	"io"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/ids"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/duplex"
	"github.com/remit-exec/remit/internal/lib/exacttar"
	"github.com/remit-exec/remit/internal/state/store"
)

// Copy is a disk that has been copied from another, and is not recorded yet.
type Copy struct {
	// Row has its id and its content. The caller says whose it is.
	Row store.Disk

	keeper *Keeper
	source store.Disk
	// sharesArchive says that its archive is the source's own.
	sharesArchive bool
	release       func(context.Context)
}

func (k *Keeper) newCopy(source store.Disk, content held) *Copy {
	row := store.Disk{ID: ids.New(ids.Disk), CreatedAt: store.Now(), Version: 1, Content: content.Content}
	return &Copy{Row: row, keeper: k, source: source, release: content.release}
}

// Close must be called once the copy has been recorded, or never will be. Then its content is removed.
func (c *Copy) Close(ctx context.Context) { c.release(ctx) }

// DropSnapshots takes undo's snapshots out of the copy.
func (c *Copy) DropSnapshots(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, transferWithin)
	defer cancel()
	if c.Row.Volume == "" {
		return explain(ctx, c.rewriteWithoutSnapshots(ctx))
	}
	err := c.keeper.volumes.DropSnapshots(ctx, c.Row.Volume)
	if err == nil {
		c.Row.Bytes, err = c.keeper.volumes.Usage(ctx, c.Row.Volume)
	}
	return explain(ctx, err)
}

func (c *Copy) rewriteWithoutSnapshots(ctx context.Context) error {
	k := c.keeper
	if err := k.transfers.Acquire(ctx, 1); err != nil {
		return err
	}
	defer k.transfers.Release(1)
	whole, err := k.openArchive(ctx, c.Row.Content)
	if err != nil {
		return err
	}
	defer whole.Close()
	rest := duplex.Piped(func(w io.Writer) error { return exacttar.CopyWithout(w, whole, layout.Snapshots[1:]) })
	defer rest.Close()
	archive, err := k.writeArchive(ctx, k.archivesForNew(), rest)
	if err != nil {
		return err
	}
	archive.SavedAt = c.Row.SavedAt
	archive.Settled = c.Row.Settled
	c.release(ctx)
	c.Row.Content = archive.Content
	c.release = archive.release
	c.sharesArchive = false
	return nil
}

var errSourceGone = fault.New(client.CodeDiskNotKept, "the files were deleted while they were being copied")

// Insert records the copy, if its source still exists and the org's quota, unless that is 0, has room.
func (c *Copy) Insert(ctx context.Context, tx store.Tx, quota int64) error {
	org := c.Row.Scope.Org()
	if err := tx.ExcludeDisks(ctx, org); err != nil {
		return err
	}
	source, err := tx.Disk(ctx, c.source.ID)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return errSourceGone
	case err != nil:
		return err
	case c.sharesArchive && source.Archive != c.Row.Archive:
		return fault.New(client.CodeUnavailable, "the files changed while they were being copied")
	}
	if quota > 0 {
		storage, err := tx.Storage(ctx, org)
		if err != nil {
			return err
		}
		if needed, _ := sumOf(storage); needed+c.Row.Bytes > quota {
			return overQuota(org, needed+c.Row.Bytes, quota)
		}
	}
	return tx.InsertDisk(ctx, c.Row)
}

// CopyLive copies a disk whose sandbox is running. Its processes are kept still meanwhile, so the copy shows one moment.
func (d *Disk) CopyLive(ctx context.Context, from Runner) (*Copy, error) {
	ctx, cancel := context.WithTimeout(ctx, transferWithin)
	defer cancel()
	content, err := d.cloneLive(ctx, from)
	if errors.Is(err, errors.ErrUnsupported) {
		var archive received
		archive, err = d.receive(ctx, from, "")
		content = archive.held
	}
	if err != nil {
		return nil, explain(ctx, err)
	}
	return d.keeper.newCopy(d.current(), content), nil
}

func (d *Disk) cloneLive(ctx context.Context, from Runner) (held, error) {
	if !d.HasVolume() {
		return held{}, errors.ErrUnsupported
	}
	unlock, err := d.keeper.locks.Lock(ctx, d.id)
	if err != nil {
		return held{}, err
	}
	defer unlock()
	holding, endHold := context.WithCancel(ctx)
	defer endHold()
	c, err := from.start(holding, devicelink.Hold{})
	if err == nil {
		_, err = c.Answer()
	}
	if err != nil {
		return held{}, err
	}
	clone, err := d.keeper.clone(ctx, d.current().Content)
	if err != nil {
		return held{}, err
	}
	select {
	case <-c.Done(): // the processes may have gone on
		clone.release(ctx)
		return held{}, devicelink.ErrBroken
	default:
		return clone, nil
	}
}

// clone returns [errors.ErrUnsupported] if the runtime has no fast way.
func (k *Keeper) clone(ctx context.Context, source store.Content) (held, error) {
	name, release := k.NewVolume()
	clone := held{Content: store.Content{Site: k.site, Volume: name, Limit: source.Limit}, release: release}
	err := k.volumes.Clone(ctx, source.Volume, name)
	if err == nil {
		clone.Bytes, err = k.volumes.Usage(ctx, name)
	}
	if err != nil {
		release(ctx)
		return held{}, err
	}
	return clone, nil
}

// CopyAtRest copies a disk that no sandbox has. Otherwise it returns [ErrInUse].
func (k *Keeper) CopyAtRest(ctx context.Context, id string) (*Copy, error) {
	ctx, cancel := context.WithTimeout(ctx, transferWithin)
	defer cancel()
	unlock, err := k.locks.Lock(ctx, id)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if k.isInUse(id) {
		return nil, ErrInUse
	}
	source, err := k.store.Disk(ctx, id)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return nil, errSourceGone
	case err != nil:
		return nil, err
	case source.Volume == "" && source.Archive == "":
		return nil, fault.New(client.CodeDiskNotKept, "the session's sandbox was lost before its files were first saved")
	case source.Volume == "":
		shared := k.newCopy(source, held{source.Content, k.hold(source.Content)})
		shared.sharesArchive = true
		return shared, nil
	case !k.hasVolume(ctx, source.Content):
		return nil, errElsewhere
	}
	if err := k.vacate(ctx, source.Volume); err != nil {
		return nil, err
	}
	release := k.hold(source.Content)
	defer release(ctx)
	content, err := k.clone(ctx, source.Content)
	if errors.Is(err, errors.ErrUnsupported) {
		content, err = k.archiveVolume(ctx, source.Volume)
	}
	if err != nil {
		return nil, explain(ctx, err)
	}
	return k.newCopy(source, content), nil
}

// archiveVolume makes an archive of a volume that has no writer.
func (k *Keeper) archiveVolume(ctx context.Context, volume string) (held, error) {
	if err := k.transfers.Acquire(ctx, 1); err != nil {
		return held{}, err
	}
	defer k.transfers.Release(1)
	files := k.export(ctx, volume)
	defer files.Close()
	return k.writeArchive(ctx, k.archivesForNew(), files)
}

// CopyAtRest is [Keeper.CopyAtRest] for a side whose sandbox has not been started in this run.
func (d *Disk) CopyAtRest(ctx context.Context) (*Copy, error) { return d.keeper.CopyAtRest(ctx, d.id) }
