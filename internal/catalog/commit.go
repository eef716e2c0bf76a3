package catalog

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/audit"
	"github.com/remit-exec/remit/internal/guard"
	"github.com/remit-exec/remit/internal/scope"
	"github.com/remit-exec/remit/internal/store"
)

type changeDetails struct {
	client.Ref
	Resource json.RawMessage `json:"resource,omitempty"`
}

// commit stores what the after view has changed.
func (c *Catalog) commit(ctx context.Context, b *audit.Batch, p guard.Principal, refs []client.Ref, after *view, dryRun bool) (*client.Changes, error) {
	before, changes := c.view(ctx), &client.Changes{}
	for _, ref := range refs {
		change, details := client.Change{Ref: ref, Result: client.Deleted}, changeDetails{Ref: ref}
		if old, row := before.row(ref), after.changed[ref]; row != nil {
			change.Result, details.Resource = client.Updated, json.RawMessage(shown(*row))
			if old == nil {
				change.Result = client.Created
			} else if old.Body == row.Body {
				change.Result = client.Unchanged
			}
		}
		changes.Changes = append(changes.Changes, change)
		if change.Result != client.Unchanged && !dryRun {
			audit.Add(b, audit.Entry{Kind: "resource." + string(change.Result), Principal: p.String(), Scope: ownerOf(ref), Summary: label(ref)}, details)
		}
	}
	if err := errors.Join(before.err, after.err); err != nil {
		return nil, err
	}
	if dryRun {
		return changes, b.Commit(ctx, nil)
	}
	if err := c.write(ctx, b, refs, after); err != nil {
		return nil, err
	}
	tell := func(of func(context.Context, scope.Scope), kinds ...client.Kind) {
		told := map[string]bool{}
		for _, change := range changes.Changes {
			if org := ownerOf(change.Ref).Org(); slices.Contains(kinds, change.Kind) && change.Result != client.Unchanged && !told[org] {
				told[org] = true
				of(context.WithoutCancel(ctx), scope.Scope(org))
			}
		}
	}
	tell(func(_ context.Context, org scope.Scope) { c.Guard.ForgetQuotas(string(org)) }, client.KindOrg)
	tell(c.ReachChanged, client.KindOrg, client.KindConnector, client.KindScope)
	tell(c.devicesChanged, client.KindDevice, client.KindProfile, client.KindScope)
	return changes, nil
}

func (c *Catalog) write(ctx context.Context, b *audit.Batch, refs []client.Ref, after *view) error {
	c.changing.Lock()
	defer c.changing.Unlock()
	return b.Commit(ctx, func(tx store.Tx) (err error) {
		for _, ref := range refs {
			if row := after.changed[ref]; row != nil {
				err = tx.PutResource(ctx, *row)
			} else if err = tx.DeleteResource(ctx, ownerOf(ref).Org(), ref); err == nil {
				err = tx.DeleteTokens(ctx, ownedBy(ref))
			}
			if err == nil && ref.Kind == client.KindDevice && after.changed[ref] != nil {
				err = tx.AddDevice(ctx, newDevice(ref))
			} else if err == nil && ref.Kind == client.KindDevice {
				err = tx.DeleteDevice(ctx, ref)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}
