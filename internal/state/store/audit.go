package store

import (
	"context"
	"slices"

	"github.com/remit-exec/remit/client"
)

// AuditRecord is an audit record, with its position among those of all chains.
type AuditRecord struct {
	Position int64
	client.AuditRecord
}

const auditColumns = `id, org, writer, seq, time, kind, principal, scope, session_id, verdict, payload, digest, prev, hash`

func (r *AuditRecord) fields() []any {
	return []any{
		&r.Position, &r.ID, &r.Org, &r.Writer, &r.Seq,
		micros{&r.Time},
		&r.Kind, &r.Principal, &r.Scope, &r.SessionID,
		&r.Verdict,
		payload{(*[]byte)(&r.Payload)},
		hexHash{&r.Digest},
		hexHash{&r.Prev},
		hexHash{&r.Hash},
	}
}

// AuditChain returns a chain's records after a sequence number, in order.
func (q Queries) AuditChain(ctx context.Context, chain AuditHead, after int64, limit int) (Page[AuditRecord], error) {
	return page[AuditRecord](ctx, q.listing(chain.Org), limit, `SELECT position, `+auditColumns+` FROM audit
		WHERE org = $1 AND writer = $2 AND seq > $3 AND seq <= $4 ORDER BY seq LIMIT $5`, chain.Org, chain.Writer, after, chain.Seq)
}

// InsertAuditRecord adds a record, with the name of the device that it concerns or "".
func (tx Tx) InsertAuditRecord(ctx context.Context, r client.AuditRecord, device string) error {
	content := []any{string(r.Payload), r.Digest, r.Prev, r.Hash}
	if tx.lite != nil {
		content = []any{pack(r.Payload), packHash(r.Digest), packHash(r.Prev), packHash(r.Hash)}
	}
	header := []any{r.ID, r.Org, r.Writer, r.Seq, micros{&r.Time}, r.Kind, r.Principal, r.Scope, r.SessionID, r.Verdict}
	return tx.later(ctx, `INSERT INTO audit (`+auditColumns+
		`, device) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)`, slices.Concat(header, content, []any{device})...)
}

// AuditHead is the last record of a chain.
type AuditHead struct {
	Org, Writer string
	Seq         int64
	Hash        string
}

func (h *AuditHead) fields() []any { return []any{&h.Org, &h.Writer, &h.Seq, &h.Hash} }

// AuditHead returns the head of a chain.
func (q Queries) AuditHead(ctx context.Context, org, writer string) (AuditHead, error) {
	return one[AuditHead](ctx, q, `SELECT org, writer, seq, hash FROM audit_heads WHERE org = $1 AND writer = $2`, org,
		writer)
}

// AuditChains returns the chains of an org, or of all, of which there is any trace. Seq is the
// furthest that a record, a checkpoint or the head says that a chain goes. Hash is the head's, and is
// empty if the head is not that far.
func (q Queries) AuditChains(ctx context.Context, org string) ([]AuditHead, error) {
	ofOrg := `$1 = ''`
	if org != "" {
		ofOrg = `org = $1`
	}
	return many[AuditHead](ctx, q.searching(org), `SELECT org, writer, seq, coalesce(hash, '') FROM (
			SELECT org, writer, max(seq) AS seq FROM (
				SELECT org, writer, seq FROM audit_heads
				UNION ALL SELECT org, writer, seq FROM audit_checkpoints
				UNION ALL SELECT org, writer, max(seq) FROM audit WHERE `+ofOrg+` GROUP BY org, writer
			) AS traces WHERE `+ofOrg+` GROUP BY org, writer
		) AS chains LEFT JOIN audit_heads USING (org, writer, seq) ORDER BY org, writer`, org)
}

// AuditHeads returns the heads of all chains.
func (q Queries) AuditHeads(ctx context.Context) ([]AuditHead, error) {
	return many[AuditHead](ctx, q, `SELECT org, writer, seq, hash FROM audit_heads ORDER BY org, writer`)
}

// PutAuditHead moves the head of a chain.
func (tx Tx) PutAuditHead(ctx context.Context, h AuditHead) error {
	return tx.later(ctx, `INSERT INTO audit_heads (org, writer, seq, hash) VALUES ($1, $2, $3, $4)
		ON CONFLICT (org, writer) DO UPDATE SET seq = excluded.seq, hash = excluded.hash`, h.fields()...)
}

// AuditCheckpoint is a checkpoint.
type AuditCheckpoint struct{ client.AuditCheckpoint }

func (c *AuditCheckpoint) fields() []any {
	return []any{&c.Org, &c.Writer, &c.Seq, &c.Hash, &c.Signature}
}

// AuditCheckpoints returns a chain's checkpoints after one sequence number and up to another.
func (q Queries) AuditCheckpoints(ctx context.Context, chain AuditHead, after, upTo int64) ([]AuditCheckpoint, error) {
	return many[AuditCheckpoint](ctx, q, `SELECT org, writer, seq, hash, signature FROM audit_checkpoints
		WHERE org = $1 AND writer = $2 AND seq > $3 AND seq <= $4 ORDER BY seq`, chain.Org, chain.Writer, after, upTo)
}

// InsertAuditCheckpoint adds a checkpoint, unless that record has one.
func (tx Tx) InsertAuditCheckpoint(ctx context.Context, c client.AuditCheckpoint) error {
	return tx.exec(ctx, `INSERT INTO audit_checkpoints (org, writer, seq, hash, signature) VALUES ($1, $2, $3, $4, $5)
		ON CONFLICT DO NOTHING`, (&AuditCheckpoint{c}).fields()...)
}
