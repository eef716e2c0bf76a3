package gate

import (
	"crypto/rand"
	"crypto/sha256"
	"slices"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/decide/review"
	"github.com/remit-exec/remit/internal/domain/connector"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/gate/database"
	"github.com/remit-exec/remit/internal/gate/sqlfacts"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/policies"
)

// maxRemembered bounds the texts that a connection is known to be allowed, and maxPrepared those that it has prepared.
const maxRemembered, maxPrepared = 4096, 256

// sqlKey stands for a text, or for all the texts of one shape.
type sqlKey [sha256.Size]byte

// sqlJudge asks policy about the SQL on one connection. Only the goroutine that reads the client uses it.
//
// A decision waits for the disk, which takes longer than most queries. So one that allows a text also allows those that
// differ only in their literals, until the minute ends or anything changes.
type sqlJudge struct {
	*connection
	dialect sqlfacts.Dialect
	grant   grant
	login   policies.DatabaseLogin

	// allowed holds what has been allowed under the entitlements allowedUnder.
	allowed      map[sqlKey]bool
	allowedUnder *entitlements
	// prepared holds what the server may still run without its text.
	prepared map[sqlKey]preparedSQL
	// preparedUnder is the session's count of changes when those were last decided.
	preparedUnder int64
	// hasForgotten says that there were too many to hold.
	hasForgotten bool

	hasAllowedWrite, syntaxMayHaveChanged bool
}

// preparedSQL is what it takes to decide a text again.
type preparedSQL struct {
	batch       sqlfacts.Batch
	wasApproved bool
}

// readsSQL reports whether the gate must read what goes to a connector's database.
func (c *connection) readsSQL(g grant) bool { return g.ReadOnly || c.gate.guard.ReadsSQL() }

func (c *connection) newSQLJudge(d sqlfacts.Dialect, g grant, login policies.DatabaseLogin) *sqlJudge {
	return &sqlJudge{
		connection: c, dialect: d, grant: g, login: login, allowed: map[sqlKey]bool{}, prepared: map[sqlKey]preparedSQL{},
		preparedUnder: c.session.changes.Load(),
	}
}

// Decide implements [database.Judge].
func (j *sqlJudge) Decide(request database.Request) error {
	ent, err := j.session.entitlements(j.ctx)
	if err != nil {
		return asLine(j.report(fault.From(err)))
	}
	if ent != j.allowedUnder || len(j.allowed) > maxRemembered {
		clear(j.allowed)
		j.allowedUnder = ent
	}
	text := sqlfacts.Scan(j.dialect, request.SQL, request.BackslashesEscape && !j.syntaxMayHaveChanged)
	shape, hasShape := text.Shape()
	if request.Opaque != "" { // nothing is known to be the same as it
		hasShape, request.SQL = false, rand.Text()
	}
	shapeKey := sha256.Sum256([]byte("shape " + shape))
	exactKey := sha256.Sum256([]byte("text " + request.SQL))
	key := sqlKey(exactKey)
	if hasShape && j.allowed[shapeKey] {
		key = shapeKey
	}
	_, isHeld := j.prepared[key]
	if j.allowed[key] && (!request.IsPrepared || isHeld || j.hasForgotten) {
		j.account.statements.Add(1)
		return nil
	}

	sql := preparedSQL{batch: sqlfacts.Opaque(request.Opaque)}
	if request.Opaque == "" {
		sql.batch = text.Parse()
	}
	if sql.batch.Executes {
		if err := j.CheckPrepared(); err != nil {
			j.cut(err)
			return err
		}
	}
	if !j.allowed[key] {
		if problem := j.authorizeSQL(&sql, string(exactKey[:]), request.DetectHangUp); problem != nil {
			return asLine(problem)
		}
	}
	if sql.batch.IgnoresLiterals {
		key = shapeKey
	}
	j.noteAllowed(key, sql, request.IsPrepared)
	return nil
}

func (j *sqlJudge) noteAllowed(key sqlKey, sql preparedSQL, isPrepared bool) {
	j.account.statements.Add(1)
	writes := slices.ContainsFunc(sql.batch.Statements, func(s policies.SQLStatement) bool { return !s.ReadOnly })
	if (writes && !j.hasAllowedWrite) || (sql.batch.ChangesSyntax && !j.syntaxMayHaveChanged) {
		clear(j.allowed) // since some facts depend on these two
	}
	j.hasAllowedWrite = j.hasAllowedWrite || writes
	j.syntaxMayHaveChanged = j.syntaxMayHaveChanged || sql.batch.ChangesSyntax
	j.allowed[key] = !sql.wasApproved
	switch {
	case !isPrepared && !sql.batch.Prepares:
	case len(j.prepared) < maxPrepared:
		j.prepared[key] = sql
	default:
		j.hasForgotten = true
	}
}

// CheckPrepared implements [database.Judge]. After a change, it decides all that has been prepared again. Which of them a
// name stands for cannot be known, since the server may have refused to replace one.
func (j *sqlJudge) CheckPrepared() error {
	changes := j.session.changes.Load()
	if changes == j.preparedUnder {
		return nil
	}
	j.preparedUnder = changes
	if j.hasForgotten {
		return j.refuse(client.CodeProtocolNotAllowed, "policy has changed, and the connection has prepared too much to check")
	}
	for _, sql := range j.prepared {
		if problem := j.authorizeSQL(&sql, "", nil); problem != nil {
			return problem
		}
	}
	return nil
}

// authorizeSQL decides each thing that a text does. Without a detector, nobody is asked.
func (j *sqlJudge) authorizeSQL(sql *preparedSQL, exact string, detect hangUpDetector) *client.Problem {
	if problem := j.throttle(); problem != nil {
		return problem
	}
	release, problem := j.authorize(detect, func(a *authorization, ent *entitlements, b *audit.Batch) *client.Problem {
		if a.state == active { // it is on its way
			return nil
		}
		g := ent.current(j.grant)
		shown := sql.batch.Describe()
		for _, statement := range sql.batch.Statements {
			if sql.batch.Executes && j.hasAllowedWrite { // which may be what it runs
				statement.ReadOnly = false
			}
			entry := j.auditEntry("on " + g.Name + ": " + plain.Cut(statement.Text, 200))
			question := j.gate.review.SQL(j.ctx, entry, connector.Binding(g.Connector), exact, shown, policies.SQLInput{
				Scope:     guard.ScopeFacts(j.session.scope),
				Session:   j.session.facts(ent.asker, j.side),
				Connector: guard.ConnectorFacts(g.Grant),
				Database:  j.login,
				Statement: statement,
			})
			question.Granted = sql.wasApproved
			if detect == nil {
				question.Purpose = review.Elsewhere
			}
			granted, refusal := a.consult(b, question)
			if refusal != nil {
				return refusal
			}
			sql.wasApproved = sql.wasApproved || granted
		}
		return nil
	})
	if problem == nil {
		release()
	}
	return problem
}
