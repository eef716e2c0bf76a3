//go:build linux || darwin

package process

import (
	"os"
	"slices"
	"syscall"
	"time"
)

// id names one process for good, which a pid alone does not.
type id struct {
	PID   int   `json:"pid"`
	Start int64 `json:"start"`
}

// info is a row of the process table.
type info struct {
	id
	parent, session int
	zombie, stopped bool
}

func (p id) alive() bool {
	now, ok := read(p.PID)
	return ok && now.id == p && !now.zombie
}

// signal never reaches a later process with the same pid. On Linux the handle is a pidfd, which is
// taken before the check.
func (p id) signal(sig syscall.Signal) {
	if handle, err := os.FindProcess(p.PID); err == nil {
		if p.alive() {
			_ = handle.Signal(sig)
		}
		_ = handle.Release()
	}
}

// family returns the known processes that are in the table, with all that descend from them or
// share a POSIX session with them, but for this process. No outsider can join such a session.
func family(table []info, known []id, sessions ...int) []id {
	seeds := map[id]bool{}
	pids := map[int]bool{}
	joined := map[int]bool{}
	for _, p := range known {
		seeds[p] = true
	}
	for _, session := range sessions {
		joined[session] = true
	}
	own, _ := read(os.Getpid())
	var members []id
	for grew := true; grew; {
		grew = false
		for _, p := range table {
			if !pids[p.PID] && (seeds[p.id] || pids[p.parent] ||
				(joined[p.session] && p.session > 1 && p.session != own.session)) {
				pids[p.PID] = true
				joined[p.session] = true
				grew = true
				members = append(members, p.id)
			}
		}
	}
	return slices.DeleteFunc(members, func(p id) bool { return p == own.id })
}

// freeze stops a family, so that none can fork, or be orphaned out of sight, before it is signalled.
func freeze(known []id) []id {
	const maxRounds = 100
	stopped := map[id]bool{}
	var members []id
	for round, grew := 0, true; grew && round < maxRounds; round++ {
		grew = false
		for _, p := range family(list(), slices.Concat(known, members)) {
			if !stopped[p] {
				stopped[p] = true
				grew = true
				members = append(members, p)
				p.signal(syscall.SIGSTOP)
			}
		}
	}
	return members
}

// kill ends a family, and waits a moment for it to die, as the next command could still see it.
func kill(known []id) {
	members := freeze(known)
	for _, p := range members {
		p.signal(syscall.SIGKILL)
	}
	awaitDeath(members, time.Second)
}

// terminate is [kill] after a chance to save files and drop locks.
func terminate(known []id) {
	const chance = 300 * time.Millisecond
	members := freeze(known)
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGCONT} {
		for _, p := range members {
			p.signal(sig)
		}
	}
	awaitDeath(members, chance)
	kill(slices.Concat(known, members))
}

func awaitDeath(members []id, within time.Duration) {
	deadline := time.Now().Add(within)
	for _, p := range members {
		for p.alive() && time.Now().Before(deadline) {
			time.Sleep(200 * time.Microsecond)
		}
	}
}
