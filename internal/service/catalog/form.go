package catalog

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/lib/suggest"
	"github.com/remit-exec/remit/internal/state/store"
)

// Form is what a person had seen when they asked for a change. The change is refused if that is no longer so, or if it has a
// side effect that they have not confirmed. A program gives no Form, and is told of side effects by warnings.
type Form struct {
	// Version is from [Catalog.Version].
	Version string
	// Confirmed is the detail of an earlier problem with [fault.CodeUnconfirmed].
	Confirmed string
}

// Version returns a text that changes whenever a resource does, also in its secret or its computer. It is empty if there is no
// such resource. Call it before reading what a form shows.
func (c *Catalog) Version(ctx context.Context, p guard.Principal, ref client.Ref) (string, error) {
	if !p.Reaches(ownerOf(ref)) {
		return "", nil
	}
	v := c.view(ctx)
	version := v.version(ref)
	return version, v.err
}

func (v *view) version(ref client.Ref) string {
	row := v.row(ref)
	if row == nil {
		return ""
	}
	var device store.Device
	if ref.Kind == client.KindDevice {
		device = v.device(ownerOf(ref), ref).Row
	}
	return guard.Digest(fmt.Sprintf("%q", []string{row.Body, device.ID, string(device.State), device.RunnerKey, device.Invitation}))
}

// checkUnchanged is called under the edit lock, once the change is authorized.
func (f *Form) checkUnchanged(before *view, ref client.Ref) error {
	if f == nil {
		return nil
	}
	kind := strings.ToLower(string(ref.Kind))
	switch now := before.version(ref); {
	case before.err != nil || now == f.Version:
		return before.err
	case now == "":
		return fault.New(fault.CodeStale, "somebody has deleted this %s since you opened the page", kind)
	case f.Version == "" && ref.Kind != client.KindScope:
		problem := fault.WithHint(fault.Invalid("there is %s named %s already", plain.A(kind), ref.Name), "Choose another name.")
		problem.Field = "name"
		return problem
	}
	return fault.New(fault.CodeStale, "somebody has changed this %s since you opened the page", kind)
}

// Joined returns the [Form.Confirmed] of a person who has been shown some side effects.
func Joined(cautions []client.Warning) string {
	var messages []string
	for _, caution := range cautions {
		messages = append(messages, caution.Message)
	}
	return strings.Join(messages, "; ")
}

// confirm returns a problem unless the person has confirmed just these side effects.
func (f *Form) confirm(cautions []client.Warning) error {
	if all := Joined(cautions); f != nil && all != "" && all != f.Confirmed {
		return fault.New(fault.CodeUnconfirmed, "%s", all)
	}
	return nil
}

// weigh returns the side effects of a change to some resources, or why it is refused for them.
func (f *Form) weigh(p guard.Principal, before, after *view, refs []client.Ref) (cautions []client.Warning, _ error) {
	for _, ref := range refs {
		if losesLastOwner(before, after, ref) {
			message := fmt.Sprintf("%s is the only Owner of %s, which would be left with none", ref.Name, ref.Scope)
			if p.Kind != client.PrincipalAdministrator { // who alone could mend that
				return nil, fault.WithHint(fault.New(client.CodeInUse, "%s", message), "Make another member an Owner first.")
			}
			cautions = append(cautions, client.Warning{Code: "last_owner", Message: message})
		}
		if before.row(ref) == nil {
			cautions = append(cautions, cautionsOfNew(after, p, ref)...)
		}
	}
	return cautions, cmp.Or(before.err, after.err, f.confirm(cautions))
}

func losesLastOwner(before, after *view, ref client.Ref) bool {
	isOwner := func(v *view, ref client.Ref) bool {
		if ref.Kind != client.KindMember {
			return false
		}
		member := get[client.Member](v, ref)
		return member != nil && member.Role == client.RoleOwner
	}
	if !isOwner(before, ref) || isOwner(after, ref) {
		return false
	}
	return !slices.ContainsFunc(after.rows(ref.Scope), func(row store.Resource) bool { return isOwner(after, row.Ref) })
}

// cautionsOfNew returns what may surprise whoever makes a resource.
func cautionsOfNew(v *view, p guard.Principal, ref client.Ref) []client.Warning {
	owner := ownerOf(ref)
	if owner.Kind() != scope.Direct {
		return nil
	}
	if ref.Kind == client.KindScope && !v.hasMember(owner) {
		message := fmt.Sprintf("%s has no member %s", owner.Org(), owner.Member())
		if p.Role != client.RoleMember {
			message += "; " + suggest.For(owner.Member(), names(v, client.KindMember, owner))
		}
		return []client.Warning{{Code: "no_such_member", Message: message}}
	}
	return v.namesakeWarnings(ref)
}

// Hides returns a warning if a member's own resource takes the place of one of the org's. It authorizes nothing.
func (c *Catalog) Hides(ctx context.Context, ref client.Ref) ([]client.Warning, error) {
	v := c.view(ctx)
	warnings := v.namesakeWarnings(ref)
	return warnings, v.err
}

func (v *view) namesakeWarnings(own client.Ref) []client.Warning {
	if !v.hidesOrgs(own) {
		return nil
	}
	message := fmt.Sprintf("the org has a %s named %s too, and in %s the member's own takes its place",
		strings.ToLower(string(own.Kind)), own.Name, own.Scope)
	return []client.Warning{{Code: "hides_namesake", Message: message}}
}

func (v *view) hasMember(chat scope.Scope) bool {
	return v.row(client.Ref{Kind: client.KindMember, Scope: chat.Org(), Name: chat.Member()}) != nil
}

// hidesOrgs reports whether a resource of a direct chat has the name of one of the org's that the chat could otherwise use.
func (v *view) hidesOrgs(own client.Ref) bool {
	chat := ownerOf(own)
	if chat.Kind() != scope.Direct {
		return false
	}
	if own.Kind == client.KindProfile {
		return v.row(profileRef(scope.Scope(chat.Org()), own.Name)) != nil
	}
	return grantable[own.Kind] != "" && slices.ContainsFunc(grantors(chat), func(at scope.Scope) bool {
		return slices.Contains(v.granted(at, own.Kind), own.Name)
	})
}
