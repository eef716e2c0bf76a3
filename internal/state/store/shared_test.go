//go:build linux

package store

import (
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/remit-exec/remit/internal/domain/change"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/testengine"
)

func pair(t *testing.T) (a, b fixture) {
	t.Helper()
	address := testengine.Postgres(t).NewDatabase(t)
	return openShared(t, address), openShared(t, address)
}

func TestAnExpelledReplicaWritesNoMore(t *testing.T) {
	a, b := pair(t)
	ctx := t.Context()
	a.write(func(tx Tx) error {
		return errors.Join(tx.InsertSession(ctx, Session{ID: "ses_1"}), tx.AddDevice(ctx, Device{ID: "dev_1"}),
			tx.SetSlots(ctx, "dev_1", 2))
	})
	a.write(func(tx Tx) error { is(tx.ClaimDevice(ctx, "dev_1", "boot"))(a, 1); return nil })
	expel := func(tx Tx) error { return tx.ExpelExpired(ctx) }
	b.write(expel)
	is(b.s.AnyClaimable(ctx, 0))(b, false)
	is(b.s.OthersSlots(ctx, "dev_1"))(b, 2)

	unlock, err := a.s.Lock(ctx, "catalog")
	a.ok(err)
	defer unlock()
	a.write(func(Tx) error { // in the middle of a write it can renew, and cannot be expelled
		err := a.s.Renew(ctx, time.Second)
		time.Sleep(time.Second)
		b.write(expel)
		return err
	})
	is(b.s.LeaseOf(ctx, "ses_1"))(b, SessionLease{"ses_1", Holder{1, "here", 0}})
	b.write(expel)
	a.fails(ErrFenced, func(tx Tx) error { return tx.EndSession(ctx, "ses_1", Ending{At: Now()}) })
	<-a.s.Fenced()
	unlockB, err := b.s.Lock(ctx, "catalog")
	b.ok(err)
	unlockB()
	b.write(func(tx Tx) error {
		is(tx.ClaimSessions(ctx, 0, 9))(b, []SessionLease{{"ses_1", Holder{2, "", 1}}})
		is(tx.ClaimDevice(ctx, "dev_1", "boot"))(b, 2)
		return tx.ReportDevice(ctx, "dev_1", 1, "paused", false) // with the old token
	})
	is(b.s.DeviceLease(ctx, "dev_1"))(b, DeviceLease{DeviceID: "dev_1", Holder: Holder{2, "here", 2}, BootID: "boot"})
}

func TestNothingIsMissedWhenReplicasCommitOutOfOrder(t *testing.T) {
	address := testengine.Postgres(t).NewDatabase(t)
	slow := openShared(t, address)
	quick := openShared(t, address)
	reader := openShared(t, address)
	ctx := t.Context()
	var mark Mark
	hear := func() (notices []change.Change, err error) {
		notices, mark, err = reader.s.Notices(ctx, mark)
		return notices, err
	}
	say := func(tx Tx, seq int64) error {
		return errors.Join(tx.Announce(ctx, change.Quotas{Org: fmt.Sprint(seq)}),
			tx.InsertAuditRecord(ctx, record(seq, Now()), ""))
	}
	is(hear())(reader, nil)
	read := make(chan int, 1)
	slow.write(func(tx Tx) error {
		err := errors.Join(say(tx, 1), tx.exec(ctx, "SELECT 1")) // which sends the record on its way
		quick.write(func(tx Tx) error { return say(tx, 2) })
		is(hear())(reader, []change.Change{change.Quotas{Org: "2"}})
		go func() {
			records, _ := reader.s.AuditAfter(ctx, 0, 9)
			read <- len(records)
		}()
		time.Sleep(200 * time.Millisecond) // in which it could go wrong
		return err
	})
	is(<-read, nil)(reader, 2)
	is(hear())(reader, []change.Change{change.Quotas{Org: "1"}})
	reader.write(func(tx Tx) error { return say(tx, 3) })
	is(hear())(reader, nil)
}

func TestACommitWithNoAnswerIsLookedUp(t *testing.T) {
	address, err := url.Parse(testengine.Postgres(t).NewDatabase(t) + "?sslmode=disable")
	listener, failure := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err := errors.Join(err, failure); err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	// cutAt says whether the next message, which is a commit, is lost on its way there, or its answer on the way back.
	var cutAt atomic.Pointer[string]
	server := address.Host
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			far, _ := net.Dial("tcp", server) //nolint:noctx // It is loopback.
			go func() { _, _ = io.Copy(near, far) }()
			go func() {
				defer far.Close()
				defer near.Close()
				for buffer := make([]byte, 1<<16); ; {
					n, err := near.Read(buffer)
					if where := cutAt.Load(); where != nil {
						cutAt.Store(nil)
						_ = near.Close()
						if *where == "there" {
							return
						}
					}
					if _, failure := far.Write(buffer[:n]); err != nil || failure != nil {
						return
					}
				}
			}()
		}
	}()
	address.Host = listener.Addr().String()
	f := openShared(t, address.String())
	for where, want := range map[string][2]error{"there": {fault.ErrDatabase, ErrNotFound}, "back": {}} {
		f.write(func(Tx) error { return nil }) // so that the connection has prepared its COMMIT
		f.fails(want[0], func(tx Tx) error {
			defer cutAt.Store(&where)
			return tx.InsertPolicy(t.Context(), where, []byte{1})
		})
		if _, err := f.s.Policy(t.Context(), where); !errors.Is(err, want[1]) || cutAt.Load() != nil {
			t.Errorf("cut on the way %s: %v", where, err)
		}
	}
}

func TestAnImportCopiesEveryRowAndColumn(t *testing.T) {
	from := openLite(t)
	ctx := t.Context()
	for _, name := range []string{
		"transactions", "resources and tokens", "sessions and turns", "execs and output", "devices", "approvals", "audit",
	} {
		suite[name](from)
	}
	from.write(func(tx Tx) error {
		return errors.Join(tx.InsertOutput(ctx, []Output{{"exe_1", 1, 0, []byte{0, 0xff}}}),
			tx.InsertTurn(ctx, Turn{ID: "trn_9", SessionID: "ses_2", Implicit: true, Intent: odd[0]}),
			tx.InsertSandbox(ctx, Sandbox{ID: "sbx_9", SessionID: "ses_2"}),
			tx.InsertDisk(ctx, Disk{ID: "dsk_9", Scope: "acme", Template: "ready", Content: Content{Archive: "arc_9", InBucket: true}}),
			tx.InsertLink(ctx, Link{ID: "lnk_9", Scope: "acme", Path: odd[0], SignIn: true}),
			tx.ClaimReceipt(ctx, "claimed", "acme/@member-1", 9),
			tx.InsertSignIn(ctx, SignIn{Digest: "d", TokenID: "3"}, 1))
	})
	to := openShared(t, testengine.Postgres(t).NewDatabase(t))
	counts, err := to.s.Import(ctx, from.s, "site", map[string]string{"keys": "these"})
	to.ok(err)
	source, _ := from.s.engine.(*lite)
	for table, n := range counts {
		if want := dump(from, source.db, table); len(want) == 0 || int64(len(want)) != n {
			t.Errorf("%s has %d rows, and %d were copied", table, len(want), n)
		} else {
			is(dump(to, to.s.pg.reads, table), nil)(to, want)
		}
	}
	to.write(func(tx Tx) error { return tx.InsertAuditRecord(ctx, record(9, Now()), "") })
	is(to.s.SettledAuditPosition(ctx))(to, 4)
	is(to.s.AnyClaimable(ctx, 0))(to, true)
	if _, err := to.s.Import(ctx, from.s, "site", nil); !errors.Is(err, ErrNotEmpty) {
		t.Errorf("a second import: %v", err)
	}
}

func dump(f fixture, db *sql.DB, table string) (lines []string) {
	query := "SELECT * FROM " + table
	if table == "audit" && f.s.lite != nil {
		query = plainAudit()
	}
	rows, err := db.QueryContext(f.Context(), query)
	f.ok(err)
	defer rows.Close()
	names, err := rows.Columns()
	f.ok(err)
	for rows.Next() {
		values := make([]string, len(names))
		fields := make([]any, len(names))
		for i := range values {
			fields[i] = &values[i]
		}
		f.ok(rows.Scan(fields...))
		for i, value := range values {
			if f.s.pg != nil {
				value = unescape(value)
			}
			if number, isFlag := map[string]string{"true": "1", "false": "0"}[value]; isFlag {
				value = number
			}
			values[i] = names[i] + "=" + value
		}
		lines = append(lines, fmt.Sprintf("%q", slices.Sorted(slices.Values(values))))
	}
	f.ok(rows.Err())
	return slices.Sorted(slices.Values(lines))
}
