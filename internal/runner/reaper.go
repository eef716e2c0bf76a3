//go:build linux

package runner

import (
	"bytes"
	"errors"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
	"time"
)

// reaper is the only caller of wait, because the first process inherits every orphan.
type reaper struct {
	mu      sync.Mutex
	waiting map[int]chan syscall.WaitStatus
}

func newReaper() *reaper {
	r := &reaper{waiting: map[int]chan syscall.WaitStatus{}}
	died := make(chan os.Signal, 1)
	signal.Notify(died, syscall.SIGCHLD)
	go func() {
		for range died {
			for r.reapOne() {
			}
		}
	}()
	return r
}

func (r *reaper) start(program string, argv []string, attr *syscall.ProcAttr) (int, <-chan syscall.WaitStatus, error) {
	r.mu.Lock() // or the child could be reaped before it is known
	defer r.mu.Unlock()
	pid, err := syscall.ForkExec(program, argv, attr)
	if err != nil {
		return 0, nil, err
	}
	// When memory runs out, the kernel should pick a command and not the runner.
	if f, err := os.OpenFile("/proc/"+strconv.Itoa(pid)+"/oom_score_adj", os.O_WRONLY, 0); err == nil {
		_, _ = f.WriteString("1000")
		_ = f.Close()
	}
	r.waiting[pid] = make(chan syscall.WaitStatus, 1)
	return pid, r.waiting[pid], nil
}

func (r *reaper) reapOne() (more bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var status syscall.WaitStatus
	pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
	if exited, ok := r.waiting[pid]; ok {
		exited <- status
		delete(r.waiting, pid)
	}
	return pid > 0 || errors.Is(err, syscall.EINTR)
}

// killAll ends every process in the sandbox but the runner.
func killAll() {
	if os.Getpid() == 1 { // anywhere else, this would reach processes that are not the session's
		_ = syscall.Kill(-1, syscall.SIGKILL)
	}
}

// killTree ends leader's POSIX session and all that descends from it. It stops them first, so that
// none can fork, or be orphaned out of sight, between being listed and being killed.
func killTree(leader int) {
	const maxRounds = 100
	_ = syscall.Kill(-leader, syscall.SIGSTOP)
	tree := map[int]bool{leader: true}
	for round, grew := 0, true; grew && round < maxRounds; round++ {
		grew = false
		for _, p := range listProcesses() {
			if !tree[p.pid] && (tree[p.session] || tree[p.parent]) {
				tree[p.pid], grew = true, true
				_ = syscall.Kill(p.pid, syscall.SIGSTOP)
			}
		}
	}
	_ = syscall.Kill(-leader, syscall.SIGKILL)
	for pid := range tree {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
	// Dying takes a moment, in which the next command could still see them.
	deadline := time.Now().Add(time.Second)
	for pid := range tree {
		for p, ok := readProcess(pid); ok && !p.zombie && time.Now().Before(deadline); p, ok = readProcess(pid) {
			time.Sleep(200 * time.Microsecond)
		}
	}
}

type processInfo struct {
	pid, parent, session int
	zombie               bool
}

func listProcesses() []processInfo {
	entries, _ := os.ReadDir("/proc")
	var list []processInfo
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if p, ok := readProcess(pid); ok {
				list = append(list, p)
			}
		}
	}
	return list
}

func readProcess(pid int) (processInfo, bool) {
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	// The name before these fields may hold spaces and brackets.
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) < 4 {
		return processInfo{}, false
	}
	parent, _ := strconv.Atoi(string(fields[1]))
	session, _ := strconv.Atoi(string(fields[3]))
	return processInfo{pid: pid, parent: parent, session: session, zombie: fields[0][0] == 'Z'}, true
}
