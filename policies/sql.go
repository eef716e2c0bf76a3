package policies

import (
	"context"
	"io/fs"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"

	defaults "github.com/remit-exec/remit/rego"
)

// SQLInput is the input of remit.sql.
type SQLInput struct {
	Time      string        `json:"time" doc:"RFC 3339, in UTC, to the minute."`
	Scope     Scope         `json:"scope"`
	Session   Session       `json:"session"`
	Connector Connector     `json:"connector"`
	Database  DatabaseLogin `json:"database"`
	Statement SQLStatement  `json:"statement"`
	Granted   bool          `json:"granted" doc:"A person has approved just this."`
}

// SQLStatement is one thing that a statement does. If it does several, as with a WITH that deletes, policy is asked about each.
type SQLStatement struct {
	Parsed    bool     `json:"parsed" doc:"If it is false, the statement may do anything, and only its text is set."`
	Verb      string   `json:"verb" doc:"In lower case, such as select, delete or drop. It is unknown for what was not parsed."`
	Tables    []string `json:"tables" nullable:"false" doc:"All that the statement names, without their schemas."`
	Schemas   []string `json:"schemas" nullable:"false" doc:"Those that it names. In MySQL they are databases."`
	Functions []string `json:"functions" nullable:"false" doc:"Those that it calls, with any schema but pg_catalog."`
	ReadOnly  bool     `json:"readOnly" doc:"It is known to change nothing. A function that is not built in may change anything."`
	HasWhere  bool     `json:"hasWhere" doc:"For select, update and delete."`
	Text      string   `json:"text" doc:"Its start, with a ? for each literal, and no comments."`
}

// SQL decides whether a statement goes to a database.
func (e *Engine) SQL(ctx context.Context, input SQLInput) (Ruling, Evaluation) {
	return rule(ctx, e, sqlPackage, input)
}

// ReadsSQL reports whether a team has any rule in remit.sql. If not, only a read-only connector needs the gate to read SQL.
func (e *Engine) ReadsSQL() bool { return e.policy.Load().readsSQL }

func isSQLModule(module *ast.Module) bool { return module.Package.Path.String() == "data."+sqlPackage }

func hasOwnSQLRules(modules map[string]*ast.Module) bool {
	for name, module := range modules {
		if isSQLModule(module) && len(module.Rules) > 0 && !strings.HasPrefix(name, DefaultsPrefix) {
			return true
		}
	}
	return false
}

// addDefaultSQL gives the default remit.sql to a policy that replaces the defaults and has none, as one from before that
// package does. The default imports nothing that such a policy could have replaced.
func addDefaultSQL(modules map[string]*ast.Module) error {
	isDecision := func(r *ast.Rule) bool { return r.Head.Ref()[0].String() == "decision" }
	for _, module := range modules {
		if isSQLModule(module) && slices.ContainsFunc(module.Rules, isDecision) {
			return nil
		}
	}
	const name = "remit/sql/sql.rego"
	text, err := fs.ReadFile(defaults.Files(), name)
	if err != nil {
		return err
	}
	modules[DefaultsPrefix+name], err = parseFile(source{name: DefaultsPrefix + name, text: text})
	return err
}
