//go:build linux || darwin

package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"
)

// A runner listens on nothing. Its lock says which process it is, and SIGUSR1 has it read its
// settings and its owner's requests, and write its status.

// Status is what a runner is doing.
type Status struct {
	Device string `json:"device"`
	Scope  string `json:"scope"`
	Broker string `json:"broker"`
	// State is connected, connecting, disabled, paused, stopped or refused.
	State string `json:"state"`
	// Detail says why it is not connected.
	Detail   string   `json:"detail,omitempty"`
	Commands int      `json:"commands"`
	Sessions int      `json:"sessions"`
	Update   string   `json:"update,omitempty"`
	Awake    string   `json:"awake,omitempty"`
	Settings Settings `json:"settings"`
	// Questions wait for the owner.
	Questions []Question `json:"questions,omitempty"`
	// At is when it began to read those settings.
	At time.Time `json:"at"`
}

// lock is held by the one runner of a user, and by an enrolment.
func (s State) lock() (*os.File, error) {
	if err := s.prepare(); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(s.path(lockFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	for range 100 { // one that is stopping takes a moment
		if syscall.FcntlFlock(f.Fd(), syscall.F_SETLK, &syscall.Flock_t{Type: syscall.F_WRLCK}) == nil {
			return f, nil
		}
		time.Sleep(20 * time.Millisecond)
	}
	_ = f.Close()
	return nil, fmt.Errorf("a runner is running already, as process %d; see `remit-runner status`", s.holder())
}

// holder returns the pid of the running runner, or 0.
func (s State) holder() int {
	f, err := os.Open(s.path(lockFile))
	if err != nil {
		return 0
	}
	defer f.Close()
	held := syscall.Flock_t{Type: syscall.F_WRLCK}
	if syscall.FcntlFlock(f.Fd(), syscall.F_GETLK, &held) != nil || held.Type == syscall.F_UNLCK {
		return 0
	}
	return max(int(held.Pid), 0)
}

// actsWithin is how long a runner has to act on a signal.
const actsWithin = 30 * time.Second

// signalUntil signals the running runner until it is gone or done returns true.
func (s State) signalUntil(sig syscall.Signal, within time.Duration, done func() bool) error {
	const pause = 20 * time.Millisecond
	for try := range within / pause {
		pid := s.holder()
		if pid == 0 || done() {
			return nil
		}
		if try%25 == 0 {
			_ = syscall.Kill(pid, sig)
		}
		time.Sleep(pause)
	}
	return fmt.Errorf("the runner, process %d, does not answer", s.holder())
}

// ask returns the running runner's status, or nil if there is none.
func (s State) ask() (answer *Status, _ error) {
	asked := time.Now()
	err := s.signalUntil(syscall.SIGUSR1, actsWithin, func() bool {
		var status Status
		if load(s, statusFile, &status) == nil && status.At.After(asked) && status.At.Before(time.Now()) {
			answer = &status
		}
		return answer != nil
	})
	return answer, err
}

// Status returns what the runner is doing, whether or not it is running.
func (s State) Status() (*Status, error) {
	e, err := s.enrolled()
	if err != nil {
		return nil, err
	}
	if status, err := s.ask(); status != nil || err != nil {
		return status, err
	}
	status := &Status{Device: e.Name, Scope: e.Scope, Broker: e.Broker.URL, State: "stopped", At: time.Now()}
	status.Detail = cmp.Or(e.Refusal, "start it with `remit-runner run`, or for good with `remit-runner install`")
	if e.Refusal != "" {
		status.State = "refused"
	}
	status.Settings, err = s.Settings()
	return status, err
}

func (s State) stop() error {
	return s.signalUntil(syscall.SIGTERM, actsWithin, func() bool { return false })
}

// forget removes the key and the settings. The log stays, and so does the list of sessions, which
// go on in their directories if this computer is enrolled again.
func (s State) forget() (err error) {
	for _, name := range []string{enrolmentFile, settingsFile, statusFile} {
		err = errors.Join(err, os.RemoveAll(s.path(name)))
	}
	return err
}
