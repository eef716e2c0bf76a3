package store

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/scope"
)

// disorder is more than a record's commit can lag behind its time.
const disorder = time.Hour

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

// conditions are those of a query, with their arguments. Only what is asked for is spelt out, so that an index can serve it.
type conditions struct {
	terms []string
	args  []any
}

// add adds a term in which each ? stands for one argument.
func (c *conditions) add(term string, arg any) {
	c.terms = append(c.terms, strings.ReplaceAll(term, "?", c.next()))
	c.args = append(c.args, arg)
}

func (c *conditions) addIfSet(term, arg string) {
	if arg != "" {
		c.add(term, arg)
	}
}

// next returns the placeholder of the next argument.
func (c *conditions) next() string { return fmt.Sprint("$", len(c.args)+1) }

func (c *conditions) String() string { return strings.Join(c.terms, " AND ") }

// auditFilter returns the conditions for the records that match, after one position and before another. The conversation, the
// actor and the text may be anywhere in a payload, in any letter case, so the caller must look at each record too.
func (q Queries) auditFilter(ctx context.Context, in scope.Scope, match client.AuditQuery, after, before int64) (*conditions, error) {
	c := &conditions{}
	c.add(q.withinByOrg("org", in), in)
	if !match.Since.IsZero() {
		from, err := q.positionAt(ctx, match.Since.Add(-disorder))
		if err != nil {
			return nil, err
		}
		after = max(after, from-1)
		c.add(`time >= ?`, match.Since.UnixMicro())
	}
	if !match.Until.IsZero() {
		end, err := q.positionAt(ctx, match.Until.Add(disorder))
		if err != nil {
			return nil, err
		}
		before = min(before, end)
		c.add(`time < ?`, match.Until.UnixMicro())
	}
	c.add(`position > ?`, after)
	c.add(`position < ?`, before)
	c.addIfSet(`id = ?`, match.ID)
	c.addIfSet(`session_id = ? AND session_id <> ''`, match.SessionID)
	c.addIfSet(`verdict = ?`, string(match.Verdict))
	if match.Verdict == client.VerdictDeny || match.Verdict == client.VerdictAsk {
		c.terms = append(c.terms, `verdict IN ('deny', 'ask')`) // as the index of those has it
	}
	c.addIfSet(`(kind = ? OR substr(kind, 1, length(?) + 1) = ? || '.')`, match.Kind)
	if match.Notable {
		c.terms = append(c.terms, `NOT (kind = 'decision.access' AND verdict = 'allow')`)
	}
	c.addIfSet(`(device = ? OR session_id IN (
		SELECT session_id FROM audit WHERE device = ? AND device <> '' AND session_id <> '' AND verdict = 'allow'))`, match.Device)
	c.addIfSet(q.plainPayload()+` LIKE ? ESCAPE '!'`, holding(`"conversation":"`, match.Conversation, `"`))
	c.addIfSet(q.plainPayload()+` LIKE ? ESCAPE '!'`, holding(`"actor":"`, match.Actor, `"`))
	c.addIfSet(`lower(`+q.plainPayload()+`) LIKE lower(?) ESCAPE '!'`, holding("", match.Search, ""))
	return c, nil
}

// AuditRecords returns the records within a scope that match, newest first, from the one before a
// position if that is not 0.
func (q Queries) AuditRecords(ctx context.Context, in scope.Scope, match client.AuditQuery, before int64) (Page[AuditRecord], error) {
	c, err := q.auditFilter(ctx, in, match, 0, cmp.Or(before, math.MaxInt64))
	if err != nil {
		return Page[AuditRecord]{}, err
	}
	q = q.unprepared()
	if match.ID == "" {
		q = q.searching(in.Org())
	}
	// SQLite can be stopped only until it has its first row, and the inner query has it do all its searching before that.
	return page[AuditRecord](ctx, q, match.Limit, `SELECT position, `+auditColumns+` FROM audit WHERE position IN (
		SELECT position FROM audit WHERE `+c.String()+` ORDER BY position DESC LIMIT `+c.next()+`) ORDER BY position DESC`, c.args...)
}

// AuditBetween returns the records within a scope that match, after one position and up to another, in order.
func (q Queries) AuditBetween(ctx context.Context, in scope.Scope, match client.AuditQuery, after, upTo int64) (Page[AuditRecord], error) {
	c, err := q.auditFilter(ctx, in, match, after, upTo+1)
	if err != nil {
		return Page[AuditRecord]{}, err
	}
	return page[AuditRecord](ctx, q.unprepared().listing(in.Org()), math.MaxInt32,
		`SELECT position, `+auditColumns+` FROM audit WHERE `+c.String()+` ORDER BY position LIMIT `+c.next(), c.args...)
}

// EarliestAuditTime returns that of the earliest record that matches, or zero.
func (q Queries) EarliestAuditTime(ctx context.Context, in scope.Scope, match client.AuditQuery) (time.Time, error) {
	c, err := q.auditFilter(ctx, in, match, 0, math.MaxInt64)
	if err != nil {
		return time.Time{}, err
	}
	earliest, err := one[number](ctx, q.unprepared().searching(in.Org()), `SELECT coalesce(min(time), 0) FROM audit WHERE `+c.String(), c.args...)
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
	c, err := q.auditFilter(ctx, in, match, 0, math.MaxInt64)
	if err != nil {
		return nil, err
	}
	number := fmt.Sprintf(`(time - $%d) / $%d`, len(c.args)+1, len(c.args)+2)
	return many[AuditCount](ctx, q.unprepared().searching(in.Org()),
		`SELECT `+number+`, verdict, count(*) FROM audit WHERE `+c.String()+` AND verdict <> '' GROUP BY 1, 2`,
		append(c.args, match.Since.UnixMicro(), interval.Microseconds())...)
}

// AuditAfter returns a page of the records of all chains after a position, in order. No later call finds one among them.
func (s *Store) AuditAfter(ctx context.Context, position int64, limit int) ([]AuditRecord, error) {
	last, err := s.SettledAuditPosition(ctx)
	if err != nil {
		return nil, err
	}
	found, err := page[AuditRecord](ctx, s.Queries, limit,
		`SELECT position, `+auditColumns+` FROM audit WHERE position > $1 AND position <= $2 ORDER BY position LIMIT $3`, position, last)
	return found.Rows, err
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
		`SELECT position, `+auditColumns+` FROM audit WHERE position > $3 AND position <= $4 AND `+q.withinByOrg("org", in)+
			` AND $2 IN ('', session_id)
		AND (kind IN ('session.opened', 'session.paused', 'session.resumed', 'session.woken', 'session.expiring', 'session.ended',
		'turn.begun', 'turn.ended') OR kind LIKE 'approval.%') ORDER BY position`, in, sessionID, after, upTo)
}
