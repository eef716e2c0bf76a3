package process

import (
	"bytes"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// adoptsOrphans says that a keeper inherits what its descendants leave, so none gets out of sight.
const adoptsOrphans = true

func becomeSubreaper() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

// self is this program, even if its file has been replaced since it started.
func self() (string, error) { return "/proc/self/exe", nil }

// boot names the span within which start times are unique.
func boot() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}

func list() []info {
	entries, _ := os.ReadDir("/proc")
	var table []info
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if p, ok := read(pid); ok {
				table = append(table, p)
			}
		}
	}
	return table
}

func read(pid int) (info, bool) {
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	// The name before these fields may hold spaces and brackets.
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) < 20 {
		return info{}, false
	}
	// A process whose first thread has exited shows as a zombie while its others run.
	p := info{id: id{PID: pid}, zombie: fields[0][0] == 'Z' && string(fields[17]) == "1"}
	p.stopped = fields[0][0] == 'T' || fields[0][0] == 't'
	p.parent, _ = strconv.Atoi(string(fields[1]))
	p.session, _ = strconv.Atoi(string(fields[3]))
	p.Start, _ = strconv.ParseInt(string(fields[19]), 10, 64)
	return p, true
}
