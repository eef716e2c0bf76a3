//go:build linux || darwin

package runner

import (
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// watchMemory returns what reports whether the kernel has killed a process for lack of memory since now. The count is
// the whole machine's, as a sandbox may not see its cgroup. Reading it is slow, so a command that ends at once is spared that.
func watchMemory() (ranOut func(killed bool) bool) {
	var before atomic.Pointer[int]
	timer := time.AfterFunc(lastsAfter, func() { before.Store(new(memoryKills())) })
	return func(killed bool) bool {
		timer.Stop()
		count := before.Load()
		return killed && count != nil && memoryKills() > *count
	}
}

func memoryKills() int {
	stats, _ := os.ReadFile("/proc/vmstat")
	_, rest, _ := strings.Cut(string(stats), "\noom_kill ")
	line, _, _ := strings.Cut(rest, "\n")
	n, _ := strconv.Atoi(line)
	return n
}
