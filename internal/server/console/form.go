package console

import (
	"cmp"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/lib/document"
)

// form edits one resource. Each field is bound once, for both ways: the stored value is shown, or the
// posted one is taken and shown again. What has no field is kept as it is.
type form struct {
	v      *visit
	Ref    client.Ref
	New    bool
	Values url.Values
	// Was is a digest of what was stored when the form was first shown.
	Was string
	err error
}

// openForm returns a form for the resource that the URL names, or for a new one, with what is stored of it.
func openForm[T any](
	v *visit, kind client.Kind, pick func(*client.Resources) []T, refOf func(*T) *client.Ref,
) (f *form, resource *T, _ error) {
	f = &form{v: v, Ref: client.Ref{Kind: kind, Scope: v.Query("scope"), Name: v.Query("name")}, Values: url.Values{}}
	f.New = f.Ref.Name == ""
	if f.New {
		f.Ref.Name = v.field("name")
	}
	if kind == client.KindScope {
		f.Ref.Scope = ""
	}
	resource = new(T)
	if f.Ref.Name != "" {
		found, err := v.console.Catalog.List(v.ctx(), v.Who, client.Ref{
			Kind:  kind,
			Name:  f.Ref.Name,
			Scope: cmp.Or(f.Ref.Scope, f.Ref.Name),
		})
		if err != nil {
			return nil, nil, err
		}
		for _, stored := range pick(found) {
			if *refOf(&stored) == f.Ref {
				text, _ := json.Marshal(stored)
				resource = &stored
				f.Was = guard.Digest(string(text))
			}
		}
	}
	switch {
	case f.New && f.Was != "":
		f.err = fault.WithHint(fault.Invalid("there is a %s named %s already", strings.ToLower(string(kind)), f.Ref.Name),
			"Choose another name.")
		f.Was = ""
	case !f.New && f.Was == "" && kind != client.KindScope: // a scope need not be declared
		return nil, nil, fault.NotFound(strings.ToLower(string(kind)), f.Ref.Name)
	case v.posted() && v.field("was") != f.Was:
		f.err = fault.WithHint(fault.Invalid("somebody has changed this since you opened it"),
			"Open it again, and make your change there.")
		f.Was = v.field("was")
	}
	if !v.posted() && kind != client.KindScope && !v.May("resource.write", f.Ref.Scope, string(kind)) {
		v.fail(fault.New(client.CodeForbidden, "your role does not change this, so saving will be refused"))
	}
	*refOf(resource) = f.Ref
	return f, resource, nil
}

// bind shows the stored text, or has take parse the posted one.
func (f *form) bind(name, stored string, take func(string) error) {
	if !f.v.posted() {
		f.Values.Set(name, stored)
		return
	}
	f.Values.Set(name, f.v.field(name))
	if err := take(f.v.field(name)); err != nil && f.err == nil {
		f.err = fault.WithHint(fault.Invalid("%s: %v", name, err), "Mend that field, and save again.")
	}
}

func text[T ~string](f *form, name string, value *T) {
	f.bind(name, string(*value), func(text string) error { *value = T(text); return nil })
}

func checkbox(f *form, name string, value *bool) {
	stored := ""
	if *value {
		stored = "1"
	}
	f.bind(name, stored, func(text string) error { *value = text != ""; return nil })
}

func words(f *form, name string, value *[]string) {
	f.bind(name, strings.Join(*value, "\n"), func(text string) error {
		*value = strings.Fields(strings.ReplaceAll(text, ",", " "))
		return nil
	})
}

// lines binds a list with one item to a line, for items that may hold a comma or a space.
func lines(f *form, name string, value *[]string) {
	f.bind(name, strings.Join(*value, "\n"), func(text string) error {
		*value = nil
		for line := range strings.Lines(text) {
			line = strings.TrimSpace(line)
			if line != "" {
				*value = append(*value, line)
			}
		}
		return nil
	})
}

// number binds a number, a size or a duration. An empty field is zero, which is the default.
func number[T ~int64 | ~float64](f *form, name string, value *T) {
	stored := ""
	if *value != 0 {
		stored = fmt.Sprint(*value)
	}
	f.bind(name, stored, func(text string) error {
		*value = 0
		if text == "" {
			return nil
		}
		// A form that is saved leaves its page, so a warning would go unread. Mending the field is quick.
		if unit, is := any(value).(document.Ambiguous); is && unit.Caveat(text) != "" {
			return errors.New(unit.Caveat(text))
		}
		if unit, is := any(value).(encoding.TextUnmarshaler); is {
			return unit.UnmarshalText([]byte(text))
		}
		if json.Unmarshal([]byte(text), value) != nil {
			return fmt.Errorf("%.40q is not a number that fits here", text)
		}
		return nil
	})
}

// yaml binds a part that is too rich for fields, as it is written in a resource's file.
func yaml[T any](f *form, name string, value *T) {
	stored, _ := json.Marshal(value)
	var items []json.RawMessage
	if json.Unmarshal(stored, &items) == nil {
		stored = nil
	}
	for _, item := range items {
		stored = fmt.Appendf(stored, "- %s\n", item)
	}
	f.bind(name, string(stored), func(text string) error {
		var holder struct {
			Value T `json:"value"`
		}
		file := document.Parse("line", []byte("value: \n  "+strings.ReplaceAll(text, "\n", "\n  ")))
		for _, doc := range file.Documents {
			document.Decode(doc, &holder)
		}
		*value = holder.Value
		if file.Err() != nil {
			return errors.New(strings.ReplaceAll(position.ReplaceAllString(file.Err().Error(), ""), `"value`, `"`+name))
		}
		return nil
	})
}

// position is where in a file a complaint is, which means nothing in a form.
var position = regexp.MustCompile(`(?m)^(form|line):\d+: `)

// saved applies the resource if the form was posted, and reports whether that has worked.
func saved[T any](f *form, resource *T) bool {
	v := f.v
	if !v.posted() {
		return false
	}
	text, err := json.Marshal(resource)
	err = cmp.Or(f.err, err)
	if err == nil {
		_, err = v.console.Catalog.Apply(v.ctx(), v.Who, text, client.ApplyOptions{Source: "form"})
	}
	if err != nil {
		v.fail(err)
		v.Problem.Detail = position.ReplaceAllString(v.Problem.Detail, "")
		if v.Problem.Code == client.CodeInvalidResource {
			v.Problem.Hint = "Nothing was saved."
		}
	}
	return err == nil
}

func (f *form) title() string {
	if f.New {
		return "New " + strings.ToLower(string(f.Ref.Kind))
	}
	return "Edit " + f.Ref.Name
}

// input is what the templates of fields take.
type input struct{ Name, Label, Help, Value string }

// Field describes a field for its template.
func (f *form) Field(name, label, help string) input {
	return input{name, label, help, f.Values.Get(name)}
}
