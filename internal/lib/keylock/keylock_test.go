package keylock

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestALockKeepsOutOnlyItsOwnName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var locks Locks
		lock := func(name string, within time.Duration) (func(), error) {
			ctx, cancel := context.WithTimeout(t.Context(), within)
			defer cancel()
			return locks.Lock(ctx, name)
		}
		unlock, _ := lock("a", time.Second)
		time.AfterFunc(time.Minute, unlock)
		if _, err := lock("a", time.Second); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a lock that is held: %v", err)
		}
		for name, within := range map[string]time.Duration{"b": time.Second, "a": time.Hour} {
			unlock, err := lock(name, within)
			if err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			unlock()
		}
		if len(locks.held) != 0 {
			t.Errorf("left: %v", locks.held)
		}
	})
}
