//go:build linux || darwin

package session_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/remit-exec/remit/broker"
	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine/drive"
	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/internal/testengine/inprocess"
	"github.com/remit-exec/remit/runtime"
)

func awaitSetup(t *testing.T, s *inprocess.Broker, state client.SetupState) (setup *client.Setup) {
	t.Helper()
	expect.Eventually(t, "the setup is "+string(state), func() bool {
		setup = expect.Got(s.Setup(t.Context(), "default", "default"))(t)
		return setup.State == state
	})
	return setup
}

func setupsRun(s *inprocess.Broker) int {
	return len(s.Records(client.AuditQuery{Kind: "setup.prepared"}))
}

func TestASetupRunsOnceForEverySession(t *testing.T) {
	inprocess.EachKeeping(t, func(t *testing.T, s *inprocess.Broker) {
		s.Profile(`env: {MODE: ci, NAME: profile}, onStart: ["echo started >>log"],
			setup: ["sleep 20; echo $MODE $NAME >built", "echo cached >~/cache"]`)
		soon := new(client.Duration(5 * time.Second))
		first := drive.OpenWith(t, s.Client, client.SessionRequest{Scope: "default/eng", Wait: soon, Env: map[string]string{"NAME": "chat"}})
		expect.Contains(t, first.Now().Progress, "waiting for the profile's setup", "command 1 of 2")
		run := awaitSetup(t, s, client.SetupRunning).SessionID
		expect.Refused(t, expect.Failure(s.Exec(t.Context(), run, client.ExecRequest{Command: "touch planted"})), client.CodeNotSupported)

		second := drive.Open(t, s.Client, "default/ops")
		expect.Equal(t, "the first's", first.Sh("echo own >own; cat built ~/cache log; echo $MODE $NAME"), "ci profile\ncached\nstarted\nci chat")
		expect.Equal(t, "the second's", second.Sh("ls"), "built\nlog")
		expect.Equal(t, "a fork's", first.Fork().Sh("ls"), "built\nlog\nown")
		expect.Equal(t, "runs", setupsRun(s), 1)
		expect.Equal(t, "templates", len(expect.Got(s.Templates(t.Context(), "", ""))(t).Templates), 0)
		expect.Refused(t, openFrom(t, s.Client, "default", "setup/default"), client.CodeNotFound)
	})
}

func TestTheEarlierEnvironmentServesUntilAnotherIsReady(t *testing.T) {
	inprocess.EachKeeping(t, func(t *testing.T, s *inprocess.Broker) {
		built := func() string { return drive.Open(t, s.Client, "default").Sh("cat built") }
		s.Profile(`setup: ["echo one >built"]`)
		awaitSetup(t, s, client.SetupReady)
		s.Profile(`setup: ["sleep 30; echo two >built"]`)
		awaitSetup(t, s, client.SetupRunning)
		expect.Equal(t, "while it runs", built(), "one")
		s.Crash()
		s.Start()
		awaitSetup(t, s, client.SetupReady)
		expect.Equal(t, "afterwards", built(), "two")

		s.Profile(`setup: ["echo three >built; false"]`)
		awaitSetup(t, s, client.SetupFailed)
		expect.Equal(t, "after a failure", built(), "two")
		expect.Contains(t, fmt.Sprint(drive.Open(t, s.Client, "default").Now().Warnings), "environment_outdated", "failed")

		s.Profile(`setup: ["sleep 30; echo two >built"]`)
		awaitSetup(t, s, client.SetupReady)
		expect.Equal(t, "runs", setupsRun(s), 2)
		expect.Got(s.RunSetup(t.Context(), "default", "default"))(t)
		awaitSetup(t, s, client.SetupReady)
		expect.Equal(t, "runs, with the one on request", setupsRun(s), 3)
	})
}

func TestAFailedSetupNamesItsCommandAndShowsItsLastLines(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		s.Profile(`setup: ["touch first", "seq 5000; echo no compiler >&2; exit 3", "touch never"]`)
		for range 2 {
			err := expect.Failure(s.OpenSession(t.Context(), client.SessionRequest{Scope: "default"}))
			expect.Refused(t, err, client.CodeSetupFailed, "`seq 5000; echo no compiler >&2; exit 3` exited with status 3", "4999\n5000\nno compiler")
		}
		failed := awaitSetup(t, s, client.SetupFailed)
		expect.Equal(t, "commands run", len(s.Records(client.AuditQuery{Kind: "exec.started"})), 2)
		expect.Equal(t, "what it left", drive.OpenWith(t, s.Client, client.SessionRequest{Scope: "default", From: failed.SessionID}).Sh("ls"), "first")
	})
}

func TestAMembersSetupGetsNoMoreThanTheyWould(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.ServeAcme(t)
		s.Policy("access", `deny contains {"code": "no_commands", "message": "members run nothing"} if {
			input.action == "exec.start"
			input.principal.kind == "member"
		}`)
		expect.OK(t, drive.Apply(t, s.Member, `{kind: Profile, name: own, scope: acme/@member-3, setup: ["touch file"]}`))
		err := expect.Failure(s.Member.OpenSession(t.Context(), client.SessionRequest{Scope: "acme/@member-3", Profile: "own"}))
		expect.Refused(t, err, client.CodeSetupFailed, "members run nothing")
	})
}

func TestPolicySeesThatASessionStartsFromAnEnvironment(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.ServeAcme(t, `{kind: Profile, name: default, scope: default, setup: ["touch private"]}`)
		s.Policy("placement", `deny contains {"code": "not_here", "message": "not in this channel"} if {
			input.from.kind == "environment"
			input.scope.name == "default/guests"
		}`)
		expect.Refused(t, openFrom(t, s.Client, "default/guests", ""), "not_here")
		expect.Equal(t, "elsewhere", drive.Open(t, s.Client, "default/eng").Sh("ls"), "private")
	})
}

func TestNoPlaceholderGetsIntoAnEnvironment(t *testing.T) {
	inprocess.EachKeeping(t, func(t *testing.T, s *inprocess.Broker) {
		s.Grant(`tracker, type: http, url: "https://tracker.example", secret: {value: real-secret}`)
		s.Profile(`setup: ["echo token=$TRACKER_TOKEN >~/.npmrc"]`)
		expect.Contains(t, awaitSetup(t, s, client.SetupFailed).Error.Detail, "placeholder", "/home/agent/.npmrc")
		s.Profile(`setup: ["echo $TRACKER_TOKEN >temporary", "rm temporary"]`)
		awaitSetup(t, s, client.SetupReady)
	})
}

func TestSessionsStartWarmFromTheirOwnEnvironment(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t, func(cfg *broker.Config) { cfg.Runtime.Warm = 1 })
		s.Declare("{kind: Org, name: other}")
		s.Profile(`setup: ["echo private >built"]`)
		awaitSetup(t, s, client.SetupReady)
		time.Sleep(time.Second)
		s.Engine.OnPull(func(ctx context.Context, _ runtime.Spec) error {
			<-ctx.Done() // so that only a warm sandbox can serve
			return ctx.Err()
		})
		expect.Equal(t, "another org's files", drive.Open(t, s.Client, "other").Sh("ls"), "")
		expect.Equal(t, "its own", drive.Open(t, s.Client, "default").Sh("cat built"), "private")
	})
}

func TestATurnNamesItsSessionsProfileAndVariables(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		s.Declare("{kind: Profile, name: builds, scope: default, env: {A: profile}}")
		req := client.TurnRequest{Scope: "default", Conversation: "c", Profile: "builds", Env: &map[string]string{"B": "turn"}}
		turn := expect.Got(s.BeginTurn(t.Context(), req))(t)
		e := expect.Got(s.Exec(t.Context(), turn.SessionID, client.ExecRequest{Command: "echo $A $B", TurnID: turn.ID}))(t)
		expect.Equal(t, "its variables", e.Stdout, "profile turn\n")
		expect.Got(s.EndTurn(t.Context(), turn.ID))(t)
		expect.Equal(t, "the next turn's session", expect.Got(s.BeginTurn(t.Context(), req))(t).SessionID, turn.SessionID)
		req.Env = &map[string]string{"B": "other"}
		expect.Refused(t, expect.Failure(s.BeginTurn(t.Context(), req)), client.CodeSessionDiffers)
	})
}
