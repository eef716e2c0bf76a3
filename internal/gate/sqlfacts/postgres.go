package sqlfacts

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/wasilibs/go-pgquery/parser"
)

// node is a part of PostgreSQL's parse tree, as JSON. The tree has some 250 types, and their Go form needs cgo.
type node map[string]any

func (n node) child(name string) node {
	child, _ := n[name].(map[string]any)
	return child
}

func (n node) list(name string) (nodes []node) {
	items, _ := n[name].([]any)
	for _, item := range items {
		child, _ := item.(map[string]any)
		nodes = append(nodes, child)
	}
	return nodes
}

func (n node) text(name string) string {
	text, _ := n[name].(string)
	return text
}

func (n node) number(name string) int {
	number, _ := n[name].(float64)
	return int(number)
}

func (n node) has(name string) bool { return n[name] != nil }

// names returns the parts of a qualified name.
func (n node) names(name string) (parts []string) {
	for _, part := range n.list(name) {
		parts = append(parts, part.child("String").text("sval"))
	}
	return parts
}

// walk visits a node and each one beneath it, in an order that is always the same.
func (n node) walk(visit func(node)) {
	visit(n)
	for _, name := range slices.Sorted(maps.Keys(n)) {
		if child := n.child(name); child != nil {
			child.walk(visit)
		}
		for _, item := range n.list(name) {
			item.walk(visit)
		}
	}
}

func (g *gathering) addPostgres(t Text) {
	var tree node
	text, err := parser.ParseToJSON(t.sql)
	if err != nil || json.Unmarshal([]byte(text), &tree) != nil {
		g.addOpaque(t.Shown())
		return
	}
	for _, raw := range tree.list("stmts") {
		sql := t.sql[raw.number("stmt_location"):]
		if length := raw.number("stmt_len"); length > 0 {
			sql = sql[:length]
		}
		s := &statement{text: Scan(Postgres, sql, false)}
		for kind := range raw.child("stmt") { // of which there is one
			g.addPostgresStatement(s, kind, raw.child("stmt"))
		}
	}
}

func (g *gathering) addPostgresStatement(s *statement, kind string, wrapped node) {
	body := wrapped.child(kind)
	wrapped.walk(s.visitPostgres)
	own := effect{verb: s.text.firstWord()}
	isWrapper := true
	switch kind {
	case "InsertStmt", "UpdateStmt", "DeleteStmt", "MergeStmt": // which the walk has found
	case "SelectStmt":
		own = effect{"select", body.has("whereClause")}
	case "ExplainStmt":
		if !slices.ContainsFunc(body.list("options"), func(o node) bool { return o.child("DefElem").text("defname") == "analyze" }) {
			s.effects, s.writes = nil, false
		}
	case "PrepareStmt":
		g.batch.Prepares = true
	case "DeclareCursorStmt":
	case "CopyStmt":
		isWrapper = false
		s.writes = s.writes || body.has("filename") // which may be a program
		if body.has("is_from") {
			s.addWrite("insert", false)
		}
	case "DoStmt":
		s.writes = true
		defer g.addBlock(s.text, body)
	default:
		isWrapper = false
		s.writes = s.writes || !onlyReads(kind, body)
	}
	g.addStatement(s, own, isWrapper)
}

// onlyReads reports whether a statement that is no query leaves the data, and the session's rights, as they are.
func onlyReads(kind string, body node) bool {
	const accessShare = 1
	switch kind {
	case "VariableShowStmt", "FetchStmt", "ClosePortalStmt", "DeallocateStmt", "DiscardStmt", "ListenStmt", "UnlistenStmt",
		"ExecuteStmt":
		return true
	case "LockStmt":
		return body.number("mode") == accessShare
	case "TransactionStmt":
		return !strings.Contains(body.text("kind"), "PREPARE") && !asksToWrite(body.list("options"))
	case "VariableSetStmt":
		widening := []string{"default_transaction_read_only", "transaction_read_only", "role", "session_authorization"}
		return !slices.Contains(widening, strings.ToLower(body.text("name"))) && !asksToWrite(body.list("args"))
	}
	return false
}

// asksToWrite reports whether a transaction's options include READ WRITE.
func asksToWrite(options []node) bool {
	return slices.ContainsFunc(options, func(option node) bool {
		o := option.child("DefElem")
		return o.text("defname") == "transaction_read_only" && o.child("arg").child("A_Const").child("ival").number("ival") == 0
	})
}

// actingFunction matches the names of the built-in functions that could do something with one argument.
var actingFunction = regexp.MustCompile(`^((pg|lo|brin|gin)_\w+|dblink\w*|nextval|setseed|ts_stat)$`)

var actionVerbs = map[string]string{"CMD_INSERT": "insert", "CMD_UPDATE": "update", "CMD_DELETE": "delete"}

func (s *statement) visitPostgres(n node) {
	switch {
	case n.has("relname"):
		s.addTable(n.text("schemaname"), n.text("relname"))
	case n.has("funcname"):
		s.functions = append(s.functions, strings.TrimPrefix(strings.Join(n.names("funcname"), "."), "pg_catalog."))
	case n.has("A_Indirection"): // (x).f is f(x), unless x has such a field
		fields := n.child("A_Indirection").names("indirection")
		s.functions = append(s.functions, slices.DeleteFunc(fields, func(name string) bool { return name == "" })...)
	case n.has("ColumnRef"): // and so is t.f
		if fields := n.child("ColumnRef").names("fields"); len(fields) > 1 && actingFunction.MatchString(fields[len(fields)-1]) {
			s.functions = append(s.functions, fields[len(fields)-1])
		}
	case n.has("InsertStmt"):
		s.addWrite("insert", false)
	case n.has("UpdateStmt"):
		s.addWrite("update", n.child("UpdateStmt").has("whereClause"))
	case n.has("DeleteStmt"):
		s.addWrite("delete", n.child("DeleteStmt").has("whereClause"))
	case n.has("MergeStmt"):
		s.addWrite("merge", true)
	case n.has("MergeWhenClause") && actionVerbs[n.child("MergeWhenClause").text("commandType")] != "":
		s.addWrite(actionVerbs[n.child("MergeWhenClause").text("commandType")], true)
	case n.text("action") == "ONCONFLICT_UPDATE":
		s.addWrite("update", true)
	case n.text("subtype") == "AT_DropColumn":
		s.addWrite("drop", false)
	case n.has("intoClause"), n.has("CreateTableAsStmt"):
		s.addWrite("create", false)
	case n.has("RefreshMatViewStmt"):
		s.addWrite("refresh", false)
	case n.has("ExecuteStmt"):
		s.executes = true
	case n.has("lockingClause"):
		s.writes = true
	case n.has("DropStmt"):
		s.addDropped(n.child("DropStmt"))
	}
}

// addDropped adds what a DROP names, which the tree does not have as tables.
func (s *statement) addDropped(drop node) {
	for _, object := range drop.list("objects") {
		parts := append([]string{""}, object.child("List").names("items")...)
		switch drop.text("removeType") {
		case "OBJECT_SCHEMA":
			s.schemas = append(s.schemas, object.child("String").text("sval"))
		case "OBJECT_TABLE", "OBJECT_VIEW", "OBJECT_MATVIEW", "OBJECT_FOREIGN_TABLE":
			s.addTable(parts[len(parts)-2], parts[len(parts)-1])
		}
	}
}

// addBlock adds the SQL inside a DO. What the block puts together as it runs cannot be known.
func (g *gathering) addBlock(t Text, do node) {
	inOtherLanguage := slices.ContainsFunc(do.list("args"), func(arg node) bool {
		o := arg.child("DefElem")
		return o.text("defname") == "language" && o.child("arg").child("String").text("sval") != "plpgsql"
	})
	var blocks []node
	text, err := parser.ParsePlPgSqlToJSON(t.sql)
	// The block's own strings depend on the session's settings too.
	if inOtherLanguage || err != nil || json.Unmarshal([]byte(text), &blocks) != nil || len(blocks) != 1 ||
		strings.Contains(t.sql, `\`) {
		g.addOpaque(t.Shown())
		return
	}
	blocks[0].walk(func(n node) {
		expression := n.child("PLpgSQL_expr")
		switch {
		case n.has("PLpgSQL_stmt_dynexecute"), n.has("PLpgSQL_stmt_dynfors"), n.has("dynquery"):
			g.addOpaque("EXECUTE …")
		case expression == nil:
		case expression.number("parseMode") == 0: // a whole statement
			g.add(Scan(Postgres, expression.text("query"), false))
		default:
			g.add(Scan(Postgres, "SELECT "+strings.Replace(expression.text("query"), ":=", "=", 1), false))
		}
	})
}
