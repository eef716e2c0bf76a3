package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"

	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/lib/fair"
)

const (
	connectWithin, statementWithin = 3 * time.Second, 30 * time.Second
	// doubtFor is how long a commit that got no answer is asked after.
	doubtFor = 2 * time.Minute
)

// ErrFenced says that a replica has lost its place among the others, for good. Its store takes no more writes.
var ErrFenced = fmt.Errorf("%w to this replica, whose lease has ended", fault.ErrDatabase)

type postgres struct {
	// Each kind of use has its own connections, so that none starves another.
	reads, writer, pulse, locks *sql.DB
	// outages counts the statements that failed for the database's fault.
	outages atomic.Int64

	// life ends when the replica is fenced or the store is closed.
	life context.Context //nolint:containedctx // It is the store's.
	end  context.CancelCauseFunc
	// me is set by Join.
	me Replica

	writing *fair.Queue
	commits int64
	inDoubt atomic.Bool
}

// OpenShared opens a PostgreSQL database, and brings it to the current format. It takes writes after
// [Store.Join]. The usual PG variables supply what address leaves out.
func OpenShared(ctx context.Context, address string) (*Store, error) {
	cfg, err := pgx.ParseConfig(address)
	if err != nil { // its text may quote a password
		return nil, errors.New("the database is not a URL such as postgres://remit@db.example.com/remit?sslmode=verify-full, or a file that it names is missing")
	}
	if cfg.ConnectTimeout == 0 {
		cfg.ConnectTimeout = connectWithin
	}
	// The time-out frees what a frozen replica has locked.
	cfg.RuntimeParams["application_name"] = "remit"
	cfg.RuntimeParams["idle_in_transaction_session_timeout"] = "5s"
	cfg.RuntimeParams["default_transaction_isolation"] = "read committed"
	pool := func(size int) *sql.DB {
		db := stdlib.OpenDB(*cfg)
		db.SetMaxOpenConns(size)
		db.SetMaxIdleConns(size)
		return db
	}
	pg := &postgres{reads: pool(readers), writer: pool(1), pulse: pool(1), locks: pool(1), writing: fair.NewQueue(1, 1)}
	pg.life, pg.end = context.WithCancelCause(context.Background())
	s := &Store{pg.on(pg.reads), pg}
	s.lanes = newLanes()
	if err := s.setUp(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("opening the database %s on %s: %w", cfg.Database, cfg.Host, err), s.Close())
	}
	return s, nil
}

func (s *Store) setUp(ctx context.Context) error {
	server, err := one[serverSettings](ctx, s.Queries,
		`SELECT current_setting('server_version_num')::int / 10000, current_setting('server_encoding'), current_setting('synchronous_commit')`)
	switch {
	case err != nil:
		return err
	case server.Version < 13 || server.Encoding != "UTF8" && server.Encoding != "SQL_ASCII":
		return fmt.Errorf("it is PostgreSQL %d in %s, and Remit needs 13 or later in UTF8", server.Version, server.Encoding)
	case server.SynchronousCommit == "off":
		return errors.New("synchronous_commit is off, so a crash could make a command run twice; ALTER ROLE can set it on for Remit's user")
	}
	held, done, err := s.pg.begin(ctx, s.pg.locks, `BEGIN; SET LOCAL idle_in_transaction_session_timeout = 0`)
	if err != nil {
		return err
	}
	defer done()
	if err := (Tx{held}).Exclude(ctx, "format"); err != nil {
		return err
	}
	return s.pg.classify(migrate(ctx, s.pg.reads, goose.DialectPostgres, "postgres"), false)
}

type serverSettings struct {
	Version                     int
	Encoding, SynchronousCommit string
}

func (s *serverSettings) fields() []any { return []any{&s.Version, &s.Encoding, &s.SynchronousCommit} }

// classify marks the errors that trying again may mend. Those that are not the server's own are, if network is set.
func (pg *postgres) classify(err error, network bool) error {
	if _, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		err = lastAttempt{err}
	}
	e, fromServer := errors.AsType[*pgconn.PgError](err)
	switch {
	case fromServer && e.Code == "23505":
		return fmt.Errorf("%w: %w", ErrDuplicate, err)
	// Connections, transaction state (as on a standby), deadlocks, resources, and shutdowns.
	case fromServer && slices.Contains([]string{"08", "25", "40", "53", "57"}, e.Code[:2]),
		!fromServer && err != nil && network:
		pg.outages.Add(1)
		return fmt.Errorf("%w: %w", fault.ErrDatabase, err)
	}
	return err
}

// lastAttempt shortens an error that has a line for each address, with TLS and without.
type lastAttempt struct{ error }

func (e lastAttempt) Error() string {
	return e.error.Error()[strings.LastIndexByte(e.error.Error(), '\t')+1:]
}

func (e lastAttempt) Unwrap() error { return e.error }

// begin opens a transaction with some statements. done rolls back whatever is not committed by then.
func (pg *postgres) begin(ctx context.Context, pool *sql.DB, opening string) (q Queries, done func(), err error) {
	ctx = context.WithoutCancel(ctx)
	waiting, cancel := context.WithTimeout(ctx, statementWithin)
	defer cancel()
	for range 2 { // a connection may have died since its last use
		var conn *sql.Conn
		conn, err = pool.Conn(waiting)
		if err != nil {
			return q, nil, pg.classify(err, true)
		}
		q = pg.on(conn)
		done = func() { release(ctx, conn) }
		err = q.exec(ctx, opening)
		if err == nil {
			return q, done, nil
		}
		done()
	}
	return q, nil, err
}

// release gives a connection back with no transaction open, or else closes it.
func release(ctx context.Context, conn *sql.Conn) {
	defer conn.Close()
	_ = conn.Raw(func(raw any) error {
		if c, ok := raw.(*stdlib.Conn); ok && c.Conn().PgConn().TxStatus() != 'I' {
			ctx, cancel := context.WithTimeout(ctx, connectWithin)
			defer cancel()
			if _, err := c.Conn().Exec(ctx, "ROLLBACK"); err != nil {
				_ = c.Close()
			}
		}
		return nil
	})
}

// write begins by numbering the commit in the replica's own row. So it fails once the others have removed that
// row, they cannot remove it meanwhile, and a commit that got no answer can be looked up.
func (pg *postgres) write(ctx context.Context, org string, change func(Tx) error) error {
	if pg.inDoubt.Load() {
		return fault.ErrDatabase
	}
	waiting, cancel := context.WithTimeout(context.WithoutCancel(ctx), statementWithin)
	defer cancel()
	leave, err := pg.writing.Enter(waiting, org)
	if err != nil {
		pg.outages.Add(1)
		return fmt.Errorf("%w in time", fault.ErrDatabase)
	}
	defer leave()
	if pg.life.Err() != nil {
		return context.Cause(pg.life)
	}
	pg.commits++
	t, err := pg.beginNumbered(ctx)
	if err != nil {
		return err
	}
	err = func() error {
		defer t.done()
		if err := change(Tx{Queries{db: t, pg: pg}}); err != nil {
			return err
		}
		err := t.commit(ctx)
		pg.inDoubt.Store(errors.Is(err, fault.ErrDatabase))
		return err
	}()
	if pg.inDoubt.Load() {
		defer pg.inDoubt.Store(false)
		return pg.lookUpCommit(ctx, err)
	}
	return err
}

// fence takes the outcome of a change to the replica's own row.
func (pg *postgres) fence(changed int64, err error) error {
	if err == nil && changed == 0 {
		pg.end(ErrFenced)
		return ErrFenced
	}
	return err
}

// lookUpCommit returns nil if the last commit took effect, and failure if it did not. If that cannot be found
// out, the replica no longer knows its own state, and gives up.
func (pg *postgres) lookUpCommit(ctx context.Context, failure error) error {
	for deadline := time.Now().Add(doubtFor); pg.life.Err() == nil &&
		time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		last, err := one[number](ctx, pg.on(pg.writer), `SELECT last FROM replica_commits WHERE replica = $1 FOR UPDATE`,
			pg.me.ID)
		switch {
		case err == nil && last.N == pg.commits:
			return nil
		case err == nil:
			return failure
		case errors.Is(err, ErrNotFound):
			pg.end(ErrFenced)
		}
	}
	pg.end(ErrFenced)
	return ErrFenced
}

func (*postgres) sync() error { return nil }

func (pg *postgres) close() error {
	pg.end(ErrFenced)
	return errors.Join(pg.reads.Close(), pg.writer.Close(), pg.pulse.Close(), pg.locks.Close())
}

// Exclude waits for, and then keeps out until its end, other replicas' transactions that give the same name.
func (tx Tx) Exclude(ctx context.Context, name string) error {
	if tx.pg == nil {
		return nil
	}
	return tx.exec(ctx, `SELECT pg_advisory_xact_lock(hashtextextended('remit ' || current_schema() || ' ' || $1, 0))`,
		name)
}

// Lock is [Tx.Exclude] for longer than one transaction. A replica holds one such lock at a time, and loses it with its lease.
func (s *Store) Lock(ctx context.Context, name string) (unlock func(), _ error) {
	if s.pg == nil {
		return func() {}, nil
	}
	q, done, err := s.pg.begin(ctx, s.pg.locks,
		`BEGIN; SET LOCAL idle_in_transaction_session_timeout = '2min'; SET LOCAL application_name = '`+
			lockHolder(s.pg.me.ID)+`'`)
	if err != nil {
		return nil, err
	}
	if err := (Tx{q}).Exclude(ctx, name); err != nil {
		done()
		return nil, err
	}
	return done, nil
}

func lockHolder(replica int64) string { return fmt.Sprint("remit lock of ", replica) }
