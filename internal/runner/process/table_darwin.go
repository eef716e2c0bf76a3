package process

import (
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// adoptsOrphans is false, as macOS gives orphans to launchd. A keeper knows only those that it saw in time.
const adoptsOrphans = false

func becomeSubreaper() error { return nil }

// self is this program, whose file an update renames once, dropping a suffix.
func self() (string, error) {
	path, err := os.Executable()
	if _, gone := os.Stat(path); gone != nil {
		path = strings.TrimSuffix(path, filepath.Ext(path))
	}
	return path, err
}

// boot is empty, as start times here are by the calendar.
func boot() string { return "" }

func list() []info {
	all, _ := unix.SysctlKinfoProcSlice("kern.proc.uid", os.Getuid())
	table := make([]info, len(all))
	for i := range all {
		table[i] = infoOf(&all[i])
	}
	return table
}

func read(pid int) (info, bool) {
	p, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil || int(p.Proc.P_pid) != pid {
		return info{}, false
	}
	return infoOf(p), true
}

func infoOf(p *unix.KinfoProc) info {
	const stopped, zombie = 4, 5
	session, _ := unix.Getsid(int(p.Proc.P_pid))
	return info{
		id:      id{int(p.Proc.P_pid), p.Proc.P_starttime.Nano()},
		parent:  int(p.Eproc.Ppid),
		session: session,
		zombie:  p.Proc.P_stat == zombie,
		stopped: p.Proc.P_stat == stopped,
	}
}
