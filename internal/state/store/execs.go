package store

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/scope"
)

// Exec is an exec.
type Exec struct {
	ID, Org           string
	Scope             scope.Scope
	SessionID, TurnID string
	Principal         string
	// Request keeps its environment and stdin only until the exec ends, for sending it again.
	Request     client.ExecRequest
	Idempotency Idempotency
	CreatedAt   time.Time
	// BootID is the only runner that the command may be sent to. It is empty while it is pending.
	BootID  string
	EndedAt time.Time
	Outcome Outcome
	Waking  Waking
}

// Outcome is how an exec ended.
type Outcome struct {
	Reason client.Code `json:"reason,omitempty"`
	// ExitCode is nil if the exec was lost.
	ExitCode *int            `json:"exitCode,omitempty"`
	Signal   string          `json:"signal,omitempty"`
	Problem  *client.Problem `json:"problem,omitempty"`
	// Bytes is how much it wrote to stdout and to stderr.
	Bytes [2]int64 `json:"bytes"`
	client.Connections
}

const execColumns = `id, org, scope, session_id, turn_id, principal, request, idempotency_key, request_digest, created_at, boot_id, ended_at, outcome, waking`

func (e *Exec) fields() []any {
	return []any{
		&e.ID, &e.Org, &e.Scope, &e.SessionID, &e.TurnID, &e.Principal, asJSON(&e.Request),
		&e.Idempotency.Key, &e.Idempotency.Digest,
		micros{&e.CreatedAt},
		&e.BootID,
		micros{&e.EndedAt},
		asJSON(&e.Outcome),
		&e.Waking,
	}
}

// afterAllIDs is the cursor of a first page.
const afterAllIDs = "~"

// Exec returns the exec with an id.
func (q Queries) Exec(ctx context.Context, id string) (Exec, error) {
	return one[Exec](ctx, q, `SELECT `+execColumns+` FROM execs WHERE id = $1`, id)
}

// KeyedExec is as much of an exec as a retry is compared with. It leaves out the request, which can be large.
type KeyedExec struct {
	ID          string
	Idempotency Idempotency
}

func (e *KeyedExec) fields() []any { return []any{&e.ID, &e.Idempotency.Key, &e.Idempotency.Digest} }

// ExecByKey returns the exec that was started with an idempotency key.
func (q Queries) ExecByKey(ctx context.Context, org, key string) (KeyedExec, error) {
	return one[KeyedExec](ctx, q,
		`SELECT id, idempotency_key, request_digest FROM execs WHERE org = $1 AND idempotency_key = $2 AND idempotency_key <> ''`,
		org, key)
}

// Execs returns the execs of an org's session, newest first, from the one before an id if that is not empty.
func (q Queries) Execs(ctx context.Context, org, sessionID, before string, limit int) (Page[Exec], error) {
	return page[Exec](ctx, q.listing(org), limit,
		`SELECT `+execColumns+` FROM execs WHERE session_id = $1 AND id < $2 ORDER BY id DESC LIMIT $3`, sessionID, cmp.Or(before, afterAllIDs))
}

// UnfinishedExecs returns the execs of a session, or with "" of all, that have not ended.
func (q Queries) UnfinishedExecs(ctx context.Context, sessionID string) ([]Exec, error) {
	return many[Exec](ctx, q,
		`SELECT `+execColumns+` FROM execs WHERE ended_at = 0 AND $1 IN ('', session_id) ORDER BY id`, sessionID)
}

// InsertExec adds an exec.
func (tx Tx) InsertExec(ctx context.Context, e Exec) error {
	return tx.later(ctx, `INSERT INTO execs (`+execColumns+
		`) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)`, e.fields()...)
}

// DispatchExec records which runner an exec is about to be sent to.
func (tx Tx) DispatchExec(ctx context.Context, id, bootID string) error {
	return tx.exec(ctx, `UPDATE execs SET boot_id = $2 WHERE id = $1`, id, bootID)
}

// EndExec records an exec's end, and its request as it is to be kept.
func (tx Tx) EndExec(ctx context.Context, e Exec) error {
	return tx.later(ctx, `UPDATE execs SET request = $2, ended_at = $3, outcome = $4 WHERE id = $1`,
		e.ID, asJSON(&e.Request), micros{&e.EndedAt}, asJSON(&e.Outcome))
}

// Output is a run of bytes from one of an exec's streams.
type Output struct {
	ExecID string
	Stream int
	Start  int64
	Data   []byte
}

// End returns the offset after the last byte.
func (o Output) End() int64 { return o.Start + int64(len(o.Data)) }

func (o *Output) fields() []any { return []any{&o.ExecID, &o.Stream, &o.Start, &o.Data} }

// maxRun bounds the bytes of one row, and so what a reader holds while it waits for its caller.
const maxRun = 32 << 10

// OutputAt returns some bytes of a stream from an offset on. It has none if those were not kept.
func (q Queries) OutputAt(ctx context.Context, org, execID string, stream int, offset int64) ([]byte, error) {
	if offset >= maxRun {
		q = q.readingOutput(org)
	}
	// An earlier format has larger rows.
	run, err := one[Output](ctx, q, `SELECT exec_id, stream, start,
			CASE WHEN $3 - start < length(data) THEN substr(data, CAST($3 - start + 1 AS INTEGER), $4) END
		FROM outputs WHERE exec_id = $1 AND stream = $2 AND start <= $3 ORDER BY start DESC LIMIT 1`, execID, stream, offset, maxRun)
	if errors.Is(err, ErrNotFound) {
		return nil, nil
	}
	return run.Data, err
}

// OutputEnd returns how far a stream is stored.
func (q Queries) OutputEnd(ctx context.Context, execID string, stream int) (int64, error) {
	end, err := one[number](ctx, q, `SELECT coalesce(max(start + length(data)), 0) FROM outputs WHERE exec_id = $1 AND stream = $2`, execID, stream)
	return end.N, err
}

// InsertOutput adds runs of output.
func (tx Tx) InsertOutput(ctx context.Context, runs []Output) error {
	for _, run := range runs {
		start := run.Start
		for data := range slices.Chunk(run.Data, maxRun) {
			err := tx.later(ctx, `INSERT INTO outputs (exec_id, stream, start, data) VALUES ($1, $2, $3, $4)`, run.ExecID, run.Stream, start, data)
			if err != nil {
				return err
			}
			start += int64(len(data))
		}
	}
	return nil
}

// OutputSize is how much output of an exec is stored.
type OutputSize struct {
	ExecID string
	Bytes  int64
}

func (o *OutputSize) fields() []any { return []any{&o.ExecID, &o.Bytes} }

// StoredOutput returns how many bytes of an exec's output are stored.
func (q Queries) StoredOutput(ctx context.Context, execID string) (int64, error) {
	size, err := one[OutputSize](ctx, q,
		`SELECT id, (SELECT COALESCE(SUM(LENGTH(data)), 0) FROM outputs WHERE exec_id = id) FROM execs WHERE id = $1`, execID)
	return size.Bytes, err
}

// SurplusOutput returns, newest first, the execs of a session that have output, and after whose end others
// have ended with keep bytes or more.
func (q Queries) SurplusOutput(ctx context.Context, sessionID string, keep int64) ([]OutputSize, error) {
	// With GROUP BY in the place of the inner query, SQLite would sort the output itself.
	return many[OutputSize](ctx, q, `SELECT id, size FROM (
		SELECT id, size, SUM(size) OVER (ORDER BY ended_at DESC, id DESC) - size AS newer FROM (
			SELECT id, ended_at, (SELECT SUM(LENGTH(data)) FROM outputs WHERE exec_id = id) AS size FROM execs WHERE session_id = $1 AND ended_at > 0
		) AS sizes WHERE size > 0
	) AS sums WHERE newer >= $2 ORDER BY newer LIMIT 100000`, sessionID, keep)
}

// DeleteOutput deletes all the output of some execs.
func (tx Tx) DeleteOutput(ctx context.Context, execIDs ...string) error {
	for _, id := range execIDs {
		if err := tx.exec(ctx, `DELETE FROM outputs WHERE exec_id = $1`, id); err != nil {
			return err
		}
	}
	return nil
}

// PruneOutput deletes the output of up to limit execs that ended before a time, and returns how
// many runs that was.
func (tx Tx) PruneOutput(ctx context.Context, before time.Time, limit int) (int64, error) {
	return tx.change(ctx, `DELETE FROM outputs WHERE exec_id IN (
		SELECT exec_id FROM outputs JOIN execs ON id = exec_id WHERE start = 0 AND ended_at BETWEEN 1 AND $1 ORDER BY exec_id LIMIT $2)`, micros{&before}, limit)
}
