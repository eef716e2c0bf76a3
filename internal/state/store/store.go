// Package store keeps a broker's state, in SQLite or in PostgreSQL, with one set of queries for both. What
// Write has returned from is on disk.
//
// A store in PostgreSQL is shared: several replicas use it at once. What only they need is in replicas.go,
// leases.go and notices.go.
package store

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/pressly/goose/v3"

	"github.com/remit-exec/remit/internal/domain/fault"
)

//go:embed migrations
var migrations embed.FS

var (
	// ErrNotFound says that no row matched.
	ErrNotFound = errors.New("not found")
	// ErrDuplicate says that a row with the same unique value exists.
	ErrDuplicate = errors.New("duplicate")
	// ErrChanged says that a row is no longer as it was read.
	ErrChanged = errors.New("changed meanwhile")
)

// Store is a database. Its own query methods see what has been committed.
type Store struct {
	Queries
	engine engine
}

type engine interface {
	// write takes turns between orgs.
	write(ctx context.Context, org string, change func(Tx) error) error
	// sync returns once all commits are on disk.
	sync() error
	close() error
}

// Queries holds what can be read, in a transaction or outside one.
type Queries struct {
	db statements
	// pg is nil in SQLite.
	pg *postgres
	// lite is nil in PostgreSQL.
	lite *lite
	// lanes is nil in a transaction.
	lanes *lanes
}

// Tx is a transaction. It is valid only during the call that it was passed to.
type Tx struct{ Queries }

func migrate(ctx context.Context, db *sql.DB, dialect goose.Dialect, folder string) error {
	files, err := fs.Sub(migrations, "migrations/"+folder)
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(dialect, db, files, goose.WithDisableGlobalRegistry(true))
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

// Write runs change in a transaction, which is committed unless change fails. A store runs one at a time.
// Once begun, a transaction does not heed ctx, so a caller always knows whether it took effect.
func (s *Store) Write(ctx context.Context, change func(Tx) error) error {
	return s.WriteFor(ctx, "", change)
}

// WriteFor is [Store.Write] on behalf of an org. It waits for at most one write of each other org, and slows their heavy work down.
func (s *Store) WriteFor(ctx context.Context, org string, change func(Tx) error) error {
	if org != "" {
		s.lanes.pacer.Note(org)
	}
	if err := s.engine.write(ctx, org, change); err != nil {
		return err
	}
	return s.engine.sync()
}

// WriteUnsynced is [Store.Write] without the wait for the disk. It is for what a power cut may take back.
func (s *Store) WriteUnsynced(ctx context.Context, change func(Tx) error) error {
	return s.engine.write(ctx, "", change)
}

// Persist repeats a step for as long as the database does not answer, or until ctx ends.
func Persist(ctx context.Context, step func() error) error {
	for {
		if err := step(); !errors.Is(err, fault.ErrDatabase) || ctx.Err() != nil {
			return err
		}
		time.Sleep(250 * time.Millisecond)
	}
}

// Close closes the database.
func (s *Store) Close() error { return s.engine.close() }
