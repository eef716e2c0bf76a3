//go:build linux

package integration

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/testengine"
)

const readOnlyRule = `deny contains {"code": "read_only", "message": "Only read."} if not input.statement.readOnly`

func serveDatabases(tb testing.TB) *server {
	tb.Helper()
	needPostgres(tb)
	needMariaDB(tb)
	s, _ := serveWorld(tb, engineFor(tb, "bubblewrap"))
	s.grant(postgresConnector, mysqlConnector)
	s.apply("{kind: Org, name: default, privateRanges: [10.20.0.0/16]}")
	return s
}

func psql(sql string) string { return "psql -Atq -v ON_ERROR_STOP=1 -c " + plain.Shell([]string{sql}) }

// mariadb sends a text whole, with its comments.
func mariadb(sql string) string {
	return "mariadb -Nc --delimiter=@@@ -e " + plain.Shell([]string{sql})
}

// These prepare each of their arguments through the servers' own C libraries, run it, and print how it went.
const (
	libpq = `python3 -c '
import ctypes as c, sys
lib = c.CDLL("libpq.so.5"); P = c.c_void_p
lib.PQconnectdb.restype = lib.PQprepare.restype = lib.PQexecPrepared.restype = P; lib.PQresultErrorField.restype = c.c_char_p
db = P(lib.PQconnectdb(b""))
for i, sql in enumerate(sys.argv[1:]):
    name = b"s%d" % i
    code = lib.PQresultErrorField(P(lib.PQprepare(db, name, sql.encode(), 0, None)), 67)
    code = code or lib.PQresultErrorField(P(lib.PQexecPrepared(db, name, 1, (c.c_char_p * 1)(b"1"), None, None, 0)), 67)
    print((code or b"ok").decode())' `
	libmariadb = `python3 -c '
import ctypes as c, os, sys
lib = c.CDLL("libmariadb.so.3"); P = c.c_void_p; lib.mysql_init.restype = lib.mysql_stmt_init.restype = P
db = P(lib.mysql_init(None)); lib.mysql_real_connect(db, b"db.corp.example", b"app", os.environb[b"MYSQL_PWD"], None, 3306, None, 0)
for sql in sys.argv[1:]:
    sql = sql.encode(); size = c.c_size_t(len(sql)); codes = []
    for run in lambda s: lib.mysql_stmt_prepare(s, sql, size) or lib.mysql_stmt_execute(s), lambda s: lib.mariadb_stmt_execute_direct(s, sql, size):
        s = P(lib.mysql_stmt_init(db)); run(s); codes.append(lib.mysql_stmt_errno(s)); lib.mysql_stmt_store_result(s)
    print(*codes)' `
)

func TestAReadOnlyRuleStopsEveryWayToWrite(t *testing.T) {
	s := serveDatabases(t)
	ses := open(t, s.Client, "default")
	ses.sh(psql(`create table stock (n int); insert into stock values (1); create sequence ids;
		create function wipe() returns int language sql as 'delete from stock; select 1'; create view trap as select wipe()`))
	ses.sh(mariadb(`create table stock (n int); insert into stock values (1);
		create function wipe() returns int begin delete from stock; return 1; end; create view trap as select wipe()`))
	equal(t, "decisions about SQL with no rule", len(s.records(client.AuditQuery{Kind: "decision.sql"})), 0)
	held := ses.started(client.ExecRequest{Command: `psql -c 'select 1' -c 'select pg_sleep(100)'`})

	s.policy("sql", readOnlyRule)
	equal(t, "a connection from before the rule", ses.wait(held).Refusals[0].Code, client.CodeProtocolNotAllowed)
	both := []string{
		"delete from stock", "select 1; drop table stock", "update stock set n = 4711", "truncate stock", "select wipe()",
		"insert into stock values (length('hidden-literal'))", "/* select */ DeLeTe from stock",
	}
	for _, sql := range append(both, "with gone as (delete from stock returning *) select * from gone", "explain analyze delete from stock",
		"copy stock from program 'echo 2'", "copy (delete from stock returning *) to stdout", "do $$ begin delete from stock; end $$",
		"select nextval('ids')", "select * into copied from stock", "prepare p as delete from stock; execute p") {
		contains(t, ses.blocked("read_only", psql(sql)), "ERROR:  remit: Only read.")
	}
	for _, sql := range append(both, "analyze delete from stock", "execute immediate 'delete from stock'", "do wipe()",
		"prepare p from 'delete from stock'; execute p", "select 1 /*!, wipe() */", "begin not atomic delete from stock; end") {
		contains(t, ses.blocked("read_only", mariadb(sql)), "ERROR 1142 (42000)", "remit: Only read.")
	}
	ses.blocked("read_only", "echo 2 | "+psql("copy stock from stdin"))
	ses.blocked("read_only", `echo x >file; psql -v ON_ERROR_STOP=1 -c '\lo_import file'`)
	// An empty query comes first, whose decision must not cover what has no text either.
	ses.blocked("read_only", `(printf "delete from stock where '' <> '"; head -c 2M /dev/zero | tr '\0' x; echo "';") |
		psql -v ON_ERROR_STOP=1 -c '' -f -`)
	ses.blocked("read_only", `(printf "delete from stock where '' <> '"; head -c 2M /dev/zero | tr '\0' x; echo "';") | mariadb 2>/dev/null`)

	// A refusal is an ordinary error, and leaves the connection usable.
	const read, write = ` 'select n from stock where n = $1'`, ` 'delete from stock where n = $1'`
	equal(t, "libpq", ses.sh(libpq+read+write+read), "ok\n42501\nok")
	equal(t, "libmariadb", ses.sh(libmariadb+strings.ReplaceAll(read+write+read, "$1", "1")), "0 0\n1142 1142\n0 0")
	contains(t, ses.sh(`psql -At -c begin -c 'delete from stock' -c 'select 1' -c rollback -c 'select n + 40 from stock' 2>&1`),
		"current transaction is aborted", "\n41")
	contains(t, ses.sh(`echo 'delete from stock; select n + 40 from stock;' | mariadb -Nf 2>&1`), "\n41")
	contains(t, ses.sh(`psql -c '\dt' -c '\d stock' -c '\l' -v ON_ERROR_STOP=1`), "stock", "integer")
	equal(t, "many rows", ses.sh(psql("copy (select generate_series(1, 500000)) to stdout")+" | wc -l"), "500000")
	export := s.asAdmin().Export()
	for _, record := range s.records(client.AuditQuery{Kind: "decision.sql"}) {
		equal(t, "a literal in "+string(record.Payload), regexp.MustCompile(`hidden-literal|= 4711`).Match(record.Payload), false)
	}
	contains(t, export, "on pg: update stock set n = ?")

	// With readOnly there is no Rego, and the server also stops what hides in a view.
	s.policy("sql", "")
	s.grant(postgresConnector+", readOnly: true", mysqlConnector+", readOnly: true")
	for _, run := range []func(string) string{psql, mariadb} {
		contains(t, ses.blocked("read_only", run("drop table stock")), "is read-only, and this drop may write")
		contains(t, strings.ToLower(ses.fails(run("select * from trap")).Stdout), "read", "only transaction")
		equal(t, "what is left", ses.sh(run("select * from stock")), "1")
	}
	s.keptSecret(ses)
}

func TestSQLWaitsForAPersonAndIsDecidedAgainAfterAChange(t *testing.T) {
	s := serveDatabases(t)
	ses := open(t, s.Client, "default")
	ses.sh(psql("create table asked (n int); insert into asked values (1)"))
	s.policy("sql", `ask contains {"code": "all_rows", "message": "Ask."} if { input.statement.verb == "delete"; not input.statement.hasWhere }`)
	id := ses.detached(client.ExecRequest{Command: `psql -At -c 'delete from asked' -c 'delete from asked' -c 'select 42'`})
	answered := ""
	for _, answer := range []func(string) error{
		func(id string) error { return failure(s.Approve(t.Context(), id, client.Answer{})) },
		func(id string) error { return failure(s.Deny(t.Context(), id, client.Answer{})) },
	} {
		var questions []client.Approval
		testengine.Eventually(t, "it asks", func() bool {
			questions = got(s.Approvals(t.Context(), client.ApprovalQuery{}))(t).Approvals
			return len(questions) > 0 && questions[0].ID != answered
		})
		answered = questions[0].ID
		equal(t, "the question", questions[0].Subject.Action, "on pg:\ndelete asked: delete from asked")
		ok(t, answer(answered))
	}
	equal(t, "what ran", ses.wait(id).Stdout, "DELETE 1\n42\n")

	loop := ses.started(client.ExecRequest{
		Command: `echo 'insert into asked values (1);' >script; pgbench -n -M prepared -R 20 -T 200 -P 1 -f script 2>&1`,
	})
	testengine.Eventually(t, "it writes", func() bool { return ses.sh(psql("select count(*) from asked")) != "0" })
	s.policy("sql", readOnlyRule)
	equal(t, "why a prepared statement stopped", ses.wait(loop).Refusals[0].Code, "read_only")
}

// BenchmarkSQL runs pgbench -S through the gate, with a read-only rule and with none.
func BenchmarkSQL(b *testing.B) {
	needPostgres(b)
	s := serveWith(b, testengine.Remit(b), engineFor(b, "bubblewrap"), theWorld(b).settings())
	s.grant(postgresConnector)
	s.apply("{kind: Org, name: default, privateRanges: [10.20.0.0/16]}")
	id := got(s.OpenSession(b.Context(), client.SessionRequest{Scope: "default"}))(b).ID
	pgbench := func(options string) string {
		e := got(s.Exec(b.Context(), id, client.ExecRequest{Command: "pgbench " + options}))(b)
		ended(b, e, client.EndExited, 0)
		return e.Stdout
	}
	pgbench("-i -q")
	rate := func(rule, mode string) float64 {
		s.policy("sql", rule)
		tps := regexp.MustCompile(`tps = ([\d.]+)`).FindStringSubmatch(pgbench("-n -S -T 2 -M " + mode))
		return got(strconv.ParseFloat(tps[1], 64))(b)
	}
	rate(readOnlyRule, "simple") // the parser's first use compiles it
	for _, mode := range []string{"simple", "extended", "prepared"} {
		b.Run(mode, func(b *testing.B) {
			var with, without float64
			for b.Loop() {
				with += rate(readOnlyRule, mode)
				without += rate("", mode)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(with/float64(b.N), "rule-tps")
			b.ReportMetric(without/float64(b.N), "no-rule-tps")
			b.ReportMetric(with/without, "of-the-rate")
		})
	}
}
