package store

import (
	"context"
	"database/sql/driver"
	"encoding/json"
	"fmt"
	"time"

	"github.com/remit-exec/remit/internal/domain/scope"
)

// statements runs queries, on a pool of connections or in a transaction.
type statements interface {
	// change returns how many rows the query changed.
	change(ctx context.Context, query string, args []any) (int64, error)
	// read scans each row into the fields that next returns, until it returns nil.
	read(ctx context.Context, query string, args []any, next func() []any) error
}

func (q Queries) exec(ctx context.Context, query string, args ...any) error {
	_, err := q.change(ctx, query, args...)
	return err
}

func (q Queries) change(ctx context.Context, query string, args ...any) (int64, error) {
	return q.db.change(context.WithoutCancel(ctx), query, args)
}

// read heeds ctx only in a lane. Other queries are short, and watching a context would cost each a goroutine.
func (q Queries) read(ctx context.Context, query string, args []any, next func() []any) error {
	if _, isInLane := q.db.(inLane); !isInLane {
		ctx = context.WithoutCancel(ctx)
	}
	return q.db.read(ctx, query, args, next)
}

// A row lists pointers to its fields, in the order of its table's columns. The same list serves to
// scan and to insert.
type row[T any] interface {
	*T
	fields() []any
}

func many[T any, R row[T]](ctx context.Context, q Queries, query string, args ...any) ([]T, error) {
	var list []T
	err := q.read(ctx, query, args, func() []any {
		list = append(list, *new(T))
		return R(&list[len(list)-1]).fields()
	})
	if err != nil {
		return nil, err
	}
	return list, nil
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

// orgOf returns the expression for the org of a scope, as the indexes have it.
func (q Queries) orgOf(scope string) string {
	if q.pg != nil {
		return `split_part(` + scope + `, '/', 1)`
	}
	return `substr(` + scope + `, 1, instr(` + scope + ` || '/', '/') - 1)`
}

// withinByOrg is within, put so that an index of a table's org serves it. in is $1.
func (q Queries) withinByOrg(org string, in scope.Scope) string {
	if in == "" {
		return within
	}
	return org + ` = ` + q.orgOf("$1") + ` AND ` + within
}

// withinByScope is withinByOrg for a table that has the org only in its scope.
func (q Queries) withinByScope(in scope.Scope) string { return q.withinByOrg(q.orgOf("scope"), in) }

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

// word is a row of one text.
type word struct{ Text string }

func (w *word) fields() []any { return []any{&w.Text} }

func textsOf(rows []word) []string {
	var texts []string
	for _, row := range rows {
		texts = append(texts, row.Text)
	}
	return texts
}

type number struct{ N int64 }

func (n *number) fields() []any { return []any{&n.N} }
