//go:build linux || darwin

package session_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/remit-exec/remit/broker"
	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine/drive"
	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/internal/testengine/inprocess"
)

func openFrom(t *testing.T, c *client.Client, scope, from string) error {
	return expect.Failure(c.OpenSession(t.Context(), client.SessionRequest{Scope: scope, From: from}))
}

func saveTemplate(t *testing.T, c *client.Client, req client.TemplateRequest) {
	t.Helper()
	expect.Got(c.SaveTemplate(t.Context(), req))(t)
}

func TestASessionThatEndsUnaskedKeepsItsFilesForAWhile(t *testing.T) {
	inprocess.EachKeeping(t, func(t *testing.T, s *inprocess.Broker) {
		s.Profile("timeouts: {idle: 1m, keepFiles: 3m}")
		_, earlier := drive.InTurn(t, s.Client, "default")
		earlier.Sh("echo kept >file")
		ended := earlier.Await(client.SessionEnded)
		expect.Equal(t, "how long they are kept", ended.FilesKeptUntil.Sub(*ended.EndedAt), 3*time.Minute)

		turn, blank := drive.InTurn(t, s.Client, "default")
		expect.Equal(t, "the next turn names", turn.EarlierSessionID, earlier.ID)
		expect.Equal(t, "its files", blank.Sh("ls"), "")
		recovery := client.TurnRequest{Scope: "default", Conversation: "c", From: earlier.ID}
		expect.Refused(t, expect.Failure(s.BeginTurn(t.Context(), recovery)), client.CodeSessionDiffers)
		expect.Equal(t, "after a restart", expect.Got(s.RestartSession(t.Context(), blank.ID))(t).FilesKeptUntil, nil)
		expect.Refused(t, openFrom(t, s.Client, "default", blank.ID), client.CodeDiskNotKept)

		expect.Got(s.BeginTurn(t.Context(), recovery))(t)
		recovered := drive.OpenWith(t, s.Client, client.SessionRequest{Scope: "default", Conversation: "c"})
		expect.Equal(t, "the recovered file", recovered.Sh("cat file"), "kept")
		recovered.Await(client.SessionEnded)
		recovered.End() // which deletes what was kept
		expect.Refused(t, openFrom(t, s.Client, "default", recovered.ID), client.CodeDiskNotKept)

		expect.Eventually(t, "all is deleted", func() bool { return len(s.DiskContents()) == 0 })
		expect.Refused(t, openFrom(t, s.Client, "default", earlier.ID), client.CodeDiskNotKept)
		expect.Equal(t, "the record of that", len(s.Records(client.AuditQuery{Kind: "disk.expired", SessionID: earlier.ID})), 1)
	})
}

func TestAForkIsACopyWhateverItsSourceIsDoing(t *testing.T) {
	inprocess.EachKeeping(t, func(t *testing.T, s *inprocess.Broker) {
		s.Profile("runMode: paired, timeouts: {idle: 1m}")
		source := drive.Open(t, s.Client, "default")
		source.ShOn(client.SideAgent, "echo agent >file")
		for _, state := range []struct {
			name  string
			enter func()
		}{
			{"running", func() {}},
			{"suspended", func() { source.Pause() }},
			{"stopped", func() { source.Pause(); source.Await(client.SessionPaused) }},
			{"ended", func() { source.Await(client.SessionEnded) }},
		} {
			expect.Equal(t, "what the source has of the forks'", source.Sh("echo "+state.name+" >file; ls"), "file")
			state.enter()
			before := source.Now().State
			fork := source.Fork()
			expect.Equal(t, "a fork of one that is "+state.name, fork.Sh("touch own; cat file")+" "+fork.ShOn(client.SideAgent, "cat file"),
				state.name+" agent")
			expect.Equal(t, "its source", fork.View.From+string(source.Now().State), source.ID+string(before))
			fork.End()
		}
		source.End()
		expect.Equal(t, "what is left", len(s.DiskContents()), 0)
	})
}

func TestATemplateOutlivesItsSource(t *testing.T) {
	inprocess.EachKeeping(t, func(t *testing.T, s *inprocess.Broker) {
		source := drive.Open(t, s.Client, "default")
		source.Sh("echo first >file")
		ready := client.TemplateRequest{Name: "ready", SessionID: source.ID}
		saveTemplate(t, s.Client, ready)
		source.Sh("echo second >file")
		expect.Refused(t, expect.Failure(s.SaveTemplate(t.Context(), ready)), client.CodeTemplateExists)
		first := drive.OpenWith(t, s.Client, client.SessionRequest{Scope: "default/eng", From: "ready"})
		expect.Equal(t, "a session from it", first.Sh("cat file; echo mine >file"), "first")

		ready.Replace = true
		saveTemplate(t, s.Client, ready)
		source.End()
		s.Crash()
		s.Start()
		s.Profile("template: ready")
		_, second := drive.InTurn(t, s.Client, "default")
		expect.Equal(t, "a session of a profile with it", second.Sh("cat file")+" "+second.View.From, "second ready")

		expect.Equal(t, "the list", len(expect.Got(s.Templates(t.Context(), "default/eng", ""))(t).Templates), 1)
		expect.Got(s.DeleteTemplate(t.Context(), "", "ready"))(t)
		expect.Equal(t, "their files after its deletion", first.Sh("cat file")+" "+second.Sh("cat file"), "mine second")
		expect.Refused(t, openFrom(t, s.Client, "default", ""), client.CodeNotFound, `template "ready"`)
		expect.Refused(t, expect.Failure(s.DeleteTemplate(t.Context(), "", "ready")), client.CodeNotFound)
		expect.Equal(t, "the records", len(s.Records(client.AuditQuery{Kind: "template"})), 3)
		first.End()
		second.End()
		expect.Equal(t, "what is left", len(s.DiskContents()), 0)
	})
}

func TestPolicyDecidesWhereFilesMayGo(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.ServeAcme(t, "{kind: Org, name: other}")
		source := drive.Open(t, s.Platform, "acme/eng")
		source.Sh("echo secret >file")
		saveTemplate(t, s.Platform, client.TemplateRequest{Name: "eng", SessionID: source.ID})
		for scope, from := range map[string]string{"acme": source.ID, "acme/eng/deploys": source.ID, "acme/ops": "eng", "acme/engine": "eng"} {
			expect.Refused(t, openFrom(t, s.Platform, scope, from), "from_other_scope", from)
		}
		expect.OK(t, openFrom(t, s.Platform, "acme/eng/deploys", "eng"))
		expect.Refused(t, openFrom(t, s.Member, "acme/@member-3", source.ID), client.CodeForbidden)

		wider := client.TemplateRequest{Name: "all", SessionID: source.ID, Scope: "acme"}
		expect.Refused(t, expect.Failure(s.Platform.SaveTemplate(t.Context(), wider)), "owner_only")
		saveTemplate(t, s.Owner, wider)
		expect.OK(t, openFrom(t, s.Member, "acme/@member-3", "all"))
		expect.Refused(t, expect.Failure(s.Member.DeleteTemplate(t.Context(), "acme", "all")), client.CodeForbidden)

		s.Policy("placement", `waive contains "from_other_scope" if input.from.profile.egress.level == "none"`)
		expect.OK(t, openFrom(t, s.Platform, "acme/ops", source.ID))
		stranger := s.Caller("other", "")
		for _, c := range []*client.Client{stranger, s.Client} { // whatever policy says
			expect.Refused(t, openFrom(t, c, "other", source.ID), client.CodeNotFound)
			expect.Refused(t, openFrom(t, c, "other", "all"), client.CodeNotFound)
			wider.Scope = "other"
			expect.Refused(t, expect.Failure(c.SaveTemplate(t.Context(), wider)), client.CodeNotFound)
		}
		expect.Equal(t, "what another org lists", len(expect.Got(stranger.Templates(t.Context(), "", ""))(t).Templates), 0)
		expect.Contains(t, s.Export(), ", from session "+source.ID, ", from template all")
	})
}

func TestADamagedDiskNeverGivesAnEmptyWorkDirectory(t *testing.T) {
	damages := map[string]func(path string) error{
		"missing": os.RemoveAll,
		"emptied": func(path string) error {
			if os.Truncate(path, 0) == nil {
				return nil
			}
			return os.RemoveAll(filepath.Join(path, "workspace"))
		},
	}
	inprocess.EachKeeping(t, func(t *testing.T, s *inprocess.Broker) {
		s.Profile("persistent: true, timeouts: {idle: 10s}")
		_, ses := drive.InTurn(t, s.Client, "default")
		for name, damage := range damages {
			ses.Sh("echo " + name + " >file")
			ses.Await(client.SessionPaused)
			time.Sleep(time.Second)
			content := s.DiskContents()[0]
			expect.OK(t, exec.CommandContext(t.Context(), "cp", "-a", content, s.Path("aside")).Run())
			expect.OK(t, damage(content))

			expect.Refused(t, expect.Failure(s.ResumeSession(t.Context(), ses.ID)), client.CodeDiskDamaged)
			expect.Equal(t, "a command", ses.Exec(client.ExecRequest{Command: "ls"}).EndReason, client.CodeDiskDamaged)
			expect.Refused(t, openFrom(t, s.Client, "default", ses.ID), client.CodeDiskDamaged)
			expect.Equal(t, "the session", ses.Now().State, client.SessionPaused)

			expect.OK(t, errors.Join(os.RemoveAll(content), os.Rename(s.Path("aside"), content)))
			expect.Equal(t, "the file, once the disk is back", ses.Sh("cat file"), name)
		}
	})
}

func TestASandboxIsKeptWhileItsFilesCannotBeSaved(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.ServeKeeping(t, inprocess.Streamed)
		s.Profile("persistent: true, timeouts: {idle: 1m}")
		obstacle := drive.Write(t, s.Path("data/archives"), "a file in the folder's place")
		turn, ses := drive.InTurn(t, s.Client, "default")
		ses.Sh("echo kept >file")
		expect.Refused(t, expect.Failure(s.EndTurn(t.Context(), turn.ID)), client.CodeDiskUnavailable)
		expect.Refused(t, openFrom(t, s.Client, "default", ses.ID), client.CodeDiskUnavailable)
		time.Sleep(3 * time.Minute)
		expect.Contains(t, fmt.Sprint(ses.Now()), "paused", "files_not_saved")
		expect.Equal(t, "the file, meanwhile", ses.Sh("cat file"), "kept")

		time.Sleep(90 * time.Second)
		expect.OK(t, os.Remove(obstacle))
		expect.Eventually(t, "it has no sandbox", func() bool { return len(s.Engine.Sandboxes()) == 0 })
		expect.Equal(t, "the file", ses.Sh("cat file; echo lost >file"), "kept")

		s.OnlySandbox().Stop()
		ses.Await(client.SessionPaused)
		turn, _ = drive.InTurn(t, s.Client, "default")
		first := ses.Exec(client.ExecRequest{Command: "cat file"})
		expect.Equal(t, "the file after its sandbox was lost", first.Stdout, "kept\n")
		expect.Equal(t, "the turn and the command say so", turn.RolledBack && first.RolledBack, true)
		expect.Contains(t, fmt.Sprint(ses.Now().Warnings), "files_rolled_back")
	})
}

func TestASessionThatCannotBeSavedCanBeMendedAndHasNoOutdatedReach(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.ServeKeeping(t, inprocess.Streamed)
		s.Profile("persistent: true, timeouts: {idle: 1m}, egress: {level: allowlist, hosts: [old.example]}")
		obstacle := drive.Write(t, s.Path("data/archives"), "a file in the folder's place")
		ses := drive.Open(t, s.Client, "default")
		ses.Sh("echo kept >file; echo large >other")
		for range 2 { // a retry is not told that all is well
			expect.Refused(t, expect.Failure(s.PauseSession(t.Context(), ses.ID)), client.CodeDiskUnavailable)
		}
		time.Sleep(90 * time.Second)
		s.Profile("persistent: true, timeouts: {idle: 1m}")
		ses.Sh("rm other")
		expect.Contains(t, ses.Sh("curl http://old.example"), "no network until its files have been saved")

		expect.OK(t, os.Remove(obstacle))
		ses.Pause()
		expect.Equal(t, "its files", ses.Sh("ls"), "file")
		expect.Equal(t, "its egress", ses.Now().Egress.Level, client.EgressNone)
	})
}

func TestASessionWhoseFilesWereNeverSavedDoesNotWakeEmpty(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.ServeKeeping(t, inprocess.Streamed)
		s.Profile("persistent: true")
		_, ses := drive.InTurn(t, s.Client, "default")
		ses.Start("echo up; sleep 900") // so that there is no quiet moment
		ses.Sh("echo work >file")
		s.OnlySandbox().Stop()
		ses.Await(client.SessionPaused)
		expect.Refused(t, ses.Try("ls"), client.CodeDiskNotKept)
		turn, _ := drive.InTurn(t, s.Client, "default")
		expect.Equal(t, "the next turn has a new session", turn.NewSession, true)
	})
}

func TestATemplateHasNothingThatWasDeleted(t *testing.T) {
	inprocess.EachKeeping(t, func(t *testing.T, s *inprocess.Broker) {
		s.Declare(drive.Acme)
		source := drive.Open(t, s.Client, "acme/eng")
		source.Sh("echo private-text >notes; echo shared >file")
		time.Sleep(time.Second)
		source.Sh("rm notes")
		saveTemplate(t, s.Client, client.TemplateRequest{Name: "ready", SessionID: source.ID, Scope: "acme"})
		source.End()
		copied := drive.OpenWith(t, s.Client, client.SessionRequest{Scope: "acme/ops", From: "ready"})
		expect.Equal(t, "its file", copied.Sh("cat file"), "shared")
		for _, sandbox := range s.Engine.Sandboxes() {
			expect.OK(t, filepath.WalkDir(string(sandbox.Root), func(path string, _ fs.DirEntry, _ error) error {
				if content, _ := os.ReadFile(path); strings.Contains(string(content), "private-text") {
					t.Errorf("%s has the deleted file", path)
				}
				return nil
			}))
		}
	})
}

func TestOnlyWhatIsKeptInTheEndCountsTowardsTheQuota(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		s.Declare("{kind: Org, name: default, quotas: {storage: 5Mi, sessions: 1}}")
		s.Profile("runMode: paired, timeouts: {idle: 1m}")
		openFilled := func() drive.Session {
			ses := drive.Open(t, s.Client, "default")
			expect.Got(ses.Files().Write(t.Context(), "/home/agent/big", 0o644, drive.Noise(2<<20)))(t)
			ses.ShOn(client.SideAgent, "echo small >file")
			return ses
		}
		ended := openFilled()
		ended.Await(client.SessionEnded)
		time.Sleep(time.Second)
		live := openFilled()
		evicted := func() int { return len(s.Records(client.AuditQuery{Kind: "disk.evicted"})) }
		expect.Refused(t, openFrom(t, s.Client, "default", live.ID), client.CodeQuotaExceeded)
		expect.Equal(t, "disks evicted for a session that was refused", evicted(), 0)

		saveTemplate(t, s.Client, client.TemplateRequest{Name: "ready", SessionID: live.ID})
		expect.Equal(t, "disks evicted for a template", evicted(), 2)
		expect.Equal(t, "what their session promises", ended.Now().FilesKeptUntil, nil)
		saveTemplate(t, s.Client, client.TemplateRequest{Name: "ready", SessionID: live.ID, Replace: true})
	})
}

func TestKeptDisksGoFirstWhenAnOrgIsAtItsQuota(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		s.Declare("{kind: Org, name: default, quotas: {storage: 7Mi}}")
		s.Profile("timeouts: {idle: 10s}")
		filled := func(persistent bool, until client.SessionState) drive.Session {
			ses := drive.OpenWith(t, s.Client, client.SessionRequest{Scope: "default", Persistent: &persistent})
			expect.Got(ses.Files().Write(t.Context(), "/home/agent/big", 0o644, drive.Noise(2<<20)))(t)
			ses.Await(until)
			return ses
		}
		older, newer := filled(false, client.SessionEnded), filled(false, client.SessionEnded)
		lasting := filled(true, client.SessionPaused)
		isKept := func() string { return fmt.Sprint(older.Now().FilesKeptUntil != nil, newer.Now().FilesKeptUntil != nil) }
		expect.Equal(t, "within the quota", isKept(), "true true")
		saveTemplate(t, s.Client, client.TemplateRequest{Name: "a", SessionID: lasting.ID})
		expect.Equal(t, "after one template", isKept(), "false true")
		saveTemplate(t, s.Client, client.TemplateRequest{Name: "b", SessionID: lasting.ID})
		expect.Equal(t, "after two", isKept(), "false false")
		expect.Equal(t, "the records", len(s.Records(client.AuditQuery{Kind: "disk.evicted"})), 2)

		expect.Refused(t, openFrom(t, s.Client, "default", "a"), client.CodeQuotaExceeded, "7Mi")
		expect.Got(lasting.Files().Write(t.Context(), "/home/agent/more", 0o644, drive.Noise(2<<20)))(t)
		expect.Refused(t, openFrom(t, s.Client, "default", ""), client.CodeQuotaExceeded)
		expect.Equal(t, "what stays", len(s.DiskContents()), 3)
		expect.Contains(t, s.Send("GET /metrics", "Authorization", "Bearer "+s.Secret).Body, `remit_disks{kind="template",org="default"} 2`)
	})
}

func TestDisksGoWithTheirMemberOrOrg(t *testing.T) {
	inprocess.EachKeeping(t, func(t *testing.T, s *inprocess.Broker) {
		s.Declare(drive.Acme, "{kind: Profile, name: default, scope: acme, timeouts: {idle: 10s}}")
		fill := func(scope string) drive.Session {
			ended := drive.Open(t, s.Client, scope)
			paused := drive.OpenWith(t, s.Client, client.SessionRequest{Scope: scope, Conversation: "c", Persistent: new(true)})
			saveTemplate(t, s.Client, client.TemplateRequest{Name: "ready", SessionID: ended.ID})
			ended.Await(client.SessionEnded)
			paused.Await(client.SessionPaused)
			time.Sleep(time.Second)
			return paused
		}
		own, shared := fill("acme/@member-3"), fill("acme/eng")
		expect.Equal(t, "the disks", len(s.DiskContents()), 6)
		expect.Got(s.Delete(t.Context(), client.Ref{Kind: client.KindMember, Name: "member-3", Scope: "acme"}, false))(t)
		expect.Equal(t, "without the member", fmt.Sprint(len(s.DiskContents()), own.Now().EndReason), "3scope_removed")
		expect.Got(s.Delete(t.Context(), client.Ref{Kind: client.KindOrg, Name: "acme"}, false))(t)
		expect.Equal(t, "without the org", fmt.Sprint(len(s.DiskContents()), shared.Now().EndReason), "0scope_removed")
	})
}

func TestTheReaperRemovesWhatNoDiskHas(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t, func(cfg *broker.Config) { cfg.Runtime.Warm = 1 })
		ses := drive.Open(t, s.Client, "default")
		ses.Sh("echo kept >file")
		drive.Write(t, filepath.Join(s.Engine.VolumePath("vol_stray"), "file"), "")
		drive.Write(t, s.Path("data/archives/arc_stray"), "")
		time.Sleep(time.Minute)
		expect.Equal(t, "the session's volume and the warm one", len(s.DiskContents()), 2)
		expect.Equal(t, "the file", ses.Sh("cat file"), "kept")
	})
}
