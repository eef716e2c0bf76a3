package disk

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/remit-exec/remit/internal/domain/ids"
	"github.com/remit-exec/remit/internal/lib/keylock"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/runtime"
)

const (
	// transferWithin bounds the making or the restoring of an archive.
	transferWithin = 30 * time.Minute
	// removeWithin bounds the removal of a volume or an archive.
	removeWithin = 5 * time.Minute
	// maxTransfers is how many archives are made at once. Each takes a compressor, and for a bucket a part's buffer.
	maxTransfers = 4
)

// Store keeps the disks' records.
type Store interface {
	Disk(ctx context.Context, id string) (store.Disk, error)
	KeptDisks(ctx context.Context, f store.KeptFilter, limit int) ([]store.Disk, error)
	ExpiredDisks(ctx context.Context, by time.Time, limit int) ([]store.Disk, error)
	UnsettledDisks(ctx context.Context, site string, toBucket bool, limit int) ([]string, error)
	IsDiskContent(ctx context.Context, name string) (bool, error)
	DiskContents(ctx context.Context) ([]string, error)
	Storage(ctx context.Context, org string) ([]store.Storage, error)
	Write(ctx context.Context, change func(store.Tx) error) error
	WriteUnsynced(ctx context.Context, change func(store.Tx) error) error
}

// Audit records the disks that are deleted without being asked.
type Audit interface {
	Begin() *audit.Batch
}

// Config is what a [Keeper] works with.
type Config struct {
	Driver runtime.Driver
	Store  Store
	Audit  Audit
	Folder *Folder
	// Bucket is nil if there is none.
	Bucket *Bucket
	// Site names this replica's data folder. It is empty without replicas.
	Site   string
	Logger *slog.Logger
}

// Keeper keeps the disks that one broker reaches.
type Keeper struct {
	driver runtime.Driver
	// volumes is nil if the runtime has none.
	volumes runtime.Volumes
	store   Store
	audit   Audit
	folder  *Folder
	bucket  *Bucket
	site    string
	logger  *slog.Logger

	// locks are by the disk's id.
	locks     keylock.Locks
	transfers *semaphore.Weighted

	mu sync.Mutex
	// holds counts, by name, the reasons for which a volume or an archive must stay, whatever is recorded.
	holds map[string]int
	// inUse has, by id, the disks that a sandbox has or is about to have.
	inUse map[string]*Disk
}

// NewKeeper returns a keeper.
func NewKeeper(cfg Config) *Keeper {
	return &Keeper{
		driver:    cfg.Driver,
		volumes:   VolumesOf(cfg.Driver),
		store:     cfg.Store,
		audit:     cfg.Audit,
		folder:    cfg.Folder,
		bucket:    cfg.Bucket,
		site:      cfg.Site,
		logger:    cfg.Logger,
		transfers: semaphore.NewWeighted(maxTransfers),
		holds:     map[string]int{},
		inUse:     map[string]*Disk{},
	}
}

// VolumesOf returns a driver's volumes, or nil.
func VolumesOf(driver runtime.Driver) runtime.Volumes {
	if withVolumes, can := driver.(runtime.VolumeDriver); can {
		return withVolumes.Volumes()
	}
	return nil
}

// StaysAtSite reports whether the broker has replicas that cannot reach its disks.
func (k *Keeper) StaysAtSite() bool { return k.site != "" && k.bucket == nil }

// NewVolume returns the name for a new volume, or "" if the runtime has none. Call release once the volume has no sandbox.
// That removes the volume, unless it has become a disk's.
func (k *Keeper) NewVolume() (name string, release func(context.Context)) {
	if k.volumes == nil {
		return "", func(context.Context) {}
	}
	name = ids.New(ids.Volume)
	return name, k.hold(store.Content{Site: k.site, Volume: name})
}

// hold keeps content from being removed. release removes what is then neither held nor recorded.
func (k *Keeper) hold(content store.Content) (release func(context.Context)) {
	k.countHolds(content, 1)
	return func(ctx context.Context) {
		k.countHolds(content, -1)
		k.collect(ctx, content)
	}
}

func (k *Keeper) countHolds(content store.Content, change int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, name := range []string{content.Volume, content.Archive} {
		k.holds[name] += change
		if k.holds[name] == 0 {
			delete(k.holds, name)
		}
	}
}

// isUnwanted reports whether a volume or an archive may be removed. Content is held before it is recorded, and recorded
// before it is let go, so looking in that order misses none.
func (k *Keeper) isUnwanted(ctx context.Context, name string) (bool, error) {
	k.mu.Lock()
	held := k.holds[name] > 0
	k.mu.Unlock()
	if name == "" || held {
		return false, nil
	}
	recorded, err := k.store.IsDiskContent(ctx, name)
	return err == nil && !recorded, err
}

// Collect removes the content of disks whose records have been deleted.
func (k *Keeper) Collect(ctx context.Context, deleted []store.Disk) {
	for _, row := range deleted {
		k.collect(ctx, row.Content)
	}
}

// collect removes content unless it is held or recorded. If that fails, the reaper tries again.
func (k *Keeper) collect(ctx context.Context, content store.Content) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removeWithin)
	defer cancel()
	err := errors.Join(k.collectVolume(ctx, content.Volume), k.collectArchive(ctx, content))
	if err != nil {
		k.logger.WarnContext(ctx, "cannot remove files that no disk has yet", "error", err)
	}
}

func (k *Keeper) collectVolume(ctx context.Context, name string) error {
	if unwanted, err := k.isUnwanted(ctx, name); !unwanted || k.volumes == nil {
		return err
	}
	unlock, err := k.locks.Lock(ctx, name)
	if err != nil {
		return err
	}
	defer unlock()
	if err := k.vacate(ctx, name); err != nil {
		return err
	}
	return k.volumes.Remove(ctx, name)
}

func (k *Keeper) collectArchive(ctx context.Context, content store.Content) error {
	if unwanted, err := k.isUnwanted(ctx, content.Archive); !unwanted {
		return err
	}
	archives, err := k.archivesOf(content)
	if err != nil {
		return err
	}
	return archives.remove(ctx, content.Archive)
}

// vacate destroys the sandbox that still has a volume. That is one whose removal failed, or one that an earlier broker
// started and never recorded.
func (k *Keeper) vacate(ctx context.Context, volume string) error {
	writer, err := k.volumes.Writer(ctx, volume)
	if err != nil || writer == "" {
		return err
	}
	return k.driver.Destroy(ctx, writer)
}

// hasVolume reports whether a disk's volume is this broker's to use. A data folder that has been moved is another site,
// and still has its volumes.
func (k *Keeper) hasVolume(ctx context.Context, content store.Content) bool {
	if content.Volume == "" || k.volumes == nil {
		return false
	}
	if content.Site == k.site {
		return true
	}
	here, _ := k.volumes.List(ctx)
	return slices.Contains(here, content.Volume)
}

func (k *Keeper) isInUse(id string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.inUse[id] != nil
}

// setContent records new content, removes what only the old had, and returns the disk as it then is.
func (k *Keeper) setContent(ctx context.Context, row store.Disk, content store.Content) (store.Disk, error) {
	if err := k.store.Write(ctx, func(tx store.Tx) error { return tx.SetDiskContent(ctx, row, content) }); err != nil {
		return row, err
	}
	k.collect(ctx, row.Content)
	row.Content = content
	row.Version++
	return row, nil
}
