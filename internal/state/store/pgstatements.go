package store

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/hex"
	"reflect"
	"strings"
	"unicode/utf8"
)

type connection interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// pgStatements leaves preparing to the driver, which remembers each query.
type pgStatements struct {
	pg *postgres
	on connection
}

func (pg *postgres) on(c connection) Queries { return Queries{db: pgStatements{pg, c}, pg: pg} }

func (s pgStatements) change(ctx context.Context, query string, args []any) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, statementWithin)
	defer cancel()
	args, err := escapeAll(args)
	if err != nil {
		return 0, err
	}
	result, err := s.on.ExecContext(ctx, query, args...)
	if err != nil {
		return 0, s.pg.classify(err, true)
	}
	return result.RowsAffected()
}

func (s pgStatements) read(ctx context.Context, query string, args []any, next func() []any) error {
	caller := ctx
	if _, isBounded := ctx.Deadline(); !isBounded { // as it is in a lane
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, statementWithin)
		defer cancel()
	}
	classify := func(err error, network bool) error {
		if err != nil && caller.Err() != nil { // which is no fault of the database's
			return caller.Err()
		}
		return s.pg.classify(err, network)
	}
	args, err := escapeAll(args)
	if err != nil {
		return err
	}
	rows, err := s.on.QueryContext(ctx, query, args...)
	if err != nil {
		return classify(err, true)
	}
	defer rows.Close()
	for rows.Next() {
		fields := next()
		if fields == nil {
			break
		}
		if err := rows.Scan(fields...); err != nil {
			return classify(err, ctx.Err() != nil)
		}
		unescapeAll(fields)
	}
	return classify(rows.Err(), true)
}

// escaped begins a text that is stored in hex, since PostgreSQL takes neither a NUL nor what is not UTF-8.
const escaped = "\uffff"

func escape(text string) string {
	if utf8.ValidString(text) && !strings.Contains(text, "\x00") && !strings.HasPrefix(text, escaped) {
		return text
	}
	return escaped + hex.EncodeToString([]byte(text))
}

func unescape(text string) string {
	if rest, is := strings.CutPrefix(text, escaped); is {
		if raw, err := hex.DecodeString(rest); err == nil {
			return string(raw)
		}
	}
	return text
}

func escapeAll(args []any) (values []any, err error) {
	values = make([]any, len(args))
	for i, arg := range args {
		values[i], err = driver.DefaultParameterConverter.ConvertValue(arg)
		if err != nil {
			return nil, err
		}
		if text, ok := values[i].(string); ok {
			values[i] = escape(text)
		}
	}
	return values, nil
}

func unescapeAll(fields []any) {
	for _, field := range fields {
		if v := reflect.Indirect(reflect.ValueOf(field)); v.Kind() == reflect.String {
			v.SetString(unescape(v.String()))
		}
	}
}
