//go:build linux || darwin

package runner

import (
	"testing"
	"time"
)

// On a busy machine an engine can take longer than a short lease to tell the broker that a sandbox has started.
func TestAShortLeaseWaitsForTheFirstLink(t *testing.T) {
	s, err := NewSandbox(SandboxConfig{Lease: time.Nanosecond}, SandboxHost{Root: Root(t.TempDir())})
	check(t, err)
	select {
	case <-s.LeaseEnded():
		t.Error("the lease ran out before a broker could link")
	case <-time.After(50 * time.Millisecond):
	}
}
