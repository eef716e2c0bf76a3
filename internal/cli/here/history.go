package here

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/internal/runner/snapshot"
)

// maxAtOnce bounds the runs that share a project, and maxRuns those that are remembered.
const maxAtOnce, maxRuns = 16, 100

// Slot is what one run has to itself while it lasts: a store of snapshots, and a /tmp. A later run takes the same slot, and
// so need copy only the files that have changed.
type Slot struct {
	Snapshots *snapshot.Store
	number    int
	held      *os.File
}

// TakeSlot returns the first that no other run has. The caller must Close it.
func (p Project) TakeSlot() (*Slot, error) {
	for number := range maxAtOnce {
		slot, err := p.openSlot(number)
		if errors.Is(err, syscall.EWOULDBLOCK) {
			continue
		}
		if err == nil {
			err = tree.Remove(slot.temp()) // of a run that was killed
		}
		return slot, err
	}
	return nil, fmt.Errorf("%d runs are going on in %s already", maxAtOnce, p.Dir)
}

func (p Project) openSlot(number int) (*Slot, error) {
	dir := filepath.Join(p.State, "runs", strconv.Itoa(number))
	held, err := lockFolder(dir, syscall.LOCK_EX|syscall.LOCK_NB)
	if err != nil {
		return nil, err
	}
	return &Slot{Snapshots: snapshot.New(filepath.Join(dir, "snapshots"), p.Home), number: number, held: held}, nil
}

func (s *Slot) temp() string { return filepath.Join(s.held.Name(), "tmp") }

// Close writes the snapshots, and frees the slot.
func (s *Slot) Close() error {
	s.Snapshots.Settle(time.Minute)
	return errors.Join(tree.Remove(s.temp()), s.tidyIfDue(), s.held.Close())
}

// tidyIfDue drops old snapshots once a day, since that takes as long as a short run does.
func (s *Slot) tidyIfDue() error {
	mark := filepath.Join(s.held.Name(), "tidied")
	if info, err := os.Stat(mark); err == nil && time.Since(info.ModTime()) < 24*time.Hour {
		return nil
	}
	s.Snapshots.Tidy()
	return os.WriteFile(mark, []byte(time.Now().Format(time.RFC3339)), 0o600)
}

// NoteRun makes a run the project's last. It is noted as it begins too, so that one which is killed can be undone.
func (p Project) NoteRun(run Run) error {
	return p.Remember(func(m *Memory) {
		m.Runs = append(m.runsBut(run), run)
		m.Runs = m.Runs[max(len(m.Runs)-maxRuns, 0):]
	})
}

// ForgetRun is for a run that has changed nothing, so that undo still means the run before it.
func (p Project) ForgetRun(run Run) error {
	return p.Remember(func(m *Memory) { m.Runs = m.runsBut(run) })
}

func (m *Memory) runsBut(run Run) []Run {
	return slices.DeleteFunc(m.Runs, func(r Run) bool { return r.SessionID == run.SessionID })
}

// NewRun returns the record of a run that has this slot.
func (s *Slot) NewRun(sessionID string, c devicelink.Confinement) Run {
	return Run{SessionID: sessionID, Store: s.number, Confinement: c}
}

// ErrNoRun says that a project has had no run with anything to show or undo.
var ErrNoRun = errors.New("no `remit run --here` has changed anything")

// History shows what a run has changed, or undoes that. With no session's id, it is the last run.
func (p Project) History(sessionID string, request devicelink.History) (Run, *devicelink.Changes, error) {
	memory, err := p.Recall()
	if err != nil {
		return Run{}, nil, err
	}
	runs := slices.DeleteFunc(memory.Runs, func(r Run) bool { return sessionID != "" && r.SessionID != sessionID })
	if len(runs) == 0 {
		return Run{}, nil, ErrNoRun
	}
	run := runs[len(runs)-1]
	slot, err := p.openSlot(run.Store)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return run, nil, errors.New("a `remit run --here` that is still going on has the snapshots; end it first")
	}
	if err != nil {
		return run, nil, err
	}
	defer slot.held.Close()
	defer slot.Snapshots.Flush()
	slot.Snapshots.SetBounds(boundsOf(run.Confinement))
	changes, err := slot.History(p, run.SessionID, request)
	return run, changes, err
}

// History is [Project.History] for a run that has this slot. A run with no snapshot has changed nothing.
func (s *Slot) History(p Project, sessionID string, request devicelink.History) (*devicelink.Changes, error) {
	changes, err := s.Snapshots.History(sessionID, request)
	if failure, is := errors.AsType[*devicelink.Error](err); is && failure.Kind == devicelink.KindNotFound && request.ID == "" {
		return &devicelink.Changes{ID: sessionID, Roots: []string{p.Dir}}, nil
	}
	return changes, err
}
