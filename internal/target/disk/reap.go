package disk

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/runtime"
)

// settleAtOnce is how many disks one round of the reaper settles.
const settleAtOnce = 100

// Reap removes the volumes and archives on this machine that no disk has, and settles the disks that a failure has left
// unsettled.
func (k *Keeper) Reap(ctx context.Context) error {
	strays, failures := Strays(ctx, k.volumes, k.folder, k.store)
	for _, content := range strays {
		k.collect(ctx, content)
	}
	unsettled, err := k.store.UnsettledDisks(ctx, k.site, k.bucket != nil, settleAtOnce)
	for _, id := range unsettled {
		k.Settle(ctx, id)
	}
	return errors.Join(failures, err)
}

// Contents lists what the disks' records name.
type Contents interface {
	DiskContents(ctx context.Context) ([]string, error)
}

// Strays returns the volumes and archives on this machine that no record names. volumes may be nil.
func Strays(ctx context.Context, volumes runtime.Volumes, folder *Folder, records Contents) ([]store.Content, error) {
	var found []store.Content
	var unlisted error
	if volumes != nil {
		var names []string
		names, unlisted = volumes.List(ctx)
		for _, name := range names {
			found = append(found, store.Content{Volume: name})
		}
	}
	names, err := folder.list(ctx, time.Now())
	for _, name := range names {
		found = append(found, store.Content{Archive: name})
	}
	strays, unread := withoutRecorded(ctx, found, records)
	return strays, errors.Join(unlisted, err, unread)
}

func withoutRecorded(ctx context.Context, found []store.Content, records Contents) ([]store.Content, error) {
	if len(found) == 0 {
		return nil, nil
	}
	recorded, err := records.DiskContents(ctx)
	if err != nil {
		return nil, err
	}
	slices.Sort(recorded)
	return slices.DeleteFunc(found, func(content store.Content) bool {
		_, isRecorded := slices.BinarySearch(recorded, content.Volume+content.Archive) // it has only one of them
		return isRecorded
	}), nil
}

// ReapBucket is [Keeper.Reap] for the bucket. Another replica may hold an archive that it has not recorded yet, so this
// leaves those that are younger than any transfer can be.
func (k *Keeper) ReapBucket(ctx context.Context) error {
	if k.bucket == nil {
		return nil
	}
	before := time.Now().Add(-2 * transferWithin)
	names, err := k.bucket.list(ctx, before)
	if err != nil {
		return err
	}
	var found []store.Content
	for _, name := range names {
		found = append(found, store.Content{Archive: name, InBucket: true})
	}
	strays, err := withoutRecorded(ctx, found, k.store)
	for _, content := range strays {
		k.collect(ctx, content)
	}
	return errors.Join(err, k.bucket.abortUploads(ctx, before))
}
