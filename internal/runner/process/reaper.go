//go:build linux || darwin

package process

import (
	"errors"
	"os"
	"os/signal"
	"sync"
	"syscall"
)

// Reaper is the [Starter] of a process that inherits orphans. It must be its only caller of wait.
type Reaper struct {
	oom oomScore

	mu      sync.Mutex
	waiting map[int]chan syscall.WaitStatus
}

// NewReaper returns a reaper that lasts as long as the process.
func NewReaper() (*Reaper, error) {
	oom, err := openOOMScore()
	if err != nil {
		return nil, err
	}
	r := &Reaper{oom: oom, waiting: map[int]chan syscall.WaitStatus{}}
	died := make(chan os.Signal, 1)
	signal.Notify(died, syscall.SIGCHLD)
	go func() {
		for range died {
			for r.reapOne() {
			}
		}
	}()
	return r, nil
}

// Start implements [Starter].
func (r *Reaper) Start(launch Launch, streams []*os.File) (Child, error) {
	_, child, err := r.start(launch, streams)
	return child, err
}

func (r *Reaper) start(launch Launch, streams []*os.File) (id, Child, error) {
	r.mu.Lock() // or the child could be reaped before it is known
	defer r.mu.Unlock()
	if err := r.oom.raise(); err != nil {
		return id{}, Child{}, err
	}
	pid, err := syscall.ForkExec(launch.Program, launch.Argv, &syscall.ProcAttr{
		Dir: launch.Dir, Env: launch.Env, Files: []uintptr{streams[0].Fd(), streams[1].Fd(), streams[2].Fd()},
		Sys: &syscall.SysProcAttr{Setsid: true, Setctty: launch.Terminal, Credential: launch.User},
	})
	r.oom.restore()
	if err != nil {
		return id{}, Child{}, err
	}
	leader, _ := read(pid)
	leader.PID = pid
	exited := make(chan syscall.WaitStatus, 1)
	r.waiting[pid] = exited
	return leader.id, Child{Exited: exited, Signal: func(sig syscall.Signal) {
		r.mu.Lock() // until the child is reaped, its pid is no other's
		defer r.mu.Unlock()
		if r.waiting[pid] != exited {
			return
		}
		if sig == syscall.SIGKILL {
			_ = syscall.Kill(-pid, syscall.SIGSTOP)
			kill([]id{leader.id})
		}
		_ = syscall.Kill(-pid, sig)
	}}, nil
}

func (r *Reaper) reapOne() (more bool) {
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

// KillAll implements [Starter] for the first process of a sandbox.
func (*Reaper) KillAll() {
	if os.Getpid() == 1 { // anywhere else, this would reach processes that are not the session's
		_ = syscall.Kill(-1, syscall.SIGKILL)
	}
}
