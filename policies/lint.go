package policies

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/remit-exec/remit/internal/lib/suggest"
)

// The checks here refuse rules that Rego accepts and that would silently do nothing.

// extensible lists, by package, the rules that a team can add to.
var extensible = map[string][]string{
	accessPackage:    {"deny", "permitted", "waive", "warn"},
	placementPackage: {"deny", "ineligible", "narrow", "wait", "waive", "warn", "withhold"},
	egressPackage:    {"deny", "ask", "inspect", "waive", "warn"},
	connectorPackage: {"ask", "deny", "waive", "warn"},
	commandPackage:   {"ask", "deny", "safe", "waive", "warn"},
	filePackage:      {"ask", "deny", "waive", "warn"},
	sqlPackage:       {"ask", "deny", "waive", "warn"},
	patternsPackage:  {"commands", "edits", "reads"},
}

// checkConsulted refuses a rule that looks like a verdict, and that Remit would never ask for.
func checkConsulted(module *ast.Module) error {
	for _, rule := range module.Rules {
		path := strings.TrimPrefix(module.Package.Path.Extend(rule.Head.Ref().GroundPrefix()).String(), "data.")
		dot := strings.LastIndexByte(path, '.')
		pkg := path[:max(dot, 0)]
		name := path[dot+1:]
		names, deciding := extensible[pkg]
		switch {
		case slices.Contains(names, name):
			if name != "permitted" && name != "inspect" && rule.Head.RuleKind() != ast.MultiValue {
				return fmt.Errorf("%s: %s is a set; write `%[2]s contains ... if`", rule.Location, name)
			}
		case len(rule.Head.Args) > 0:
		case deciding && slices.Contains([]string{
			"allow", "ask", "denied", "denies", "ineligible", "inspect", "narrow", "permit", "permitted", "safe",
			"violation", "wait", "withheld", "withhold",
		}, name):
			return fmt.Errorf("%s: %s would have no effect in %s, which takes %s", rule.Location, name, pkg,
				strings.Join(names, ", "))
		case !deciding && slices.Contains([]string{
			"ask", "deny", "ineligible", "inspect", "narrow", "permitted", "waive", "withhold",
		}, name):
			return fmt.Errorf("%s: %s would have no effect, as Remit does not consult package %s; %s",
				rule.Location, name, pkg, suggest.For(pkg, decidingPackages))
		}
	}
	return nil
}

// checkData refuses a reference to data that no file provides, which would leave its rule undefined.
func checkData(compiler *ast.Compiler, data map[string]any) error {
	known := map[string]bool{}
	for name := range data {
		known[name] = true
	}
	for _, module := range compiler.Modules {
		name, _ := module.Package.Path[1].Value.(ast.String)
		known[string(name)] = true
	}
	var errs []error
	for _, file := range slices.Sorted(maps.Keys(compiler.Modules)) {
		ast.WalkTerms(compiler.Modules[file], func(term *ast.Term) bool {
			if ref, ok := term.Value.(ast.Ref); ok && len(ref) > 1 && ref[0].Equal(ast.DefaultRootDocument) {
				if name, ok := ref[1].Value.(ast.String); ok && !known[string(name)] {
					errs = append(errs, fmt.Errorf("%s: nothing provides %s; data goes in %s/data.yaml or data.json",
						term.Location, ref[:2], string(name)))
				}
			}
			return false
		})
	}
	return errors.Join(errs...)
}

// checkDecisions makes sure that each package has exactly one decision rule. Two would conflict, and so deny
// everything.
func checkDecisions(modules map[string]*ast.Module) error {
	files := map[string][]string{}
	for _, file := range slices.Sorted(maps.Keys(modules)) {
		pkg := strings.TrimPrefix(modules[file].Package.Path.String(), "data.")
		if slices.ContainsFunc(modules[file].Rules, func(r *ast.Rule) bool {
			return r.Head.Ref()[0].String() == "decision"
		}) {
			files[pkg] = append(files[pkg], file)
		}
	}
	for _, pkg := range decidingPackages {
		switch found := files[pkg]; {
		case len(found) == 0:
			return fmt.Errorf("the policy replaces the defaults, and has no %s.decision", pkg)
		case len(found) > 1 && slices.ContainsFunc(found, func(file string) bool {
			return strings.HasPrefix(file, DefaultsPrefix)
		}):
			return fmt.Errorf("%s each define %s.decision; add to deny instead, or set replaceDefaults in the manifest",
				strings.Join(found, " and "), pkg)
		}
	}
	return nil
}
