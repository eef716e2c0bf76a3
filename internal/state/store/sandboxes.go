package store

import (
	"context"

	"github.com/remit-exec/remit/client"
)

// Sandbox is a sandbox whose runner has been seen.
type Sandbox struct {
	ID, SessionID     string
	Side              client.Side
	RunnerKey, BootID string
	Warnings          []client.Warning
}

const sandboxColumns = `id, session_id, side, runner_key, boot_id, warnings`

func (s *Sandbox) fields() []any {
	return []any{&s.ID, &s.SessionID, &s.Side, &s.RunnerKey, &s.BootID, asJSON(&s.Warnings)}
}

// Sandboxes returns the sandboxes of a session.
func (q Queries) Sandboxes(ctx context.Context, sessionID string) ([]Sandbox, error) {
	return many[Sandbox](ctx, q, `SELECT `+sandboxColumns+` FROM sandboxes WHERE session_id = $1`, sessionID)
}

// LiveSandboxes returns those of the sessions that have not ended.
func (q Queries) LiveSandboxes(ctx context.Context) ([]Sandbox, error) {
	return many[Sandbox](ctx, q,
		`SELECT `+sandboxColumns+` FROM sandboxes WHERE session_id IN (SELECT id FROM sessions WHERE `+held+`)`)
}

// InsertSandbox adds a sandbox.
func (tx Tx) InsertSandbox(ctx context.Context, s Sandbox) error {
	return tx.exec(ctx, `INSERT INTO sandboxes (`+sandboxColumns+`) VALUES ($1, $2, $3, $4, $5, $6)`, s.fields()...)
}
