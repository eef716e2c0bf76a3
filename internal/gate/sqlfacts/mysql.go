package sqlfacts

import (
	"regexp"
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser"
	"github.com/pingcap/tidb/pkg/parser/ast"
	_ "github.com/pingcap/tidb/pkg/parser/test_driver" // which gives the parser its literals, without the rest of TiDB
)

func (g *gathering) addMySQL(t Text) {
	nodes, _, err := parser.New().ParseSQL(t.sql)
	if err != nil {
		g.addOpaque(t.Shown())
		return
	}
	for _, n := range nodes {
		s := &statement{text: t}
		if len(nodes) > 1 {
			s.text = Scan(MySQL, n.OriginalText(), true)
		}
		g.addMySQLStatement(s, n)
	}
}

var readWrite = regexp.MustCompile(`(?i)\bwrite\b`)

func (g *gathering) addMySQLStatement(s *statement, n ast.StmtNode) {
	n.Accept(mysqlVisitor{s})
	own := effect{verb: s.text.firstWord()}
	isWrapper := true
	switch n := n.(type) {
	case *ast.InsertStmt, *ast.UpdateStmt, *ast.DeleteStmt: // which the walk has found
	case *ast.SelectStmt:
		own = effect{"select", n.Where != nil}
	case *ast.SetOprStmt:
		own.verb = "select"
	case *ast.ExplainStmt:
		if !n.Analyze {
			s.effects, s.writes = nil, false
		}
	case *ast.PrepareStmt:
		if n.SQLVar != nil || strings.Contains(s.text.sql, `\`) { // what its escapes stand for depends on sql_mode
			g.addOpaque(s.text.Shown())
		} else {
			g.add(Scan(MySQL, n.SQLText, false))
		}
		g.batch.IgnoresLiterals = false
		g.batch.Prepares = true
		return
	case *ast.BeginStmt:
		s.writes = readWrite.MatchString(s.text.masked) // the tree does not tell READ WRITE from nothing
	case *ast.SetStmt:
		g.noteSettings(s, n)
	case *ast.UseStmt:
		s.schemas = append(s.schemas, n.DBName)
	case *ast.ShowStmt, *ast.CommitStmt, *ast.RollbackStmt, *ast.SavepointStmt, *ast.ReleaseSavepointStmt, *ast.DeallocateStmt,
		*ast.ExecuteStmt, *ast.DoStmt:
	default:
		isWrapper = false
		s.writes = true
	}
	g.addStatement(s, own, isWrapper)
}

func (g *gathering) noteSettings(s *statement, set *ast.SetStmt) {
	// Other settings, such as sql_log_bin and insert_id, change what a later write does. They write nothing themselves.
	widening := []string{"tx_read_only", "transaction_read_only"}
	for _, v := range set.Variables {
		name := strings.ToLower(v.Name)
		s.writes = s.writes || v.IsGlobal || v.IsInstance || (v.IsSystem && slices.Contains(widening, name)) ||
			strings.HasPrefix(name, "persist")
		g.batch.ChangesSyntax = g.batch.ChangesSyntax || name == "sql_mode"
	}
}

// mysqlVisitor notes what each part of a statement does.
type mysqlVisitor struct{ *statement }

func (v mysqlVisitor) Enter(n ast.Node) (_ ast.Node, skipChildren bool) {
	switch n := n.(type) {
	case *ast.TableName:
		v.addTable(n.Schema.O, n.Name.O)
	case *ast.FuncCallExpr:
		if !strings.HasPrefix(n.FnName.L, "'tidb`") { // which is how the parser marks a literal such as DATE '…'
			v.functions = append(v.functions, strings.TrimPrefix(n.Schema.L+"."+n.FnName.L, "."))
		}
	case *ast.ColumnName:
		if n.Table.L != "" && n.Name.L == "nextval" { // which in MariaDB's Oracle mode advances a sequence
			v.functions = append(v.functions, n.Name.L)
		}
	case *ast.SelectStmt:
		locks := n.LockInfo != nil && n.LockInfo.LockType != ast.SelectLockNone
		v.writes = v.writes || locks || n.SelectIntoOpt != nil
	case *ast.InsertStmt:
		v.addWrite("insert", false)
		if n.IsReplace || len(n.OnDuplicate) > 0 {
			v.addWrite("update", true)
		}
	case *ast.LoadDataStmt:
		v.addWrite("insert", false)
	case *ast.UpdateStmt:
		v.addWrite("update", n.Where != nil)
	case *ast.DeleteStmt:
		v.addWrite("delete", n.Where != nil)
	case *ast.ExecuteStmt:
		v.executes = true
	case *ast.DropDatabaseStmt:
		v.schemas = append(v.schemas, n.Name.O)
	case *ast.AlterTableSpec:
		if n.Tp == ast.AlterTableDropColumn || n.Tp == ast.AlterTableDropPartition {
			v.addWrite("drop", false)
		}
	}
	return n, false
}

func (mysqlVisitor) Leave(n ast.Node) (_ ast.Node, goOn bool) { return n, true }
