package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"sync"

	"github.com/pressly/goose/v3"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/lib/fair"
)

// Durability says whether a commit waits for the disk.
type Durability string

// The kinds of durability.
const (
	Durable Durability = "NORMAL" // which syncs only checkpoints, and leaves commits to the syncer
	// Scratch is for a database that is of no use after a crash.
	Scratch Durability = "OFF"
)

type lite struct {
	syncer
	dsn   string
	db    *sql.DB
	reads *prepared
	room  room

	writing *fair.Queue
	writer  *sql.Conn
	writes  *prepared

	// steady is held for reading by [Store.Steady], and for writing from [Tx.HideFromSteady] until the commit. That
	// is before the commit's fsync, so no reader waits for the disk. hiding says that the writer holds it.
	steady sync.RWMutex
	hiding bool
}

// Open opens or creates the SQLite database at path, and brings it to the current format. The caller makes
// sure that no other process opens it at the same moment; they may have it open.
func Open(ctx context.Context, path string, durability Durability) (*Store, error) {
	registerFunctions()
	if err := create(ctx, path); err != nil {
		return nil, fmt.Errorf("creating the database %s: %w", path, err)
	}
	dsn := dsnOf(path,
		"busy_timeout(15000)", "journal_mode(WAL)", "synchronous("+string(durability)+")",
		"foreign_keys(ON)", "secure_delete(ON)", "journal_size_limit(16777216)",
	)
	db, err := sql.Open("sqlite", dsn)
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(readers + 1)
	db.SetMaxIdleConns(readers + 1)
	l := &lite{dsn: dsn, db: db, reads: newPrepared(db), room: room{path: path}, writing: fair.NewQueue(1, 1)}
	err = migrate(ctx, db, goose.DialectSQLite3, "sqlite")
	if err == nil {
		l.writer, err = db.Conn(ctx)
	}
	if err == nil && durability == Durable {
		l.log, err = os.Open(path + "-wal")
	}
	if err != nil {
		err = explainFailedOpen(ctx, db, err)
		return nil, errors.Join(fmt.Errorf("opening the database %s: %w", path, err), db.Close())
	}
	l.writes = newPrepared(l.writer)
	return &Store{Queries{db: l.reads, lite: l, lanes: newLanes()}, l}, nil
}

func dsnOf(path string, pragmas ...string) string {
	dsn := url.URL{Scheme: "file", Opaque: (&url.URL{Path: path}).EscapedPath(), RawQuery: url.Values{"_pragma": pragmas}.Encode()}
	return dsn.String()
}

// create makes an empty database that can shrink, unless there is a file.
func create(ctx context.Context, path string) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o600) // SQLite gives its other files the mode of this one
	if err != nil {
		return nil //nolint:nilerr // Opening it says what is wrong, if anything is.
	}
	db, err := sql.Open("sqlite", dsnOf(path, "synchronous(OFF)"))
	if err := errors.Join(file.Close(), err); err != nil {
		return err
	}
	_, err = db.ExecContext(ctx, "PRAGMA auto_vacuum = INCREMENTAL")
	return errors.Join(err, db.Close())
}

func (l *lite) write(ctx context.Context, org string, change func(Tx) error) error {
	leave, _ := l.writing.Enter(context.WithoutCancel(ctx), org)
	defer leave()
	if err := l.err(); err != nil {
		return err
	}
	tx := Tx{Queries{db: l.writes, lite: l}}
	defer l.admitSteadyReaders()
	if err := tx.exec(ctx, "BEGIN IMMEDIATE"); err != nil {
		return err
	}
	committed := false
	defer func() {
		if !committed {
			_ = tx.exec(ctx, "ROLLBACK") // after some errors SQLite has done so already
		}
	}()
	if err := change(tx); err != nil {
		return err
	}
	err := tx.exec(ctx, "COMMIT")
	committed = err == nil
	if committed {
		l.commits.Add(1)
	}
	return err
}

func (l *lite) close() error {
	leave, _ := l.writing.Enter(context.Background(), "")
	defer leave()
	l.writes.close()
	l.reads.close()
	if l.log != nil {
		defer l.log.Close()
	}
	defer l.room.close()
	return errors.Join(l.sync(), l.writer.Close(), l.db.Close())
}

type preparer interface {
	PrepareContext(ctx context.Context, query string) (*sql.Stmt, error)
}

// prepared prepares each query once.
type prepared struct {
	db preparer

	mu    sync.Mutex
	known map[string]*sql.Stmt
}

func newPrepared(db preparer) *prepared { return &prepared{db: db, known: map[string]*sql.Stmt{}} }

func (p *prepared) prepare(ctx context.Context, query string) (*sql.Stmt, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.known[query] == nil {
		stmt, err := p.db.PrepareContext(context.WithoutCancel(ctx), query)
		if err != nil {
			return nil, markDamage(err)
		}
		p.known[query] = stmt
	}
	return p.known[query], nil
}

func (p *prepared) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, stmt := range p.known {
		_ = stmt.Close()
	}
	clear(p.known)
}

func (p *prepared) change(ctx context.Context, query string, args []any) (int64, error) {
	stmt, err := p.prepare(ctx, query)
	if err != nil {
		return 0, err
	}
	result, err := stmt.ExecContext(ctx, args...)
	if e, ok := errors.AsType[*sqlite.Error](err); ok && e.Code() == sqlite3.SQLITE_CONSTRAINT_UNIQUE {
		return 0, fmt.Errorf("%w: %w", ErrDuplicate, err)
	}
	if e, ok := errors.AsType[*sqlite.Error](err); ok && e.Code() == sqlite3.SQLITE_FULL {
		return 0, fmt.Errorf("%w: %w", fault.ErrDiskFull, err)
	}
	if err != nil {
		return 0, markDamage(err)
	}
	return result.RowsAffected()
}

func (p *prepared) read(ctx context.Context, query string, args []any, next func() []any) error {
	stmt, err := p.prepare(ctx, query)
	if err != nil {
		return err
	}
	rows, err := stmt.QueryContext(ctx, args...)
	if err != nil {
		return markDamage(err)
	}
	return scanAll(rows, next)
}

// unprepared reads without keeping the statement.
type unprepared struct {
	statements
	db *sql.DB
}

func (u unprepared) read(ctx context.Context, query string, args []any, next func() []any) error {
	rows, err := u.db.QueryContext(ctx, query, args...)
	if err != nil {
		return markDamage(err)
	}
	return scanAll(rows, next)
}

func scanAll(rows *sql.Rows, next func() []any) error {
	defer rows.Close()
	for rows.Next() {
		fields := next()
		if fields == nil {
			break
		}
		if err := rows.Scan(fields...); err != nil {
			return err
		}
	}
	return markDamage(rows.Err())
}
