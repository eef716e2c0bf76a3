package sandbox

import (
	"context"
	"fmt"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/target/disk"
)

// A disk that has no volume, or that is to outlive this machine, is saved while its sandbox runs. A save keeps the
// sandbox's processes still, so it waits for a quiet moment, and gives way to new work.

const (
	// A sandbox is quiet when it has had no work for quietFor, or for ten times as long as its last save took.
	quietFor, quietForAtMost = 250 * time.Millisecond, time.Minute
	// saveEvery is how often it is saved however busy it is, and in case its background processes have written.
	saveEvery = 5 * time.Minute
	// retrySaveAfter is the pause after a save that has failed.
	retrySaveAfter = 10 * time.Second
)

// saving is what decides when a target's disk is saved. Target.mu guards it.
type saving struct {
	works int
	// changedAt is when work last began or ended. unsaved says that no save has begun since.
	changedAt time.Time
	unsaved   bool
	// endedAt, took and failure are those of the last save.
	endedAt time.Time
	took    time.Duration
	failure error
	// underWay counts the saves that are. giveWay, unless it is nil, cuts one short that can wait.
	underWay int
	giveWay  context.CancelFunc
}

func (s *saving) noteChange() {
	s.changedAt = time.Now()
	s.unsaved = true
	if s.endedAt.IsZero() {
		s.endedAt = s.changedAt
	}
}

// isQuiet and isOverdue say whether a save is due, for each of the two reasons.
func (s *saving) isQuiet(now time.Time) bool {
	wait := min(max(quietFor, 10*s.took), quietForAtMost)
	mayRetry := s.failure == nil || now.Sub(s.endedAt) >= retrySaveAfter
	return s.unsaved && s.works == 0 && now.Sub(s.changedAt) >= wait && mayRetry
}

func (s *saving) isOverdue(now time.Time) bool {
	return !s.endedAt.IsZero() && now.Sub(s.endedAt) >= max(saveEvery, 10*s.took)
}

func (t *Target) countWork(change int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.saving.works += change
	t.saving.noteChange()
	if t.saving.giveWay != nil {
		t.saving.giveWay()
	}
}

func (t *Target) saveIfDue(now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.sandbox
	if s == nil || t.owner.Disk == nil || !t.owner.Disk.NeedsSaving() || t.saving.underWay > 0 || s.status().Starting {
		return
	}
	overdue := t.saving.isOverdue(now)
	if !overdue && !t.saving.isQuiet(now) {
		return
	}
	ctx, cancel := context.WithCancel(s.life)
	if !overdue {
		t.saving.giveWay = cancel
	}
	t.saving.underWay++ // here too, so that the next sweep does not begin another
	t.manager.keepers.Go(func() {
		defer cancel()
		_ = t.Save(ctx, disk.Meanwhile) // the session's warnings show a failure
		t.mu.Lock()
		defer t.mu.Unlock()
		t.saving.underWay--
		t.saving.giveWay = nil
	})
}

// Save saves the disk, if it needs that. A sandbox that has not started, or has died, has nothing left to save.
func (t *Target) Save(ctx context.Context, moment disk.Moment) error {
	s, started := t.current()
	if !started || t.owner.Disk == nil || s.status().Starting {
		return nil
	}
	if moment == disk.Last {
		// This has the runner write out undo's snapshots too. A volume is whole even if the runner does not answer.
		_ = s.tell(ctx, devicelink.Suspend{})
		if t.owner.Disk.HasVolume() {
			return nil
		}
	}
	if !t.owner.Disk.NeedsSaving() {
		return nil
	}
	began := time.Now()
	t.mu.Lock()
	t.saving.underWay++
	t.saving.unsaved = false
	t.mu.Unlock()

	err := t.saveFrom(ctx, s, moment)

	t.mu.Lock()
	defer t.mu.Unlock()
	t.saving.underWay--
	t.saving.unsaved = t.saving.unsaved || err != nil
	if ctx.Err() == nil {
		t.saving.endedAt = time.Now()
		t.saving.took = time.Since(began)
		t.saving.failure = err
	}
	if err != nil && ctx.Err() == nil {
		t.manager.logger.WarnContext(ctx, "cannot save a session's files", "session", t.owner.SessionID, "error", err)
	}
	return err
}

func (t *Target) saveFrom(ctx context.Context, s *Sandbox, moment disk.Moment) error {
	runner, err := s.runner(ctx)
	if err == nil {
		err = t.owner.Disk.Save(ctx, runner, moment)
	}
	if moment == disk.Last && s.hasFailed() {
		return nil
	}
	return err
}

func (t *Target) saveWarnings() []client.Warning {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.saving.failure == nil {
		return nil
	}
	return []client.Warning{{
		Code:    "files_not_saved",
		Message: fmt.Sprintf("the latest changes to the %s side's files are only in its sandbox: %v", t.owner.Side, fault.From(t.saving.failure)),
	}}
}

// HasFiles reports whether the side has anything to copy.
func (t *Target) HasFiles() bool {
	_, started := t.current()
	return t.owner.Disk != nil && (started || t.owner.Disk.Stored())
}

// Copy copies the disk as it is now. It waits for a sandbox that is starting.
func (t *Target) Copy(ctx context.Context) (*disk.Copy, error) {
	s, started := t.current()
	if !started {
		return t.owner.Disk.CopyAtRest(ctx)
	}
	link, err := s.awaitLink(ctx)
	if err != nil {
		return nil, err
	}
	return t.owner.Disk.CopyLive(ctx, disk.Runner{Link: link, Caller: s.caller()})
}

// runner waits a while for the link.
func (s *Sandbox) runner(ctx context.Context) (disk.Runner, error) {
	late := fault.New(client.CodeDiskUnavailable, "the files cannot be saved, as the sandbox does not answer")
	ctx, cancel := context.WithTimeoutCause(ctx, answerWithin, late)
	defer cancel()
	link, err := s.awaitLink(ctx)
	return disk.Runner{Link: link, Caller: s.caller()}, err
}

// hasFailed reports whether the sandbox is known to be gone.
func (s *Sandbox) hasFailed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure != nil && s.life.Err() == nil
}
