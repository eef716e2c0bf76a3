package store

import (
	"context"
	"time"
)

// Receipt is what came of a form.
type Receipt struct {
	ID, Sender string
	// Outcome is empty while the form is being carried out.
	Outcome   []byte
	CreatedAt time.Time
}

func (r *Receipt) fields() []any { return []any{&r.ID, &r.Sender, &r.Outcome, micros{&r.CreatedAt}} }

// Receipt returns the one with an id.
func (q Queries) Receipt(ctx context.Context, id string) (Receipt, error) {
	return one[Receipt](ctx, q, `SELECT id, sender, outcome, created_at FROM receipts WHERE id = $1`, id)
}

// ClaimReceipt adds a receipt with no outcome, and keeps only so many of its sender's. It returns [ErrDuplicate] if there is one.
func (tx Tx) ClaimReceipt(ctx context.Context, id, sender string, keep int) error {
	now := Now()
	added, err := tx.change(ctx, `INSERT INTO receipts (id, sender, outcome, created_at) VALUES ($1, $2, '', $3) ON CONFLICT DO NOTHING`,
		id, sender, micros{&now})
	if err != nil {
		return err
	}
	if added == 0 {
		return ErrDuplicate
	}
	return tx.exec(ctx, `DELETE FROM receipts WHERE sender = $1 AND id <> $2 AND id NOT IN (
		SELECT id FROM receipts WHERE sender = $1 ORDER BY created_at DESC LIMIT $3)`, sender, id, keep)
}

// SettleReceipt gives a receipt its outcome.
func (tx Tx) SettleReceipt(ctx context.Context, id string, outcome []byte) error {
	return tx.exec(ctx, `UPDATE receipts SET outcome = $1 WHERE id = $2`, outcome, id)
}

// PruneReceipts deletes up to limit receipts from before a time, and returns how many.
func (tx Tx) PruneReceipts(ctx context.Context, before time.Time, limit int) (int64, error) {
	return tx.change(ctx, `DELETE FROM receipts WHERE id IN (SELECT id FROM receipts WHERE created_at < $1 LIMIT $2)`, micros{&before}, limit)
}
