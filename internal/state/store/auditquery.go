package store

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/scope"
)

// disorder is more than a record's commit can lag behind its time.
const disorder = time.Hour

type number struct{ N int64 }

func (n *number) fields() []any { return []any{&n.N} }

func (q Queries) lastAuditPosition(ctx context.Context) (int64, error) {
	last, err := one[number](ctx, q, `SELECT coalesce(max(position), 0) FROM audit`)
	return last.N, err
}

// SettledAuditPosition returns that of the latest record, or 0, once no record can appear before it. Replicas
// commit out of order, so this waits for those that are writing one, and holds none of them up.
func (s *Store) SettledAuditPosition(ctx context.Context) (int64, error) {
	last, err := s.lastAuditPosition(ctx)
	for writers := ""; s.pg != nil && err == nil; err = context.Cause(ctx) {
		var still word
		still, err = one[word](ctx, s.Queries, `SELECT coalesce(string_agg(virtualtransaction, ' '), '') FROM pg_locks
			WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND relation = 'audit'::regclass AND mode = 'RowExclusiveLock'
			AND ($1 = '' OR virtualtransaction = ANY (string_to_array($1, ' ')))`, writers)
		if still.Text == "" {
			break
		}
		writers = still.Text
		time.Sleep(5 * time.Millisecond)
	}
	return last, err
}

// positionAt finds by bisection about where a time is, which spares each commit an index.
func (q Queries) positionAt(ctx context.Context, at time.Time) (low int64, _ error) {
	high, err := q.lastAuditPosition(ctx)
	for high++; low < high && err == nil; {
		var found number
		middle := (low + high) / 2
		found, err = one[number](ctx, q, `SELECT time FROM audit WHERE position >= $1 ORDER BY position LIMIT 1`, middle)
		if found.N < at.UnixMicro() {
			low = middle + 1
		} else {
			high = middle
		}
	}
	if errors.Is(err, ErrNotFound) {
		return 0, nil
	}
	return low, err
}

// holding returns the pattern of LIKE for a payload in which a string holds some text.
func holding(prefix, text, suffix string) string {
	if text == "" {
		return ""
	}
	quoted, _ := json.Marshal(text)
	escape := strings.NewReplacer("!", "!!", "%", "!%", "_", "!_").Replace
	return "%" + prefix + escape(string(quoted[1:len(quoted)-1])) + suffix + "%"
}

// auditFilter returns the condition for the records that match, with its 14 arguments. The conversation, the actor and the
// text may be anywhere in a payload, in any letter case, so the caller must look at each record too.
func (q Queries) auditFilter(
	ctx context.Context, in scope.Scope, match client.AuditQuery, before int64,
) (condition string, args []any, err error) {
	var from, since, until int64 = 0, 0, math.MaxInt64
	if !match.Since.IsZero() {
		since = match.Since.UnixMicro()
		from, err = q.positionAt(ctx, match.Since.Add(-disorder))
	}
	if !match.Until.IsZero() && err == nil {
		var end int64
		until = match.Until.UnixMicro()
		end, err = q.positionAt(ctx, match.Until.Add(disorder))
		before = min(before, end)
	}
	// These are spelt out, so that their indexes are used.
	byID := `$2 = ''`
	byDevice := `$6 = ''`
	if match.ID != "" {
		byID = `id = $2`
	}
	if match.Device != "" {
		byDevice = `(device = $6 OR session_id IN (SELECT session_id FROM audit WHERE device = $6 AND device <> '' AND session_id <> '' AND verdict = 'allow'))`
	}
	return within + ` AND ` + byID + ` AND $3 IN ('', session_id) AND $4 IN ('', verdict) AND ` + byDevice + `
		AND ($5 IN ('', kind) OR substr(kind, 1, length($5) + 1) = $5 || '.') AND NOT ($7 AND kind = 'decision.access' AND verdict = 'allow')
		AND position >= $8 AND position < $9 AND time >= $10 AND time < $11
		AND ($12 = '' OR payload LIKE $12 ESCAPE '!') AND ($13 = '' OR payload LIKE $13 ESCAPE '!')
		AND ($14 = '' OR lower(payload) LIKE lower($14) ESCAPE '!')`,
		[]any{
			in, match.ID, match.SessionID, match.Verdict, match.Kind, match.Device, match.Notable, from, before, since,
			until, holding(`"conversation":"`, match.Conversation, `"`), holding(`"actor":"`, match.Actor, `"`),
			holding("", match.Search, ""),
		}, err
}

// AuditRecords returns the records within a scope that match q, newest first, from the one before a
// position if that is not 0.
func (q Queries) AuditRecords(
	ctx context.Context, in scope.Scope, match client.AuditQuery, before int64,
) ([]AuditRecord, error) {
	if before == 0 {
		before = math.MaxInt64
	}
	condition, args, err := q.auditFilter(ctx, in, match, before)
	if err != nil {
		return nil, err
	}
	return many[AuditRecord](ctx, q,
		`SELECT position, `+auditColumns+` FROM audit WHERE `+condition+` ORDER BY position DESC LIMIT $15`,
		append(args, match.Limit)...)
}

// AuditBetween returns the records within a scope that match, after one position and up to another, in order.
func (q Queries) AuditBetween(
	ctx context.Context, in scope.Scope, match client.AuditQuery, after, upTo int64,
) ([]AuditRecord, error) {
	condition, args, err := q.auditFilter(ctx, in, match, upTo+1)
	if err != nil {
		return nil, err
	}
	return many[AuditRecord](ctx, q,
		`SELECT position, `+auditColumns+` FROM audit WHERE position > $15 AND `+condition+` ORDER BY position`,
		append(args, after)...)
}

// EarliestAuditTime returns that of the earliest record that matches, or zero.
func (q Queries) EarliestAuditTime(ctx context.Context, in scope.Scope, match client.AuditQuery) (time.Time, error) {
	condition, args, err := q.auditFilter(ctx, in, match, math.MaxInt64)
	if err != nil {
		return time.Time{}, err
	}
	earliest, err := one[number](ctx, q, `SELECT coalesce(min(time), 0) FROM audit WHERE `+condition, args...)
	if earliest.N == 0 {
		return time.Time{}, err
	}
	return time.UnixMicro(earliest.N), err
}

// AuditCount is how many decisions in one interval had a verdict.
type AuditCount struct {
	Interval int
	Verdict  client.Verdict
	Count    int64
}

func (c *AuditCount) fields() []any { return []any{&c.Interval, &c.Verdict, &c.Count} }

// AuditCounts counts the decisions that match, in intervals from match.Since on.
func (q Queries) AuditCounts(
	ctx context.Context, in scope.Scope, match client.AuditQuery, interval time.Duration,
) ([]AuditCount, error) {
	condition, args, err := q.auditFilter(ctx, in, match, math.MaxInt64)
	if err != nil {
		return nil, err
	}
	return many[AuditCount](ctx, q,
		`SELECT (time - $10) / $15, verdict, count(*) FROM audit WHERE `+condition+` AND verdict <> '' GROUP BY 1, 2`,
		append(args, interval.Microseconds())...)
}

// AuditAfter returns the records of all chains after a position, in order. No later call finds one among them.
func (s *Store) AuditAfter(ctx context.Context, position int64, limit int) ([]AuditRecord, error) {
	last, err := s.SettledAuditPosition(ctx)
	if err != nil {
		return nil, err
	}
	return many[AuditRecord](ctx, s.Queries,
		`SELECT position, `+auditColumns+` FROM audit WHERE position > $1 AND position <= $2 ORDER BY position LIMIT $3`,
		position, last, limit)
}

// AuditCursor returns how far a job has come.
func (q Queries) AuditCursor(ctx context.Context, name string) (int64, error) {
	found, err := one[number](ctx, q, `SELECT position FROM audit_cursors WHERE name = $1`, name)
	return found.N, err
}

// PutAuditCursor notes how far a job has come.
func (tx Tx) PutAuditCursor(ctx context.Context, name string, position int64) error {
	return tx.exec(ctx, `INSERT INTO audit_cursors (name, position) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET position = excluded.position`, name, position)
}

// EraseAuditPayloads erases those of the records after one position and up to another, but for one kind's.
func (tx Tx) EraseAuditPayloads(ctx context.Context, after, upTo int64, except string) error {
	return tx.exec(ctx, `UPDATE audit SET payload = 'null' WHERE position > $1 AND position <= $2 AND kind <> $3`, after,
		upTo, except)
}

// AuditEvents returns the records of sessions', turns' and approvals' changes, after one position and up to another.
func (q Queries) AuditEvents(
	ctx context.Context, in scope.Scope, sessionID string, after, upTo int64,
) ([]AuditRecord, error) {
	return many[AuditRecord](ctx, q,
		`SELECT position, `+auditColumns+` FROM audit WHERE position > $3 AND position <= $4 AND `+within+
			` AND $2 IN ('', session_id)
		AND (kind IN ('session.opened', 'session.paused', 'session.resumed', 'session.woken', 'session.expiring', 'session.ended',
		'turn.begun', 'turn.ended') OR kind LIKE 'approval.%') ORDER BY position`, in, sessionID, after, upTo)
}
