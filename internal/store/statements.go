package store

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"fmt"
	"sync"
	"time"
)

type preparer interface {
	PrepareContext(ctx context.Context, query string) (*sql.Stmt, error)
}

// statements prepares each query once. Queries are short, and watching a context would cost each a
// goroutine, so they run to their end.
type statements struct {
	db preparer

	mu       sync.Mutex
	prepared map[string]*sql.Stmt
}

func newStatements(db preparer) *statements {
	return &statements{db: db, prepared: map[string]*sql.Stmt{}}
}

func (s *statements) prepare(ctx context.Context, query string) (*sql.Stmt, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.prepared[query] == nil {
		stmt, err := s.db.PrepareContext(ctx, query)
		if err != nil {
			return nil, err
		}
		s.prepared[query] = stmt
	}
	return s.prepared[query], nil
}

func (s *statements) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, stmt := range s.prepared {
		_ = stmt.Close()
	}
	clear(s.prepared)
}

func (s *statements) exec(ctx context.Context, query string, args ...any) error {
	_, err := s.change(ctx, query, args...)
	return err
}

// change returns how many rows the statement changed.
func (s *statements) change(ctx context.Context, query string, args ...any) (int64, error) {
	ctx = context.WithoutCancel(ctx)
	stmt, err := s.prepare(ctx, query)
	if err != nil {
		return 0, err
	}
	result, err := stmt.ExecContext(ctx, args...)
	if err != nil {
		return 0, classify(err)
	}
	return result.RowsAffected()
}

// A row lists pointers to its fields, in the order of its table's columns. The same list serves to
// scan and to insert.
type row[T any] interface {
	*T
	fields() []any
}

func many[T any, R row[T]](ctx context.Context, q Queries, query string, args ...any) ([]T, error) {
	ctx = context.WithoutCancel(ctx)
	stmt, err := q.prepare(ctx, query)
	if err != nil {
		return nil, err
	}
	rows, err := stmt.QueryContext(ctx, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var list []T
	for rows.Next() {
		var item T
		if err := rows.Scan(R(&item).fields()...); err != nil {
			return nil, err
		}
		list = append(list, item)
	}
	return list, rows.Err()
}

func one[T any, R row[T]](ctx context.Context, q Queries, query string, args ...any) (T, error) {
	list, err := many[T, R](ctx, q, query, args...)
	if err == nil && len(list) == 0 {
		err = ErrNotFound
	}
	if err != nil {
		var none T
		return none, err
	}
	return list[0], nil
}

// within is the condition that a row's scope is $1 or beneath it. An empty $1 matches all.
const within = `($1 = '' OR scope = $1 OR substr(scope, 1, length($1) + 1) = $1 || '/')`

// micros stores a time as microseconds, and the zero time as 0.
type micros struct{ t *time.Time }

func (m micros) Value() (driver.Value, error) {
	if m.t.IsZero() {
		return int64(0), nil
	}
	return m.t.UnixMicro(), nil
}

func (m micros) Scan(src any) error {
	n, ok := src.(int64)
	if !ok {
		return fmt.Errorf("a time is stored as %T", src)
	}
	if n != 0 {
		*m.t = time.UnixMicro(n).UTC()
	}
	return nil
}

// Now returns the time as the store would give it back.
func Now() time.Time { return time.Now().UTC().Truncate(time.Microsecond) }

// document stores a value as JSON text.
type document[T any] struct{ v *T }

func asJSON[T any](v *T) document[T] { return document[T]{v} }

func (d document[T]) Value() (driver.Value, error) {
	text, err := json.Marshal(d.v)
	return string(text), err
}

func (d document[T]) Scan(src any) error {
	text, ok := src.(string)
	if !ok {
		return fmt.Errorf("a document is stored as %T", src)
	}
	return json.Unmarshal([]byte(text), d.v)
}

// text stores bytes as text, exactly.
type text struct{ b *[]byte }

func (t text) Value() (driver.Value, error) { return string(*t.b), nil }

func (t text) Scan(src any) error {
	var s sql.NullString
	err := s.Scan(src)
	*t.b = []byte(s.String)
	return err
}
