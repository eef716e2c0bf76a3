package disk

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
)

// The disk of a session that has ended is deleted when its time is up, or sooner if its room is needed. No other disk is
// ever deleted unasked.

const (
	deleteAtOnce = 100
	// measureWithin bounds the measuring of an org's volumes, which may have to count their files.
	measureWithin = 5 * time.Second
)

// Expire deletes the disks that have been kept long enough.
func (k *Keeper) Expire(ctx context.Context, now time.Time) error {
	expired, err := k.store.ExpiredDisks(ctx, now, deleteAtOnce)
	for _, row := range expired {
		err = errors.Join(err, k.delete(ctx, row, "disk.expired", "it has been kept for as long as its profile says"))
	}
	return err
}

// MakeRoom deletes kept disks on this machine, oldest first, until they have given so many bytes or none is left.
func (k *Keeper) MakeRoom(ctx context.Context, bytes int64) error {
	return k.evict(ctx, store.KeptFilter{Local: true, Site: k.site}, bytes, "", "the broker's disk is nearly full")
}

// evict deletes a session's disks together, so that none is half kept. It spares those of one session.
func (k *Keeper) evict(ctx context.Context, which store.KeptFilter, bytes int64, spared, why string) error {
	kept, err := k.store.KeptDisks(ctx, which, deleteAtOnce)
	begun := ""
	for _, row := range kept {
		if (bytes <= 0 && row.SessionID != begun) || err != nil {
			break
		}
		if row.SessionID != spared && !k.isInUse(row.ID) {
			err = k.delete(ctx, row, "disk.evicted", why)
			bytes -= row.Bytes
			begun = row.SessionID
		}
	}
	return err
}

// deleteDetails is what the audit log holds of a disk that was deleted unasked.
type deleteDetails struct {
	DiskID string      `json:"diskId"`
	Side   client.Side `json:"side"`
	Bytes  int64       `json:"bytes"`
}

func (k *Keeper) delete(ctx context.Context, row store.Disk, kind, why string) error {
	b := k.audit.Begin()
	defer b.Close(ctx)
	audit.Add(b, audit.Entry{
		Kind:      kind,
		Principal: audit.Broker,
		Scope:     row.Scope,
		SessionID: row.SessionID,
		Summary:   fmt.Sprintf("the %s side's disk was deleted, as %s", row.Side, why),
	}, deleteDetails{row.ID, row.Side, row.Bytes})
	var deleted []store.Disk
	err := b.Commit(ctx, func(tx store.Tx) (err error) {
		deleted, err = tx.DeleteDisk(ctx, row)
		if err == nil && len(deleted) == 0 {
			return store.ErrNotFound
		}
		return err
	})
	if errors.Is(err, store.ErrNotFound) { // somebody else was first
		return nil
	}
	k.Collect(ctx, deleted)
	return err
}

// Demand is room that an org asks for.
type Demand struct {
	Org string
	// Quota is the org's, or 0 if it has none.
	Quota int64
	// Copies are about to be recorded. With none, the demand is for an empty disk.
	Copies []*Copy
	// Freed is the size of what they replace.
	Freed int64
}

// Admit returns why an org's quota has no room for a demand, or nil. Kept disks do not count: see [Keeper.EvictFor].
func (k *Keeper) Admit(ctx context.Context, demand Demand) error {
	if demand.Quota == 0 {
		return nil
	}
	if err := k.Measure(ctx, demand.Org); err != nil {
		return err
	}
	storage, err := k.store.Storage(ctx, demand.Org)
	if err != nil {
		return err
	}
	needed, _ := sumOf(storage)
	needed -= demand.Freed
	for _, c := range demand.Copies {
		needed += c.Row.Bytes
	}
	if needed >= demand.Quota {
		return overQuota(demand.Org, needed, demand.Quota)
	}
	return nil
}

// EvictFor deletes the kept disks whose room a demand has taken. Call it once the demand is recorded, so that a request
// that fails deletes nothing. If it fails itself, the org's next demand tries again.
func (k *Keeper) EvictFor(ctx context.Context, demand Demand) {
	if demand.Quota == 0 {
		return
	}
	source := ""
	for _, c := range demand.Copies {
		source = c.source.SessionID
	}
	storage, err := k.store.Storage(ctx, demand.Org)
	if err == nil {
		needed, kept := sumOf(storage)
		err = k.evict(ctx, store.KeptFilter{Org: demand.Org}, needed+kept-demand.Quota, source, "its org is at its quota")
	}
	if err != nil {
		k.logger.WarnContext(ctx, "cannot bring an org's disks within its quota yet", "org", demand.Org, "error", err)
	}
}

// sumOf returns the bytes that must stay, and those of kept disks.
func sumOf(storage []store.Storage) (needed, kept int64) {
	for _, part := range storage {
		if part.Kind == store.DiskKept {
			kept += part.Bytes
		} else {
			needed += part.Bytes
		}
	}
	return needed, kept
}

func overQuota(org string, needed, quota int64) error {
	problem := fault.New(client.CodeQuotaExceeded, "%s would have %d MiB of disks and templates, and a quota of %s",
		org, needed>>20, client.Size(quota))
	return fault.WithHint(problem, "End a session or delete a template, or ask the service administrator to raise the quota.")
}

// Measure records what the volumes that are in use here take: those of one org, or with "" of all. One that cannot be
// measured in time keeps its last figure.
func (k *Keeper) Measure(ctx context.Context, org string) error {
	k.mu.Lock()
	inUse := slices.Collect(maps.Values(k.inUse))
	k.mu.Unlock()
	measured := map[string]int64{}
	measuring, cancel := context.WithTimeout(ctx, measureWithin)
	defer cancel()
	for _, d := range inUse {
		row := d.current()
		if row.Volume == "" || k.volumes == nil || (org != "" && row.Scope.Org() != org) {
			continue
		}
		if bytes, err := k.volumes.Usage(measuring, row.Volume); err == nil {
			measured[row.ID] = bytes
		}
	}
	if len(measured) == 0 {
		return nil
	}
	return k.store.WriteUnsynced(ctx, func(tx store.Tx) (err error) {
		for id, bytes := range measured {
			err = errors.Join(err, tx.SetDiskBytes(ctx, id, bytes))
		}
		return err
	})
}
