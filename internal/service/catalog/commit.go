package catalog

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/change"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
)

type changeDetails struct {
	client.Ref
	Resource json.RawMessage `json:"resource,omitempty"`
}

// commit stores what the after view has changed.
func (c *Catalog) commit(
	ctx context.Context, b *audit.Batch, p guard.Principal, refs []client.Ref, after *view, dryRun bool,
) (*client.Changes, error) {
	before := c.view(ctx)
	changes := &client.Changes{}
	for _, ref := range refs {
		edit := client.Change{Ref: ref, Result: client.ResourceDeleted}
		details := changeDetails{Ref: ref}
		old := before.row(ref)
		row := after.changed[ref]
		if row != nil {
			edit.Result = client.ResourceUpdated
			details.Resource = json.RawMessage(shown(*row))
			if old == nil {
				edit.Result = client.ResourceCreated
			} else if old.Body == row.Body {
				edit.Result = client.ResourceUnchanged
				row.ByAdministrator = old.ByAdministrator
			}
		}
		changes.Changes = append(changes.Changes, edit)
		if edit.Result != client.ResourceUnchanged && !dryRun {
			audit.Add(b, audit.Entry{
				Kind:      "resource." + string(edit.Result),
				Principal: p.String(),
				Scope:     ownerOf(ref),
				Summary:   label(ref),
			}, details)
		}
	}
	if err := errors.Join(before.err, after.err); err != nil {
		return nil, err
	}
	if dryRun {
		return changes, b.Commit(ctx, nil)
	}
	err := c.storeAndPublish(ctx, b, consequencesOf(changes.Changes), func(tx store.Tx) error {
		for _, ref := range refs {
			if err := writeResource(ctx, tx, ref, after.changed[ref]); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return changes, nil
}

// consequencesOf returns what must be decided again after some edits, here and on any other replica.
func consequencesOf(edits []client.Change) []change.Change {
	var changes, removals []change.Change
	noted := map[change.Change]bool{}
	note := func(c change.Change) {
		if !noted[c] {
			noted[c] = true
			changes = append(changes, c)
		}
	}
	for _, edit := range edits {
		if edit.Result == client.ResourceUnchanged {
			continue
		}
		org := scope.Scope(ownerOf(edit.Ref).Org())
		switch edit.Kind {
		case client.KindOrg:
			note(change.Quotas{Org: string(org)})
			note(change.Reach{Org: org})
		case client.KindConnector:
			note(change.Reach{Org: org})
		case client.KindScope:
			note(change.Reach{Org: org})
			note(change.Devices{Org: org})
		case client.KindDevice, client.KindProfile:
			note(change.Devices{Org: org})
		case client.KindMember:
			note(change.Access{}) // its role may have changed
		case client.KindSettings:
		}
		if owned := ownedBy(edit.Ref); owned != "" && edit.Result == client.ResourceDeleted {
			note(change.Access{}) // its tokens went with it
			removals = append(removals, change.ScopeRemoved{Scope: owned})
		}
	}
	return append(changes, removals...)
}

// writeResource stores a resource, or deletes it if row is nil, together with what belongs to it.
func writeResource(ctx context.Context, tx store.Tx, ref client.Ref, row *store.Resource) error {
	if row != nil {
		if err := tx.PutResource(ctx, *row); err != nil || ref.Kind != client.KindDevice {
			return err
		}
		return tx.AddDevice(ctx, newDevice(ref))
	}
	if err := tx.DeleteResource(ctx, ownerOf(ref).Org(), ref); err != nil {
		return err
	}
	if ref.Kind == client.KindDevice {
		return tx.DeleteDevice(ctx, ref)
	}
	if owned := ownedBy(ref); owned != "" {
		return errors.Join(tx.DeleteTokens(ctx, owned), tx.DeleteApprovals(ctx, owned), tx.ExpireSessions(ctx, owned),
			tx.DeleteDisksWithin(ctx, owned))
	}
	return nil
}
