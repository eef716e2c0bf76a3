// Package diffs turns what a runner says of its snapshots into what the API shows.
package diffs

import (
	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/lib/plain"
)

// maxID bounds the ids that a runner gives.
const maxID = 64

// FromSnapshots returns a runner's changes as a diff.
func FromSnapshots(found *devicelink.Changes) *client.Diff {
	diff := &client.Diff{
		ID:       plain.Cut(found.ID, maxID),
		Roots:    found.Roots,
		Changes:  []client.FileChange{},
		Omitted:  found.Omitted,
		Version:  plain.Cut(found.Version, maxID),
		Restored: found.Restored,
	}
	for _, c := range found.Changes {
		change := client.FileChange{Path: c.Path, Kind: client.FileModified, OldMode: c.OldMode, NewMode: c.NewMode, Patch: c.Patch, Note: c.Note}
		if c.OldMode == "" {
			change.Kind = client.FileAdded
		} else if c.NewMode == "" {
			change.Kind = client.FileDeleted
		}
		diff.Changes = append(diff.Changes, change)
	}
	for _, gap := range found.NotCovered {
		diff.NotCovered = append(diff.NotCovered, client.Omission(gap))
	}
	return diff
}
