package policies

import (
	"context"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
)

// builtIn returns the policy that consists only of the defaults. The defaults are known to compile, so each package is
// compiled separately, when it is first needed. That saves a quarter of the time of a command that starts its own
// broker.
func builtIn(ctx context.Context, files *sources, timeout time.Duration) *Policy {
	p := newPolicy(files, timeout)
	ctx = context.WithoutCancel(ctx)
	for _, pkg := range decidingPackages {
		p.queries[pkg] = sync.OnceValues(func() (query, error) {
			modules := map[string]*ast.Module{}
			if err := parsePackage(modules, files.modules, pkg); err != nil {
				return query{}, err
			}
			compiler := newCompiler()
			compiler.Compile(modules)
			if compiler.Failed() {
				return query{}, compiler.Errors
			}
			return prepare(ctx, compiler, newStore(map[string]any{}), pkg, isDeterministic(compiler))
		})
	}
	go func() {
		for _, pkg := range []string{accessPackage, commandPackage} { // a check needs only these, and a session compiles its own meanwhile
			_, _ = p.queries[pkg]()
		}
	}()
	return p
}

// parsePackage adds the modules of a default package, and of every package that it imports.
func parsePackage(into map[string]*ast.Module, files []source, pkg string) error {
	folder := DefaultsPrefix + strings.ReplaceAll(pkg, ".", "/")
	modules, err := parse(slices.DeleteFunc(slices.Clone(files), func(file source) bool {
		return path.Dir(file.name) != folder || into[file.name] != nil
	}))
	if err != nil {
		return err
	}
	maps.Copy(into, modules)
	for _, module := range modules {
		for _, imported := range module.Imports {
			if err := parsePackage(into, files, strings.TrimPrefix(imported.Path.String(), "data.")); err != nil {
				return err
			}
		}
	}
	return nil
}
