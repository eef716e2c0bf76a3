package audit

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/state/store"
)

// Follower goes through the log behind its writers, so that no request waits for what it does.
type Follower struct {
	log      *Log
	name     string
	position int64
}

// FollowAll is [Log.Follow] for a follower that begins at the log's start.
func (l *Log) FollowAll(ctx context.Context, name string) (*Follower, error) {
	f := &Follower{log: l, name: name}
	_, err := l.records.AuditCursor(ctx, name)
	if errors.Is(err, store.ErrNotFound) {
		err = f.move(ctx, 0)
	}
	return f, err
}

// Follow returns a follower that begins at the log's end. One with a name goes on from where it last was.
func (l *Log) Follow(ctx context.Context, name string) (f *Follower, err error) {
	f = &Follower{log: l, name: name}
	f.position, err = l.records.AuditCursor(ctx, name)
	if !errors.Is(err, store.ErrNotFound) {
		return f, err
	}
	end, err := l.records.SettledAuditPosition(ctx)
	if err != nil {
		return nil, err
	}
	return f, f.move(ctx, end)
}

// WaitingSince returns the time of the first record that a named follower has not passed, or zero.
func (l *Log) WaitingSince(ctx context.Context, follower string) (time.Time, error) {
	position, err := l.records.AuditCursor(ctx, follower)
	if err != nil {
		return time.Time{}, err
	}
	next, err := l.records.AuditAfter(ctx, position, 1)
	if len(next) == 0 {
		return time.Time{}, err
	}
	return next[0].Time, nil
}

func (f *Follower) move(ctx context.Context, to int64) error {
	f.position = to
	if f.name == "" {
		return nil
	}
	// If this is lost, some records are only seen again.
	return f.log.records.WriteUnsynced(ctx, func(tx store.Tx) error { return tx.PutAuditCursor(ctx, f.name, to) })
}

// CatchUp passes on the decisions since the last call, some at a time. Those that take fails on come again.
func (f *Follower) CatchUp(ctx context.Context, take func([]client.AuditRecord) error) error {
	return f.CatchUpOnAll(ctx, func(records []client.AuditRecord) error {
		decisions := slices.DeleteFunc(records, func(r client.AuditRecord) bool { return r.Verdict == "" || r.Erased() })
		if len(decisions) == 0 {
			return nil
		}
		return take(decisions)
	})
}

// CatchUpOnAll is CatchUp for records of every kind.
func (f *Follower) CatchUpOnAll(ctx context.Context, take func([]client.AuditRecord) error) error {
	if f.name != "" { // another replica may have gone on meanwhile
		position, err := f.log.records.AuditCursor(ctx, f.name)
		if err != nil {
			return err
		}
		f.position = position
	}
	for ctx.Err() == nil {
		rows, err := f.log.records.AuditAfter(ctx, f.position, 200)
		if err != nil || len(rows) == 0 {
			return err
		}
		records := make([]client.AuditRecord, len(rows))
		for i, row := range rows {
			records[i] = row.AuditRecord
		}
		err = take(records)
		if err == nil {
			err = f.move(ctx, rows[len(rows)-1].Position)
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}
