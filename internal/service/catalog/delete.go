package catalog

import (
	"cmp"
	"context"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/policies"
)

// Delete deletes a resource. An org or a member takes along its resources, tokens and sessions,
// and a connector or a device its grants.
func (c *Catalog) Delete(ctx context.Context, p guard.Principal, ref client.Ref, dryRun bool, form *Form) (*client.Changes, error) {
	if field, err := checkRef(ref); err != nil {
		return nil, fault.Invalid("%s: %v", field, err)
	}
	if ref.Kind == client.KindSettings {
		return nil, fault.Invalid("the settings can be changed, and not deleted")
	}
	if _, err := c.Resolve(ctx, p, string(ownerOf(ref))); err != nil {
		return nil, err
	}
	return c.delete(ctx, p, ref, dryRun, form)
}

// ownedBy returns the scope that goes when a resource does, or "".
func ownedBy(ref client.Ref) scope.Scope {
	switch ref.Kind {
	case client.KindOrg:
		return scope.Scope(ref.Name)
	case client.KindMember:
		return scope.DirectChat(ref.Scope, ref.Name)
	default:
		return ""
	}
}

func (c *Catalog) delete(ctx context.Context, p guard.Principal, ref client.Ref, dryRun bool, form *Form) (*client.Changes, error) {
	done, err := c.edit(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	b := c.audit.Begin()
	defer b.Close(ctx)
	owner := ownerOf(ref)
	if err := c.guard.Check(ctx, b, p, guard.Request{
		Action:   policies.ResourceDelete,
		Scope:    owner,
		Target:   label(ref),
		Resource: &policies.Resource{Kind: string(ref.Kind), Name: ref.Name},
	}); err != nil {
		return nil, err
	}
	v := c.view(ctx)
	if v.row(ref) == nil {
		return nil, cmp.Or(v.err, missing(ref))
	}
	if err := form.checkUnchanged(v, ref); err != nil {
		return nil, err
	}
	if users := v.users(ref); len(users) > 0 {
		return nil, fault.New(client.CodeInUse, "%s is in use by %s", label(ref),
			plain.Cut(strings.Join(users, ", "), 1000))
	}
	namesake := deviceRef(scope.Scope(owner.Org()), ref.Name)
	if ref.Kind == client.KindDevice && ref != namesake &&
		v.row(namesake) != nil {
		for _, profile := range v.owned(owner, client.KindProfile) {
			if v.deviceOf(v.profile(profile)) == ref {
				return nil, fault.WithHint(fault.New(client.CodeInUse, "%s would move to the org's device of the same name",
					label(profile)), "Change that profile first, or revoke the device.")
			}
		}
	}
	refs := []client.Ref{ref}
	for _, row := range v.rows(owner.Org()) {
		if owned := ownedBy(ref); owned != "" && row.Ref != ref && owned.Contains(ownerOf(row.Ref)) {
			refs = append(refs, row.Ref)
		}
	}
	grants := grantsToKeep(v, p, ref)
	v.changed = map[client.Ref]*store.Resource{}
	for _, gone := range refs {
		v.changed[gone] = nil
	}
	v.changed[ref] = grants
	if grantable[ref.Kind] != "" && owner.Kind() == scope.Org { // or a namesake would inherit its grants
		for _, row := range v.rows(owner.Org()) {
			if row.Kind == client.KindScope &&
				v.ungrant(row.Ref, ref.Kind, func(name string) bool { return name == ref.Name }) {
				refs = append(refs, row.Ref)
			}
		}
	}
	fallback, _ := v.choice(owner)
	if ref.Kind == client.KindScope && owner.Kind() == scope.Org &&
		v.row(fallback) == nil {
		return nil, fault.WithHint(fault.New(client.CodeInUse, "%s would be left with no default profile", owner),
			"Make a profile named default first.")
	}
	cautions, err := form.weigh(p, c.view(ctx), v, refs[:1])
	if err != nil {
		return nil, err
	}
	changes, err := c.commit(ctx, b, p, refs, v, dryRun)
	if err != nil {
		return nil, err
	}
	changes.Warnings = cautions
	return changes, nil
}

// grantsToKeep returns what stays of a resource that p deletes, or nil. The Scope of a member's direct chat holds their choice of
// profile, and also an Owner's grants, which the member could not give back.
func grantsToKeep(v *view, p guard.Principal, ref client.Ref) *store.Resource {
	isOwnChat := ref.Kind == client.KindScope && ownerOf(ref) == scope.DirectChat(p.Org, p.Member)
	if !isOwnChat || p.Role == client.RoleOwner {
		return nil
	}
	declared := get[client.Scope](v, ref)
	if declared == nil || len(declared.Connectors)+len(declared.Devices) == 0 {
		return nil
	}
	declared.Profile = ""
	return new(encode(ref, declared))
}
