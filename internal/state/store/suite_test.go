//go:build linux

package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/ids"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/testengine"
)

func TestMain(m *testing.M) { testengine.Main(m) }

type fixture struct {
	*testing.T
	s *Store
}

func (f fixture) ok(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f fixture) write(change func(Tx) error) {
	f.Helper()
	f.ok(f.s.Write(f.Context(), change))
}

// is checks what a query gave. Use it as is(query())(f, want).
func is[T any](got T, err error) func(fixture, T) {
	return func(f fixture, want T) {
		f.Helper()
		if err != nil || !reflect.DeepEqual(got, want) {
			f.Errorf("got %+v, %v\nwant %+v", got, err, want)
		}
	}
}

func rowsOf[T any](p Page[T], err error) ([]T, error) { return p.Rows, err }

// listed joins one text for each row.
func listed[T any](text func(T) string) func([]T, error) (string, error) {
	return func(rows []T, err error) (string, error) {
		var texts []string
		for _, row := range rows {
			texts = append(texts, text(row))
		}
		return strings.Join(texts, " "), err
	}
}

func (f fixture) fails(want error, change func(Tx) error) {
	f.Helper()
	if err := f.s.Write(f.Context(), change); !errors.Is(err, want) {
		f.Errorf("got %v, want %v", err, want)
	}
}

func openLite(t *testing.T) fixture {
	t.Helper()
	s, err := Open(t.Context(), filepath.Join(t.TempDir(), "remit.db"), Durable)
	f := fixture{t, s}
	f.ok(err)
	t.Cleanup(func() { f.ok(s.Close()) })
	return f
}

func openShared(t *testing.T, address string) fixture {
	t.Helper()
	s, err := OpenShared(t.Context(), address)
	f := fixture{t, s}
	f.ok(err)
	t.Cleanup(func() { f.ok(s.Close()) })
	_, err = s.Join(t.Context(), Replica{Address: "here", Site: "site"}, time.Hour, 0)
	f.ok(err)
	return f
}

var suite = map[string]func(fixture){
	"transactions":         testTransactions,
	"resources and tokens": testCatalog,
	"sessions and turns":   testSessions,
	"execs and output":     testExecs,
	"surplus output":       testSurplus,
	"disks":                testDisks,
	"stopped sessions":     testStoppedSessions,
	"links":                testLinks,
	"devices":              testDevices,
	"approvals":            testApprovals,
	"audit":                testAudit,
}

func TestTheSuite(t *testing.T) {
	for name, test := range suite {
		t.Run("SQLite/"+name, func(t *testing.T) { test(openLite(t)) })
		t.Run("PostgreSQL/"+name, func(t *testing.T) { test(openShared(t, testengine.Postgres(t).NewDatabase(t))) })
	}
}

// odd is text that a caller can send, and that PostgreSQL would not take as it is.
var odd = []string{"a\x00b", "\xff", escaped + "61", `'\`}

func testTransactions(f fixture) {
	ctx := f.Context()
	failure := errors.New("changed its mind")
	f.fails(failure, func(tx Tx) error { return errors.Join(tx.InsertPolicy(ctx, "lost", []byte{1}), failure) })
	f.write(func(tx Tx) error {
		f.ok(errors.Join(tx.InsertPolicy(ctx, "kept", []byte{0, 0xff}), tx.InsertPolicy(ctx, "kept", []byte{2})))
		is(tx.Policy(ctx, "kept"))(f, []byte{0, 0xff})
		for _, revision := range []string{"kept", "lost"} {
			if _, err := f.s.Policy(ctx, revision); !errors.Is(err, ErrNotFound) {
				f.Errorf("outside the transaction, %s: %v", revision, err)
			}
		}
		return nil
	})
	is(f.s.Policy(ctx, "kept"))(f, []byte{0, 0xff})
}

func testCatalog(f fixture) {
	ctx := f.Context()
	now := Now()
	f.write(func(tx Tx) (err error) {
		for i, name := range []string{"ab", "a-c", "B", "ab"} {
			err = errors.Join(err,
				tx.PutResource(ctx, Resource{
					"acme", client.Ref{Kind: client.KindProfile, Scope: "acme", Name: name}, fmt.Sprint(i), i == 3,
				}))
		}
		for i, in := range []scope.Scope{"", "acme", "acme/@one", "acme2"} {
			err = errors.Join(err,
				tx.InsertToken(ctx, Token{
					ID:        fmt.Sprint(i),
					Digest:    fmt.Sprint(i),
					Org:       in.Org(),
					Scope:     in,
					Name:      odd[i],
					CreatedBy: "oidc",
					ExpiresAt: now.Add(time.Duration(i-1) * time.Hour),
				}))
		}
		for i := range 3 {
			err = errors.Join(err,
				tx.InsertSignIn(ctx, SignIn{fmt.Sprint(i), "1", now.Add(time.Duration(i+1) * time.Minute)}, 2))
		}
		return err
	})
	resources := listed(func(r Resource) string { return fmt.Sprint(r.Name, r.Body, r.ByAdministrator) })
	is(resources(f.s.Resources(ctx, "acme")))(f, "B2false a-c1false ab3true")
	tokens := listed(func(t Token) string { return t.Name })
	is(tokens(f.s.Tokens(ctx, "")))(f, strings.Join(odd, " "))
	is(tokens(f.s.Tokens(ctx, "acme")))(f, strings.Join(odd[1:3], " "))
	f.fails(ErrDuplicate, func(tx Tx) error { return tx.InsertToken(ctx, Token{ID: "other", Digest: "1"}) })
	is(f.s.SignIn(ctx, "2", now))(f, SignIn{"2", "1", now.Add(3 * time.Minute)})

	f.write(func(tx Tx) error {
		return errors.Join(tx.DeleteTokens(ctx, "acme"), tx.DeleteTokens(ctx, ""),
			tx.PruneTokens(ctx, Token{CreatedBy: "oidc", Scope: "none"}, now, 1),
			tx.DeleteResource(ctx, "acme", client.Ref{Kind: client.KindProfile, Scope: "acme", Name: "B"}))
	})
	is(tokens(f.s.Tokens(ctx, "")))(f, odd[3])
	is(resources(f.s.ResourcesOf(ctx, "acme", client.KindProfile)))(f, "a-c1false ab3true")
	if _, err := f.s.SignIn(ctx, "2", now); !errors.Is(err, ErrNotFound) {
		f.Errorf("the sign-in of a deleted token: %v", err)
	}
}

func testSessions(f fixture) {
	ctx := f.Context()
	now := Now()
	ses := Session{
		ID:           "ses_1",
		Scope:        "acme/eng",
		Conversation: odd[0],
		CreatedAt:    now,
		ActiveAt:     now,
		Env:          map[string]string{"A": "b"},
		RunState:     Running,
	}
	turn := Turn{
		ID:          "trn_1",
		Org:         "acme",
		SessionID:   ses.ID,
		NewSession:  true,
		Intent:      odd[0],
		Idempotency: Idempotency{odd[0], "digest"},
		CreatedAt:   now,
	}
	box := Sandbox{ID: "sbx_1", SessionID: ses.ID, Side: client.SideExec}
	f.write(func(tx Tx) error {
		return errors.Join(tx.InsertSession(ctx, ses), tx.InsertTurn(ctx, turn), tx.InsertSandbox(ctx, box),
			tx.InsertSession(ctx, Session{ID: "ses_2", Scope: "acme"}),
			tx.InsertSession(ctx, Session{ID: "ses_3", Scope: "acme"}), tx.TouchSession(ctx, ses.ID, now.Add(time.Minute)))
	})
	ses.ActiveAt = now.Add(time.Minute)
	is(f.s.Session(ctx, ses.ID))(f, ses)
	is(f.s.TurnByKey(ctx, "acme", odd[0]))(f, turn)
	is(f.s.LiveSandboxes(ctx))(f, []Sandbox{box})
	f.fails(ErrDuplicate, func(tx Tx) error {
		return tx.InsertSession(ctx, Session{ID: "ses_4", Scope: ses.Scope, Conversation: ses.Conversation})
	})
	f.fails(ErrDuplicate, func(tx Tx) error { return tx.InsertTurn(ctx, Turn{ID: "trn_2", SessionID: ses.ID}) })

	end := Ending{At: now, Reason: client.EndRequested}
	f.write(func(tx Tx) error {
		is(tx.Tally(ctx, "acme", ids.Session))(f, 3)
		return errors.Join(tx.EndTurn(ctx, turn.ID, end), tx.InsertTurn(ctx, Turn{ID: "trn_0", SessionID: ses.ID}),
			tx.EndSession(ctx, ses.ID, end))
	})
	open, err := f.s.LastTurn(ctx, ses.ID)
	is(open.ID, err)(f, "trn_0")
	ses.End = end
	ses.Env = nil
	is(f.s.Session(ctx, ses.ID))(f, ses)
	sessions := listed(func(s Session) string { return s.ID })
	is(sessions(rowsOf(f.s.Sessions(ctx, SessionFilter{In: "acme"}, 9))))(f, "ses_3 ses_2")
	is(sessions(rowsOf(f.s.Sessions(ctx, SessionFilter{Ended: true, Before: "ses_3"}, 1))))(f, "ses_2")
	f.write(func(tx Tx) error { is(tx.PruneSessions(ctx, now.Add(time.Second), 9))(f, 1); return nil })
	is(f.s.Sandboxes(ctx, ses.ID))(f, nil)
}

func testExecs(f fixture) {
	ctx := f.Context()
	now := Now()
	e := Exec{
		ID:          "exe_1",
		Org:         "acme",
		SessionID:   "ses_e",
		Request:     client.ExecRequest{Stdin: odd[0]},
		Idempotency: Idempotency{Key: "key"},
		CreatedAt:   now,
	}
	runs := []Output{{e.ID, 0, 0, []byte{0, 0xff}}, {e.ID, 0, 1 << 40, []byte("far")}}
	f.write(func(tx Tx) error {
		return errors.Join(tx.InsertSession(ctx, Session{ID: e.SessionID}), tx.InsertExec(ctx, e),
			tx.DispatchExec(ctx, e.ID, "boot"), tx.InsertOutput(ctx, runs))
	})
	e.BootID = "boot"
	is(f.s.UnfinishedExecs(ctx, ""))(f, []Exec{e})
	is(f.s.UnfinishedExecs(ctx, e.SessionID))(f, []Exec{e})
	is(f.s.UnfinishedExecs(ctx, "ses_other"))(f, nil)
	f.fails(ErrDuplicate, func(tx Tx) error {
		return tx.InsertExec(ctx, Exec{ID: "exe_2", Org: "acme", SessionID: e.SessionID, Idempotency: e.Idempotency})
	})
	is(f.s.OutputAt(ctx, e.Org, e.ID, 0, 1))(f, runs[0].Data[1:])
	is(f.s.OutputAt(ctx, e.Org, e.ID, 0, runs[1].Start))(f, runs[1].Data)
	is(f.s.OutputAt(ctx, e.Org, e.ID, 0, 1<<41))(f, nil)
	is(f.s.OutputEnd(ctx, e.ID, 0))(f, runs[1].End())

	e.EndedAt = now
	e.Outcome = Outcome{Reason: client.EndExited, ExitCode: new(7)}
	f.write(func(tx Tx) error {
		is(tx.PruneOutput(ctx, now, 9))(f, 0)
		return tx.EndExec(ctx, e)
	})
	is(f.s.ExecByKey(ctx, "acme", "key"))(f, KeyedExec{ID: e.ID, Idempotency: e.Idempotency})
	is(rowsOf(f.s.Execs(ctx, e.Org, e.SessionID, "exe_2", 9)))(f, []Exec{e})
	f.write(func(tx Tx) error { is(tx.PruneOutput(ctx, now, 9))(f, 2); return nil })
}

func testSurplus(f fixture) {
	ctx := f.Context()
	now := Now()
	execs := []Exec{
		{ID: "exe_slow", SessionID: "ses_t", EndedAt: now.Add(3 * time.Second)},
		{ID: "exe_x", SessionID: "ses_t", EndedAt: now.Add(2 * time.Second)},
		{ID: "exe_y", SessionID: "ses_t", EndedAt: now.Add(time.Second)},
		{ID: "exe_running", SessionID: "ses_t"},
		{ID: "exe_other", SessionID: "ses_u", EndedAt: now},
	}
	f.write(func(tx Tx) error {
		err := errors.Join(tx.InsertSession(ctx, Session{ID: "ses_t"}), tx.InsertSession(ctx, Session{ID: "ses_u"}))
		for _, e := range execs {
			err = errors.Join(err, tx.InsertExec(ctx, e),
				tx.InsertOutput(ctx, []Output{
					{e.ID, 0, 0, []byte("é\x00")}, {e.ID, 0, 3, []byte("four")}, {e.ID, 1, 0, []byte("err")},
				}))
		}
		return err
	})
	is(f.s.SurplusOutput(ctx, "ses_t", 1<<40))(f, nil)
	is(f.s.SurplusOutput(ctx, "ses_t", 21))(f, nil)
	is(f.s.SurplusOutput(ctx, "ses_t", 20))(f, []OutputSize{{"exe_y", 10}})
	is(f.s.SurplusOutput(ctx, "ses_t", 1))(f, []OutputSize{{"exe_x", 10}, {"exe_y", 10}})
	f.write(func(tx Tx) error { return tx.DeleteOutput(ctx, "exe_y") })
	is(f.s.SurplusOutput(ctx, "ses_t", 1))(f, []OutputSize{{"exe_x", 10}})
}

func TestOutputIsMeasuredWithoutBeingRead(t *testing.T) {
	f := openLite(t)
	ctx := t.Context()
	mebibyte := make([]byte, 1<<20)
	f.write(func(tx Tx) error {
		err := tx.InsertSession(ctx, Session{ID: "ses_1"})
		for n := range 32 {
			e := Exec{ID: fmt.Sprintf("exe_%02d", n), SessionID: "ses_1", EndedAt: Now()}
			err = errors.Join(err, tx.InsertExec(ctx, e), tx.InsertOutput(ctx, []Output{{e.ID, 0, 0, mebibyte}}))
		}
		return err
	})
	bytesRead := func() (n int64) {
		counts, err := os.ReadFile("/proc/self/io")
		f.ok(err)
		_, err = fmt.Sscanf(string(counts), "rchar: %d", &n)
		f.ok(err)
		return n
	}
	before := bytesRead()
	is(f.s.SurplusOutput(ctx, "ses_1", 31<<20))(f, []OutputSize{{"exe_00", 1 << 20}})
	if n := bytesRead() - before; n > 4<<20 {
		t.Errorf("%d bytes were read", n)
	}
}

func testDevices(f fixture) {
	ctx := f.Context()
	d := Device{
		ID:           "dev_1",
		Org:          "acme",
		Scope:        "acme",
		Name:         "laptop",
		State:        client.DeviceEnabled,
		Invitation:   "digest",
		InvitedUntil: Now(),
	}
	f.write(func(tx Tx) error {
		return errors.Join(tx.AddDevice(ctx, d),
			tx.AddDevice(ctx, Device{ID: "dev_2", Org: "acme", Scope: "acme", Name: "laptop"}))
	})
	is(f.s.DeviceByInvitation(ctx, "digest"))(f, d)
	d.RunnerKey = "key"
	d.Epoch = 2
	d.System = &client.DeviceSystem{Hostname: odd[0]}
	d.SeenAt = Now()
	f.write(func(tx Tx) error {
		return errors.Join(tx.UpdateDevice(ctx, d), tx.SeeDevice(ctx, d),
			tx.SeeDevice(ctx, Device{ID: d.ID, RunnerKey: "another"}))
	})
	is(f.s.DeviceByKey(ctx, "key"))(f, d)
	is(f.s.Devices(ctx, "acme"))(f, []Device{d})
}

func testApprovals(f fixture) {
	ctx := f.Context()
	now := Now()
	put := func(id string, state client.ApprovalState, expiresAt time.Time) Approval {
		a := Approval{Approval: client.Approval{ID: id, Scope: "acme/eng", State: state, ExpiresAt: expiresAt}, Binding: "binding"}
		f.write(func(tx Tx) error { return tx.PutApproval(ctx, a) })
		stored, _ := f.s.Approval(ctx, id)
		is(stored.Approval, nil)(f, a.Approval)
		return stored
	}
	put("apr_0", client.ApprovalPending, now.Add(-time.Hour))
	a := put("apr_1", client.ApprovalPending, now.Add(time.Hour))
	granted := put("apr_2", client.ApprovalApproved, now.Add(time.Hour))
	is(f.s.ApprovalsOf(ctx, "binding", now))(f, []Approval{granted, a})
	is(f.s.PendingApprovals(ctx, "acme", now))(f, []Approval{a})
	is(rowsOf(f.s.Approvals(ctx, ApprovalFilter{In: "acme", LiveAt: now, Before: "apr_2"}, 9)))(f, []Approval{a})
	is(rowsOf(f.s.Approvals(ctx, ApprovalFilter{In: "acme", LiveAt: now, Pending: true}, 9)))(f, []Approval{a})

	granted.Uses++
	use := func(tx Tx) error { return tx.PutApproval(ctx, granted) }
	f.write(use)
	f.fails(ErrChanged, use)
	f.write(func(tx Tx) error { is(tx.PruneApprovals(ctx, now, 9))(f, 1); return nil })
	granted, _ = f.s.Approval(ctx, granted.ID)
	is(rowsOf(f.s.Approvals(ctx, ApprovalFilter{}, 9)))(f, []Approval{granted, a})
}

func record(seq int64, at time.Time) client.AuditRecord {
	return client.AuditRecord{
		ID:        fmt.Sprint("r", seq),
		Org:       "acme",
		Writer:    "w",
		Seq:       seq,
		Time:      at,
		Scope:     "acme/eng",
		SessionID: "ses_1",
		Kind:      "decision.command",
		Verdict:   client.VerdictAllow,
		Payload:   []byte(`{"b": 1,  "a": "` + odd[1] + `"}`),
		Hash:      "hash",
	}
}

func testAudit(f fixture) {
	ctx := f.Context()
	start := Now()
	f.write(func(tx Tx) (err error) {
		for i, device := range []string{"laptop", "", ""} {
			r := record(int64(i+1), start.Add(time.Duration(i)*24*time.Hour))
			if i == 2 {
				r.Kind = "turn.ended"
				r.Verdict = ""
				r.SessionID = "ses_2"
			}
			err = errors.Join(err, tx.InsertAuditRecord(ctx, r, device))
		}
		signed := client.AuditCheckpoint{Org: "acme", Writer: "w", Seq: 4}
		return errors.Join(err, tx.PutAuditHead(ctx, AuditHead{"acme", "w", 3, "hash"}),
			tx.InsertAuditCheckpoint(ctx, signed), tx.InsertAuditCheckpoint(ctx, signed),
			tx.PutAuditCursor(ctx, "job", 1), tx.PutAuditCursor(ctx, "job", 2))
	})
	is(f.s.AuditAfter(ctx, 0, 1))(f, []AuditRecord{{1, record(1, start)}})
	is(f.s.AuditChains(ctx, "acme"))(f, []AuditHead{{"acme", "w", 4, ""}})
	is(f.s.AuditCursor(ctx, "job"))(f, 2)
	records := listed(func(r AuditRecord) string { return r.ID })
	for want, match := range map[string]client.AuditQuery{
		"r3 r2 r1": {Notable: true},
		"r2 r1":    {Device: "laptop"},
		"r3":       {Kind: "turn"},
		"r1":       {ID: "r1"},
		"":         {SessionID: odd[0]},
		"r2":       {Since: start.Add(time.Hour), Until: start.Add(25 * time.Hour)},
	} {
		match.Limit = 9
		is(records(rowsOf(f.s.AuditRecords(ctx, "acme", match, 0))))(f, want)
	}
	is(f.s.AuditCounts(ctx, "acme", client.AuditQuery{Since: start}, 48*time.Hour))(f,
		[]AuditCount{{0, client.VerdictAllow, 2}})
	is(records(f.s.AuditEvents(ctx, "acme", "", 0, 3)))(f, "r3")
	f.write(func(tx Tx) error { return tx.EraseAuditPayloads(ctx, 0, 3, "turn.ended") })
	is(listed(func(r AuditRecord) string { return fmt.Sprint(r.Erased()) })(rowsOf(f.s.AuditChain(ctx,
		AuditHead{Org: "acme", Writer: "w", Seq: 3}, 1, 9))))(f, "true false")
}
