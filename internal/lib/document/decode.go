package document

import (
	"encoding"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/remit-exec/remit/internal/lib/suggest"
)

// Decode fills target, a struct, by its json and enum tags, and reports whether all was well.
func Decode[T any](d *Document, target *T) bool {
	before := len(d.file.complaints)
	d.decode(d.node, reflect.ValueOf(target).Elem(), "", "")
	return len(d.file.complaints) == before && before <= maxComplaints
}

// spend reports whether one more value may be visited.
func (d *Document) spend() bool {
	d.file.budget--
	if d.file.budget == 0 {
		d.Complain("", "aliases make this file too large")
	}
	return d.file.budget > 0
}

func (d *Document) decode(node *yaml.Node, v reflect.Value, path, enum string) {
	node = resolve(node)
	if isNull(node) || !d.spend() {
		return
	}
	if v.Kind() == reflect.Pointer {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	switch kind := v.Kind(); {
	case kind == reflect.Struct && node.Kind == yaml.MappingNode:
		d.decodeFields(node, v, path)
	case kind == reflect.Struct:
		d.Complain(path, "%s takes the fields %s", path, strings.Join(slices.Sorted(maps.Keys(fieldsOf(v.Type()))), ", "))
	case kind == reflect.Slice && node.Kind == yaml.SequenceNode:
		v.Set(reflect.MakeSlice(v.Type(), len(node.Content), len(node.Content)))
		for i, item := range node.Content {
			itemPath := fmt.Sprintf("%s[%d]", path, i)
			d.lines[itemPath] = item.Line
			d.decode(item, v.Index(i), itemPath, enum)
		}
	case kind == reflect.Slice:
		d.Complain(path, "%s takes a list, as in [a, b]", path)
	case kind == reflect.Map && node.Kind == yaml.MappingNode:
		d.decodeTexts(node, v, path)
	case kind == reflect.Map:
		d.Complain(path, "%s takes names with their values, as in {A: b}", path)
	case node.Kind != yaml.ScalarNode:
		d.Complain(path, "%s takes a single value", path)
	default:
		if err := setScalar(v, strings.TrimSpace(node.Value), enum); err != nil {
			d.Complain(path, "%s: %v", path, err)
		}
		if value, ok := reflect.TypeAssert[Ambiguous](v); ok && value.Caveat(node.Value) != "" {
			d.Warn(path, "%s: %s", path, value.Caveat(node.Value))
		}
	}
}

// decodeTexts fills a map of strings. Each value is taken as it is written, so 1.10 and no stay text.
func (d *Document) decodeTexts(node *yaml.Node, v reflect.Value, path string) {
	texts := map[string]string{}
	for _, p := range d.pairs(node) {
		name, value := p.key.Value, resolve(p.value)
		switch _, seen := texts[name]; {
		case !d.spend() || (seen && p.merged):
		case seen:
			d.file.complain(p.key.Line, "%s.%.80s is given twice", path, name)
		case value.Kind != yaml.ScalarNode:
			d.file.complain(p.key.Line, "%s.%.80s takes a single value", path, name)
		default:
			texts[name] = value.Value
		}
	}
	v.Set(reflect.ValueOf(texts))
}

// Ambiguous is a type of which some spellings are easily misread. [Decode] warns of those.
type Ambiguous interface {
	// Caveat returns the warning about a spelling, or "".
	Caveat(text string) string
}

func (d *Document) decodeFields(node *yaml.Node, v reflect.Value, path string) {
	if path != "" {
		path += "."
	}
	fields := fieldsOf(v.Type())
	seen := map[string]bool{}
	for _, p := range d.pairs(node) {
		name := p.key.Value
		field, known := fields[name]
		switch {
		case !known && isNull(p.value) && strings.HasSuffix(path, "secret."): // the rest of a value with a comma
			d.file.complain(p.key.Line, "%s has a stray field; put its value in quotes", strings.TrimSuffix(path, "."))
		case !known:
			d.file.complain(p.key.Line, "unknown field %.80q; %s", path+name,
				suggest.For(name, slices.Sorted(maps.Keys(fields))))
		case !seen[name]:
			seen[name] = true
			d.lines[path+name] = p.key.Line
			d.decode(p.value, v.FieldByIndex(field.Index), path+name, field.Tag.Get("enum"))
		case !p.merged:
			d.file.complain(p.key.Line,
				"%s is given twice, first on line %d; if a new document starts here, put --- before it", path+name,
				d.lines[path+name])
		}
	}
}

// pair is one field of a mapping.
type pair struct {
	key, value *yaml.Node
	// merged says that << has brought it in, so that the mapping's own field overrides it.
	merged bool
}

// pairs returns a mapping's own pairs, and then those that << merges into it.
func (d *Document) pairs(node *yaml.Node) []pair {
	var pairs []pair
	queue := []*yaml.Node{node}
	for merged := false; len(queue) > 0 && d.spend(); merged = true {
		next := resolve(queue[0])
		queue = queue[1:]
		switch next.Kind {
		case yaml.SequenceNode:
			queue = append(queue, next.Content[:min(len(next.Content), d.file.budget)]...)
			d.file.budget = max(d.file.budget-len(next.Content), 1)
		case yaml.MappingNode:
			for i := 0; i < len(next.Content) && d.spend(); i += 2 {
				key := next.Content[i]
				value := next.Content[i+1]
				if key.Tag == "!!merge" {
					queue = append(queue, value)
				} else {
					pairs = append(pairs, pair{key, resolve(value), merged})
				}
			}
		default:
			d.file.complain(next.Line, "<< takes a mapping")
		}
	}
	return pairs
}

func fieldsOf(t reflect.Type) map[string]reflect.StructField {
	fields := map[string]reflect.StructField{}
	for _, field := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
			fields[name] = field
		}
	}
	return fields
}

// Choose returns the choice that text is, in any letter case.
func Choose(text string, choices []string) (string, error) {
	for _, choice := range choices {
		if strings.EqualFold(text, choice) {
			return choice, nil
		}
	}
	return "", fmt.Errorf("unknown value %.80q; %s", text, suggest.For(text, choices))
}

func setScalar(v reflect.Value, text, enum string) (err error) {
	if parser, ok := reflect.TypeAssert[encoding.TextUnmarshaler](v.Addr()); ok {
		return parser.UnmarshalText([]byte(text))
	}
	switch v.Kind() {
	case reflect.String:
		if enum != "" {
			text, err = Choose(text, strings.Split(enum, ","))
		}
		v.SetString(text)
	case reflect.Bool:
		text, err = Choose(text, []string{"true", "false", "yes", "no", "on", "off"})
		v.SetBool(text == "true" || text == "yes" || text == "on")
	case reflect.Int, reflect.Int64:
		n, parseErr := strconv.ParseInt(strings.TrimSuffix(text, ".0"), 10, 64)
		v.SetInt(n)
		if parseErr != nil {
			err = fmt.Errorf("%.80q is not a whole number", text)
		}
	case reflect.Float64:
		n, parseErr := strconv.ParseFloat(text, 64)
		v.SetFloat(n)
		if parseErr != nil || math.IsNaN(n) || math.IsInf(n, 0) {
			err = fmt.Errorf("%.80q is not a number; write it like 2 or 0.5", text)
		}
	default:
		err = errors.ErrUnsupported
	}
	return err
}
