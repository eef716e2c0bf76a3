package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

// ErrNotEmpty says that a broker has used the database.
var ErrNotEmpty = errors.New("the database holds an installation already")

// Import copies every row of a SQLite store, which nobody is writing to, into a new shared one, with its
// settings. It is all or nothing. The live sessions are left for a replica at a site to claim. It
// returns the number of rows in each table.
func (s *Store) Import(
	ctx context.Context, from *Store, site string, settings map[string]string,
) (map[string]int64, error) {
	source, ok := from.engine.(*lite)
	if !ok || s.pg == nil {
		return nil, errors.New("only SQLite can be imported, and only into PostgreSQL")
	}
	// In the order of their making, so that each comes after those that it refers to.
	tables, err := many[word](ctx, from.Queries,
		`SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%' AND name NOT LIKE 'goose%' ORDER BY rowid`)
	if err != nil {
		return nil, err
	}
	conn, err := s.pg.writer.Conn(ctx)
	if err != nil {
		return nil, err
	}
	defer release(context.WithoutCancel(ctx), conn)
	tx := Tx{s.pg.on(conn)}
	if err := tx.exec(ctx, `BEGIN; SET LOCAL idle_in_transaction_session_timeout = 0; LOCK settings`); err != nil {
		return nil, err
	}
	if used, err := one[number](ctx, tx.Queries, `SELECT count(*) FROM settings`); err != nil || used.N > 0 {
		return nil, cmp.Or(err, ErrNotEmpty)
	}
	done := map[string]int64{}
	for _, table := range tables {
		done[table.Text], err = copyTable(ctx, source.db, conn, table.Text)
		if err != nil {
			return nil, fmt.Errorf("copying the table %s: %w", table.Text, err)
		}
	}
	err = errors.Join(
		tx.exec(ctx, `SELECT setval(pg_get_serial_sequence('audit', 'position'), max(position)) FROM audit`),
		tx.exec(ctx, `INSERT INTO session_leases (session_id, site) SELECT id, $1 FROM sessions WHERE `+held+` OR id IN (SELECT session_id FROM execs WHERE ended_at = 0)`, site),
		tx.exec(ctx, `UPDATE disks SET site = $1 WHERE volume <> '' OR (archive <> '' AND NOT in_bucket)`, site))
	for name, value := range settings {
		err = errors.Join(err, tx.PutSetting(ctx, name, value))
	}
	if err != nil {
		return nil, err
	}
	return done, tx.exec(ctx, "COMMIT")
}

func copyTable(ctx context.Context, from *sql.DB, to *sql.Conn, table string) (copied int64, _ error) {
	query := `SELECT * FROM ` + pgx.Identifier{table}.Sanitize()
	if table == "audit" {
		query = plainAudit()
	}
	rows, err := from.QueryContext(ctx, query)
	if err != nil {
		return 0, err
	}
	defer rows.Close()
	columns, err := rows.ColumnTypes()
	if err != nil {
		return 0, err
	}
	names := make([]string, len(columns))
	values := make([]any, len(columns))
	fields := make([]any, len(columns))
	for i, column := range columns {
		names[i] = column.Name()
		fields[i] = &values[i]
	}
	next := func() ([]any, error) {
		if !rows.Next() {
			return nil, rows.Err()
		}
		err := rows.Scan(fields...)
		for i, value := range values {
			text, isText := value.(string)
			switch kind := strings.ToUpper(columns[i].DatabaseTypeName()); {
			case isText && kind == "BLOB": // as an empty one is written
				values[i] = []byte(text)
			case isText:
				values[i] = escape(text)
			case kind == "BOOLEAN":
				values[i] = value == int64(1) || value == true
			}
		}
		return values, err
	}
	err = to.Raw(func(raw any) (err error) {
		conn, ok := raw.(*stdlib.Conn)
		if !ok {
			return pgconn.ErrConnClosed
		}
		copied, err = conn.Conn().CopyFrom(ctx, pgx.Identifier{table}, names, pgx.CopyFromFunc(next))
		return err
	})
	return copied, cmp.Or(err, rows.Err())
}
