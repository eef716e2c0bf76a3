package policies

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/remit-exec/remit/internal/suggest"
)

var inputTypes = map[string]reflect.Type{
	accessPackage: reflect.TypeFor[AccessInput](), placementPackage: reflect.TypeFor[PlacementInput](), egressPackage: reflect.TypeFor[EgressInput](),
	connectorPackage: reflect.TypeFor[ConnectorInput](), commandPackage: reflect.TypeFor[CommandInput](), filePackage: reflect.TypeFor[FileInput](),
}

// CompleteInput checks an input that somebody has made up, and fills in what it leaves out: the time
// with now, a choice with its first value, and all else with nothing. Run modes are on.
func CompleteInput(pkg string, input []byte) (json.RawMessage, error) {
	kind, known := inputTypes[pkg]
	if !known {
		return nil, fmt.Errorf("%.80q does not decide; %s", pkg, suggest.For(pkg, decidingPackages))
	}
	typed, decoder := reflect.New(kind), json.NewDecoder(bytes.NewReader(clean(input)))
	decoder.DisallowUnknownFields()
	if chooseFirst(typed.Elem()); pkg == placementPackage {
		typed.Elem().FieldByName("Settings").FieldByName("RunModes").SetBool(true)
	}
	if err := decoder.Decode(typed.Interface()); err != nil {
		return nil, fmt.Errorf("that is no input of %s: %s", pkg, strings.TrimPrefix(err.Error(), "json: "))
	}
	if at := typed.Elem().FieldByName("Time"); at.String() == "" {
		at.SetString(time.Now().UTC().Truncate(time.Minute).Format(time.RFC3339))
	}
	fillLists(typed)
	return json.Marshal(typed.Interface())
}

func chooseFirst(v reflect.Value) {
	for field, value := range v.Fields() {
		if first, _, _ := strings.Cut(field.Tag.Get("enum"), ","); first != "" && !strings.Contains(field.Tag.Get("json"), ",omit") {
			value.SetString(first)
		} else if value.Kind() == reflect.Struct {
			chooseFirst(value)
		}
	}
}

func fillLists(v reflect.Value) {
	switch v = reflect.Indirect(v); v.Kind() {
	case reflect.Struct:
		for _, field := range v.Fields() {
			fillLists(field)
		}
	case reflect.Slice:
		if v.IsNil() {
			v.Set(reflect.MakeSlice(v.Type(), 0, 0))
		}
		for i := range v.Len() {
			fillLists(v.Index(i))
		}
	}
}
