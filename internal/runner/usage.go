//go:build linux || darwin

package runner

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/tree"
)

// measureFor is how long the use of the CPUs is watched.
const measureFor = 100 * time.Millisecond

// measure goes by /proc, which has only the sandbox's processes, since not every sandbox has a cgroup.
func (s *Sandbox) measure(call *devicelink.Measure) devicelink.Usage {
	began := time.Now()
	before, _ := s.sumProcesses()
	time.Sleep(measureFor)
	after, resident := s.sumProcesses()
	return devicelink.Usage{
		CPUs:        max(after-before, 0).Seconds() / time.Since(began).Seconds(),
		MemoryBytes: resident,
		CacheBytes:  s.cacheBytes(),
		DiskBytes:   s.diskBytes(call.DiskLimit),
	}
}

// sumProcesses returns the CPU time of all processes, with that of their ended children, and their resident bytes.
func (s *Sandbox) sumProcesses() (cpu time.Duration, resident int64) {
	// These count from the field after the process's name. Linux gives times in hundredths of a second.
	const firstTime, lastTime, residentPages, tick = 11, 14, 21, 10 * time.Millisecond
	files, _ := filepath.Glob(s.host.Root.Locate("/proc/[0-9]*/stat"))
	for _, file := range files {
		stat, _ := os.ReadFile(file)
		fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
		if len(fields) <= residentPages {
			continue
		}
		for _, field := range fields[firstTime : lastTime+1] {
			ticks, _ := strconv.Atoi(field)
			cpu += time.Duration(ticks) * tick
		}
		pages, _ := strconv.ParseInt(fields[residentPages], 10, 64)
		resident += pages * int64(os.Getpagesize())
	}
	return cpu, resident
}

func (s *Sandbox) cacheBytes() (bytes int64) {
	for file, name := range map[string]string{"/memory.stat": "file", "/memory/memory.stat": "cache"} { // in each version
		stats, _ := os.ReadFile(s.host.Root.Locate(layout.Cgroup + file))
		if _, rest, found := strings.Cut("\n"+string(stats), "\n"+name+" "); found {
			_, _ = fmt.Sscan(rest, &bytes)
		}
	}
	return bytes
}

// diskBytes asks the file system if that is the sandbox's own, and otherwise counts the files.
func (s *Sandbox) diskBytes(limit int64) (bytes int64) {
	var disk unix.Statfs_t
	err := unix.Statfs(s.host.Root.Locate(layout.Run), &disk)
	if blockSize := int64(disk.Bsize); err == nil && int64(disk.Blocks)*blockSize <= limit { //nolint:unconvert // The type differs between platforms.
		return int64(disk.Blocks-disk.Bfree) * blockSize
	}
	s.session.disk.take()
	defer s.session.disk.give()
	for place := range layout.Writable() {
		_ = filepath.WalkDir(s.host.Root.Locate(place), func(_ string, entry fs.DirEntry, err error) error {
			if err != nil {
				return nil //nolint:nilerr // What cannot be read is not counted.
			}
			if info, err := entry.Info(); err == nil {
				bytes += tree.Allocated(info)
			}
			return nil
		})
	}
	return bytes
}
