package exec

import (
	"errors"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/remit-exec/remit/internal/state/store"
)

type trimFixture struct {
	*testing.T
	*trimmer
	ended []string
}

func newTrimFixture(t *testing.T) *trimFixture {
	t.Helper()
	s, err := store.Open(t.Context(), filepath.Join(t.TempDir(), "remit.db"), store.Durable)
	f := &trimFixture{T: t, trimmer: newTrimmer(s, &outputInUse{callers: map[string]int{}})}
	f.ok(err)
	t.Cleanup(func() { f.ok(s.Close()) })
	f.ok(s.Write(t.Context(), func(tx store.Tx) error {
		return tx.InsertSession(t.Context(), store.Session{ID: "ses_1"})
	}))
	return f
}

func (f *trimFixture) ok(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// end stores execs that have ended in this order, with a byte of output each.
func (f *trimFixture) end(ids ...string) {
	f.Helper()
	for _, id := range ids {
		f.ended = append(f.ended, id)
		row := store.Exec{ID: id, SessionID: "ses_1", EndedAt: time.Unix(int64(len(f.ended)), 0)}
		f.ok(f.store.Write(f.Context(), func(tx store.Tx) error {
			return errors.Join(tx.InsertExec(f.Context(), row),
				tx.InsertOutput(f.Context(), []store.Output{{ExecID: id, Data: []byte("x")}}))
		}))
	}
}

// keeps waits until just these execs have output.
func (f *trimFixture) keeps(want ...string) {
	f.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		kept := slices.DeleteFunc(slices.Clone(f.ended), func(id string) bool {
			end, err := f.store.OutputEnd(f.Context(), id, 0)
			return err == nil && end == 0
		})
		if slices.Equal(kept, want) {
			return
		}
		if time.Now().After(deadline) {
			f.Fatalf("%v have output, want %v", kept, want)
		}
	}
}

func TestOneTrimServesASessionUntilItsReadersHaveLeft(t *testing.T) {
	f := newTrimFixture(t)
	f.end("read", "old", "new")
	leave := f.inUse.add("read")
	first := make(chan error, 1)
	go func() { first <- f.trim(t.Context(), "ses_1", 1) }()
	f.keeps("read", "new")

	f.end("newest")
	f.ok(f.trim(t.Context(), "ses_1", 1)) // a trim of its own would wait for the reader
	f.keeps("read", "newest")

	leave()
	f.ok(<-first)
	f.keeps("newest")
	if len(f.grown) > 0 {
		t.Errorf("still noted as being trimmed: %v", f.grown)
	}
}

func TestCallersCannotHoldOutputWithoutBound(t *testing.T) {
	f := newTrimFixture(t)
	f.end("a", "b", "c")
	var surplus []store.OutputSize
	for _, id := range slices.Backward(f.ended) {
		defer f.inUse.add(id)()
		surplus = append(surplus, store.OutputSize{ExecID: id, Bytes: maxInUse / 2})
	}
	left, err := f.delete(t.Context(), surplus)
	f.ok(err)
	if !slices.Equal(left, surplus[:2]) {
		t.Errorf("left for later: %v", left)
	}
	f.keeps("b", "c")
}
