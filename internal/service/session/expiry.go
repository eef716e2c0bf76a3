package session

import (
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/state/store"
)

// The functions here say, from a session's row alone, what becomes of it if nothing more happens.

// deadlineOf returns the end that a caller has set, or that the removal of the session's scope has.
func deadlineOf(row store.Session) (time.Time, client.Code) {
	if row.Deadline.Equal(store.RemovedWithScope) {
		return row.Deadline, client.EndScopeRemoved
	}
	return row.Deadline, client.EndTimeout
}

// runBegan returns when the session opened or last woke.
func runBegan(row store.Session) time.Time {
	if row.WokenAt.IsZero() {
		return row.CreatedAt
	}
	return row.WokenAt
}

// nextDue returns when and why the session must give up its sandboxes.
func nextDue(row store.Session) (time.Time, client.Code) {
	timeouts := row.Placement.Profile.Timeouts
	at, reason := row.ActiveAt.Add(time.Duration(timeouts.Idle)), client.EndIdle
	switch {
	case row.RunState != store.Running:
		at = row.Pause.At.Add(time.Duration(timeouts.Idle))
	case !row.Deadline.IsZero():
		at, reason = deadlineOf(row)
	}
	if oldAt := runBegan(row).Add(time.Duration(timeouts.MaxLife)); !at.Before(oldAt) {
		return oldAt, client.EndMaxLife
	}
	return at, reason
}

// pausesAt returns when and why a running session pauses, and false if it would end instead.
func pausesAt(row store.Session) (_ time.Time, reason client.Code, pauses bool) {
	at, reason := nextDue(row)
	if reason == client.EndTimeout {
		return at, reason, row.Placement.SDK.PausesAtDeadline
	}
	return at, reason, row.Placement.Profile.Persistent && (reason == client.EndIdle || reason == client.EndMaxLife)
}

// hasDeadlineWhilePaused reports whether the session has a deadline that ends it even if it is paused.
func hasDeadlineWhilePaused(row store.Session) bool {
	return !row.Deadline.IsZero() && (row.Placement.SDK.Timeout == 0 || row.Deadline.Equal(store.RemovedWithScope))
}

// deadlineOnResuming returns that of a session that has become active again.
func deadlineOnResuming(row store.Session) time.Time {
	renewed := row.ActiveAt.Add(time.Duration(row.Placement.SDK.Timeout))
	if row.Deadline.IsZero() || hasDeadlineWhilePaused(row) || row.Deadline.After(renewed) {
		return row.Deadline
	}
	return renewed
}

// expiry returns when and why the session ends.
func expiry(row store.Session) (time.Time, client.Code) {
	pausedAt := row.Pause.At
	if row.RunState == store.Running {
		at, reason, pauses := pausesAt(row)
		if !pauses {
			return at, reason
		}
		pausedAt = at
	}
	at := pausedAt.Add(time.Duration(row.Placement.Profile.Timeouts.Paused))
	if hasDeadlineWhilePaused(row) && row.Deadline.Before(at) {
		return deadlineOf(row)
	}
	return at, client.EndPausedTooLong
}

// warningAt returns when callers are warned of the session's end: a tenth of the time-out ahead, and at most a day.
func warningAt(row store.Session) time.Time {
	timeouts := row.Placement.Profile.Timeouts
	at, reason := expiry(row)
	span := at.Sub(runBegan(row))
	switch reason {
	case client.EndIdle:
		span = time.Duration(timeouts.Idle)
	case client.EndPausedTooLong:
		span = time.Duration(timeouts.Paused)
	}
	return at.Add(-min(max(span, 0)/10, 24*time.Hour))
}

// dueAt returns when a stopped session is next to be looked at, if its callers were last warned of an end at warnedOf.
func dueAt(row store.Session, warnedOf time.Time) time.Time {
	if at, _ := expiry(row); at.Equal(warnedOf) {
		return at
	}
	return warningAt(row)
}
