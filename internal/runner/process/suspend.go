//go:build linux || darwin

package process

import (
	"os"
	"slices"
	"syscall"
	"time"
)

// stopWithin bounds the wait for processes to stop. One that is waiting for a disk stops when that is over.
const stopWithin = 2 * time.Second

// Suspend implements [Starter] for the first process of a sandbox.
func (*Reaper) Suspend() (proceed func()) { return suspendBeneath(os.Getpid()) }

// Suspend implements [Starter].
func (k *Keeper) Suspend() (proceed func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.current == nil {
		return func() {}
	}
	select {
	case <-k.current.swept: // its pid may be another's by now
		return func() {}
	default:
		return suspendBeneath(k.current.cmd.Process.Pid)
	}
}

// suspendBeneath stops all that descends from a process. Parents stop before their children and go on after them, or a
// shell would see its job stop and put it into the background. A process that was stopped already stays so.
func suspendBeneath(pid int) (proceed func()) {
	const maxRounds = 100
	ancestor, _ := read(pid)
	deadline := time.Now().Add(stopWithin)
	seen := map[id]bool{ancestor.id: true}
	var stopped []id
	for round, grew := 0, true; grew && round < maxRounds; round++ { // until no process has forked meanwhile
		grew = false
		for _, p := range family(list(), []id{ancestor.id}) {
			if !seen[p] && !p.isStill() {
				p.signal(syscall.SIGSTOP)
				p.awaitStill(deadline)
				stopped = append(stopped, p)
				grew = true
			}
			seen[p] = true
		}
	}
	return func() {
		for _, p := range slices.Backward(stopped) {
			p.signal(syscall.SIGCONT)
		}
	}
}

// isStill reports whether a process is stopped or dead.
func (p id) isStill() bool {
	now, exists := read(p.PID)
	return !exists || now.id != p || now.zombie || now.stopped
}

// awaitStill gives up soon, since a parent in vfork stops only once its child has gone on.
func (p id) awaitStill(deadline time.Time) {
	began := time.Now()
	for !p.isStill() && time.Now().Before(deadline) && time.Since(began) < stopWithin/10 {
		time.Sleep(50 * time.Microsecond)
	}
}
