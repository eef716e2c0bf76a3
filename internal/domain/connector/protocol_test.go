package connector

import (
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/policies"
)

const root = "../../.."

func TestEveryListOfTypesAgreesWithTheTable(t *testing.T) {
	var want []string
	for _, p := range protocols {
		want = append(want, string(p.Type))
	}
	slices.Sort(want)
	lists := map[string][]string{
		"the constants of client.ConnectorType": declaredTypes(t),
		"the enum of client.Connector":          enumTag[client.Connector](),
		"the enum of policies.Connector":        enumTag[policies.Connector](),
		"the console's form":                    consoleTypes(t),
		"rego/schemas/access.json":              schemaTypes(t, "access.json"),
		"rego/schemas/connector.json":           schemaTypes(t, "connector.json"),
		"rego/schemas/egress.json":              schemaTypes(t, "egress.json"),
	}
	for name, got := range lists {
		slices.Sort(got)
		if !slices.Equal(got, want) {
			t.Errorf("%s has %q, and the table of protocols has %q", name, got, want)
		}
	}
}

func TestEveryRowIsComplete(t *testing.T) {
	for _, p := range protocols {
		if len(p.Schemes) == 0 || p.User == 0 || p.Secret == 0 || p.ServerProof == 0 || p.Side == "" {
			t.Errorf("the row of %s leaves something out: %+v", p.Type, p)
			continue
		}
		target, err := Parse(client.Connector{Type: p.Type, URL: p.exampleURL()})
		if err != nil || target.Port == 0 {
			t.Errorf("the example %s gives %+v and %v", p.exampleURL(), target, err)
		}
	}
}

func TestATypeWithoutARowIsRefused(t *testing.T) {
	for _, unknown := range []client.ConnectorType{"", "redis", "Postgres"} {
		c := client.Connector{Type: unknown, URL: "postgres://reader@db.example.com/shop"}
		_, parseErr := Parse(c)
		for _, err := range []error{parseErr, CheckSecret(c, "secret")} {
			if err == nil || !strings.Contains(err.Error(), "knows no connector of the type") {
				t.Errorf("the type %q gives %v", unknown, err)
			}
		}
	}
}

func declaredTypes(t *testing.T) (values []string) {
	t.Helper()
	paths, _ := filepath.Glob(root + "/client/*.go")
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			spec, ok := node.(*ast.ValueSpec)
			if !ok || len(spec.Values) != 1 {
				continue
			}
			kind, _ := spec.Type.(*ast.Ident)
			literal, _ := spec.Values[0].(*ast.BasicLit)
			if kind != nil && kind.Name == "ConnectorType" && literal != nil {
				value, _ := strconv.Unquote(literal.Value)
				values = append(values, value)
			}
		}
	}
	return values
}

func enumTag[T any]() []string {
	field, _ := reflect.TypeFor[T]().FieldByName("Type")
	return strings.Split(field.Tag.Get("enum"), ",")
}

func consoleTypes(t *testing.T) []string {
	t.Helper()
	page := readFile(t, "internal/server/console/pages/connectors.html")
	list := regexp.MustCompile(`\.Field "type" "Type" ""\)\.Of ([^)]*)`).FindSubmatch(page)
	if list == nil {
		t.Fatal("the console's form has no list of types")
	}
	return strings.Fields(strings.ReplaceAll(string(list[1]), `"`, ""))
}

// schemaTypes returns the enum of a schema that has the connector types in it.
func schemaTypes(t *testing.T, name string) []string {
	t.Helper()
	schema := readFile(t, "rego/schemas/"+name)
	for _, enum := range regexp.MustCompile(`"enum": (\[[^\]]*\])`).FindAllSubmatch(schema, -1) {
		var values []string
		if json.Unmarshal(enum[1], &values) == nil && slices.Contains(values, string(client.ConnectorPostgres)) {
			return values
		}
	}
	return nil
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(root, path))
	if err != nil {
		t.Fatal(err)
	}
	return text
}
