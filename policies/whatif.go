package policies

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/remit-exec/remit/internal/lib/suggest"
)

var inputTypes = map[string]reflect.Type{
	accessPackage:    reflect.TypeFor[AccessInput](),
	placementPackage: reflect.TypeFor[PlacementInput](),
	egressPackage:    reflect.TypeFor[EgressInput](),
	connectorPackage: reflect.TypeFor[ConnectorInput](),
	commandPackage:   reflect.TypeFor[CommandInput](),
	sqlPackage:       reflect.TypeFor[SQLInput](),
	filePackage:      reflect.TypeFor[FileInput](),
}

// CompleteInput checks a made-up input for a Rego package, and fills in what the input leaves out. The time becomes the
// current minute, an enum takes its first value, run modes are on, and every other field is empty.
func CompleteInput(pkg string, input []byte) (json.RawMessage, error) {
	kind, known := inputTypes[pkg]
	if !known {
		return nil, fmt.Errorf("%.80q does not decide; %s", pkg, suggest.For(pkg, decidingPackages))
	}
	typed := reflect.New(kind)
	decoder := json.NewDecoder(bytes.NewReader(clean(input)))
	decoder.DisallowUnknownFields()
	chooseFirst(typed.Elem())
	if pkg == placementPackage {
		typed.Elem().FieldByName("Settings").FieldByName("RunModes").SetBool(true)
	}
	if err := decoder.Decode(typed.Interface()); err != nil {
		return nil, fmt.Errorf("that is no input of %s: %s", pkg, strings.TrimPrefix(err.Error(), "json: "))
	}
	if at := typed.Elem().FieldByName("Time"); at.String() == "" {
		at.SetString(time.Now().UTC().Truncate(time.Minute).Format(time.RFC3339))
	}
	if err := settle(typed); err != nil {
		return nil, err
	}
	return json.Marshal(typed.Interface())
}

func chooseFirst(v reflect.Value) {
	for field, value := range v.Fields() {
		first, _, _ := strings.Cut(field.Tag.Get("enum"), ",")
		if first != "" && value.Kind() == reflect.String &&
			!strings.Contains(field.Tag.Get("json"), ",omit") {
			value.SetString(first)
		} else if value.Kind() == reflect.Struct {
			chooseFirst(value)
		}
	}
}

// checkEnum checks a field's value, or each item of its list, against the field's enum if it has one.
func checkEnum(field reflect.StructField, value reflect.Value) (err error) {
	choices := strings.Split(field.Tag.Get("enum"), ",")
	switch {
	case choices[0] == "":
	case value.Kind() == reflect.Slice:
		for _, item := range value.Seq2() {
			err = cmp.Or(err, checkEnum(field, item))
		}
	case value.String() != "" && !slices.Contains(choices, value.String()):
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		return fmt.Errorf("%s is never %.80q; %s", name, value, suggest.For(value.String(), choices))
	}
	return err
}

// settle replaces missing lists with empty lists, and checks the value of each enum.
func settle(v reflect.Value) (err error) {
	v = reflect.Indirect(v)
	switch v.Kind() {
	case reflect.Struct:
		for field, value := range v.Fields() {
			err = cmp.Or(err, checkEnum(field, value), settle(value))
		}
	case reflect.Slice:
		if v.IsNil() {
			v.Set(reflect.MakeSlice(v.Type(), 0, 0))
		}
		for _, item := range v.Seq2() {
			err = cmp.Or(err, settle(item))
		}
	}
	return err
}
