//go:build linux

package broker_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/remit-exec/remit/broker"
	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine"
	"github.com/remit-exec/remit/internal/testengine/drive"
	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/internal/testengine/inprocess"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(testengine.Tests{M: m}) }

// samples returns those of each format that the migrations in a folder make.
func samples(t *testing.T, pattern, folder string) []string {
	t.Helper()
	found, _ := filepath.Glob("testdata/" + pattern)
	if migrations, _ := filepath.Glob("../internal/state/store/migrations/" + folder +
		"/*.sql"); len(found) != len(migrations) || len(found) == 0 {
		t.Fatalf("%d migrations, and samples of %d formats", len(migrations), len(found))
	}
	return found
}

func sampleConfig(t *testing.T) broker.Config {
	return broker.Config{
		DataDir:         t.TempDir(),
		Runtime:         broker.RuntimeConfig{Name: broker.RuntimeNone},
		OutputRetention: 100 * 365 * 24 * time.Hour,
	}
}

// Each folder in testdata is the data of a broker of one SQLite format, which had applied examples/acme.yaml,
// run `echo kept` and ended that session. Every later release must open it, and move it to PostgreSQL.
func TestEveryDatabaseFormatOpens(t *testing.T) {
	for i, format := range samples(t, "format-*", "sqlite") {
		cfg := sampleConfig(t)
		check(t, os.CopyFS(cfg.DataDir, os.DirFS(format)))
		t.Run(format, func(t *testing.T) { checkSample(t, cfg, i+1) })
		t.Run(format+" imported", func(t *testing.T) {
			cfg.Database = testengine.Postgres(t).NewDatabase(t)
			_, err := broker.ImportDatabase(t.Context(), cfg)
			check(t, err)
			checkSample(t, cfg, i+1)
		})
	}
}

// These are dumps of format-5 and those after it, each after its import, less the fingerprint of its keys.
func TestEveryPostgreSQLFormatOpens(t *testing.T) {
	for i, dump := range samples(t, "postgres-*.sql", "postgres") {
		cfg := sampleConfig(t)
		cfg.Database = testengine.Postgres(t).NewDatabase(t)
		if out, err := exec.CommandContext(t.Context(), "psql", "-v", "ON_ERROR_STOP=1", "-f", dump,
			cfg.Database).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		checkSample(t, cfg, 5+i)
	}
}

func TestTheSampleDisksOpen(t *testing.T) {
	beforeItsSessionExpires := time.Date(2027, time.January, 1, 0, 0, 0, 0, time.UTC)
	inprocess.BubbleAt(t, beforeItsSessionExpires, func(t *testing.T) {
		data := t.TempDir()
		check(t, os.CopyFS(data, os.DirFS("testdata/format-6")))
		s := inprocess.Serve(t, func(cfg *broker.Config) { cfg.DataDir = data })
		paused := drive.OpenWith(t, s.Client, client.SessionRequest{Scope: "lasting", Conversation: "kept"})
		expect.Equal(t, "the paused session's file", paused.Sh("cat file"), "in the session")
		copied := drive.OpenWith(t, s.Client, client.SessionRequest{Scope: "lasting", From: "ready"})
		expect.Equal(t, "the template's", copied.Sh("cat file"), "in the template")
	})
}

// checkSample checks what a sample of one of SQLite's formats holds.
func checkSample(t *testing.T, cfg broker.Config, level int) {
	b, err := broker.Open(t.Context(), cfg)
	check(t, err)
	defer b.Close()
	c := b.Client()

	scope, err := c.DescribeScope(t.Context(), "acme/prod/deploys")
	check(t, err)
	page, err := c.Audit(t.Context(), client.AuditQuery{Scope: "acme", Kind: "exec.started"})
	check(t, err)
	var started struct{ Details struct{ ExecID string } }
	check(t, json.Unmarshal(page.Records[0].Payload, &started))
	exec, err := c.ExecStatus(t.Context(), started.Details.ExecID, 0)
	check(t, err)
	session, err := c.Session(t.Context(), exec.SessionID, 0)
	check(t, err)
	report, err := c.VerifyAudit(t.Context(), "")
	check(t, err)
	if scope.Profile.Limits.Memory != client.GiB || exec.Stdout != "kept\n" || session.RunMode != client.ModePaired ||
		!report.OK {
		t.Errorf("%+v\n%+v\n%+v\n%+v", scope, exec, session, report)
	}
	if level >= 2 { // later ones had also enrolled and disabled a device
		device, err := c.DescribeDevice(t.Context(), "acme", "laptop")
		if err != nil || device.State != client.DeviceDisabled || device.Key == "" || device.System.Home != "/home/owner" {
			t.Errorf("%+v, %v", device, err)
		}
	}
	if level >= 3 { // and granted a command
		grants, err := c.Approvals(t.Context(), client.ApprovalQuery{Scope: "acme"})
		if err != nil || len(grants.Approvals) != 1 || grants.Approvals[0].State != client.ApprovalApproved ||
			grants.Approvals[0].Subject.Action != "cat .env" {
			t.Errorf("%+v, %v", grants, err)
		}
	}
	// And labelled a session.
	if list, err := c.Sessions(t.Context(), client.SessionQuery{All: true}); level >= 5 &&
		(err != nil || list.Sessions[0].Labels["kept"] != "yes") {
		t.Errorf("%+v, %v", list, err)
	}
	checkLastingWork(t, c, cfg, level)
	if level >= 4 { // and refused a call by a team's rule
		page, err := c.Audit(t.Context(), client.AuditQuery{Kind: "decision.access", Verdict: client.VerdictDeny})
		check(t, err)
		e, err := c.Explain(t.Context(), page.Records[0].ID)
		if err != nil || !slices.ContainsFunc(e.Rules, func(r client.FiredRule) bool {
			return r.File == "team.rego" && r.Line == 3
		}) {
			t.Errorf("%+v, %v", e, err)
		}
	}
}

// checkLastingWork checks what the later samples have in the org lasting.
func checkLastingWork(t *testing.T, c *client.Client, cfg broker.Config, level int) {
	if level >= 6 { // and saved a template
		page, err := c.Templates(t.Context(), "lasting", "")
		if err != nil || len(page.Templates) != 1 || page.Templates[0].Name != "ready" {
			t.Errorf("%+v, %v", page, err)
		}
	}
	if level >= 7 { // and prepared an environment, and made a link
		setup, err := c.Setup(t.Context(), "lasting", "prepared")
		if err != nil || setup.State != client.SetupReady {
			t.Errorf("%+v, %v", setup, err)
		}
	}
	if level >= 8 { // and checked a command, whose record is packed
		page, err := c.Audit(t.Context(), client.AuditQuery{Scope: "lasting", Search: "echo packed"})
		if err != nil || len(page.Records) != 1 {
			t.Errorf("%+v, %v", page, err)
		}
	}
	if level >= 7 && cfg.Database != "" { // which comes last, as only revoking shows the link of a session that has ended
		page, err := c.Audit(t.Context(), client.AuditQuery{Kind: "link.created"})
		check(t, err)
		var created struct{ Details struct{ LinkID string } }
		check(t, json.Unmarshal(page.Records[0].Payload, &created))
		if link, err := c.RevokeLink(t.Context(), created.Details.LinkID); err != nil || link.Port != 3000 {
			t.Errorf("%+v, %v", link, err)
		}
	}
}
