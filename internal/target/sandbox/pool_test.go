package sandbox

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/runtime"
)

func TestWarmSandboxesAndTheirKindsGrowOld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := &Manager{}
		earlier := runtime.Spec{Image: "earlier"}
		latest := runtime.Spec{Image: "latest"}
		// round does what KeepWarm does, with sandboxes that start at once.
		round := func(wantStale, wantStarted int) {
			t.Helper()
			stale, lacking := m.pool.plan(1)
			if len(stale) != wantStale || len(lacking) != wantStarted {
				t.Fatalf("%d are discarded and %d started, not %d and %d", len(stale), len(lacking), wantStale, wantStarted)
			}
			for _, k := range lacking {
				m.pool.ready = append(m.pool.ready, warm{
					kind:    k,
					created: created{link: &devicelink.Link{}},
					since:   time.Now(),
				})
				m.pool.started(k)
			}
		}
		m.Expect(earlier, "")
		m.Expect(latest, "")
		round(0, 2)
		time.Sleep(warmFor - time.Second)
		round(0, 0)
		time.Sleep(time.Second)
		if _, found := m.pool.take(latest, ""); found {
			t.Error("an old one was handed out")
		}
		round(2, 2)
		time.Sleep(wantedFor)
		round(2, 1)
		if _, found := m.pool.take(latest, ""); !found {
			t.Error("the latest kind is no longer kept warm")
		}
	})
}
