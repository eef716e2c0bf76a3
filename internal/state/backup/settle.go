package backup

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
)

// Settled counts what a restore has ended.
type Settled struct {
	TakenAt   time.Time `json:"takenAt"`
	Sessions  int       `json:"sessions"`
	Execs     int       `json:"execs"`
	Approvals int       `json:"approvals"`
	// Disks counts the disks and templates that are lost, since a backup holds none.
	Disks int `json:"disks"`
}

// Remains reports whether a disk's content may still be where its record says.
type Remains func(store.Disk) bool

// InBucket is what remains for a new data folder.
func InBucket(d store.Disk) bool { return d.InBucket && d.Volume == "" }

// Anywhere is what remains if the data folders are as they were.
func Anywhere(store.Disk) bool { return true }

// Settle ends all that was under way when a backup was taken. Nobody knows what became of it afterwards:
// a command may have run, and a grant may have been used or taken back. Nothing is under way in a session that has
// stopped, so that stays paused if its disks remain.
func Settle(ctx context.Context, db *store.Store, log *audit.Log, takenAt time.Time, remains Remains) (Settled, error) {
	problem := fault.New(client.EndRestored, "the broker was restored from a backup of %s", takenAt.Format(time.RFC3339))
	end := store.Ending{At: store.Now(), Reason: client.EndRestored, Problem: problem}
	b := log.Begin()
	sessions, errSessions := db.LiveSessions(ctx)
	execs, errExecs := db.UnfinishedExecs(ctx, "")
	approvals, errApprovals := db.StandingApprovals(ctx, takenAt.Add(-time.Minute))
	resources, err := db.AllResources(ctx)
	disks, errDisks := db.AllDisks(ctx)
	lost := slices.DeleteFunc(disks, remains)
	hasLost := map[string]bool{}
	for _, d := range lost {
		hasLost[d.SessionID] = true
	}
	sessions = slices.DeleteFunc(sessions, func(s store.Session) bool { return s.RunState == store.Stopped && !hasLost[s.ID] })
	done := Settled{takenAt, len(sessions), len(execs), len(approvals), len(lost)}
	if err := errors.Join(errSessions, errExecs, errApprovals, errDisks, err); err != nil {
		return done, err
	}
	restored := audit.Entry{Kind: "backup.restored", Principal: audit.Broker, Summary: problem.Detail}
	audit.Add(b, restored, done)
	for _, r := range resources {
		if r.Kind == client.KindOrg { // each sees in its own log that a stretch is missing
			restored.Scope = scope.Scope(r.Name)
			b.Note(restored)
		}
	}
	for _, s := range sessions {
		audit.Add(b, audit.Entry{
			Kind:      string(client.EventSessionEnded),
			Principal: audit.Broker,
			Scope:     s.Scope,
			SessionID: s.ID,
			Summary:   string(end.Reason),
		}, struct {
			EndReason client.Code `json:"endReason"`
		}{end.Reason})
	}
	return done, b.Commit(ctx, func(tx store.Tx) error {
		errs := []error{tx.ForgetCredentials(ctx)}
		for _, d := range lost {
			_, err := tx.DeleteDisk(ctx, d)
			errs = append(errs, err)
		}
		for _, s := range sessions {
			errs = append(errs, endSession(ctx, tx, s, end))
		}
		for _, e := range execs {
			e.EndedAt = end.At
			e.Outcome = store.Outcome{Reason: end.Reason, Problem: problem}
			e.Request.Env = nil
			e.Request.Stdin = ""
			errs = append(errs, tx.EndExec(ctx, e))
		}
		for _, a := range approvals {
			a.Subject = a.Subject.WithoutValues()
			a.State = client.ApprovalExpired
			a.ExpiresAt = takenAt
			errs = append(errs, tx.PutApproval(ctx, a))
		}
		return errors.Join(errs...)
	})
}

// endSession also ends the session's open turn, and keeps its disks for as long as its profile says.
func endSession(ctx context.Context, tx store.Tx, s store.Session, end store.Ending) error {
	turn, err := tx.LastTurn(ctx, s.ID)
	if err == nil && !turn.End.Ended() {
		err = tx.EndTurn(ctx, turn.ID, end)
	}
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	_, err = tx.KeepDisks(ctx, s.ID, end.At.Add(time.Duration(s.Placement.Profile.Timeouts.KeepFiles)))
	return errors.Join(err, tx.EndSession(ctx, s.ID, end))
}
