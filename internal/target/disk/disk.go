package disk

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/lib/duplex"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/runtime"
)

// Disk is the disk of one side of a session, for one run of that session.
type Disk struct {
	keeper *Keeper
	id     string
	terms  Terms

	mu sync.Mutex
	// row is the record as it was last read or written.
	row store.Disk
	// release is set from Begin or Adopt until Release.
	release func(context.Context)
	// adopted says that an earlier broker started the sandbox.
	adopted bool
	// fingerprint is the runner's, of the archive that it last sent.
	fingerprint string
}

// Terms say how a disk is used in one run.
type Terms struct {
	// Limit is the profile's, in bytes.
	Limit int64
	// Mounts holds the paths at which the sandbox has something else than its disk.
	Mounts []string
	// Own says that the session is waking, so that a file that is not restored would be lost. A new session's files are
	// a copy, whose source still has them.
	Own bool
}

// TermsOf returns the terms of a copy that is used in a sandbox.
func TermsOf(spec runtime.Spec) Terms {
	terms := Terms{Limit: spec.Limits.DiskBytes}
	for _, mount := range spec.Mounts {
		terms.Mounts = append(terms.Mounts, mount.Target)
	}
	return terms
}

// Runner is how a disk's sandbox is reached.
type Runner struct {
	Link   *devicelink.Link
	Caller devicelink.Caller
}

// start starts a call whose channel is closed when ctx ends, so the caller must end ctx.
func (r Runner) start(ctx context.Context, call devicelink.Call) (*devicelink.Channel, error) {
	c, err := r.Link.Start(r.Caller, call)
	if err == nil {
		context.AfterFunc(ctx, func() { _ = c.Close() })
	}
	return c, err
}

// Open returns the disk of a record, which need not be stored yet.
func (k *Keeper) Open(row store.Disk, terms Terms) *Disk {
	return &Disk{keeper: k, id: row.ID, row: row, terms: terms}
}

func (d *Disk) current() store.Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.row
}

func (d *Disk) remember(row store.Disk) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.row = row
}

// Stored reports whether the disk has a record. A new one gets that with its first sandbox.
func (d *Disk) Stored() bool { return d.current().Version > 0 }

// HasVolume reports whether the disk may have a volume to start on. If not, any blank sandbox will do.
func (d *Disk) HasVolume() bool { return d.current().Volume != "" }

// Adopt says that a sandbox of an earlier broker has the disk.
func (d *Disk) Adopt() {
	d.use()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.adopted = true
}

func (d *Disk) use() {
	release := d.keeper.hold(store.Content{Volume: d.current().Volume})
	d.mu.Lock()
	d.release = release
	d.mu.Unlock()
	d.keeper.mu.Lock()
	defer d.keeper.mu.Unlock()
	d.keeper.inUse[d.id] = d
}

// Begin returns the volume for a sandbox to start on. If it returns "", the sandbox starts blank, and
// [Disk.Restore] fills it. Call [Disk.Release] afterwards, even if Begin fails.
func (d *Disk) Begin(ctx context.Context) (volume string, _ error) {
	k := d.keeper
	if !d.Stored() {
		d.use()
		return "", nil
	}
	unlock, err := k.locks.Lock(ctx, d.id)
	if err != nil {
		return "", err
	}
	defer unlock()
	var row store.Disk
	err = store.Persist(ctx, func() (err error) {
		row, err = k.store.Disk(ctx, d.id)
		return err
	})
	if errors.Is(err, store.ErrNotFound) {
		return "", fault.New(client.CodeDiskNotKept, "the session's files have been deleted")
	}
	if err != nil {
		return "", err
	}
	d.remember(row)
	d.use()
	switch {
	case row.Volume == "":
		return "", nil
	case !k.hasVolume(ctx, row.Content):
		return "", errElsewhere
	case row.Limit != d.terms.Limit: // a volume has the size that it was made with
		return "", k.vacate(ctx, row.Volume)
	}
	return row.Volume, k.vacate(ctx, row.Volume)
}

// Restore gives the disk's files to a sandbox that started blank, on the given volume or on none.
func (d *Disk) Restore(ctx context.Context, to Runner, volume string) error {
	row := d.current()
	if row.Volume == "" && row.Archive == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, transferWithin)
	defer cancel()
	files, err := d.keeper.read(ctx, row.Content)
	if err != nil {
		return err
	}
	defer files.Close()
	c, err := to.start(ctx, &devicelink.RestoreDisk{Skip: d.terms.Mounts, Sync: volume != ""})
	if err != nil {
		return err
	}
	end, err := c.Upload(files)
	if err != nil {
		return d.explainRestore(err)
	}
	if end.Skipped > 0 && d.terms.Own {
		problem := unavailable("%d of them would be lost, as the profile now mounts something over them, "+
			"or no longer has the root that changed the image", end.Skipped)
		problem.Retryable = false
		return fault.WithHint(problem, "Change the profile back, or open a new session from this one.")
	}
	return nil
}

func (d *Disk) explainRestore(err error) error {
	failure, isRunners := errors.AsType[*devicelink.Error](err)
	switch {
	case isRunners && failure.Kind == devicelink.KindDamaged:
		return damaged(failure)
	case isRunners && failure.Kind == devicelink.KindNoSpace:
		problem := fault.New(client.CodeDiskFull, "the files do not fit into a disk of %s", client.Size(d.terms.Limit))
		return fault.WithHint(problem, "Nothing is lost. Raise limits.disk in the profile.")
	case isRunners:
		return errors.New("restoring its files: " + plain.Cut(failure.Message, 1000))
	}
	return err
}

// read returns a disk's files as a runner takes them.
func (k *Keeper) read(ctx context.Context, content store.Content) (io.ReadCloser, error) {
	if content.Volume == "" {
		return k.openArchive(ctx, content)
	}
	return k.export(ctx, content.Volume), nil
}

// export reads a volume that has no writer. Closing the reader waits until the volume has been let go.
func (k *Keeper) export(ctx context.Context, volume string) io.ReadCloser {
	return duplex.Piped(func(w io.Writer) error { return k.volumes.Export(ctx, volume, w) })
}

// Attach records that a sandbox has the disk, on the given volume or on none. alongside is part of the same commit.
func (d *Disk) Attach(ctx context.Context, volume string, alongside func(store.Tx) error) error {
	k := d.keeper
	row := d.current()
	content := row.Content
	content.Settled = false
	content.Volume = volume
	content.Limit = d.terms.Limit
	if volume != "" {
		content.Site = k.site
		if !content.InBucket { // here it would be of no use beside the volume
			content.Archive = ""
		}
	}
	attached := row
	attached.Content = content
	attached.Version++
	err := k.store.Write(ctx, func(tx store.Tx) error {
		if err := alongside(tx); err != nil {
			return err
		}
		if row.Version == 0 {
			return tx.InsertDisk(ctx, attached)
		}
		return tx.SetDiskContent(ctx, row, content)
	})
	if err != nil {
		return err
	}
	d.remember(attached)
	k.collect(ctx, row.Content)
	return nil
}

// Release says that the disk's sandbox is gone, and settles the disk. If that fails, [Keeper.Reap] tries again.
func (d *Disk) Release(ctx context.Context) {
	k := d.keeper
	d.mu.Lock()
	release := d.release
	d.release = nil
	adopted := d.adopted
	d.mu.Unlock()
	if release == nil {
		return
	}
	defer release(ctx)
	k.mu.Lock()
	delete(k.inUse, d.id)
	k.mu.Unlock()
	if adopted {
		k.giveUpLostVolume(ctx, d.current())
	}
	k.Settle(ctx, d.id)
}

// giveUpLostVolume is for the disk of a sandbox that ran at another site, where no replica has come back for it. If the
// bucket has an archive, that is the disk from now on.
func (k *Keeper) giveUpLostVolume(ctx context.Context, row store.Disk) {
	if row.Volume == "" || !row.InBucket || k.hasVolume(ctx, row.Content) {
		return
	}
	content := row.Content
	content.Site = ""
	content.Volume = ""
	if _, err := k.setContent(ctx, row, content); err != nil && !errors.Is(err, store.ErrChanged) {
		k.logger.WarnContext(ctx, "cannot fall back to a disk's archive", "session", row.SessionID, "error", err)
	}
}
