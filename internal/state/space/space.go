// Package space keeps a broker's disk from filling to the point where nothing can be stopped.
package space

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/layout"
)

// reserveSize is held in a file, and given up when new work is refused. A broker that starts on a full disk needs it.
const reserveSize = 8 << 20

// Monitor watches the disk that holds a folder.
type Monitor struct {
	dir     string
	reserve string
	// Reusable, if it is set, returns how much room the database has within its own file.
	Reusable func() int64
}

// New returns a monitor of dir. With reserve, it keeps a reserve file there.
func New(dir string, reserve bool) *Monitor {
	m := &Monitor{dir: dir}
	if reserve {
		m.reserve = filepath.Join(dir, "reserve")
	}
	return m
}

// Free returns how many bytes of the disk are free.
func (m *Monitor) Free() (int64, error) {
	free, _, err := m.Sizes()
	return free, err
}

// Sizes returns how many bytes of the disk are free, and how many it has.
func (m *Monitor) Sizes() (free, total int64, _ error) {
	var disk unix.Statfs_t
	err := unix.Statfs(m.dir, &disk)
	return int64(disk.Bavail * uint64(disk.Bsize)), int64(disk.Blocks * uint64(disk.Bsize)), err
}

// Check returns a problem if the disk is too full for new work.
func (m *Monitor) Check() error {
	free, err := m.Free()
	if err != nil {
		return fault.New(client.CodeStorageFull, "the broker cannot tell how full its disk is: %v", err)
	}
	const leastOutside = layout.FreeForNewWork / 4 // for the database's log, and for small files
	if free < layout.FreeForNewWork && free > leastOutside && m.Reusable != nil {
		free += m.Reusable()
	}
	if free < layout.FreeForNewWork {
		return fault.New(client.CodeStorageFull, "the broker's disk has %d MiB free, and new work needs %d", free>>20,
			layout.FreeForNewWork>>20)
	}
	return nil
}

// Tend gives up the reserve when the disk is nearly full, and takes it back when there is room.
func (m *Monitor) Tend() {
	switch free, _ := m.Free(); {
	case m.reserve == "":
	case free < layout.FreeForNewWork:
		_ = os.Remove(m.reserve)
	case free > layout.FreeForNewWork+2*reserveSize:
		m.Reserve()
	}
}

// Reserve takes as much of the reserve as there is room for, unless it is held already.
func (m *Monitor) Reserve() {
	if _, err := os.Stat(m.reserve); err == nil || m.reserve == "" {
		return
	}
	filler := make([]byte, reserveSize)
	rand.Read(filler) // zeros might be compressed away
	_ = os.WriteFile(m.reserve, filler, 0o600)
}

// LookAgainAfter returns how long the fastest writer would take to bring so much free space down to where writers are
// stopped, within bounds.
func LookAgainAfter(free int64) time.Duration {
	const bytesPerMillisecond = 4 << 20
	needed := time.Duration((free-layout.FreeForWriters)/bytesPerMillisecond) * time.Millisecond
	return min(max(needed, 20*time.Millisecond), 500*time.Millisecond)
}
