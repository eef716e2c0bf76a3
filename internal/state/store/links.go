package store

import (
	"context"
	"errors"
	"time"

	"github.com/remit-exec/remit/internal/domain/change"
	"github.com/remit-exec/remit/internal/domain/scope"
)

// Link is a URL to a session's port, or else to its file. With neither, it leads to the port that its host name begins with.
type Link struct {
	ID string
	// Digest is that of the first label of its host name, which is its secret.
	Digest    string
	Scope     scope.Scope
	SessionID string
	Port      int
	Path      string
	// SignIn says that its maker asked for visitors to be signed in.
	SignIn bool
	// CreatedBy names its maker as the audit log does.
	CreatedBy            string
	CreatedAt, ExpiresAt time.Time
}

const linkColumns = `id, digest, scope, session_id, port, path, sign_in, created_by, created_at, expires_at`

func (l *Link) fields() []any {
	return []any{
		&l.ID, &l.Digest, &l.Scope, &l.SessionID, &l.Port, &l.Path, &l.SignIn, &l.CreatedBy,
		micros{&l.CreatedAt},
		micros{&l.ExpiresAt},
	}
}

// Link returns the link with an id, even if it has expired.
func (q Queries) Link(ctx context.Context, id string) (Link, error) {
	return one[Link](ctx, q, `SELECT `+linkColumns+` FROM links WHERE id = $1`, id)
}

// LinkByDigest is [Queries.Link] for a visitor.
func (q Queries) LinkByDigest(ctx context.Context, digest string) (Link, error) {
	return one[Link](ctx, q, `SELECT `+linkColumns+` FROM links WHERE digest = $1`, digest)
}

// LinkFilter selects among the links within a scope that have not expired, and whose sessions have not ended.
type LinkFilter struct {
	In scope.Scope
	// SessionID and Before, unless they are empty, select those of that session, and those older than the one with that id.
	SessionID, Before string
}

// Links returns up to limit links, newest first.
func (q Queries) Links(ctx context.Context, f LinkFilter, limit int) ([]Link, error) {
	return many[Link](ctx, q, `SELECT `+linkColumns+` FROM links WHERE `+q.withinByOrg("org", f.In)+` AND $2 IN ('', session_id)
		AND ($3 = '' OR id < $3) AND expires_at > $4
		AND EXISTS (SELECT 1 FROM sessions s WHERE s.id = session_id AND s.ended_at = 0)
		ORDER BY id DESC LIMIT $5`, f.In, f.SessionID, f.Before, Now().UnixMicro(), limit)
}

// InsertLink adds a link.
func (tx Tx) InsertLink(ctx context.Context, l Link) error {
	return tx.exec(ctx, `INSERT INTO links (`+linkColumns+`, org) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)`,
		append(l.fields(), l.Scope.Org())...)
}

// DeleteLink deletes a link, and has every replica cut what is open through it.
func (tx Tx) DeleteLink(ctx context.Context, id string) error {
	return errors.Join(tx.exec(ctx, `DELETE FROM links WHERE id = $1`, id), tx.Announce(ctx, change.Access{}))
}

// PruneLinks deletes up to limit links that expired before a time, and returns how many.
func (tx Tx) PruneLinks(ctx context.Context, before time.Time, limit int) (int64, error) {
	return tx.change(ctx, `DELETE FROM links WHERE id IN (SELECT id FROM links WHERE expires_at < $1 LIMIT $2)`,
		micros{&before}, limit)
}

// IsForAnyPort reports whether the link leads to whichever port a visitor names.
func (l Link) IsForAnyPort() bool { return l.Port == 0 && l.Path == "" }
