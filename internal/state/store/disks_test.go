//go:build linux

package store

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/remit-exec/remit/client"
)

var diskIDs = listed(func(d Disk) string { return d.ID })

func testDisks(f fixture) {
	ctx := f.Context()
	now := Now()
	session := Session{ID: "ses_1", Scope: "acme/eng", Conversation: odd[0]}
	own := Disk{
		ID: "dsk_1", Scope: session.Scope, SessionID: session.ID, Side: client.SideExec, CreatedAt: now, Version: 1,
		Content: Content{Site: "site", Volume: "vol_1", Limit: 1 << 40, Bytes: 1 << 35},
	}
	saved := Content{Archive: "arc_1", InBucket: true, SavedAt: now, Settled: true, Bytes: 5}
	template := Disk{
		ID: "dsk_2", Scope: "acme", Template: "ready", Origin: &Origin{SessionID: session.ID}, Version: 1, Content: saved,
	}
	f.write(func(tx Tx) error {
		return errors.Join(tx.InsertSession(ctx, session), tx.InsertDisk(ctx, own), tx.InsertDisk(ctx, template),
			tx.InsertDisk(ctx, Disk{ID: "dsk_3", Scope: "acme2", Template: "ready"}))
	})
	is(f.s.Disks(ctx, session.ID))(f, []Disk{own})
	is(f.s.Template(ctx, "acme", "ready"))(f, template)
	is(diskIDs(f.s.Templates(ctx, TemplateFilter{In: "acme/eng"}, 9)))(f, "")
	is(diskIDs(f.s.Templates(ctx, TemplateFilter{In: "acme/eng", Above: true, Name: "ready"}, 9)))(f, "dsk_2")
	is(diskIDs(f.s.Templates(ctx, TemplateFilter{Before: "dsk_3"}, 9)))(f, "dsk_2")
	is(f.s.IsDiskContent(ctx, "arc_1"))(f, true)
	is(f.s.IsDiskContent(ctx, "arc_2"))(f, false)
	is(f.s.DiskContents(ctx))(f, []string{"vol_1", "arc_1"})
	is(f.s.UnsettledDisks(ctx, "site", false, 9))(f, nil) // its session is held

	f.write(func(tx Tx) error {
		is(tx.KeepDisks(ctx, session.ID, now))(f, true)
		return tx.EndSession(ctx, session.ID, Ending{At: now})
	})
	f.fails(ErrChanged, func(tx Tx) error {
		return tx.InsertDisk(ctx, Disk{ID: "dsk_4", Scope: session.Scope, SessionID: session.ID, Side: client.SideAgent})
	})
	is(f.s.UnsettledDisks(ctx, "site", false, 9))(f, []string{own.ID})
	is(f.s.EarlierSession(ctx, session.Scope, odd[0]))(f, session.ID)
	is(diskIDs(f.s.KeptDisks(ctx, KeptFilter{Org: "acme", Local: true, Site: "site"}, 9)))(f, own.ID)
	is(diskIDs(f.s.KeptDisks(ctx, KeptFilter{Local: true, Site: "other"}, 9)))(f, "")
	is(diskIDs(f.s.ExpiredDisks(ctx, now.Add(-time.Second), 9)))(f, "")
	is(diskIDs(f.s.ExpiredDisks(ctx, now, 9)))(f, own.ID)
	storage, err := f.s.Storage(ctx, "acme")
	slices.SortFunc(storage, func(a, b Storage) int { return cmp.Compare(a.Kind, b.Kind) })
	is(storage, err)(f, []Storage{{"acme", DiskKept, 1, 1 << 35}, {"acme", DiskTemplate, 1, 5}})

	// A writer that read an earlier version is refused.
	f.write(func(tx Tx) error { return tx.SetDiskContent(ctx, own, saved) })
	f.fails(ErrChanged, func(tx Tx) error { return tx.SetDiskContent(ctx, own, own.Content) })

	f.write(func(tx Tx) error {
		is(tx.PruneSessions(ctx, now.Add(time.Hour), 9))(f, 0)
		is(diskIDs(tx.DeleteDisksOf(ctx, session)))(f, own.ID)
		is(tx.IsDiskContent(ctx, "arc_1"))(f, true) // the template shares it
		return tx.DeleteDisksWithin(ctx, "acme")
	})
	is(diskIDs(f.s.AllDisks(ctx)))(f, "dsk_3")
}

func testStoppedSessions(f fixture) {
	ctx := f.Context()
	now := Now()
	sessionIDs := listed(func(s Session) string { return s.ID })
	stopped := Session{ID: "ses_1", Scope: "acme", RunState: Stopped, DueAt: now}
	f.write(func(tx Tx) error {
		return errors.Join(tx.InsertSession(ctx, Session{ID: stopped.ID, Scope: "acme"}), tx.UpdateSession(ctx, stopped, Running))
	})
	is(sessionIDs(f.s.HeldSessions(ctx)))(f, "")
	is(sessionIDs(f.s.DueSessions(ctx, now, 9)))(f, stopped.ID)
	is(f.s.CountStopped(ctx))(f, []ScopeCount{{"acme", 1}})

	// Only one waking wins, and whoever saw the session stopped before that cannot end it.
	woken := Session{ID: stopped.ID, Scope: "acme", RunState: Running, WokenAt: now}
	f.write(func(tx Tx) error { return tx.UpdateSession(ctx, woken, Stopped) })
	f.fails(ErrChanged, func(tx Tx) error { return tx.UpdateSession(ctx, woken, Stopped) })
	f.fails(ErrChanged, func(tx Tx) error { return tx.EndStoppedSession(ctx, stopped, Ending{At: now}) })
	is(sessionIDs(f.s.HeldSessions(ctx)))(f, stopped.ID)
	is(sessionIDs(f.s.DueSessions(ctx, now, 9)))(f, "")
}
