package catalog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"slices"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/audit"
	"github.com/remit-exec/remit/internal/fault"
	"github.com/remit-exec/remit/internal/guard"
	"github.com/remit-exec/remit/internal/scope"
	"github.com/remit-exec/remit/internal/store"
	"github.com/remit-exec/remit/internal/suggest"
	"github.com/remit-exec/remit/policies"
)

// Bounds on resources, for everyone but the service administrator.
const (
	maxInFile       = 1000
	maxInDirectChat = 100
	maxInOrg        = 100_000
)

// Apply creates or replaces the resources in a file, all or nothing.
func (c *Catalog) Apply(ctx context.Context, p guard.Principal, data []byte, opts client.ApplyOptions) (*client.Changes, error) {
	file, resources, err := parse(opts.Source, data)
	if err != nil {
		return nil, err
	}
	c.editing.Lock()
	defer c.editing.Unlock()
	b := c.Audit.Begin()
	defer b.Close(ctx)

	before, after := c.view(ctx), c.view(ctx)
	refs := stage(before, after, resources)
	if err := checkRoom(after, p, resources); err != nil {
		return nil, err
	}
	for _, r := range resources {
		if err := c.authorizeWrite(ctx, b, p, r.Ref, before, after); err != nil {
			return nil, locate(r, err)
		}
	}
	checkTogether(after, resources)
	if err := errors.Join(before.err, after.err); err != nil {
		return nil, err
	}
	if err := file.Err(); err != nil {
		return nil, invalid(err)
	}
	changes, err := c.commit(ctx, b, p, refs, after, opts.DryRun)
	if err == nil && !opts.DryRun && slices.ContainsFunc(refs, func(ref client.Ref) bool { return ref.Kind == client.KindMember }) {
		c.Guard.Recheck(ctx) // a role may have changed
	}
	return changes, err
}

// stage lays resources over the after view, and returns all that then changes, in order.
func stage(before, after *view, resources []declared) []client.Ref {
	after.changed = map[client.Ref]*store.Resource{}
	var refs []client.Ref
	for i, r := range resources {
		after.changed[r.Ref], refs = &resources[i].Resource, append(refs, r.Ref)
	}
	for _, r := range resources {
		// A new org starts with a default profile, unless the file gives it one.
		if ref, _ := after.choice(scope.Scope(r.Org)); r.Kind == client.KindOrg && ref.Name == DefaultName && after.row(ref) == nil {
			after.changed[ref], refs = new(defaultProfile(r.Org)), append(refs, ref)
		}
		// While run modes are off, no form shows one, so leaving it out keeps the stored choice.
		if r.Kind == client.KindProfile && !before.runModes() {
			if old, p := get[client.Profile](before, r.Ref), get[client.Profile](after, r.Ref); old != nil && p != nil && p.RunMode == "" {
				p.RunMode = old.RunMode
				after.changed[r.Ref] = new(encode(r.Ref, p))
			}
		}
	}
	return refs
}

// checkRoom bounds what a member can make the broker judge and keep.
func checkRoom(after *view, p guard.Principal, resources []declared) error {
	if p.Kind == client.PrincipalAdministrator {
		return nil
	}
	limit, own := maxInOrg, scope.Scope(p.Org)
	if p.Role != client.RoleOwner {
		limit, own = maxInDirectChat, scope.DirectChat(p.Org, p.Member)
	}
	if len(resources) > min(limit, maxInFile) {
		return fault.New(client.CodeInvalidResource, "the file has %d resources, and you can apply %d at once", len(resources), min(limit, maxInFile))
	}
	if kept := slices.DeleteFunc(after.rows(p.Org), func(row store.Resource) bool { return !own.Contains(ownerOf(row.Ref)) }); len(kept) > limit {
		return fault.New(client.CodeInvalidResource, "%s would have %d resources, and can have %d", own, len(kept), limit)
	}
	return nil
}

// locate says which resource of a file a problem is about.
func locate(r declared, err error) error {
	if problem, ok := errors.AsType[*client.Problem](err); ok {
		problem.Detail = fmt.Sprintf("%s: %s: %s", r.doc.Where(), label(r.Ref), problem.Detail)
	}
	return err
}

func (c *Catalog) authorizeWrite(ctx context.Context, b *audit.Batch, p guard.Principal, ref client.Ref, before, after *view) error {
	owner := ownerOf(ref)
	facts := &policies.Resource{Kind: string(ref.Kind), Name: ref.Name}
	if owner != "" {
		facts.Images, facts.DefaultImage = after.org(owner.Org()).Images, c.DefaultImage
	}
	ceiling, _ := after.ceiling(owner.Org())
	if owner.Kind() == scope.Direct {
		facts.Ceiling = guard.ProfileFacts(ceiling)
	}
	if ref.Kind == client.KindProfile {
		facts.Profile, facts.Previous = guard.ProfileFacts(after.profile(ref)), guard.ProfileFacts(before.profile(ref))
	} else if choice, chosen := after.choice(owner); ref.Kind == client.KindScope && chosen {
		facts.Profile = guard.ProfileFacts(after.profile(choice))
		if ceiling != nil && choice == ceiling.Ref {
			facts.Ceiling = nil // the org's default is every member's anyway
		}
	}
	if after.err != nil {
		return after.err
	}
	return c.Guard.Check(ctx, b, p, guard.Request{Action: policies.ResourceWrite, Scope: owner, Resource: facts, Target: label(ref)})
}

// checkTogether complains of resources that do not fit the rest of their org.
func checkTogether(v *view, resources []declared) {
	for _, r := range resources {
		switch r.Kind {
		case client.KindScope:
			if choice, chosen := v.choice(ownerOf(r.Ref)); chosen && v.row(choice) == nil {
				r.doc.Complain("profile", "%s has no profile %q; %s", r.Org, choice.Name, suggest.For(choice.Name, profileNames(v, ownerOf(r.Ref))))
			}
		case client.KindProfile:
			for i, route := range uncovered(v, r.Ref) {
				r.doc.Complain(fmt.Sprintf("routes[%d]", i), "%s is outside the privateRanges of %s, which the service administrator sets", route, r.Org)
			}
		case client.KindOrg:
			for _, row := range v.rows(r.Org) {
				if _, inFile := v.changed[row.Ref]; row.Kind != client.KindProfile || inFile {
					continue
				}
				for _, route := range uncovered(v, row.Ref) {
					r.doc.Complain("privateRanges", "privateRanges would no longer cover the route to %s of %s", route, label(row.Ref))
				}
			}
		case client.KindSettings, client.KindMember:
		}
	}
}

func profileNames(v *view, chooser scope.Scope) []string {
	var names []string
	for _, row := range v.rows(chooser.Org()) {
		if row.Kind == client.KindProfile && ownerOf(row.Ref).Contains(chooser) {
			names = append(names, row.Name)
		}
	}
	return names
}

// uncovered yields the index and addresses of each route of a profile that its org may not have.
func uncovered(v *view, ref client.Ref) iter.Seq2[int, netip.Prefix] {
	return func(yield func(int, netip.Prefix) bool) {
		ranges, profile := v.org(ownerOf(ref).Org()).PrivateRanges, v.profile(ref)
		for i := 0; profile != nil && i < len(profile.Routes); i++ {
			route, _ := netip.ParsePrefix(profile.Routes[i].CIDR)
			if address, err := netip.ParseAddr(profile.Routes[i].Address); err == nil {
				route = netip.PrefixFrom(address, address.BitLen())
			}
			covered := slices.ContainsFunc(ranges, func(text string) bool {
				allowed, _ := netip.ParsePrefix(text)
				return allowed.Bits() <= route.Bits() && allowed.Contains(route.Addr())
			})
			if !covered && !yield(i, route) {
				return
			}
		}
	}
}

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
			change.Result, details.Resource = client.Updated, json.RawMessage(row.Body)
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
	c.changing.Lock()
	defer c.changing.Unlock()
	return changes, b.Commit(ctx, func(tx store.Tx) (err error) {
		for _, ref := range refs {
			if row := after.changed[ref]; row != nil {
				row.ByAdministrator = p.Kind == client.PrincipalAdministrator
				err = tx.PutResource(ctx, *row)
			} else if err = tx.DeleteResource(ctx, ownerOf(ref).Org(), ref); err == nil {
				err = tx.DeleteTokens(ctx, ownedBy(ref))
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}
