package console

import (
	"cmp"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/lib/document"
	"github.com/remit-exec/remit/internal/lib/plain"
)

// input is what the templates of fields take. Fault is what is wrong with its value.
type input struct {
	Name, Label, Help, Value, Fault string
	Options                         []string
}

// Of returns the field with the options of a list.
func (field input) Of(options ...string) input {
	field.Options = options
	return field
}

// Field describes a field for its template. After a form has failed, it has what was typed.
func (v *visit) Field(name, label, help string) input {
	field := input{Name: name, Label: label, Help: help, Value: v.Value(name)}
	if v.Problem != nil && v.Problem.Field == name {
		field.Fault = v.Problem.Detail
	}
	return field
}

// Value returns that of a field.
func (v *visit) Value(name string) string {
	if v.Outcome.Typed != nil {
		return v.Outcome.Typed.Get(name)
	}
	return v.values.Get(name)
}

// prefill starts some fields with the URL's parameters of the same names.
func (v *visit) prefill(names ...string) {
	for _, name := range names {
		if value := v.Query(name); value != "" {
			v.values.Set(name, value)
		}
	}
}

// durationField parses a field of the posted form. An empty one is zero.
func (v *visit) durationField(name string) (lasts client.Duration, _ error) {
	if err := parseNumber(v.field(name), &lasts); err != nil {
		return 0, inField(name, fault.Invalid("%v", err))
	}
	return lasts, nil
}

// bind shows the stored text, or has take parse the typed one.
func (f *form) bind(name, stored string, take func(string) error) {
	f.fields = append(f.fields, name)
	f.v.values.Set(name, stored)
	typed := tidy(f.typed.Get(name))
	if f.typed == nil || typed == tidy(plain.Text(stored)) { // an untouched field changes nothing, whatever it could not show
		return
	}
	if err := take(typed); err != nil {
		f.refuse(name, "Mend that field, and save again.", "%s: %v", name, err)
	}
}

func text[T ~string](f *form, name string, value *T) {
	f.bind(name, string(*value), func(text string) error { *value = T(text); return nil })
}

// choice binds one of a few words, of which usual is what the empty value means.
func choice[T ~string](f *form, name string, value *T, usual T) {
	f.bind(name, string(cmp.Or(*value, usual)), func(text string) error { *value = T(text); return nil })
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
	f.bind(name, stored, func(text string) error { return parseNumber(text, value) })
}

func parseNumber[T ~int64 | ~float64](text string, value *T) error {
	*value = 0
	if text == "" {
		return nil
	}
	// A form that is taken leaves its page, so a warning could go unread. Mending the field is quick.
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
}

// yaml binds a part that is too rich for fields, as it is written in a resource's file.
func yaml[T any](f *form, name string, value *T) {
	f.bind(name, asYAML(*value), func(text string) error {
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

// asYAML writes a list or a mapping with one item to a line. The items are JSON, which is YAML too.
func asYAML[T any](value T) string {
	whole, _ := json.Marshal(value)
	var items []json.RawMessage
	var fields map[string]json.RawMessage
	if json.Unmarshal(whole, &items) != nil {
		_ = json.Unmarshal(whole, &fields)
	}
	var text strings.Builder
	for _, item := range items {
		fmt.Fprintf(&text, "- %s\n", item)
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		key, _ := json.Marshal(name)
		fmt.Fprintf(&text, "%s: %s\n", bareKey.ReplaceAll(key, []byte("$1")), fields[name])
	}
	return readableJSON.Replace(text.String())
}

var (
	// bareKey matches a name that needs no quotes.
	bareKey = regexp.MustCompile(`^"(\w+)"$`)
	// position is where in a file a complaint is, which means nothing in a form.
	position = regexp.MustCompile(`(?m)^(form|line):\d+: `)
)
