package store

import (
	"context"
	"errors"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/change"
	"github.com/remit-exec/remit/internal/domain/scope"
)

// Resource is a resource as JSON. Org is empty for the settings.
type Resource struct {
	Org string
	client.Ref
	Body string
	// ByAdministrator says that the service administrator changed it last.
	ByAdministrator bool
}

const resourceColumns = `org, kind, scope, name, body, by_administrator`

func (r *Resource) fields() []any {
	return []any{&r.Org, &r.Kind, &r.Scope, &r.Name, &r.Body, &r.ByAdministrator}
}

// Resource returns one resource.
func (q Queries) Resource(ctx context.Context, org string, ref client.Ref) (Resource, error) {
	return one[Resource](ctx, q,
		`SELECT `+resourceColumns+` FROM resources WHERE org = $1 AND kind = $2 AND scope = $3 AND name = $4`,
		org, ref.Kind, ref.Scope, ref.Name)
}

// Resources returns the resources of an org.
func (q Queries) Resources(ctx context.Context, org string) ([]Resource, error) {
	return many[Resource](ctx, q, `SELECT `+resourceColumns+` FROM resources WHERE org = $1 ORDER BY scope, name`, org)
}

// ListResources passes the resources of an org, or with "" the settings and those of every org, to a listing. That runs in the
// org's turn, since decoding them takes far longer than reading them.
func (s *Store) ListResources(ctx context.Context, org string, list func([]Resource)) error {
	return s.lanes.list.Do(ctx, org, func() error {
		read := s.AllResources
		if org != "" {
			read = func(ctx context.Context) ([]Resource, error) { return s.Resources(ctx, org) }
		}
		rows, err := read(ctx)
		if err == nil {
			list(rows)
		}
		return err
	})
}

// ResourcesOf returns the resources of one kind that a scope owns.
func (q Queries) ResourcesOf(ctx context.Context, owner scope.Scope, kind client.Kind) ([]Resource, error) {
	return many[Resource](ctx, q,
		`SELECT `+resourceColumns+` FROM resources WHERE org = $1 AND kind = $2 AND scope = $3 ORDER BY name`,
		owner.Org(), kind, owner)
}

// AllResources returns the settings and the resources of every org.
func (q Queries) AllResources(ctx context.Context) ([]Resource, error) {
	return many[Resource](ctx, q, `SELECT `+resourceColumns+` FROM resources ORDER BY org, scope, name`)
}

// AllResourcesOf returns every org's resources of one kind.
func (q Queries) AllResourcesOf(ctx context.Context, kind client.Kind) ([]Resource, error) {
	return many[Resource](ctx, q, `SELECT `+resourceColumns+` FROM resources WHERE kind = $1 ORDER BY org, scope, name`,
		kind)
}

// ProfilesThatMayHaveSetup returns every profile that has a setup, and few others.
func (q Queries) ProfilesThatMayHaveSetup(ctx context.Context) ([]Resource, error) {
	return many[Resource](ctx, q, `SELECT `+resourceColumns+` FROM resources WHERE kind = $1 AND body LIKE '%"setup":%'`,
		client.KindProfile)
}

// PutResource creates or replaces a resource.
func (tx Tx) PutResource(ctx context.Context, r Resource) error {
	return tx.exec(ctx, `INSERT INTO resources (`+resourceColumns+`) VALUES ($1, $2, $3, $4, $5, $6)
		ON CONFLICT (org, kind, scope, name) DO UPDATE SET body = excluded.body, by_administrator = excluded.by_administrator`, r.fields()...)
}

// DeleteResource deletes a resource.
func (tx Tx) DeleteResource(ctx context.Context, org string, ref client.Ref) error {
	return tx.exec(ctx, `DELETE FROM resources WHERE org = $1 AND kind = $2 AND scope = $3 AND name = $4`, org, ref.Kind,
		ref.Scope, ref.Name)
}

// Token is a token, with only a digest of its secret.
type Token struct {
	ID, Digest  string
	Kind        client.PrincipalKind
	Org, Member string
	// Scope owns the token: the broker, an org, or a member's direct chat.
	Scope scope.Scope
	Name  string
	// CreatedBy is the kind of its maker, and after a colon the name of one that is a member.
	CreatedBy            string
	CreatedAt, ExpiresAt time.Time
}

const tokenColumns = `id, digest, kind, org, member, scope, name, created_by, created_at, expires_at`

func (t *Token) fields() []any {
	return []any{
		&t.ID, &t.Digest, &t.Kind, &t.Org, &t.Member, &t.Scope, &t.Name, &t.CreatedBy,
		micros{&t.CreatedAt},
		micros{&t.ExpiresAt},
	}
}

// Token returns the token with an id.
func (q Queries) Token(ctx context.Context, id string) (Token, error) {
	return one[Token](ctx, q, `SELECT `+tokenColumns+` FROM tokens WHERE id = $1`, id)
}

// TokenByDigest returns the token whose secret has a digest.
func (q Queries) TokenByDigest(ctx context.Context, digest string) (Token, error) {
	return one[Token](ctx, q, `SELECT `+tokenColumns+` FROM tokens WHERE digest = $1`, digest)
}

// Tokens returns the tokens within a scope, oldest first.
func (q Queries) Tokens(ctx context.Context, in scope.Scope) ([]Token, error) {
	return many[Token](ctx, q, `SELECT `+tokenColumns+` FROM tokens WHERE `+q.withinByOrg("org", in)+` ORDER BY id`, in)
}

// InsertToken adds a token.
func (tx Tx) InsertToken(ctx context.Context, t Token) error {
	return tx.exec(ctx, `INSERT INTO tokens (`+tokenColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)`,
		t.fields()...)
}

// DeleteToken deletes a token.
func (tx Tx) DeleteToken(ctx context.Context, id string) error {
	return errors.Join(tx.exec(ctx, `DELETE FROM tokens WHERE id = $1`, id),
		tx.Announce(ctx, change.Access{}))
}

// DeleteExpiredTokens deletes those that one scope owns.
func (tx Tx) DeleteExpiredTokens(ctx context.Context, owner scope.Scope, now time.Time) error {
	return tx.exec(ctx, `DELETE FROM tokens WHERE scope = $1 AND expires_at BETWEEN 1 AND $2`, owner, micros{&now})
}

// DeleteTokens deletes the tokens within an org or a direct chat, and those with which that chat's
// member could act as another.
func (tx Tx) DeleteTokens(ctx context.Context, in scope.Scope) error {
	return tx.exec(ctx, `DELETE FROM tokens WHERE $1 <> '' AND (`+within+
		` OR (org = $2 AND member <> '' AND created_by = $3))`,
		in, in.Org(), string(client.PrincipalMember)+":"+in.Member())
}
