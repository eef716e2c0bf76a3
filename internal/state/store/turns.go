package store

import (
	"context"
	"time"
)

// Turn is a turn.
type Turn struct {
	ID, Org, SessionID   string
	NewSession, Implicit bool
	Asker                Asker
	Intent               string
	Idempotency          Idempotency
	CreatedAt            time.Time
	End                  Ending
	Waking               Waking
	// EarlierSessionID, in a new session, is the conversation's last one whose disk was still kept.
	EarlierSessionID string
}

// Waking is what the first turn and the first command after a waking tell their callers.
type Waking string

// The kinds of waking. Any other turn or command has NotWoken.
const (
	NotWoken    Waking = ""
	WokenIntact Waking = "intact"
	// WokenRolledBack has the files of the last save, since the sandbox was lost with what came later.
	WokenRolledBack Waking = "rolledBack"
)

const turnColumns = `id, org, session_id, new_session, implicit, asker, intent, idempotency_key, request_digest, created_at, waking, earlier_session_id, ended_at, end_reason, problem`

func (t *Turn) fields() []any {
	return append([]any{
		&t.ID, &t.Org, &t.SessionID, &t.NewSession, &t.Implicit, asJSON(&t.Asker), &t.Intent,
		&t.Idempotency.Key, &t.Idempotency.Digest,
		micros{&t.CreatedAt},
		&t.Waking, &t.EarlierSessionID,
	}, t.End.fields()...)
}

// Turn returns the turn with an id.
func (q Queries) Turn(ctx context.Context, id string) (Turn, error) {
	return one[Turn](ctx, q, `SELECT `+turnColumns+` FROM turns WHERE id = $1`, id)
}

// TurnByKey returns the turn that was begun with an idempotency key.
func (q Queries) TurnByKey(ctx context.Context, org, key string) (Turn, error) {
	return one[Turn](ctx, q,
		`SELECT `+turnColumns+` FROM turns WHERE org = $1 AND idempotency_key = $2 AND idempotency_key <> ''`, org, key)
}

// LastTurn returns a session's open turn, or else its latest.
func (q Queries) LastTurn(ctx context.Context, sessionID string) (Turn, error) {
	return one[Turn](ctx, q,
		`SELECT `+turnColumns+` FROM turns WHERE session_id = $1 ORDER BY ended_at = 0 DESC, id DESC LIMIT 1`, sessionID)
}

// Turns returns a session's turns before a cursor, newest first.
func (q Queries) Turns(ctx context.Context, sessionID, before string, limit int) ([]Turn, error) {
	return many[Turn](ctx, q, `SELECT `+turnColumns+` FROM turns WHERE session_id = $1 AND ($2 = '' OR id < $2) ORDER BY id DESC LIMIT $3`,
		sessionID, before, limit)
}

// InsertTurn adds a turn.
func (tx Tx) InsertTurn(ctx context.Context, t Turn) error {
	return tx.exec(ctx, `INSERT INTO turns (`+turnColumns+
		`) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)`, t.fields()...)
}

// EndTurn records a turn's end.
func (tx Tx) EndTurn(ctx context.Context, id string, end Ending) error {
	return tx.exec(ctx, `UPDATE turns SET ended_at = $1, end_reason = $2, problem = $3 WHERE id = $4`,
		append(end.fields(), id)...)
}
