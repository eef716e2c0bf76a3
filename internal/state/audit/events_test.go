package audit_test

import (
	"context"
	"crypto/ed25519"
	"errors"
	"log/slog"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
)

// withTwoStores returns a log whose records are not in the store that it describes, as that of `remit run` is.
func withTwoStores(t *testing.T) *audit.Log {
	t.Helper()
	dir := t.TempDir()
	open := func(name string) *store.Store {
		db, err := store.Open(t.Context(), filepath.Join(dir, name), store.Scratch)
		check(t, err)
		t.Cleanup(func() { check(t, db.Close()) })
		return db
	}
	_, key, _ := ed25519.GenerateKey(nil)
	return audit.New(open("records.db"), open("state.db"), key, filepath.Join(dir, "signed"), slog.New(slog.DiscardHandler))
}

// Whoever hears of a new question lists the open ones, and must find it there.
func TestARecordIsPassedOnOnlyOnceItsChangeIsMade(t *testing.T) {
	errHeard := errors.New("heard")
	stopAt := func(heard int) error {
		if heard == 0 {
			return nil
		}
		return errHeard
	}
	for name, follow := range map[string]func(ctx context.Context, log *audit.Log, afterID string) error{
		"events": func(ctx context.Context, log *audit.Log, afterID string) error {
			return log.Events(ctx, "acme", client.EventQuery{After: afterID},
				func(events []client.Event) error { return stopAt(len(events)) })
		},
		"the log's tail": func(ctx context.Context, log *audit.Log, afterID string) error {
			return log.Tail(ctx, "acme", client.AuditQuery{}, afterID,
				func(records []client.AuditRecord) error { return stopAt(len(records)) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			log := withTwoStores(t)
			b := log.Begin()
			opened := audit.Add(b, audit.Entry{Kind: string(client.EventSessionOpened), Scope: "acme"}, struct{}{})
			check(t, b.Commit(t.Context(), nil))

			var isChanged atomic.Bool
			changing := make(chan struct{})
			committed := make(chan error, 1)
			b.Note(audit.Entry{Kind: string(client.EventApprovalRequested), Scope: "acme"})
			go func() {
				committed <- b.Commit(t.Context(), func(store.Tx) error {
					close(changing)
					time.Sleep(200 * time.Millisecond) // in which a follower that does not wait would hear of it
					isChanged.Store(true)
					return nil
				})
			}()

			<-changing
			err := follow(t.Context(), log, opened)
			if !errors.Is(err, errHeard) || !isChanged.Load() {
				t.Errorf("the follower ended with %v, when the change being made was %v", err, isChanged.Load())
			}
			check(t, <-committed)
		})
	}
}
