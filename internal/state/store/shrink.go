package store

import "context"

// incrementalVacuum is the value of SQLite's auto_vacuum in a database that can shrink.
const incrementalVacuum = 2

// Pages says how a SQLite database uses its file. It is zero for PostgreSQL, whose files are its server's to tend.
type Pages struct {
	// Bytes is the file's size, and FreeBytes how much of that holds nothing and will be used again.
	Bytes, FreeBytes int64
	// CanShrink is false for a database from before format 8, until [Store.MakeShrinkable].
	CanShrink bool
}

func (p *Pages) fields() []any { return []any{&p.Bytes, &p.FreeBytes, &p.CanShrink} }

// Pages returns how the database uses its file.
func (s *Store) Pages(ctx context.Context) (Pages, error) {
	if s.lite == nil {
		return Pages{}, nil
	}
	return one[Pages](ctx, s.Queries, `SELECT page_count * page_size, freelist_count * page_size, auto_vacuum = $1
		FROM pragma_page_count, pragma_freelist_count, pragma_page_size, pragma_auto_vacuum`, incrementalVacuum)
}

// Shrink gives the free pages back to the file system, a few at a time, so that commands are not held up.
func (s *Store) Shrink(ctx context.Context) error {
	const worthIt = 1 << 20
	for shrunk := false; ; shrunk = true {
		pages, err := s.Pages(ctx)
		switch {
		case err != nil || !pages.CanShrink:
			return err
		case pages.FreeBytes < worthIt && shrunk:
			return s.lite.outsideTransactions(ctx, `PRAGMA wal_checkpoint(PASSIVE)`) // only that sets the file's size
		case pages.FreeBytes < worthIt:
			return nil
		}
		err = s.WriteBulk(ctx, "", func(tx Tx) error {
			// Each step of this statement frees one page, so it has to be read to its end.
			return tx.read(ctx, `PRAGMA incremental_vacuum(128)`, nil, func() []any { return []any{} })
		})
		if err != nil {
			return err
		}
	}
}

// MakeShrinkable rewrites a SQLite database, all or nothing. Meanwhile it takes no write, and needs twice its size in free space.
func (s *Store) MakeShrinkable(ctx context.Context) error {
	return s.lite.outsideTransactions(ctx, `PRAGMA auto_vacuum = INCREMENTAL; VACUUM; PRAGMA wal_checkpoint(RESTART)`)
}

func (l *lite) outsideTransactions(ctx context.Context, statements string) error {
	leave, err := l.writing.Enter(ctx, "")
	if err != nil {
		return err
	}
	defer leave()
	_, err = l.writer.ExecContext(context.WithoutCancel(ctx), statements)
	return markDamage(err)
}
