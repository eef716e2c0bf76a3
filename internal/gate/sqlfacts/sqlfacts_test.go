package sqlfacts

import (
	"fmt"
	"strings"
	"testing"

	"github.com/remit-exec/remit/internal/testengine/expect"
)

// effects sums a text up as its verbs. A read has a ? after it, and what has a WHERE a +.
func effects(d Dialect, sql string) string {
	var verbs []string
	for _, s := range Scan(d, sql, d == MySQL).Parse().Statements {
		verbs = append(verbs, s.Verb+map[bool]string{true: "+"}[s.HasWhere]+map[bool]string{true: "?"}[s.ReadOnly])
	}
	return strings.Join(verbs, " ")
}

func TestWhatBothDialectsDo(t *testing.T) {
	for sql, want := range map[string]string{
		"select count(*), lower(a), now() from t where b in (select 1)": "select+?",
		"(SELECT 1) UNION SELECT 2":                                     "select?",
		"with x as (select 1) select * from x":                          "select?",
		"select '; drop table t' -- ; drop table t":                     "select?",
		"select date '2026-01-01', trim(' a'), cast(1 as char)":         "select?",
		"select 1; delete from t; update t set a = 1 where b":           "select? delete update+",
		"select mine()":                 "select",
		"select other.lower('a')":       "select",
		"select nextval(s)":             "select",
		"select * from t for update":    "select",
		"explain delete from t":         "explain?",
		"explain analyze delete from t": "delete",
		"explain analyze select 1":      "explain?",
		"insert into t select 1":        "insert",
		"drop table t":                  "drop",
		"truncate t":                    "truncate",
		"alter table t drop column a":   "alter drop",
		"call p()":                      "call",
		"begin; commit":                 "begin? commit?",
		"start transaction read only":   "start?",
		"start transaction read write":  "start",
		"set transaction read write":    "set",
		"selec 1":                       "unknown",
		"select 'open":                  "unknown",
		"select '\xff'":                 "unknown",
		"select 'あ\\', 1":               "unknown",
		"":                              "",
	} {
		expect.Equal(t, "PostgreSQL: "+sql, effects(Postgres, sql), want)
		expect.Equal(t, "MySQL: "+sql, effects(MySQL, sql), want)
	}
}

func TestWhatPostgreSQLDoes(t *testing.T) {
	for sql, want := range map[string]string{
		"with x as (delete from t returning *) insert into u select * from x": "insert delete",
		"with x as (update t set a = 1 returning *) select * from x":          "update",
		"explain (analyze, format json) with x as (delete from t) select 1":   "delete",
		"explain analyze create table u as select 1":                          "create",
		"insert into t values (1) on conflict (a) do update set b = 2":        "insert update+",
		"merge into t using u on true when matched then delete":               "merge+ delete+",
		"select ('s'::regclass).nextval":                                      "select",
		"select a.pg_terminate_backend from unnest(array[1]) a":               "select",
		"select t.name, t.* from t":                                           "select?",
		`do 'begin null; -- \n drop table t;` + "\nend'":                      "do unknown",
		"select 1 into t":                                      "create",
		"select 1 into t union select 2":                       "create",
		"copy t to stdout":                                     "copy?",
		"copy t from stdin":                                    "copy insert",
		"copy t to program 'sh'":                               "copy",
		"copy u to stdout":                                     "copy?",
		"copy (delete from t returning *) to stdout":           "copy delete",
		"prepare p as delete from t":                           "delete",
		"declare c cursor for select 1; fetch c":               "declare? fetch?",
		"do $$ begin drop table t; end $$":                     "do drop",
		"do 'declare n int; begin n := f(); end'":              "do select",
		"do $$ begin execute 'drop ' || 'table t'; end $$":     "do unknown select?",
		"do language plperl $$ 1 $$":                           "do unknown",
		"set search_path = a; show all":                        "set? show?",
		"set Default_Transaction_Read_Only = off":              "set",
		"set role admin":                                       "set",
		"select set_config('role', 'admin', false)":            "select",
		"select query_to_xml('delete from t', true, true, '')": "select",
		"commit prepared 'x'":                                  "commit",
		`select E'it\'s', $a$ \' $a$, 'C:\\' /* /* ' */ */`:    "select?",
		// With standard_conforming_strings off, this drops the table.
		`select 'a\', '; drop table t; --'`: "unknown",
	} {
		expect.Equal(t, sql, effects(Postgres, sql), want)
	}
}

func TestWhatMySQLDoes(t *testing.T) {
	for sql, want := range map[string]string{
		"replace into t values (1)":         "insert update+",
		"select 1 into outfile '/tmp/x'":    "select",
		"select load_file('/etc/passwd')":   "select",
		"select next value for s":           "select",
		"load data infile 'x' into table t": "load insert",
		"prepare p from 'delete from t'":    "delete",
		"prepare p from @text":              "unknown",
		"execute immediate 'delete from t'": "unknown",
		"analyze delete from t":             "unknown",
		"select s.nextval":                  "select",
		`set sql_mode = 'NO_BACKSLASH_ESCAPES'; select '\'; delete from t; -- '`: "unknown",
		`prepare s from '#\nselect 1 /*` + "\ndelete from t -- */'":              "unknown",
		"do mine()":                               "do",
		"show tables; describe t; use other":      "show? describe? use?",
		"set names utf8mb4, @a = 1":               "set?",
		"set @a = mine()":                         "set",
		"set global max_connections = 1":          "set",
		"set session tx_read_only = 0":            "set",
		"select 1 /*!, mine() */":                 "unknown",
		"select 1 /*M!100000 ; drop table t */":   "unknown",
		"select 1 --1; drop table t":              "select? drop",
		"select `a'b`, 'it\\'s' # ; drop table t": "select?",
	} {
		expect.Equal(t, sql, effects(MySQL, sql), want)
	}
	const twoReadings = `select 'a\'; drop table t; -- '`
	expect.Equal(t, "with NO_BACKSLASH_ESCAPES in doubt", Scan(MySQL, twoReadings, false).Parse().Statements[0].Verb, "unknown")
	expect.Equal(t, "a change of mode", Scan(MySQL, "SET @@SESSION.SQL_MODE = ''", true).Parse().ChangesSyntax, true)
}

func TestNamesAreKeptAndLiteralsAreNot(t *testing.T) {
	for d, sql := range map[Dialect]string{
		Postgres: "select f('sesame', $$sesame$$, E'sesame') /* sesame */ from app.users join \"Orders\" on a = 4711",
		MySQL:    "select f('sesame', \"sesame\", 0x4711) /* sesame */ from app.users join `Orders` on a = 4711",
	} {
		s := Scan(d, sql, true).Parse().Statements[0]
		expect.Equal(t, "the names", fmt.Sprint(s.Tables, s.Schemas, s.Functions), "[Orders users] [app] [f]")
		expect.Equal(t, "the text", strings.ReplaceAll(s.Text, "`", `"`), `select f(?, ?, ?) from app.users join "Orders" on a = ?`)
		dropped := Scan(d, "drop table a.b, c", true).Parse().Statements[0]
		expect.Equal(t, "what is dropped", fmt.Sprint(dropped.Tables, dropped.Schemas), "[b c] [a]")
	}
}

func TestTheDeepestTextsAreParsedOrMarked(t *testing.T) {
	for _, d := range []Dialect{Postgres, MySQL} {
		for _, n := range []int{maxTokens / 20, maxTokens/2 - 10, maxTokens} {
			for _, sql := range []string{
				"select f()" + strings.Repeat("+1", n), "select " + strings.Repeat("(", n) + "f()" + strings.Repeat(")", n),
			} {
				if got := effects(d, sql); got != "select" && got != "unknown" {
					t.Errorf("%.40s…: %s", sql, got)
				}
			}
		}
		expect.Equal(t, "afterwards", effects(d, "select 1"), "select?")
	}
}

// The gate decides a shape once, so texts of one shape must have the same facts.
func FuzzTextsOfOneShapeHaveTheSameFacts(f *testing.F) {
	f.Add("select a from t where b = 12 and c = 'x''y'", true)
	f.Add("update t set a = 1.5, `b` = 'x' where c = 2", false)
	f.Fuzz(func(t *testing.T, sql string, isPostgres bool) {
		d := map[bool]Dialect{true: Postgres, false: MySQL}[isPostgres]
		text := Scan(d, sql, true)
		batch := text.Parse()
		shape, hasShape := text.Shape()
		if !hasShape || !batch.IgnoresLiterals {
			return
		}
		for _, literal := range []string{"7", "'z'"} {
			other := Scan(d, strings.ReplaceAll(shape, "?", literal), true)
			if otherShape, has := other.Shape(); has && otherShape == shape && other.Parse().IgnoresLiterals {
				expect.Equal(t, other.sql, fmt.Sprint(other.Parse().Statements), fmt.Sprint(batch.Statements))
			}
		}
	})
}
