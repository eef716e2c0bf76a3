package policies

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/rego"
	"github.com/open-policy-agent/opa/v1/storage"
	"github.com/open-policy-agent/opa/v1/storage/inmem"
	"github.com/open-policy-agent/opa/v1/util"

	defaults "github.com/remit-exec/remit/rego"
)

var decidingPackages = []string{
	accessPackage, placementPackage, egressPackage, connectorPackage, commandPackage, filePackage, sqlPackage,
}

// Policy is one compiled revision of the rules and data. It is safe for concurrent use.
type Policy struct {
	files    *sources
	loadedAt time.Time
	timeout  time.Duration
	queries  map[string]func() (query, error)
	readsSQL bool
}

type query struct {
	rego.PreparedEvalQuery
	// deterministic says that results may be cached, because no rule uses a builtin such as time.now_ns.
	deterministic bool
}

func newPolicy(files *sources, timeout time.Duration) *Policy {
	return &Policy{files: files, loadedAt: time.Now().UTC(), timeout: timeout, queries: map[string]func() (query, error){}}
}

// Revision identifies the policy. It is the manifest's revision, if there is one, followed by a digest of the rules and
// data.
func (p *Policy) Revision() string { return p.files.revision }

func newCompiler() *ast.Compiler {
	// A decision must not depend on the network, nor send its input there.
	capabilities := ast.CapabilitiesForThisVersion()
	capabilities.AllowNet = []string{}
	capabilities.Builtins = slices.DeleteFunc(capabilities.Builtins, func(b *ast.Builtin) bool {
		return b.Name == ast.HTTPSend.Name || b.Name == ast.NetLookupIPAddr.Name
	})
	return ast.NewCompiler().WithCapabilities(capabilities)
}

func compile(ctx context.Context, files *sources, timeout time.Duration) (*Policy, error) {
	if files.builtIn {
		return builtIn(ctx, files, timeout), nil
	}
	modules, err := parse(files.modules)
	if err != nil {
		return nil, err
	}
	if err := addDefaultSQL(modules); err != nil {
		return nil, err
	}
	data, err := mergeData(files.data)
	if err != nil {
		return nil, err
	}
	schemas, err := inputSchemas()
	if err != nil {
		return nil, err
	}
	if err := checkDecisions(modules); err != nil {
		return nil, err
	}
	compiler := newCompiler().WithSchemas(schemas).WithUseTypeCheckAnnotations(true)
	compiler.Compile(modules)
	if compiler.Failed() {
		return nil, compiler.Errors
	}
	if err := checkData(compiler, data); err != nil {
		return nil, err
	}
	return prepareAll(ctx, files, compiler, data, timeout)
}

func prepareAll(
	ctx context.Context, files *sources, compiler *ast.Compiler, data map[string]any, timeout time.Duration,
) (*Policy, error) {
	p := newPolicy(files, timeout)
	p.readsSQL = hasOwnSQLRules(compiler.Modules)
	store := newStore(data)
	deterministic := isDeterministic(compiler)
	for _, pkg := range decidingPackages {
		q, err := prepare(ctx, compiler, store, pkg, deterministic)
		if err != nil {
			return nil, err
		}
		p.queries[pkg] = func() (query, error) { return q, nil }
	}
	return p, nil
}

func newStore(data map[string]any) storage.Store {
	return inmem.NewFromObjectWithOpts(data, inmem.OptReturnASTValuesOnRead(true))
}

func isDeterministic(compiler *ast.Compiler) bool {
	deterministic := true
	for _, module := range compiler.Modules {
		ast.WalkRefs(module, func(ref ast.Ref) bool {
			if builtin := ast.BuiltinMap[ref.String()]; builtin != nil && builtin.IsNondeterministic() {
				deterministic = false
			}
			return false
		})
	}
	return deterministic
}

func prepare(
	ctx context.Context, compiler *ast.Compiler, store storage.Store, pkg string, deterministic bool,
) (q query, err error) {
	q.deterministic = deterministic
	// Without strict errors, a builtin that fails would silently drop its deny rule.
	q.PreparedEvalQuery, err = rego.New(rego.Query("data."+pkg+".decision"), rego.Compiler(compiler), rego.Store(store),
		rego.StrictBuiltinErrors(true)).PrepareForEval(ctx)
	return q, err
}

func (p *Policy) evaluate(ctx context.Context, pkg string, input []byte, options ...rego.EvalOption) ([]byte, error) {
	if p.queries[pkg] == nil {
		return nil, fmt.Errorf("there is no package %.80q", pkg)
	}
	query, err := p.queries[pkg]()
	if err != nil {
		return nil, err
	}
	value, err := ast.ValueFromReader(bytes.NewReader(input))
	if err != nil {
		return nil, err
	}
	// A caller that hangs up must not turn into a denial in the audit log.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), p.timeout)
	defer cancel()
	results, err := query.Eval(ctx, append(options, rego.EvalParsedInput(value))...)
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, fmt.Errorf("it took longer than %s", p.timeout)
	case err != nil:
		return nil, err
	case len(results) != 1:
		return nil, errors.New("the decision is undefined")
	}
	return json.Marshal(results[0].Expressions[0].Value)
}

func parseFile(file source) (*ast.Module, error) {
	return ast.ParseModuleWithOpts(file.name, string(file.text), ast.ParserOptions{ProcessAnnotation: true})
}

func parse(files []source) (map[string]*ast.Module, error) {
	modules := map[string]*ast.Module{}
	var errs []error
	for _, file := range files {
		module, err := parseFile(file)
		if err == nil {
			err = checkConsulted(module)
		}
		modules[file.name] = module
		errs = append(errs, err)
	}
	return modules, errors.Join(errs...)
}

func inputSchemas() (*ast.SchemaSet, error) {
	schemas := ast.NewSchemaSet()
	for _, pkg := range decidingPackages {
		name := strings.TrimPrefix(pkg, "remit.")
		text, err := fs.ReadFile(defaults.Files(), "schemas/"+name+".json")
		if err != nil {
			return nil, err
		}
		var schema any
		if err := json.Unmarshal(text, &schema); err != nil {
			return nil, err
		}
		schemas.Put(ast.MustParseRef("schema."+name), schema)
		// In a team's folder, each schema has a folder of its own. Otherwise stock OPA would merge the schemas as data,
		// and fail.
		schemas.Put(ast.MustParseRef("schema.inputs."+name+".schema"), schema)
	}
	return schemas, nil
}

// mergeData puts each data file at the path of its folder, as a bundle does.
func mergeData(files []source) (map[string]any, error) {
	data := map[string]any{}
	for _, file := range files {
		var value any
		if err := util.Unmarshal(file.text, &value); err != nil {
			return nil, fmt.Errorf("%s: %w", file.name, err)
		}
		for dir := path.Dir(file.place); dir != "."; dir = path.Dir(dir) {
			value = map[string]any{path.Base(dir): value}
		}
		object, ok := value.(map[string]any)
		if !ok {
			return nil, fmt.Errorf("%s: data at the top of the folder must be an object", file.name)
		}
		if _, taken := object["remit"]; taken {
			return nil, fmt.Errorf("%s: data.remit is for rules; put data under another name", file.name)
		}
		if err := merge(data, object); err != nil {
			return nil, fmt.Errorf("%s: %w", file.name, err)
		}
	}
	return data, nil
}

func merge(into, from map[string]any) error {
	for key, value := range from {
		old, exists := into[key]
		a, oldIsObject := old.(map[string]any)
		b, newIsObject := value.(map[string]any)
		switch {
		case !exists:
			into[key] = value
		case !oldIsObject || !newIsObject:
			return fmt.Errorf("another data file sets %q too", key)
		default:
			if err := merge(a, b); err != nil {
				return err
			}
		}
	}
	return nil
}
