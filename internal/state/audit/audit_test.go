package audit_test

import (
	"bytes"
	"crypto/ed25519"
	"database/sql"
	"encoding/json"
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// filled returns a log with n records for each of two orgs, and the path of its database.
func filled(t *testing.T, n int) (*audit.Log, string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "a?b%c.db")
	db, err := store.Open(t.Context(), path, store.Scratch)
	check(t, err)
	t.Cleanup(func() { check(t, db.Close()) })
	_, key, _ := ed25519.GenerateKey(nil)
	log := audit.New(db, db, key, path+".signed", slog.New(slog.DiscardHandler))
	b := log.Begin()
	for i := range 2 * n {
		audit.Add(b, audit.Entry{
			Kind:    "decision.access",
			Scope:   []scope.Scope{"acme/eng", "other"}[i%2],
			Verdict: client.VerdictDeny,
			Summary: "<é\u2028\xff>",
		}, i)
	}
	check(t, b.Commit(t.Context(), nil))
	return log, path
}

func TestVerifyFindsChangesToTheDatabase(t *testing.T) {
	const acme = ` WHERE org = 'acme'`
	for statements, want := range map[string]string{
		`UPDATE audit SET verdict = 'allow'` + acme + ` AND seq = 3`: "record 3 (dec_",
		`UPDATE audit SET payload = '{}'` + acme + ` AND seq = 3`:    "was changed",
		`UPDATE audit SET payload = 'null'` + acme + ` AND seq = 3`:  "was not erased by retention",
		`UPDATE audit SET time = time + 1` + acme + ` AND seq = 3`:   "was changed",
		`DELETE FROM audit` + acme + ` AND seq = 3`:                  "record 4 follows record 2",
		`DELETE FROM audit` + acme + ` AND seq = 1`:                  "record 2 follows record 0",
		`DELETE FROM audit` + acme + ` AND seq = 5`:                  "record 5 was signed, and is missing",
		`DELETE FROM audit` + acme + `; DELETE FROM audit_heads`:     "record 5 was signed, and is missing",
		`DELETE FROM audit_checkpoints; DELETE FROM audit` + acme +
			` AND seq = 5`: "not the one that this broker signed",
		`UPDATE audit_checkpoints SET seq = 4; DELETE FROM audit` + acme + ` AND seq=5`: "false signature",
		`DELETE FROM audit; DELETE FROM audit_heads; DELETE FROM audit_checkpoints`:     "no record has the expected hash",
	} {
		log, path := filled(t, 5)
		before, err := log.Verify(t.Context(), "", nil)
		if err != nil || !before.OK || len(before.Chains) != 2 || before.Chains[0].Signed != 5 {
			t.Fatalf("an untouched log gave %+v, %v", before, err)
		}
		change(t, path, statements)
		after, err := log.Verify(t.Context(), "", []string{before.Chains[0].Head, before.Chains[1].Head})
		if err != nil || after.OK || !strings.Contains(strings.Join(after.Faults, "\n"), want) {
			t.Errorf("%s\ngot %+v, %v; want %q", statements, after, err, want)
		}
	}
}

func TestARewrittenChainIsNotSignedAgain(t *testing.T) {
	log, path := filled(t, 5)
	check(t, log.Checkpoint(t.Context()))
	// A chain that is sound in itself takes the place of the signed one.
	change(t, path, `DELETE FROM audit; DELETE FROM audit_heads; DELETE FROM audit_checkpoints`)
	b := log.Begin()
	for range 9 {
		b.Note(audit.Entry{Kind: "forged", Scope: "acme"})
	}
	check(t, b.Commit(t.Context(), nil))
	report, err := log.Verify(t.Context(), "acme", nil)
	if err != nil || report.OK || report.Chains[0].Signed != 0 {
		t.Errorf("got %+v, %v", report, err)
	}
}

func change(t *testing.T, path, statements string) {
	t.Helper()
	db, err := sql.Open("sqlite", "file:"+strings.NewReplacer("?", "%3f", "%", "%25").Replace(path))
	check(t, err)
	_, err = db.ExecContext(t.Context(), statements)
	check(t, errors.Join(err, db.Close()))
}

func TestAnExportVerifiesOnItsOwn(t *testing.T) {
	log, _ := filled(t, 1001) // more than two pages
	var export bytes.Buffer
	check(t, log.Export(t.Context(), "acme", time.Time{}, func(line client.AuditLine) error {
		return json.NewEncoder(&export).Encode(line)
	}))
	lines := strings.Split(strings.TrimSpace(export.String()), "\n")
	for name, c := range map[string]struct {
		text string
		ok   bool
	}{
		"as written":       {export.String(), true},
		"saved on Windows": {"\ufeff" + strings.Join(lines, "\r\n") + "\r\n\r\n", true},
		"edited":           {strings.Replace(export.String(), `"deny"`, `"allow"`, 1), false},
		"a shadowed key":   {strings.Replace(export.String(), `"verdict":`, `"verdict":"allow","Verdict":`, 1), false},
		"cut short":        {strings.Join(lines[:900], "\n"), false},
		"a line missing":   {strings.Join(slices.Delete(slices.Clone(lines), 500, 501), "\n"), false},
		"empty":            {"", false},
	} {
		report, err := audit.VerifyExport(strings.NewReader(c.text), nil)
		if err != nil || report.OK != c.ok || (c.ok && report.Chains[0].Records != 1001) {
			t.Errorf("%s: %+v, %v", name, report, err)
		}
	}
}

func TestAFailedChangeKeepsItsDecisionAndNotItsEvent(t *testing.T) {
	log, _ := filled(t, 0)
	b := log.Begin()
	b.Note(audit.Entry{Kind: "decision.access", Verdict: client.VerdictAllow})
	b.Note(audit.Entry{Kind: "exec.started"})
	if b.Commit(t.Context(), func(store.Tx) error { return errors.ErrUnsupported }) == nil {
		t.Fatal("the commit succeeded")
	}
	b.Close(t.Context())
	page, err := log.List(t.Context(), "", client.AuditQuery{Limit: 9})
	if err != nil || len(page.Records) != 1 || page.Records[0].Kind != "decision.access" {
		t.Errorf("got %+v, %v", page, err)
	}
}
