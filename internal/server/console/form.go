package console

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/policies"
)

// form edits one resource. Its page and its change call the same function to bind its fields, so each is named once: the
// stored value is shown, or the typed one is taken and shown again. What has no field is kept as it is.
type form struct {
	v   *visit
	Ref client.Ref
	New bool
	// Was is the version that was stored when the form was first shown.
	Was string
	// typed is nil on a form that has not been sent yet.
	typed url.Values
	// fields are the names of those that are bound. err is the first fault in one of them.
	fields []string
	err    error
}

// openForm returns a form for the resource that the URL names, or for a new one, with what is stored of it.
func openForm[T any](
	v *visit, kind client.Kind, pick func(*client.Resources) []T, refOf func(*T) *client.Ref,
) (f *form, resource *T, err error) {
	f = &form{v: v, Ref: client.Ref{Kind: kind, Scope: v.Query("scope"), Name: v.Query("name")}, typed: v.Outcome.Typed}
	if v.r.Method == http.MethodPost {
		f.typed = v.r.PostForm
	}
	f.New = f.Ref.Name == "" && kind != client.KindSettings
	if kind == client.KindScope || kind == client.KindOrg {
		f.Ref.Scope = ""
	}
	resource = new(T)
	if f.New {
		text(f, "name", &f.Ref.Name)
	} else if err := loadStored(f, resource, pick, refOf); err != nil {
		return nil, nil, err
	}
	if f.typed != nil {
		f.Was = f.typed.Get("was")
	}
	if f.typed == nil && kind != client.KindScope && !v.May(string(policies.ResourceWrite), f.Ref.Scope, string(kind)) {
		v.fail(fault.New(client.CodeForbidden, "your role does not change this, so saving will be refused"))
	}
	*refOf(resource) = f.Ref
	return f, resource, nil
}

func loadStored[T any](f *form, resource *T, pick func(*client.Resources) []T, refOf func(*T) *client.Ref) (err error) {
	v := f.v
	f.Was, err = v.console.Catalog.Version(v.ctx(), v.Who, f.Ref)
	if err != nil {
		return err
	}
	found, err := v.console.Catalog.List(v.ctx(), v.Who, client.Ref{Kind: f.Ref.Kind, Name: f.Ref.Name, Scope: cmp.Or(f.Ref.Scope, f.Ref.Name)})
	if err != nil {
		return err
	}
	for _, stored := range pick(found) {
		if *refOf(&stored) == f.Ref {
			*resource = stored
			return nil
		}
	}
	// A scope need not be declared. And a form that has been typed in is shown, so that its text can be copied.
	if f.Ref.Kind == client.KindScope || f.typed != nil {
		return nil
	}
	return fault.NotFound(f.kind(), f.Ref.Name)
}

func (f *form) kind() string { return strings.ToLower(string(f.Ref.Kind)) }

// refuse notes a fault in a field.
func (f *form) refuse(field, hint, format string, args ...any) {
	if f.err == nil {
		f.err = inField(field, fault.WithHint(fault.Invalid(format, args...), hint))
	}
}

// save applies the resource, and leads on to a page.
func save[T any](f *form, resource *T, next string) (outcome, error) {
	v := f.v
	text, err := json.Marshal(resource)
	if err := cmp.Or(f.err, err); err != nil {
		return outcome{}, err
	}
	changes, err := v.console.Catalog.Apply(v.ctx(), v.Who, text, client.ApplyOptions{Source: "form"}, v.seen())
	if problem, is := errors.AsType[*client.Problem](err); is {
		problem.Field = f.fieldFor(cmp.Or(problem.Field, partsByCode[problem.Code]))
	}
	if err != nil {
		return outcome{}, err
	}
	what := strings.TrimSpace("the " + f.kind() + " " + f.Ref.Name)
	result := outcome{To: next, Message: "Saved " + what + ".", Warnings: changes.Warnings}
	if changes.Changes[0].Result == client.ResourceUnchanged {
		result.Message = "Saved " + what + " as it was: nothing differs."
		result.Idle = true
	}
	return result, nil
}

// fieldsByPath holds the parts of a resource whose fields have another name than the part's own.
var fieldsByPath = map[string]string{
	"egress": "hosts", "env.url": "urlVariable", "secret.file": "secretFile", "secret.env": "secretEnv", "quotas": "sessions",
}

// partsByCode holds the part of a resource that a refusal of the default policy is about.
var partsByCode = map[client.Code]string{"image_not_allowed": "image"}

// fieldFor returns the field that holds a part of a resource, such as limits.memory or routes[0].cidr, or "".
func (f *form) fieldFor(part string) string {
	names := strings.FieldsFunc(part, func(r rune) bool { return strings.ContainsRune(".[]", r) })
	for _, name := range append([]string{fieldsByPath[part]}, names...) {
		if slices.Contains(f.fields, name) {
			return name
		}
	}
	return ""
}

func (f *form) title() string {
	if f.New {
		return "New " + f.kind()
	}
	return "Edit " + cmp.Or(f.Ref.Name, f.kind())
}
