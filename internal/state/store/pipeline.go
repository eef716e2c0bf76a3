package store

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

// later is [Queries.exec] for a statement whose failure may as well be reported by a later one, or by the commit. In PostgreSQL
// it travels with those, which spares a round trip.
func (tx Tx) later(ctx context.Context, query string, args ...any) error {
	t, isPipelined := tx.db.(*pipeline)
	if !isPipelined {
		return tx.exec(ctx, query, args...)
	}
	args, err := escapeAll(args)
	t.waiting.Queue(query, args...)
	return err
}

// pipeline is a transaction of PostgreSQL's writer, with the statements that have not been sent yet.
type pipeline struct {
	pgStatements
	conn    *sql.Conn
	done    func()
	waiting pgx.Batch
	// failure is that of a flush. The transaction is lost then, even if whoever was told goes on.
	failure error
}

// beginNumbered opens a transaction, and numbers its commit in the replica's own row.
func (pg *postgres) beginNumbered(ctx context.Context) (t *pipeline, err error) {
	ctx = context.WithoutCancel(ctx)
	waiting, cancel := context.WithTimeout(ctx, statementWithin)
	defer cancel()
	var numbered int64
	for range 2 { // a connection may have died since its last use
		var conn *sql.Conn
		conn, err = pg.writer.Conn(waiting)
		if err != nil {
			return nil, pg.classify(err, true)
		}
		t = &pipeline{pgStatements: pgStatements{pg, conn}, conn: conn, done: func() { release(ctx, conn) }}
		t.waiting.Queue("BEGIN")
		t.waiting.Queue(`UPDATE replica_commits SET last = $2 WHERE replica = $1`, pg.me.ID, pg.commits).Exec(func(tag pgconn.CommandTag) error {
			numbered = tag.RowsAffected()
			return nil
		})
		err = t.flush(ctx)
		err = pg.fence(numbered, err)
		if err == nil {
			return t, nil
		}
		t.done()
	}
	return nil, err
}

// flush sends the statements that wait, and returns the first failure.
func (t *pipeline) flush(ctx context.Context) error {
	batch := t.waiting
	t.waiting = pgx.Batch{}
	if batch.Len() == 0 || t.failure != nil {
		return t.failure
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), statementWithin)
	defer cancel()
	t.failure = t.pg.classify(t.conn.Raw(func(raw any) error {
		conn, ok := raw.(*stdlib.Conn)
		if !ok {
			return pgconn.ErrConnClosed
		}
		return conn.Conn().SendBatch(ctx, &batch).Close()
	}), true)
	return t.failure
}

func (t *pipeline) change(ctx context.Context, query string, args []any) (int64, error) {
	if err := t.flush(ctx); err != nil {
		return 0, err
	}
	return t.pgStatements.change(ctx, query, args)
}

func (t *pipeline) read(ctx context.Context, query string, args []any, next func() []any) error {
	if err := t.flush(ctx); err != nil {
		return err
	}
	return t.pgStatements.read(ctx, query, args, next)
}

// commit sends the rest. After a statement has failed, the server skips those that came with it.
func (t *pipeline) commit(ctx context.Context) error {
	t.waiting.Queue("COMMIT")
	return t.flush(ctx)
}
