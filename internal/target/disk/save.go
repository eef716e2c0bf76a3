package disk

import (
	"bufio"
	"context"
	"errors"
	"io"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/state/store"
)

// Moment says why a disk is saved.
type Moment int

const (
	// Meanwhile is any save after which the sandbox goes on. Nothing is stored if no file has changed.
	Meanwhile Moment = iota
	// Last is just before the sandbox is destroyed, when nothing in it runs any more. A volume needs no save
	// then, since it outlives the sandbox, and goes to the bucket when it is settled.
	Last
)

// NeedsSaving reports whether losing the sandbox, or this machine, would lose what has been written since the last save.
func (d *Disk) NeedsSaving() bool { return d.current().Volume == "" || d.keeper.bucket != nil }

// Save brings the disk's archive up to date from its sandbox.
func (d *Disk) Save(ctx context.Context, from Runner, moment Moment) error {
	return explain(ctx, d.save(ctx, from, moment))
}

func (d *Disk) save(ctx context.Context, from Runner, moment Moment) error {
	k := d.keeper
	ctx, cancel := context.WithTimeout(ctx, transferWithin)
	defer cancel()
	unlock, err := k.locks.Lock(ctx, d.id)
	if err != nil {
		return err
	}
	defer unlock()
	row, err := k.store.Disk(ctx, d.id)
	if errors.Is(err, store.ErrNotFound) || !k.isInUse(d.id) {
		return nil // its session has ended or stopped meanwhile
	}
	if err != nil {
		return err
	}
	// A write through a memory map may leave a file's times as they were, so the last save does not go by those.
	unless := ""
	if moment == Meanwhile {
		unless = d.fingerprint
	}
	saved, err := d.receive(ctx, from, unless)
	if errors.Is(err, errUnchanged) {
		return nil
	}
	if err != nil {
		return err
	}
	defer saved.release(ctx)

	content := saved.Content
	content.Settled = moment == Last
	content.Limit = row.Limit
	if row.Volume != "" {
		content.Site = row.Site
		content.Volume = row.Volume
		content.Bytes = row.Bytes
	}
	row, err = k.setContent(ctx, row, content)
	if err != nil {
		return err
	}
	d.remember(row)
	d.fingerprint = saved.fingerprint
	return nil
}

var errUnchanged = errors.New("no file has changed")

// received is an archive that a runner has sent.
type received struct {
	held
	fingerprint string
}

// receive stores the archive of a sandbox's files. It returns errUnchanged if they still have the fingerprint unless.
func (d *Disk) receive(ctx context.Context, from Runner, unless string) (received, error) {
	k := d.keeper
	if err := k.transfers.Acquire(ctx, 1); err != nil {
		return received{}, err
	}
	defer k.transfers.Release(1)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c, err := from.start(ctx, &devicelink.SaveDisk{Unless: unless, Skip: d.terms.Mounts})
	if err != nil {
		return received{}, err
	}
	body := c.Body()
	files := bufio.NewReader(body)
	switch _, err := files.Peek(1); {
	case errors.Is(err, io.EOF) && unless != "":
		return received{}, errUnchanged
	case errors.Is(err, io.EOF):
		return received{}, &devicelink.Error{Kind: devicelink.KindFailed, Message: "the runner sent nothing"}
	case err != nil:
		return received{}, err
	}
	archive, err := k.writeArchive(ctx, k.archivesForNew(), &bounded{r: files, limit: d.terms.Limit})
	if err != nil {
		return received{}, err
	}
	return received{archive, plain.Cut(body.End().Fingerprint, 128)}, nil
}

// bounded reads an archive from a runner, which is not trusted to keep to its disk's limit.
type bounded struct {
	r           io.Reader
	limit, read int64
}

func (b *bounded) Read(p []byte) (int, error) {
	n, err := b.r.Read(p)
	b.read += int64(n)
	if forHeaders := b.limit/4 + 16<<20; b.read > b.limit+forHeaders {
		problem := fault.New(client.CodeDiskFull, "the files cannot be saved, as they take more than the limit of %s",
			client.Size(b.limit))
		return 0, fault.WithHint(problem, "They are still in the sandbox. Remove some.")
	}
	return n, err
}
