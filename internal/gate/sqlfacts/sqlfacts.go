// Package sqlfacts says what SQL does, for policy. PostgreSQL's own parser reads its dialect (postgres.go), and TiDB's reads
// MySQL's (mysql.go).
//
// [Scan] is cheap. It masks the literals, and finds the texts that a server could read in another way than the parser
// does (scan.go). [Text.Parse] then gives the facts. Whatever is in doubt comes out as not parsed, and never as a read.
package sqlfacts

import (
	_ "embed"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/policies"
)

// Dialect is a kind of SQL.
type Dialect int

// The dialects.
const (
	Postgres Dialect = iota + 1
	MySQL
)

const (
	// MaxText is the longest text that is parsed, and maxTokens bounds the memory and the depth of its tree.
	MaxText, maxTokens = 1 << 20, 30_000
	// maxStatements bounds the different statements in one text, since each takes a decision.
	maxStatements = 200
	// maxNesting bounds SQL that is a string in other SQL.
	maxNesting = 3
	// maxShown bounds a statement's text, and maxNames its tables and its functions.
	maxShown, maxNames = 1000, 500
)

// Batch is what one text does.
type Batch struct {
	// Statements has an entry for each thing that it does. A statement that both deletes and inserts has two.
	Statements []policies.SQLStatement
	// IgnoresLiterals says that every text with the same [Text.Shape] has the same facts.
	IgnoresLiterals bool
	// Prepares and Executes say that it has a PREPARE, and an EXECUTE.
	Prepares, Executes bool
	// ChangesSyntax says that the server may read backslashes differently afterwards.
	ChangesSyntax bool
}

// Describe lists all that a batch does, for a person. A statement's text may be cut, and its verb and tables are not.
func (b Batch) Describe() string {
	var lines []string
	for _, s := range b.Statements {
		lines = append(lines, strings.TrimSpace(s.Verb+" "+strings.Join(s.Tables, ", "))+": "+s.Text)
	}
	return strings.Join(lines, "\n")
}

// Opaque returns the batch of something that is no SQL, or is too long to read. what describes that.
func Opaque(what string) Batch {
	statement := policies.SQLStatement{
		Verb: "unknown", Text: what, Tables: []string{}, Schemas: []string{}, Functions: []string{},
	}
	return Batch{Statements: []policies.SQLStatement{statement}, ChangesSyntax: true}
}

// parsing bounds the parses that run at once, for their memory.
var parsing = make(chan struct{}, 4)

// Parse returns the facts of a text.
func (t Text) Parse() (batch Batch) {
	parsing <- struct{}{}
	defer func() {
		<-parsing
		if recover() != nil { // which is how both parsers give up on some texts
			batch = Opaque(t.Shown())
		}
	}()
	g := &gathering{dialect: t.dialect}
	g.batch.IgnoresLiterals = t.isPlain
	g.add(t)
	// MySQL reads each statement of a batch under the settings that those before it have left.
	changesItself := g.batch.ChangesSyntax && Scan(t.dialect, t.sql, false).isAmbiguous
	if changesItself || len(g.batch.Statements) > maxStatements {
		return Opaque(t.Shown())
	}
	return g.batch
}

// gathering is a batch that is being put together.
type gathering struct {
	dialect Dialect
	batch   Batch
	depth   int
}

// add adds the statements of a text, which may stand inside another.
func (g *gathering) add(t Text) {
	g.depth++
	defer func() { g.depth-- }()
	switch {
	case t.isAmbiguous || g.depth > maxNesting:
		g.addOpaque(t.Shown())
	case g.dialect == Postgres:
		g.addPostgres(t)
	default:
		g.addMySQL(t)
	}
}

func (g *gathering) addOpaque(what string) {
	g.batch.Statements = append(g.batch.Statements, Opaque(what).Statements...)
	g.batch.IgnoresLiterals = false
	g.batch.ChangesSyntax = true
}

// effect is one thing that a statement does.
type effect struct {
	verb     string
	hasWhere bool
}

// statement is what a walk through one statement's tree has found.
type statement struct {
	text    Text
	effects []effect
	// writes says that it is not known to only read, whatever its functions are.
	writes                     bool
	executes                   bool
	tables, schemas, functions []string
}

func (s *statement) addTable(schema, name string) {
	s.tables = append(s.tables, name)
	if schema != "" {
		s.schemas = append(s.schemas, schema)
	}
}

func (s *statement) addWrite(verb string, hasWhere bool) {
	s.writes = true
	s.effects = append(s.effects, effect{verb, hasWhere})
}

// addStatement adds an entry for each of a statement's effects. own is its effect if it has no other, or if it is more than
// a wrapper around them.
func (g *gathering) addStatement(s *statement, own effect, isWrapper bool) {
	if len(s.tables) > maxNames*10 || len(distinct(s.tables))+len(distinct(s.functions)) > maxNames {
		g.addOpaque(s.text.Shown())
		return
	}
	g.batch.Executes = g.batch.Executes || s.executes
	if !isWrapper || len(s.effects) == 0 {
		s.effects = slices.Insert(s.effects, 0, own)
	}
	isUnknown := func(function string) bool { return !readingFunctions[g.dialect]()[function] }
	for _, e := range s.effects {
		facts := policies.SQLStatement{
			Parsed: true, Verb: e.verb, HasWhere: e.hasWhere, Text: s.text.Shown(),
			ReadOnly: !s.writes && !slices.ContainsFunc(s.functions, isUnknown),
			Tables:   distinct(s.tables), Schemas: distinct(s.schemas), Functions: distinct(s.functions),
		}
		g.batch.IgnoresLiterals = g.batch.IgnoresLiterals && slices.Contains(plainVerbs, s.text.firstWord())
		// A script repeats a few statements many times.
		recent := g.batch.Statements[:min(len(g.batch.Statements), maxStatements+1)]
		if !slices.ContainsFunc(recent, func(earlier policies.SQLStatement) bool { return reflect.DeepEqual(earlier, facts) }) {
			g.batch.Statements = append(g.batch.Statements, facts)
		}
	}
}

// plainVerbs begin the statements in which no literal has a bearing on the facts.
var plainVerbs = []string{"select", "with", "insert", "replace", "update", "delete", "begin", "commit", "end", "rollback"}

func distinct(names []string) []string {
	kept := []string{}
	for _, name := range names {
		kept = append(kept, plain.Cut(name, 200))
	}
	slices.Sort(kept)
	return slices.Compact(kept)
}

// These name the built-in functions that change nothing. Any other function may write. PostgreSQL's are those that its
// catalog calls immutable or stable, without the ones that read a table by its name, and with a few such as random.
var (
	//go:embed postgres.txt
	postgresFunctions string
	//go:embed mysql.txt
	mysqlFunctions string

	readingFunctions = map[Dialect]func() map[string]bool{Postgres: setOf(postgresFunctions), MySQL: setOf(mysqlFunctions)}
)

func setOf(names string) func() map[string]bool {
	return sync.OnceValue(func() map[string]bool {
		set := map[string]bool{}
		for name := range strings.FieldsSeq(names) {
			set[name] = true
		}
		return set
	})
}
