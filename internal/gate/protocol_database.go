package gate

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/gate/database"
	"github.com/remit-exec/remit/internal/gate/sqlfacts"
	"github.com/remit-exec/remit/internal/lib/duplex"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/policies"
)

// maxDatabaseName is the most that PostgreSQL reads of a name. It would cut a longer one, and so open another database
// than policy saw.
const maxDatabaseName = 63

// dialect is all that the gate does differently for each kind of database.
type dialect struct {
	logIn func(context.Context, net.Conn, database.Config) *database.Streams
	sql   sqlfacts.Dialect
	// userNamesDatabase says that a login that names no database opens the one with the user's name.
	userNamesDatabase bool
}

func servePostgres(c *connection) *client.Problem {
	c.serveDatabase(dialect{logIn: database.Postgres, sql: sqlfacts.Postgres, userNamesDatabase: true})
	return nil
}

func serveMySQL(c *connection) *client.Problem {
	c.serveDatabase(dialect{logIn: database.MySQL, sql: sqlfacts.MySQL})
	return nil
}

// serveDatabase takes the client's login, logs in to the server with the secret, and then joins the two.
func (c *connection) serveDatabase(d dialect) {
	conn := duplex.ReadDeadlines(c.client)
	defer conn.Close()
	login := &databaseLogin{connection: c, dialect: d, conn: conn, release: func() {}}
	defer func() { login.release() }()
	streams := d.logIn(c.ctx, conn, database.Config{
		TLS:    c.tlsTowardsClient(),
		Dial:   c.dial,
		Admit:  login.authorizeLogin,
		Failed: login.failed,
		Refuse: func(why string) error { return asLine(c.refuse(client.CodeWrongLogin, "%s", why)) },
	})
	if streams != nil {
		duplex.Splice(streams.Client, streams.Server)
	}
}

// databaseLogin is the gate's side of one connection to a database.
type databaseLogin struct {
	*connection
	dialect dialect
	conn    net.Conn
	// chosen is the connector that the client has logged in to.
	chosen grant
	// release ends the login's authorization, which lasts as long as the connection.
	release func()
}

// authorizeLogin finds the connector whose placeholder the client knows, and returns how to log in to the server.
func (l *databaseLogin) authorizeLogin(asked database.Login) (database.Credential, error) {
	i := slices.IndexFunc(l.grants, func(g grant) bool {
		return meansUserOf(g, asked.User) && asked.Knows(l.session.placeholder(g))
	})
	if i < 0 {
		return database.Credential{}, asLine(l.refuse(client.CodeWrongLogin,
			"no connector of this session has the user %.80q with that password", asked.User))
	}
	g := l.grants[i]
	l.chosen = g
	user := g.Target.User
	name := cmp.Or(asked.Database, g.Target.Path)
	if name == "" && l.dialect.userNamesDatabase {
		name = user
	}
	if len(name) > maxDatabaseName {
		return database.Credential{}, asLine(l.refuse(client.CodeWrongLogin, "the database's name is over 63 bytes"))
	}
	login := policies.DatabaseLogin{User: user, Name: name}
	readsSQL := l.readsSQL(g)
	use := connectorUse{
		grant:   g,
		facts:   policies.Use{Database: &login},
		summary: "log in to " + cmp.Or(name, "no database") + " as " + user,
	}
	if problem := l.throttle(); problem != nil {
		return database.Credential{}, asLine(problem)
	}
	release, problem := l.authorize(l.detectHangUp, func(a *authorization, ent *entitlements, b *audit.Batch) *client.Problem {
		if now := ent.current(g); (l.readsSQL(now) && !readsSQL) || (now.ReadOnly && !g.ReadOnly) {
			return l.recordRefusal(b, fault.New(client.CodeProtocolNotAllowed, "there are now rules on SQL; connect again"))
		}
		return a.decideUse(ent, b, use)
	})
	if problem != nil {
		return database.Credential{}, asLine(problem)
	}
	l.release = release
	password, problem := l.readSecret(g)
	if problem != nil {
		return database.Credential{}, asLine(problem)
	}
	credential := database.Credential{User: user, Database: name, Password: password, ReadOnly: g.ReadOnly}
	if readsSQL {
		credential.Judge = l.newSQLJudge(l.dialect.sql, g, login)
	}
	if g.Target.TLS {
		credential.TLS = l.tlsTowardsDatabase(g)
	}
	return credential, nil
}

// detectHangUp is the login's [hangUpDetector]. A client that awaits the answer to its login sends nothing, so a read
// that returns means that it has gone.
func (l *databaseLogin) detectHangUp(onHangUp func()) (stop func()) {
	_ = l.conn.SetReadDeadline(time.Time{})
	var reading sync.WaitGroup
	reading.Go(func() {
		_, err := l.conn.Read(make([]byte, 1))
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			onHangUp()
		}
	})
	return func() {
		_ = l.conn.SetReadDeadline(time.Now()) // ends the read; the end of the login lifts the deadline again
		reading.Wait()
	}
}

// configurePostgres sets the variables that libpq reads.
func configurePostgres(b *setupBuilder, s *clientSettings) {
	target := s.grant.Target
	s.url.User = url.UserPassword(target.User, s.placeholder)
	if !s.isDefault {
		return
	}
	b.setVariable("PGHOST", s.endpoint.Host)
	b.setVariable("PGPORT", strconv.Itoa(s.endpoint.Port))
	b.setVariable("PGUSER", target.User)
	b.setVariable("PGPASSWORD", s.placeholder)
	b.setVariable("PGDATABASE", target.Path)
}

// configureMySQL sets the variables that the mysql and mariadb programs read.
func configureMySQL(b *setupBuilder, s *clientSettings) {
	s.url.User = url.UserPassword(s.grant.Target.User, s.placeholder)
	if !s.isDefault {
		return
	}
	host := s.endpoint.Host
	if host == "localhost" {
		host = "127.0.0.1" // to those programs, localhost means a socket file
	}
	b.setVariable("MYSQL_HOST", host)
	b.setVariable("MYSQL_TCP_PORT", strconv.Itoa(s.endpoint.Port))
	b.setVariable("MYSQL_PWD", s.placeholder)
}
