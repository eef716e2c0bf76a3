package policies_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"maps"
	"os"
	"reflect"
	"testing"

	"github.com/danielgtaylor/huma/v2"

	"github.com/remit-exec/remit/policies"
)

var update = flag.Bool("update", false, "rewrite rego/schemas from the input types")

func TestSchemasMatchTheInputTypes(t *testing.T) {
	for name, input := range map[string]reflect.Type{
		"access":    reflect.TypeFor[policies.AccessInput](),
		"placement": reflect.TypeFor[policies.PlacementInput](),
		"egress":    reflect.TypeFor[policies.EgressInput](),
		"command":   reflect.TypeFor[policies.CommandInput](),
		"file":      reflect.TypeFor[policies.FileInput](),
		"sql":       reflect.TypeFor[policies.SQLInput](),
		"connector": reflect.TypeFor[policies.ConnectorInput](),
	} {
		registry := huma.NewMapRegistry("#/definitions/", huma.DefaultSchemaNamer)
		root := registry.Schema(input, false, "")
		definitions := maps.Clone(registry.Map())
		delete(definitions, input.Name())
		root.Title = "The input of remit." + name
		root.Extensions = map[string]any{"$schema": "http://json-schema.org/draft-07/schema#", "definitions": definitions}
		want, err := json.MarshalIndent(root, "", "  ")
		if err != nil {
			t.Fatal(err)
		}
		want = append(want, '\n')

		path := "../rego/schemas/" + name + ".json"
		if *update {
			if err := os.WriteFile(path, want, 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if got, _ := os.ReadFile(path); !bytes.Equal(got, want) {
			t.Errorf("%s is out of date; run go test ./policies -update", path)
		}
	}
}
