package audit

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/lib/backoff"
)

// quietFor is the longest that a follower of events hears nothing.
const quietFor = 15 * time.Second

// othersWithin is how often it looks for those of other replicas.
const othersWithin = 250 * time.Millisecond

func isEvent(kind string) bool {
	return strings.HasPrefix(kind, "session.") || strings.HasPrefix(kind, "turn.") || strings.HasPrefix(kind, "approval.")
}

// committed tells those who wait for events, and whoever counts records.
func (l *Log) committed(records []pending) {
	news := false
	for _, r := range records {
		news = news || isEvent(r.Kind)
		l.observe(r.AuditRecord)
	}
	if news {
		next := make(chan struct{})
		close(*l.news.Swap(&next))
	}
}

// Events passes on the events within a scope as they happen, until ctx ends or each fails. It passes none
// when it has begun, and now and then while it is quiet.
func (l *Log) Events(ctx context.Context, in scope.Scope, q client.EventQuery, each func([]client.Event) error) error {
	after, err := l.positionOf(ctx, in, q.After)
	for quiet := time.After(0); err == nil; {
		news := *l.news.Load()
		after, err = l.eventsAfter(ctx, in, q.SessionID, after, each)
		if err != nil {
			break
		}
		select {
		case <-news:
		case <-l.pollOthers():
		case <-quiet:
			quiet = time.After(quietFor)
			err = each(nil)
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	return err
}

// positionOf returns that of a record, or with no id that of the log's end.
func (l *Log) positionOf(ctx context.Context, in scope.Scope, id string) (int64, error) {
	if id == "" {
		return l.records.SettledAuditPosition(ctx)
	}
	found, err := l.records.AuditRecords(ctx, scope.Scope(in.Org()), client.AuditQuery{ID: id, Limit: 1}, 0)
	if err != nil {
		return 0, err
	}
	if len(found.Rows) == 0 {
		return 0, fault.WithHint(fault.NotFound("event", id), "Begin without it, and list what is live now.")
	}
	return found.Last().Position, nil
}

// lastInEffect returns the position of the log's end, once the commits of its records are over. Whoever hears of a
// record goes on to look at its subject, and with two stores the record is written before its change.
func (l *Log) lastInEffect(ctx context.Context) (int64, error) {
	last, err := l.records.SettledAuditPosition(ctx)
	l.changing.Lock() // which waits for the commits that are under way
	defer l.changing.Unlock()
	return last, err
}

// Tail is [Log.Events] for the records that match a query, from the one after a record if that is named.
func (l *Log) Tail(
	ctx context.Context, in scope.Scope, q client.AuditQuery, afterID string, each func([]client.AuditRecord) error,
) error {
	const stride = 200
	after, err := l.positionOf(ctx, in, afterID)
	for heardAt := (time.Time{}); err == nil; err = context.Cause(ctx) {
		last, err := l.lastInEffect(ctx)
		if err != nil {
			return err
		}
		upTo := min(after+stride, last)
		page, err := l.records.AuditBetween(ctx, in, q, after, upTo)
		if page.More {
			upTo = page.Last().Position
		}
		var records []client.AuditRecord
		for _, row := range page.Rows {
			if matchesSubject(row.AuditRecord, q) {
				records = append(records, row.AuditRecord)
			}
		}
		if err == nil && (len(records) > 0 || time.Since(heardAt) > quietFor) {
			heardAt = time.Now()
			err = each(records)
		}
		if err != nil {
			return err
		}
		if after = upTo; after == last {
			backoff.Sleep(ctx, othersWithin)
		}
	}
	return err
}

// eventsAfter returns the position that it has come to.
func (l *Log) eventsAfter(
	ctx context.Context, in scope.Scope, sessionID string, after int64, each func([]client.Event) error,
) (int64, error) {
	const stride = 1000
	last, err := l.lastInEffect(ctx)
	for ; after < last && err == nil && ctx.Err() == nil; after = min(after+stride, last) {
		records, err := l.records.AuditEvents(ctx, in, sessionID, after, min(after+stride, last))
		var events []client.Event
		for _, r := range records {
			events = append(events, eventOf(r.AuditRecord))
		}
		if err == nil && len(events) > 0 {
			err = each(events)
		}
		if err != nil {
			return after, err
		}
	}
	return after, err
}

func eventOf(r client.AuditRecord) client.Event {
	var payload struct {
		Details struct {
			ID, TurnID             string
			EndReason, PauseReason client.Code
			ExpiresAt              *time.Time
		}
	}
	_ = json.Unmarshal(r.Payload, &payload) // an erased one leaves these out
	event := client.Event{
		ID:        r.ID,
		Type:      client.EventType(r.Kind),
		Time:      r.Time,
		Scope:     r.Scope,
		SessionID: r.SessionID,
		TurnID:    payload.Details.TurnID,
		EndReason: payload.Details.EndReason,
	}
	if strings.HasPrefix(r.Kind, "approval.") {
		event.ApprovalID = payload.Details.ID
	} else {
		event.PauseReason = payload.Details.PauseReason
		event.ExpiresAt = payload.Details.ExpiresAt
	}
	return event
}
