package fair_test

import (
	"context"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/remit-exec/remit/internal/lib/fair"
)

func TestAPartyWaitsForOneTurnOfEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := fair.NewQueue(1, 1)
		var order strings.Builder
		var callers sync.WaitGroup
		for _, party := range "aaaabcb" {
			callers.Go(func() {
				leave, _ := q.Enter(t.Context(), string(party))
				order.WriteRune(party)
				time.Sleep(time.Second)
				leave()
			})
			synctest.Wait()
		}
		callers.Wait()
		if order.String() != "abcabaa" {
			t.Error(order.String())
		}
	})
}

func TestAPartyLeavesSlotsForOthersAndACallerCanGiveUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := fair.NewQueue(2, 1)
		enters := func(party string) (func(), bool) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			leave, err := q.Enter(ctx, party)
			return leave, err == nil
		}
		leave, _ := enters("a")
		_, second := enters("a")
		_, other := enters("b")
		_, third := enters("c")
		leave()
		_, afterLeaving := enters("c")
		if second || !other || third || !afterLeaving {
			t.Error(second, other, third, afterLeaving)
		}
	})
}

func TestHeavyWorkRestsOnlyWhileAnotherPartyIsActive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pacer fair.Pacer
		lane := fair.NewLane(&pacer, 2)
		fivePiecesTake := func(want time.Duration) {
			t.Helper()
			began := time.Now()
			var pieces sync.WaitGroup
			for range 5 {
				pieces.Go(func() { _ = lane.Do(t.Context(), "a", func() error { time.Sleep(100 * time.Millisecond); return nil }) })
			}
			pieces.Wait()
			if took := time.Since(began); took != want {
				t.Errorf("they took %s, not %s", took, want)
			}
		}
		pacer.Note("a")
		fivePiecesTake(500 * time.Millisecond)
		pacer.Note("b")
		pacer.Note("a")
		fivePiecesTake(1700 * time.Millisecond)
		time.Sleep(10 * time.Second)
		fivePiecesTake(500 * time.Millisecond)
	})
}
