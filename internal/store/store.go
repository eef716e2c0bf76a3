// Package store keeps a broker's state in SQLite. What Write has returned from is on disk.
package store

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"sync"

	"github.com/pressly/goose/v3"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

//go:embed migrations
var migrations embed.FS

var (
	// ErrNotFound says that no row matched.
	ErrNotFound = errors.New("not found")
	// ErrDuplicate says that a row with the same unique value exists.
	ErrDuplicate = errors.New("duplicate")
)

// Store is a database. Its own query methods see what has been committed.
type Store struct {
	Queries
	db   *sql.DB
	disk syncer

	writing sync.Mutex
	writer  *sql.Conn
	tx      Tx
}

// Queries holds what can be read, in a transaction or outside one.
type Queries struct{ *statements }

// Tx is a transaction. It is valid only during the call that it was passed to.
type Tx struct{ Queries }

// Durability says whether a commit waits for the disk.
type Durability string

// The kinds of durability.
const (
	Durable Durability = "NORMAL" // which syncs only checkpoints, and leaves commits to the syncer
	// Scratch is for a database that is of no use after a crash.
	Scratch Durability = "OFF"
)

// Open opens or creates the database at path, and brings it to the current format. The caller makes
// sure that no other process opens it at the same moment; they may have it open.
func Open(ctx context.Context, path string, durability Durability) (*Store, error) {
	// SQLite gives its other files the mode of this one.
	if f, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		_ = f.Close()
	}
	dsn := url.URL{Scheme: "file", Opaque: (&url.URL{Path: path}).EscapedPath(), RawQuery: url.Values{"_pragma": {
		"busy_timeout(15000)", "journal_mode(WAL)", "synchronous(" + string(durability) + ")",
		"foreign_keys(ON)", "secure_delete(FAST)", "journal_size_limit(16777216)",
	}}.Encode()}
	db, err := sql.Open("sqlite", dsn.String())
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(8)
	db.SetMaxIdleConns(8)
	s := &Store{Queries: Queries{newStatements(db)}, db: db, disk: syncer{next: make(chan struct{})}}
	if err = migrate(ctx, db); err == nil {
		s.writer, err = db.Conn(ctx)
	}
	if err == nil && durability == Durable {
		s.disk.log, err = os.Open(path + "-wal")
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("opening the database %s: %w", path, err), db.Close())
	}
	s.tx = Tx{Queries{newStatements(s.writer)}}
	return s, nil
}

func migrate(ctx context.Context, db *sql.DB) error {
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(goose.DialectSQLite3, db, files, goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return err
	}
	current, latest, err := provider.GetVersions(ctx)
	switch {
	case err != nil || current == latest:
		return err
	case current > latest:
		return fmt.Errorf("it has format %d, from a newer Remit; this one knows formats up to %d", current, latest)
	}
	_, err = provider.Up(ctx)
	return err
}

// Write runs change in a transaction, which is committed unless change fails. Once begun, a
// transaction does not heed ctx, so a caller always knows whether it took effect.
func (s *Store) Write(ctx context.Context, change func(Tx) error) error {
	if err := s.WriteUnsynced(ctx, change); err != nil {
		return err
	}
	return s.disk.reach(s.disk.commits.Load())
}

// WriteUnsynced is [Store.Write] without the wait for the disk. It is for what has a copy elsewhere
// until [Store.Sync] has returned.
func (s *Store) WriteUnsynced(ctx context.Context, change func(Tx) error) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	if err := s.disk.err(); err != nil {
		return err
	}
	if err := s.tx.exec(ctx, "BEGIN IMMEDIATE"); err != nil {
		return err
	}
	committed := false
	defer func() {
		if !committed {
			_ = s.tx.exec(ctx, "ROLLBACK") // after some errors SQLite has done so already
		}
	}()
	if err := change(s.tx); err != nil {
		return err
	}
	err := s.tx.exec(ctx, "COMMIT")
	if committed = err == nil; committed {
		s.disk.commits.Add(1)
	}
	return err
}

// Close closes the database.
func (s *Store) Close() error {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.tx.close()
	s.close()
	if s.disk.log != nil {
		defer s.disk.log.Close()
	}
	return errors.Join(s.disk.reach(s.disk.commits.Load()), s.writer.Close(), s.db.Close())
}

func classify(err error) error {
	if e, ok := errors.AsType[*sqlite.Error](err); ok && e.Code() == sqlite3.SQLITE_CONSTRAINT_UNIQUE {
		return fmt.Errorf("%w: %w", ErrDuplicate, err)
	}
	return err
}
