package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/lib/fair"
)

const (
	// How many orgs can be in each lane of reads at once. The pool has that many connections more than other queries need.
	searchWidth, listWidth, outputWidth = 3, 2, 2
	readers                             = 6 + searchWidth + listWidth + outputWidth
	// queryWithin bounds a search or a listing, with its wait for a turn.
	queryWithin = time.Minute
	// pageBytes is about how much one page holds. It has at least one row, however large.
	pageBytes = 512 << 10
)

// lanes keep one org's heavy work from holding up another org's commands.
type lanes struct {
	pacer fair.Pacer
	// A search may read many rows in vain. A listing reads only those that it returns. A bulk write stores output.
	search, list, output, bulk *fair.Lane
}

func newLanes() *lanes {
	l := &lanes{}
	l.search = fair.NewLane(&l.pacer, searchWidth)
	l.list = fair.NewLane(&l.pacer, listWidth)
	l.output = fair.NewLane(&l.pacer, outputWidth)
	l.bulk = fair.NewLane(&l.pacer, 2) // one is synced while the other is written
	return l
}

// Pacer returns the one that knows which orgs are active, for heavy work outside the store.
func (s *Store) Pacer() *fair.Pacer { return &s.lanes.pacer }

// searching returns queries that wait for an org's turn to search, and that stop when their context ends.
func (q Queries) searching(org string) Queries {
	if q.lanes != nil {
		q.db = inLane{q.db, q.lanes.search, org}
	}
	return q
}

// listing is [Queries.searching] for a listing.
func (q Queries) listing(org string) Queries {
	if q.lanes != nil {
		q.db = inLane{q.db, q.lanes.list, org}
	}
	return q
}

// readingOutput is [Queries.searching] for long output, which a command's answer may be waiting for.
func (q Queries) readingOutput(org string) Queries {
	if q.lanes != nil {
		q.db = inLane{q.db, q.lanes.output, org}
	}
	return q
}

// unprepared returns queries whose statements SQLite does not keep, for those that have thousands of forms.
func (q Queries) unprepared() Queries {
	if q.lanes != nil && q.lite != nil {
		q.db = unprepared{q.db, q.lite.db}
	}
	return q
}

type inLane struct {
	statements
	lane *fair.Lane
	org  string
}

func (l inLane) read(ctx context.Context, query string, args []any, next func() []any) error {
	bounded, cancel := context.WithTimeout(ctx, queryWithin)
	defer cancel()
	err := l.lane.Do(bounded, l.org, func() error { return l.statements.read(bounded, query, args, next) })
	if err == nil || bounded.Err() == nil {
		return err
	}
	problem := fault.New(client.CodeUnavailable, "the query, with its wait behind the org's others, took over %s", client.Duration(queryWithin))
	return cmp.Or(context.Cause(ctx), error(fault.WithHint(problem, "Ask for a shorter time, or try again later.")))
}

// ErrNotBegun says that a context ended while a write waited for its turn.
var ErrNotBegun = errors.New("the write has not begun")

// WriteBulk is [Store.WriteFor] for a large change that can wait. It returns [ErrNotBegun] if ctx ends first.
func (s *Store) WriteBulk(ctx context.Context, org string, change func(Tx) error) error {
	result := ErrNotBegun
	_ = s.lanes.bulk.Do(ctx, org, func() error {
		result = s.engine.write(ctx, org, change)
		if result == nil {
			result = s.engine.sync()
		}
		return nil
	})
	return result
}

// Page is the start of a query's rows. It is bounded by their number and by their bytes.
type Page[T any] struct {
	Rows []T
	// More says that there may be rows after these.
	More bool
}

// Last returns the last row, of which a page with More has one.
func (p Page[T]) Last() T { return p.Rows[len(p.Rows)-1] }

// page runs a query whose last argument, after args, is limit.
func page[T any, R row[T]](ctx context.Context, q Queries, limit int, query string, args ...any) (p Page[T], _ error) {
	size := 0
	err := q.read(ctx, query, append(args, limit), func() []any {
		if size >= pageBytes {
			p.More = true
			return nil
		}
		p.Rows = append(p.Rows, *new(T))
		fields := R(&p.Rows[len(p.Rows)-1]).fields()
		for i, field := range fields {
			if scanner, is := field.(sql.Scanner); is { // as each large field is
				fields[i] = measured{scanner, &size}
			}
		}
		return fields
	})
	if err != nil {
		return Page[T]{}, err
	}
	p.More = p.More || (len(p.Rows) == limit && limit > 0)
	return p, nil
}

// measured adds the size of a field to a sum.
type measured struct {
	sql.Scanner
	sum *int
}

func (m measured) Scan(src any) error {
	err := m.Scanner.Scan(src)
	if unpacked, is := m.Scanner.(payload); is {
		*m.sum += len(*unpacked.b)
	} else if text, is := src.(string); is {
		*m.sum += len(text)
	}
	return err
}
