//go:build linux || darwin

package console_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/remit-exec/remit/broker"
	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine/drive"
	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/internal/testengine/inprocess"
)

var deploy = client.ExecRequest{Command: "./deploy"}

// withDeploy returns a session in which that script needs a person's approval.
func withDeploy(t *testing.T, a inprocess.Acme) drive.Session {
	t.Helper()
	a.Policy("command", drive.AskAboutDeploys)
	_, ses := drive.InTurn(t, a.Platform, "acme/eng")
	ses.Put("deploy", "#!/bin/sh\necho ran >>runs\n")
	return ses
}

func TestTheAuditsChartCountsWhatItsListHas(t *testing.T) {
	inprocess.BubbleAt(t, time.Date(2040, time.May, 1, 23, 58, 0, 0, time.UTC), func(t *testing.T) {
		a := inprocess.ServeAcme(t)
		ses := drive.Open(t, a.Platform, "acme/eng")
		expect.Refused(t, ses.Try("cat .env"), "secret_file")
		ses.Sh("curl http://updates.example || true")
		ses.End()
		time.Sleep(3 * time.Minute)
		b := signedIn(t, a.Broker, a.Token("acme", "member-1"))
		b.press("Audit").fill("verdict", "deny").fill("since", "2040-05-01").fill("until", "2040-05-01").press("Search").shows("2 refused")
		b.fill("since", "2040-05-02").fill("until", "").press("Search").shows("0 refused", "No record matches")
		b.fill("since", "").fill("search", "updates.example").press("Search").shows("1 refused").lacks("cat .env")
		b.fill("search", ".env").press("Search").shows("1 refused", "cat .env")
	})
}

func TestWithNoSinceTheChartGoesBackAsFarAsTheList(t *testing.T) {
	// One bubble's clock cannot run for days, so the second starts later on the first one's data.
	data := t.TempDir()
	serve := func(t *testing.T) *inprocess.Broker {
		return inprocess.Serve(t, func(cfg *broker.Config) { cfg.DataDir = data })
	}
	for day, visit := range []func(*testing.T){
		func(t *testing.T) {
			expect.Refused(t, drive.Open(t, serve(t).Client, "default").Try("cat .env"), "secret_file")
		},
		func(t *testing.T) {
			s := serve(t)
			signedIn(t, s, s.Secret).shows("0 refused").lacks("cat .env").open("audit?verdict=deny").shows("1 refused", "cat .env")
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(time.Until(time.Date(2040, time.May, 1+3*day, 0, 0, 0, 0, time.UTC)))
			t.Cleanup(func() { time.Sleep(time.Hour) })
			visit(t)
		})
	}
}

func TestASessionListsFileCallsAndRefusals(t *testing.T) {
	asOwner(t, func(t *testing.T, a inprocess.Acme, b *tab) {
		turn, ses := drive.InTurn(t, a.Platform, "acme/eng")
		ses.Put("notes.md", "one")
		expect.Got(a.EndTurn(t.Context(), turn.ID))(t)
		time.Sleep(time.Second)
		drive.InTurn(t, a.Platform, "acme/eng")
		expect.Refused(t, ses.Try("cat .env"), "secret_file")
		b.open("sessions/"+ses.ID).showsInOrder("Turn", "cat .env", "refused", "Turn", "notes.md")
	})
}

func TestOutputPastTheLimitIsNotCalledNothing(t *testing.T) {
	asOwner(t, func(t *testing.T, a inprocess.Acme, b *tab) {
		ses := drive.Open(t, a.Platform, "acme/eng")
		e := ses.Exec(client.ExecRequest{Command: "seq 100000", Detach: true})
		ses.Wait(e.ID)
		b.open("execs/"+e.ID).lacks("Nothing.").shows("It wrote 57", "not kept", "1 2 3")
	}, "{kind: Profile, name: default, scope: acme, limits: {output: 64Ki}}")
}

func TestOutputIsShownAsATerminalWould(t *testing.T) {
	asOwner(t, func(t *testing.T, a inprocess.Acme, b *tab) {
		ses := drive.Open(t, a.Platform, "acme/eng")
		ses.Put("build", "#!/bin/sh\nprintf ' 10%%\\r 99%%\\r\\033[K\\033[32m<b>done\\033[0m\\n'")
		b.open("execs/" + ses.Exec(client.ExecRequest{Command: "./build"}).ID)
		expect.Equal(t, "the output", b.textAt("stdout"), "<b>done")
		b.press("Raw output").shows("10%", `\x1b[32m`)
	})
}

func TestATokenInACommandIsNotShown(t *testing.T) {
	asOwner(t, func(t *testing.T, a inprocess.Acme, b *tab) {
		token := "ghp_" + strings.Repeat("a1B2", 9)
		ses := withDeploy(t, a)
		ran := ses.Exec(client.ExecRequest{Command: "true --token " + token})
		ses.Asks(client.ExecRequest{Command: "./deploy --token " + token})
		for _, page := range []string{"execs/" + ran.ID, "sessions/" + ses.ID, "approvals", "audit", "sessions/" + ses.ID + "/conversation"} {
			b.open(page).shows("--token").lacks(token)
		}
	})
}

func TestATurnOffersItsUndoOnlyOnce(t *testing.T) {
	asOwner(t, func(t *testing.T, a inprocess.Acme, b *tab) {
		turn, ses := drive.InTurn(t, a.Platform, "acme/eng")
		ses.Sh("echo one >notes.md")
		expect.Got(a.EndTurn(t.Context(), turn.ID))(t)
		page := "sessions/" + ses.ID + "/changes?of=" + turn.ID
		b.open(page).press("Undo these changes").shows("Undone").reload().lacks("No file has changed", "Undone")
		b.another().open(page).shows("has been undone").lacks("Undo these changes")
		b.press("Take the undo back").open(page).shows("Undo these changes")
		ses.Sh("rm notes.md")
		b.reload().shows("nothing to undo").lacks("has been undone")
		ses.Sh("echo one >notes.md")
		b.reload().press("Undo these changes")
		ses.Sh("echo two >notes.md")
		b.open(page).shows("has been undone", "changed again").lacks("Undo these changes")
	})
}

func TestUndoTakesBackNoMoreThanItsPageShowed(t *testing.T) {
	asOwner(t, func(t *testing.T, a inprocess.Acme, b *tab) {
		turn, ses := drive.InTurn(t, a.Platform, "acme/eng")
		ses.Sh("echo one >first")
		b.open("sessions/" + ses.ID + "/changes?of=" + turn.ID)
		ses.Sh("echo two >second")
		b.press("Undo these changes")
		expect.Equal(t, "the files", ses.Sh("ls"), "first\nsecond")
		b.shows("Nothing was undone", "second").press("Undo these changes").shows("2 paths restored")
	})
}

func TestTheMessageOfAnAnswerIsTrueAndThenGoes(t *testing.T) {
	asOwner(t, func(t *testing.T, a inprocess.Acme, b *tab) {
		ses := withDeploy(t, a)
		first := ses.Asks(deploy)
		b.press("Approvals").press("Approve").shows("Approved", "It has gone ahead")
		ses.Wait(first.ID)
		b.reload().lacks("Approved")

		ses.Asks(deploy)
		b.reload()
		ses.Put("deploy", "#!/bin/sh\necho other >>runs\n")
		b.press("Approve").shows("came too late", "still stands").lacks("Approved")
		expect.Equal(t, "the runs", ses.Sh("cat runs"), "ran")
	})
}

func TestACardSaysWhatWouldRunAndWhatAnAnswerCovers(t *testing.T) {
	asOwner(t, func(t *testing.T, a inprocess.Acme, b *tab) {
		a.Policy("command", drive.AskAboutDeploys)
		ses := drive.OpenWith(t, a.Platform, client.SessionRequest{Scope: "acme/eng", Conversation: "c"})
		expect.Got(a.Platform.BeginTurn(t.Context(), client.TurnRequest{
			Scope: "acme/eng", Conversation: "c", Actor: "member-3", Intent: "ship the fix",
		}))(t)
		ses.Put("deploy", "#!/bin/sh\n")
		ses.Put("ship.sh", "echo shipping\n./deploy $FLAGS\n")
		e := ses.Asks(client.ExecRequest{Command: "sh ship.sh", Env: map[string]string{"FLAGS": "--force"}})
		b.press("Approvals").shows("./deploy --force in /workspace/ship.sh fired the rule", "deploys need a person",
			"every conversation in the scope acme/eng", "Asked by member-3", "ship the fix")
		b.press("See the rule").press("Approve")
		ses.Wait(e.ID)
		b.reload().shows("approved by member-1").lacks("A person can allow this")
	})
}

func TestAConversationsPageHasAllThatItDidInOrder(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s, _ := inprocess.ServeWorld(t)
		s.Profile("egress: {level: allowlist, hosts: [api.example.com]}")
		step := func(do func()) {
			time.Sleep(time.Second)
			do()
		}
		_, first := drive.InTurn(t, s.Client, "default")
		step(func() { first.Sh("echo earlier") })
		step(first.End)
		_, ses := drive.InTurn(t, s.Client, "default")
		step(func() { ses.Sh("echo one >notes.md") })
		step(func() { expect.Refused(t, ses.Try("cat .env"), "secret_file") })
		step(func() { ses.Sh("curl http://api.example.com/") })
		step(func() { ses.Put("plan.md", "two") })
		signedIn(t, s, s.Secret).open("sessions/"+first.ID).press("Conversation").showsInOrder(
			"Traffic", "api.example.com:80", "echo earlier", "echo one", "cat .env", "curl", "api.example.com:80", "plan.md",
			"Files changed", "notes.md")
	})
}

func TestLastingWorkNeedsNoCommandLine(t *testing.T) {
	asOwner(t, func(_ *testing.T, _ inprocess.Acme, b *tab) {
		run := func(command string) *tab {
			b.fill("command", command).press("Run")
			time.Sleep(5 * time.Second)
			return b.reload()
		}
		b.press("Sessions").press("New session").tick("persistent").press("Open the session")
		run("echo kept >file").press("To its session").press("Pause").shows("The session is paused").press("Sessions").shows("paused")
		b.press("acme").press("Resume").press("Fork").press("Open the session").shows("with a copy of the files")
		run("cat file").shows("stdout kept").press("To its session").press("Save as a template").fill("name", "ready").press("Save")
		b.press("New session from ready").press("Open the session").shows("The template ready")
		run("cat file").shows("stdout kept").press("To its session").press("Links").fill("path", "file").press("Make the link")
		b.shows("Whoever has it gets in").open("links").shows("file").press("Revoke").shows("There is no link")

		b.open("profile/edit?scope=acme").fill("name", "prepared").fill("setup", "- echo installed").press("Save").press("Run the setup")
		time.Sleep(time.Minute)
		b.reload().shows("Latest run ready").press("Setup log").press("echo installed").shows("stdout installed")
	})
}

func TestAlertsListWhatWasRefusedAndAsked(t *testing.T) {
	asOwner(t, func(t *testing.T, a inprocess.Acme, b *tab) {
		ses := withDeploy(t, a)
		ses.Asks(deploy)
		expect.Refused(t, ses.Try("cat .env"), "secret_file")
		a.Policy("command", `warn contains {"code": "noted", "message": "listings are noted"} if input.programs[_].name == "ls"`)
		ses.Sh("ls")
		b.press("Alerts").showsInOrder("No webhook is told", "Refusals", "cat .env", "Warnings", "listings are noted", "Questions", "./deploy")
		memberOf(t, a).press("Alerts").lacks("cat .env", "./deploy")
	})
}
