package store

import (
	"cmp"
	"context"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/scope"
)

// Approval is an approval. The stored state of a grant does not change when it expires.
type Approval struct {
	client.Approval
	Binding string
	// read is the body as it was read, by which an update knows that nobody has come between.
	read string
}

const (
	approvalColumns = `body, id, scope, binding, state, expires_at`
	selectApprovals = `SELECT ` + approvalColumns + `, body FROM approvals`
)

func (a *Approval) fields() []any {
	return []any{asJSON(&a.Approval), &a.ID, &a.Scope, &a.Binding, &a.State, micros{&a.ExpiresAt}, &a.read}
}

// Approval returns the approval with an id.
func (q Queries) Approval(ctx context.Context, id string) (Approval, error) {
	return one[Approval](ctx, q, selectApprovals+` WHERE id = $1`, id)
}

// ApprovalsOf returns the latest approvals with a binding that expire after a time. Those that may still count come
// first, so that the bound drops only history.
func (q Queries) ApprovalsOf(ctx context.Context, binding string, after time.Time) ([]Approval, error) {
	return many[Approval](ctx, q, selectApprovals+` WHERE binding = $1 AND expires_at > $2
		ORDER BY state IN ('approved', 'denied', 'pending') DESC, id DESC LIMIT 2000`, binding, micros{&after})
}

// ApprovalFilter selects approvals.
type ApprovalFilter struct {
	In scope.Scope
	// LiveAt, unless it is zero, selects only the questions and grants that have not expired by then.
	LiveAt time.Time
	// Pending selects only questions.
	Pending bool
	// Before is a cursor.
	Before string
}

// Approvals returns those that match, newest first.
func (q Queries) Approvals(ctx context.Context, f ApprovalFilter, limit int) (Page[Approval], error) {
	return page[Approval](ctx, q.listing(f.In.Org()), limit, selectApprovals+` WHERE `+q.withinByScope(f.In)+` AND expires_at > $2
		AND ($2 = 0 OR state IN ('approved', 'pending')) AND (NOT $3 OR state = 'pending') AND id < $4
		ORDER BY id DESC LIMIT $5`, f.In, micros{&f.LiveAt}, f.Pending, cmp.Or(f.Before, afterAllIDs))
}

// StandingApprovals returns all the questions and approvals that expire after a time.
func (q Queries) StandingApprovals(ctx context.Context, after time.Time) ([]Approval, error) {
	return many[Approval](ctx, q, selectApprovals+` WHERE expires_at > $1 AND state IN ('approved', 'pending')`, micros{&after})
}

// PendingApprovals returns the questions within a scope that expire after a time.
func (q Queries) PendingApprovals(ctx context.Context, in scope.Scope, after time.Time) ([]Approval, error) {
	return many[Approval](ctx, q, selectApprovals+` WHERE `+within+` AND expires_at > $2 AND state = 'pending'`, in, micros{&after})
}

// PutApproval adds an approval, or replaces one that is still as it was read. Otherwise it returns [ErrChanged].
func (tx Tx) PutApproval(ctx context.Context, a Approval) error {
	changed, err := tx.change(ctx, `INSERT INTO approvals (`+approvalColumns+`) VALUES ($1, $2, $3, $4, $5, $6)
		ON CONFLICT (id) DO UPDATE SET body = excluded.body, state = excluded.state, expires_at = excluded.expires_at
		WHERE approvals.body = $7`, a.fields()...)
	if err == nil && changed == 0 {
		return ErrChanged
	}
	return err
}

// DeleteApprovals deletes all within a scope.
func (tx Tx) DeleteApprovals(ctx context.Context, in scope.Scope) error {
	return tx.exec(ctx, `DELETE FROM approvals WHERE `+within, in)
}

// PruneApprovals deletes up to limit approvals that expired before a time, and returns how many.
func (tx Tx) PruneApprovals(ctx context.Context, before time.Time, limit int) (int64, error) {
	return tx.change(ctx, `DELETE FROM approvals WHERE id IN (SELECT id FROM approvals WHERE expires_at < $1 LIMIT $2)`,
		micros{&before}, limit)
}
