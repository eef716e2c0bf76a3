package store

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/scope"
)

// Disk is the record of a disk: that of one side of a session, or a template.
type Disk struct {
	ID    string
	Scope scope.Scope
	// SessionID and Side are empty for a template, and Template and Origin for any other disk.
	SessionID string
	Side      client.Side
	Template  string
	Origin    *Origin
	CreatedAt time.Time
	// DeleteAt is set only on the disk of a session that has ended.
	DeleteAt time.Time
	// Version grows with each change of Content. It is 0 for a disk that has not been stored.
	Version int64
	Content
}

// Origin says what a template was saved from.
type Origin struct {
	SessionID string         `json:"sessionId"`
	Profile   client.Profile `json:"profile"`
	By        string         `json:"by"`
	// Recipe is that of the session, if it ran a setup.
	Recipe string `json:"recipe,omitempty"`
	// UserAlias and Launch are as in [SDK].
	UserAlias string `json:"userAlias,omitempty"`
	Launch    Launch `json:"launch,omitzero"`
}

// EnvironmentPrefix and a profile's name make the Template of the disk that the profile's setup has left. No
// template that a caller names has a slash.
const EnvironmentPrefix = "setup/"

const isEnvironment = `template LIKE '` + EnvironmentPrefix + `%'`

// Environments returns the prepared environments of every org.
func (q Queries) Environments(ctx context.Context) ([]Disk, error) {
	return many[Disk](ctx, q, selectDisks+` WHERE session_id = '' AND `+isEnvironment)
}

// Content says where a disk's files are. If it has both a volume and an archive, the volume is the newer.
type Content struct {
	// Site is the replica's that has the volume, or an archive that is not in the bucket. It is otherwise empty, as it is
	// without replicas.
	Site   string
	Volume string
	// Limit is the one that the volume was made for, in bytes.
	Limit int64
	// Archive is never changed, so several disks can share it. SavedAt is when it was made.
	Archive  string
	InBucket bool
	SavedAt  time.Time
	// Settled says that all that a sandbox wrote is there, and would survive a power cut.
	Settled bool
	// Bytes is what it took when it was last measured.
	Bytes int64
}

func (c *Content) fields() []any {
	return []any{&c.Site, &c.Volume, &c.Limit, &c.Archive, &c.InBucket, micros{&c.SavedAt}, &c.Settled, &c.Bytes}
}

const diskColumns = `id, scope, session_id, side, template, origin, created_at, delete_at, version,
	site, volume, size_limit, archive, in_bucket, saved_at, settled, bytes`

const selectDisks = `SELECT ` + diskColumns + ` FROM disks`

func (d *Disk) fields() []any {
	return slices.Concat([]any{
		&d.ID, &d.Scope, &d.SessionID, &d.Side, &d.Template, asJSON(&d.Origin),
		micros{&d.CreatedAt},
		micros{&d.DeleteAt},
		&d.Version,
	}, d.Content.fields())
}

// Disk returns the disk with an id.
func (q Queries) Disk(ctx context.Context, id string) (Disk, error) {
	return one[Disk](ctx, q, selectDisks+` WHERE id = $1`, id)
}

// AllDisks returns every disk.
func (q Queries) AllDisks(ctx context.Context) ([]Disk, error) {
	return many[Disk](ctx, q, selectDisks)
}

// Disks returns those of a session.
func (q Queries) Disks(ctx context.Context, sessionID string) ([]Disk, error) {
	return many[Disk](ctx, q, selectDisks+` WHERE session_id = $1`, sessionID)
}

// TemplateFilter selects templates within a scope.
type TemplateFilter struct {
	In scope.Scope
	// Above includes those of the scopes above In.
	Above bool
	// Name and Before, unless they are empty, select those with that name, and those older than the one with that id.
	Name, Before string
}

// Templates returns up to limit templates, newest first.
func (q Queries) Templates(ctx context.Context, f TemplateFilter, limit int) ([]Disk, error) {
	return many[Disk](ctx, q, selectDisks+` WHERE session_id = '' AND NOT `+isEnvironment+`
		AND (`+within+` OR ($2 AND substr($1, 1, length(scope) + 1) = scope || '/'))
		AND $3 IN ('', template) AND ($4 = '' OR id < $4) ORDER BY id DESC LIMIT $5`, f.In, f.Above, f.Name, f.Before, limit)
}

// Template returns a scope's own template with a name.
func (q Queries) Template(ctx context.Context, in scope.Scope, name string) (Disk, error) {
	return one[Disk](ctx, q, selectDisks+` WHERE session_id = '' AND side = '' AND scope = $1 AND template = $2`, in, name)
}

// EarlierSession returns the id of a conversation's latest session that has ended and still has its files, or "".
func (q Queries) EarlierSession(ctx context.Context, in scope.Scope, conversation string) (string, error) {
	found, err := many[word](ctx, q, `SELECT s.id FROM sessions s JOIN disks d ON d.session_id = s.id
		WHERE s.scope = $1 AND s.conversation = $2 AND d.side = 'exec' AND d.delete_at > 0 ORDER BY s.id DESC LIMIT 1`,
		in, conversation)
	return append(found, word{})[0].Text, err
}

// KeptFilter selects among the disks of sessions that have ended. An empty field selects all.
type KeptFilter struct {
	Org string
	// Local selects those that take room at Site.
	Local bool
	Site  string
}

// KeptDisks returns up to limit disks of ended sessions, beginning with the session that ended first.
func (q Queries) KeptDisks(ctx context.Context, f KeptFilter, limit int) ([]Disk, error) {
	return many[Disk](ctx, q, selectDisks+` WHERE delete_at > 0 AND $1 IN ('', org)
		AND (NOT $2 OR (site = $3 AND (volume <> '' OR NOT in_bucket)))
		ORDER BY (SELECT ended_at FROM sessions WHERE id = session_id), session_id, id LIMIT $4`, f.Org, f.Local, f.Site, limit)
}

// ExpiredDisks returns up to limit disks that are to be deleted by a time.
func (q Queries) ExpiredDisks(ctx context.Context, by time.Time, limit int) ([]Disk, error) {
	return many[Disk](ctx, q, selectDisks+` WHERE delete_at > 0 AND delete_at <= $1 LIMIT $2`, micros{&by}, limit)
}

// UnsettledDisks returns the ids of up to limit disks at a site that no held session has, and whose volumes are not
// settled. With toBucket it also returns all the others there.
func (q Queries) UnsettledDisks(ctx context.Context, site string, toBucket bool, limit int) ([]string, error) {
	rows, err := many[word](ctx, q, `SELECT id FROM disks WHERE site = $1
		AND ((volume <> '' AND NOT settled) OR ($2 AND (volume <> '' OR (archive <> '' AND NOT in_bucket))))
		AND session_id NOT IN (SELECT id FROM sessions WHERE `+held+`) ORDER BY random() LIMIT $3`, site, toBucket, limit)
	return textsOf(rows), err
}

// IsDiskContent reports whether some disk has a volume or an archive with that name.
func (q Queries) IsDiskContent(ctx context.Context, name string) (bool, error) {
	found, err := many[number](ctx, q,
		`SELECT 1 FROM disks WHERE volume = $1 UNION ALL SELECT 1 FROM disks WHERE archive = $1 LIMIT 1`, name)
	return len(found) > 0, err
}

// DiskContents returns the names of all the disks' volumes and archives.
func (q Queries) DiskContents(ctx context.Context) ([]string, error) {
	rows, err := many[word](ctx, q,
		`SELECT volume FROM disks WHERE volume <> '' UNION ALL SELECT archive FROM disks WHERE archive <> ''`)
	return textsOf(rows), err
}

// DiskKind is what a disk is kept for.
type DiskKind string

// The kinds of disk.
const (
	DiskOfSession DiskKind = "session"
	DiskKept      DiskKind = "kept"
	DiskTemplate  DiskKind = "template"
)

// Storage is what an org's disks of one kind take.
type Storage struct {
	Org          string
	Kind         DiskKind
	Disks, Bytes int64
}

func (s *Storage) fields() []any { return []any{&s.Org, &s.Kind, &s.Disks, &s.Bytes} }

// Storage returns what the disks of one org take, or with "" those of each.
func (q Queries) Storage(ctx context.Context, org string) ([]Storage, error) {
	return many[Storage](ctx, q, `SELECT org,
		CASE WHEN template <> '' THEN 'template' WHEN delete_at > 0 THEN 'kept' ELSE 'session' END AS kind,
		count(*), CAST(sum(bytes) AS BIGINT) FROM disks WHERE $1 IN ('', org) GROUP BY org, kind`, org)
}

// ExcludeDisks keeps other replicas from adding or deleting an org's disks until the transaction ends. So no disk comes
// to share an archive whose last disk is being deleted.
func (tx Tx) ExcludeDisks(ctx context.Context, org string) error {
	return tx.Exclude(ctx, "disks "+org)
}

// InsertDisk adds a disk with version 1. It returns [ErrChanged] if the disk's session has ended.
func (tx Tx) InsertDisk(ctx context.Context, d Disk) error {
	if d.SessionID != "" {
		live, err := many[number](ctx, tx.Queries, `SELECT 1 FROM sessions WHERE id = $1 AND ended_at = 0`, d.SessionID)
		if err != nil || len(live) == 0 {
			return cmp.Or(err, ErrChanged)
		}
	}
	d.Version = 1
	return tx.exec(ctx, `INSERT INTO disks (`+diskColumns+`, org)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18)`,
		append(d.fields(), d.Scope.Org())...)
}

// SetDiskContent gives a disk new content and the next version. It returns [ErrChanged] if the disk is gone, or has
// another version than it was read with.
func (tx Tx) SetDiskContent(ctx context.Context, d Disk, content Content) error {
	if d.Archive != content.Archive {
		if err := tx.ExcludeDisks(ctx, d.Scope.Org()); err != nil {
			return err
		}
	}
	changed, err := tx.change(ctx, `UPDATE disks SET site = $1, volume = $2, size_limit = $3, archive = $4, in_bucket = $5,
		saved_at = $6, settled = $7, bytes = $8, version = version + 1 WHERE id = $9 AND version = $10`,
		append(content.fields(), d.ID, d.Version)...)
	if err == nil && changed == 0 {
		return ErrChanged
	}
	return err
}

// SetDiskBytes records what a disk's volume takes.
func (tx Tx) SetDiskBytes(ctx context.Context, id string, bytes int64) error {
	return tx.exec(ctx, `UPDATE disks SET bytes = $2 WHERE id = $1`, id, bytes)
}

// KeepDisks has a session's disks deleted at a time, and reports whether it has any.
func (tx Tx) KeepDisks(ctx context.Context, sessionID string, until time.Time) (bool, error) {
	changed, err := tx.change(ctx, `UPDATE disks SET delete_at = $2 WHERE session_id = $1`, sessionID, micros{&until})
	return changed > 0, err
}

// DeleteDisk deletes a disk's record, and returns it unless it was gone already.
func (tx Tx) DeleteDisk(ctx context.Context, d Disk) ([]Disk, error) {
	return tx.deleteDisks(ctx, d.Scope, `id = $1`, d.ID)
}

// DeleteDisksOf deletes the records of a session's disks, and returns them.
func (tx Tx) DeleteDisksOf(ctx context.Context, s Session) ([]Disk, error) {
	return tx.deleteDisks(ctx, s.Scope, `session_id = $1`, s.ID)
}

// DeleteDisksWithin deletes the records of all the disks within a scope, templates too.
func (tx Tx) DeleteDisksWithin(ctx context.Context, in scope.Scope) error {
	_, err := tx.deleteDisks(ctx, in, within, string(in))
	return err
}

func (tx Tx) deleteDisks(ctx context.Context, in scope.Scope, condition, value string) ([]Disk, error) {
	if err := tx.ExcludeDisks(ctx, in.Org()); err != nil {
		return nil, err
	}
	return many[Disk](ctx, tx.Queries, `DELETE FROM disks WHERE `+condition+` RETURNING `+diskColumns, value)
}
