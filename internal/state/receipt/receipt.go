// Package receipt has something done once, however often and through whichever replica it is asked for, and keeps what came of it.
package receipt

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/state/vault"
)

const (
	// Lasts is how long a receipt is kept.
	Lasts = time.Hour
	// maxPerSender bounds the receipts of one person. The oldest go first.
	maxPerSender = 50
	// A repeat waits this long for the first request to finish, and looks this often.
	waitLimit, lookEvery = time.Minute, 50 * time.Millisecond
)

// ErrUnsettled says that the first request has not finished, or that its broker died before it did.
var ErrUnsettled = errors.New("what came of the first request is not known")

// ErrNone says that a holder has no such receipt.
var ErrNone = store.ErrNotFound

// Shelf is where receipts are kept.
type Shelf struct {
	store *store.Store
	vault *vault.Vault
}

// NewShelf returns one in a store. Its receipts are sealed, since one may hold a new token.
func NewShelf(s *store.Store, v *vault.Vault) Shelf { return Shelf{s, v} }

// Book keeps outcomes of one type.
type Book[T any] struct{ Shelf }

// Key names a receipt.
type Key struct {
	// ID is the same for a request and its repeats.
	ID string
	// Sender is whose receipts are bounded together. Holder is a secret without which the outcome does not open.
	Sender, Holder string
}

// Once calls do, unless it has been called for the key. Either way it returns what that call returned. If the outcome could
// not be kept, it comes with the error, and done is set.
func (b Book[T]) Once(ctx context.Context, key Key, do func() T) (outcome T, done bool, _ error) {
	err := b.store.Write(ctx, func(tx store.Tx) error { return tx.ClaimReceipt(ctx, key.ID, key.Sender, maxPerSender) })
	if errors.Is(err, store.ErrDuplicate) {
		outcome, err = b.await(ctx, key)
		return outcome, err == nil, err
	}
	if err != nil {
		return outcome, false, err
	}
	outcome = do()
	text, err := json.Marshal(outcome)
	if err != nil {
		return outcome, true, err
	}
	sealed := b.vault.Seal(string(text), key.Holder)
	return outcome, true, b.store.Write(ctx, func(tx store.Tx) error { return tx.SettleReceipt(ctx, key.ID, sealed) })
}

func (b Book[T]) await(ctx context.Context, key Key) (T, error) {
	deadline := time.Now().Add(waitLimit)
	for {
		outcome, err := b.Read(ctx, key)
		if !errors.Is(err, ErrUnsettled) || time.Now().After(deadline) {
			return outcome, err
		}
		time.Sleep(lookEvery)
	}
}

// Read returns an outcome. The error is [ErrNone] if there is none for that holder.
func (b Book[T]) Read(ctx context.Context, key Key) (outcome T, _ error) {
	found, err := b.store.Receipt(ctx, key.ID)
	if err != nil {
		return outcome, err
	}
	if len(found.Outcome) == 0 {
		return outcome, ErrUnsettled
	}
	text, err := b.vault.Open(found.Outcome, key.Holder)
	if err != nil {
		return outcome, ErrNone
	}
	return outcome, json.Unmarshal([]byte(text), &outcome)
}
