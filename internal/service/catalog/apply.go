package catalog

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"slices"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/connector"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/lib/document"
	"github.com/remit-exec/remit/internal/lib/suggest"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/policies"
)

// Bounds on resources, for everyone but the service administrator.
const (
	maxInFile       = 1000
	maxInDirectChat = 100
	maxInOrg        = 100_000
)

// maxGrants bounds the connectors, and the devices, that one scope lists.
const maxGrants = 100

// parseAndEdit parses a file, and begins its change. Large ones wait their turn unparsed, and hold up no small one.
func (c *Catalog) parseAndEdit(
	ctx context.Context, source, dir string, data []byte,
) (file *document.File, resources []declared, done func(), err error) {
	const large = 64 << 10
	if len(data) > large {
		c.parsing.Lock()
		defer c.parsing.Unlock()
	}
	err = context.Cause(ctx)
	if err == nil {
		file, resources, err = parse(source, dir, data)
	}
	if err == nil {
		done, err = c.edit(ctx)
	}
	return file, resources, done, err
}

// Apply creates or replaces the resources in a file, all or nothing. form is nil unless the file is the one
// resource of a form.
func (c *Catalog) Apply(
	ctx context.Context, p guard.Principal, data []byte, opts client.ApplyOptions, form *Form,
) (*client.Changes, error) {
	file, resources, done, err := c.parseAndEdit(ctx, opts.Source, opts.Dir, data)
	if err != nil {
		return nil, err
	}
	defer done()
	b := c.audit.Begin()
	defer b.Close(ctx)

	before := c.view(ctx)
	after := c.view(ctx)
	refs := stage(before, after, resources)
	if err := checkRoom(after, p, resources); err != nil {
		return nil, err
	}
	for _, r := range resources {
		err := c.authorizeWrite(ctx, b, p, r.Ref, before, after)
		if err == nil && r.Kind == client.KindConnector {
			err = c.settleSecret(p, r, opts.Dir, before, after)
		} else if err == nil && r.Kind == client.KindProfile {
			err = c.checkChoice(ctx, b, p, r, before, after)
		}
		if err != nil {
			return nil, locate(r, err)
		}
	}
	if err := form.checkUnchanged(before, resources[0].Ref); err != nil {
		return nil, err
	}
	checkTogether(after, resources)
	// Nobody else changes a mount or a secret's file.
	if i := slices.IndexFunc(resources, touchesHost); i >= 0 && p.Kind == client.PrincipalAdministrator {
		if what := exposed(after); what != "" {
			resources[i].doc.Complain("", "%s", what)
		}
	}
	if err := errors.Join(before.err, after.err); err != nil {
		return nil, err
	}
	if file.Err() != nil {
		return nil, invalid(file)
	}
	cautions, err := form.weigh(p, before, after, refs)
	if err != nil {
		return nil, err
	}
	for _, ref := range refs {
		after.changed[ref].ByAdministrator = p.Kind == client.PrincipalAdministrator
	}
	changes, err := c.commit(ctx, b, p, refs, after, opts.DryRun)
	if err != nil {
		return nil, err
	}
	changes.Warnings = cautions
	for _, message := range file.Warnings() {
		changes.Warnings = append(changes.Warnings, client.Warning{Code: "doubtful_field", Message: message})
	}
	return changes, nil
}

func touchesHost(r declared) bool {
	if r.Kind == client.KindConnector {
		n, err := decode[client.Connector](r.Resource)
		return err == nil && n.Secret.File != ""
	}
	p, err := decode[client.Profile](r.Resource)
	return r.Kind == client.KindProfile && err == nil && len(p.Mounts) > 0
}

// stage lays resources over the after view, and returns all that then changes, in order.
func stage(before, after *view, resources []declared) []client.Ref {
	after.changed = map[client.Ref]*store.Resource{}
	var refs []client.Ref
	for i, r := range resources {
		after.changed[r.Ref] = &resources[i].Resource
		refs = append(refs, r.Ref)
	}
	for _, r := range resources {
		// A new org starts with a default profile, unless the file gives it one.
		ref, _ := after.choice(scope.Scope(r.Org))
		if r.Kind == client.KindOrg && ref.Name == DefaultName &&
			after.row(ref) == nil {
			after.changed[ref] = new(defaultProfile(r.Org))
			refs = append(refs, ref)
		}
		// A member's own connector or device needs no grant. Kept in the list, its name could come to mean the org's.
		for kind := range grantable {
			if owner := ownerOf(r.Ref); r.Kind == client.KindScope && owner.Kind() == scope.Direct {
				after.ungrant(r.Ref, kind, func(name string) bool {
					return after.row(client.Ref{Kind: kind, Scope: string(owner), Name: name}) != nil &&
						after.row(client.Ref{Kind: kind, Scope: r.Org, Name: name}) == nil
				})
			}
		}
		// While run modes are off, no form shows one, so leaving it out keeps the stored choice.
		if r.Kind == client.KindProfile && !before.runModes() {
			old := get[client.Profile](before, r.Ref)
			p := get[client.Profile](after, r.Ref)
			if old != nil && p != nil &&
				p.RunMode == "" {
				p.RunMode = old.RunMode
				p.Device = old.Device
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
	limit := maxInOrg
	own := scope.Scope(p.Org)
	if p.Role != client.RoleOwner {
		limit = maxInDirectChat
		own = scope.DirectChat(p.Org, p.Member)
	}
	if len(resources) > min(limit, maxInFile) {
		return fault.New(client.CodeInvalidResource, "the file has %d resources, and you can apply %d at once",
			len(resources), min(limit, maxInFile))
	}
	kept := slices.DeleteFunc(after.rows(p.Org), func(row store.Resource) bool {
		return !own.Contains(ownerOf(row.Ref))
	})
	if len(kept) > limit {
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

func (c *Catalog) authorizeWrite(
	ctx context.Context, b *audit.Batch, p guard.Principal, ref client.Ref, before, after *view,
) error {
	owner := ownerOf(ref)
	facts := &policies.Resource{Kind: string(ref.Kind), Name: ref.Name}
	if owner != "" {
		facts.Images = after.org(owner.Org()).Images
		facts.DefaultImage = c.defaultImage
	}
	ceiling, _ := after.ceiling(owner.Org())
	if owner.Kind() == scope.Direct {
		facts.Ceiling = guard.ProfileFacts(ceiling)
	}
	if ref.Kind == client.KindProfile {
		facts.Profile = guard.ProfileFacts(after.profile(ref))
		facts.Previous = guard.ProfileFacts(before.profile(ref))
	} else if choice, chosen := after.choice(owner); ref.Kind == client.KindScope && chosen {
		facts.Profile = guard.ProfileFacts(after.profile(choice))
		if ceiling != nil && choice == ceiling.Ref {
			facts.Ceiling = nil // the org's default is every member's anyway
		}
	}
	switch ref.Kind {
	case client.KindConnector:
		if n := get[client.Connector](after, ref); n != nil {
			target, _ := connector.Parse(*n) // it has been checked
			facts.Connector = new(guard.ConnectorFacts(connector.Grant{Connector: *n, Target: target}))
		}
	case client.KindScope:
		facts.Granting = gained(before, after, owner, client.KindConnector)
		facts.GrantingDevices = gained(before, after, owner, client.KindDevice)
		was, _ := before.choice(owner)
		now, _ := after.choice(owner)
		facts.SameProfile = was == now
	}
	if after.err != nil {
		return after.err
	}
	return c.guard.Check(ctx, b, p, guard.Request{
		Action:   policies.ResourceWrite,
		Scope:    owner,
		Resource: facts,
		Target:   label(ref),
	})
}

// checkTogether complains of resources that do not fit the rest of their org.
func checkTogether(v *view, resources []declared) {
	byOrg := map[string]map[string][]string{}
	for _, r := range resources {
		switch r.Kind {
		case client.KindScope:
			if choice, chosen := v.choice(ownerOf(r.Ref)); chosen && v.row(choice) == nil {
				r.doc.Complain("profile", "%s has no profile %q; %s", r.Org, choice.Name,
					suggest.For(choice.Name, names(v, client.KindProfile, ownerOf(r.Ref))))
			}
			checkGrants(v, r)
		case client.KindProfile:
			for i, route := range uncovered(v, r.Ref) {
				r.doc.Complain(fmt.Sprintf("routes[%d]", i),
					"%s is outside the privateRanges of %s, which the service administrator sets", route, r.Org)
			}
		case client.KindOrg:
			checkRanges(v, r)
		case client.KindMember:
			if m := get[client.Member](v, r.Ref); m != nil && m.Email != "" {
				if byOrg[r.Org] == nil {
					byOrg[r.Org] = addressees(v, r.Org)
				}
				sharing := byOrg[r.Org][m.Email]
				if i := slices.IndexFunc(sharing, func(name string) bool { return name != m.Name }); i >= 0 {
					r.doc.Complain("email", "%s has that address too", sharing[i])
				}
			}
		case client.KindSettings, client.KindConnector, client.KindDevice:
		}
	}
}

// checkRanges complains of an org whose ranges leave out a route that a stored profile has.
func checkRanges(v *view, org declared) {
	for _, row := range v.rows(org.Org) {
		if _, inFile := v.changed[row.Ref]; row.Kind != client.KindProfile || inFile {
			continue
		}
		for _, route := range uncovered(v, row.Ref) {
			org.doc.Complain("privateRanges", "privateRanges would no longer cover the route to %s of %s", route,
				label(row.Ref))
		}
	}
}

func names(v *view, kind client.Kind, chooser scope.Scope) []string {
	var names []string
	for _, row := range v.rows(chooser.Org()) {
		if row.Kind == kind && ownerOf(row.Ref).Contains(chooser) {
			names = append(names, row.Name)
		}
	}
	return names
}

// uncovered yields the index and addresses of each route of a profile that its org may not have.
func uncovered(v *view, ref client.Ref) iter.Seq2[int, netip.Prefix] {
	return func(yield func(int, netip.Prefix) bool) {
		ranges := v.org(ownerOf(ref).Org()).PrivateRanges
		profile := v.profile(ref)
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
