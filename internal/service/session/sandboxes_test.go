//go:build linux || darwin

package session_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/remit-exec/remit/broker"
	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine/drive"
	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/internal/testengine/inprocess"
	"github.com/remit-exec/remit/runtime"
)

// Rule 8.
func TestASlowStartShowsItsProgressAndAFailedOneItsCause(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		for _, mode := range []string{"sandbox", "paired"} {
			fail := make(chan struct{})
			s.Engine.OnPull(func(_ context.Context, spec runtime.Spec) error {
				spec.Progress("pulling " + spec.Image)
				<-fail
				return errors.New("there is no such image")
			})
			s.Profile("image: slow:1, runMode: " + mode)
			ses := drive.OpenWith(t, s.Client, client.SessionRequest{
				Scope: "default",
				Wait:  new(client.Duration(time.Second)),
			})
			expect.Equal(t, "a slow start", fmt.Sprintln(ses.View.State, ses.View.WaitingFor, ses.View.Progress),
				"starting sandbox_starting pulling slow:1\n")
			waiting := ses.Exec(client.ExecRequest{Command: "true", Detach: true})
			signalled := ses.Exec(client.ExecRequest{Command: "true", Detach: true})
			expect.Equal(t, "its command", fmt.Sprintln(waiting.State, waiting.WaitingFor), "pending sandbox_starting\n")
			expect.OK(t, s.Signal(t.Context(), signalled.ID, "INT"))
			expect.Ended(t, ses.Wait(signalled.ID), client.EndCancelled, expect.Lost)

			close(fail)
			expect.Ended(t, ses.Wait(waiting.ID), client.CodeSandboxStartFailed, expect.Lost)
			expect.Refused(t, expect.Failure(s.OpenSession(t.Context(), client.SessionRequest{Scope: "default"})),
				client.CodeSandboxStartFailed, "no such image")
		}
	})
}

// Rule 8.
func TestAnInterruptedSandboxEndsItsSession(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		for _, mode := range []string{"sandbox", "paired"} {
			s.Profile("runMode: " + mode)
			turn, ses := drive.InChat(t, s.Client, "default", mode)
			id := ses.Start("echo up; sleep 99")
			for _, sandbox := range s.Engine.Sandboxes() {
				sandbox.Stop()
			}
			e := ses.Wait(id)
			expect.Ended(t, e, client.CodeSandboxInterrupted, expect.Lost)
			expect.Equal(t, "its output", e.Stdout, "up\n")
			expect.Refused(t, ses.Try("true"), client.CodeSandboxInterrupted)
			expect.Equal(t, "its turn", expect.Got(s.Turn(t.Context(), turn.ID))(t).State, client.TurnEnded)
			turn, ses = drive.InChat(t, s.Client, "default", mode)
			expect.Equal(t, "the next turn has a new session", turn.NewSession, true)
			ses.Sh("true")
		}
	})
}

// Rules 7 and 8.
func TestOnlyPairedModeHasASandboxForEachSide(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		ses := drive.Open(t, s.Client, "default")
		ses.Sh("touch shared")
		expect.Equal(t, "the agent side's files", ses.ShOn(client.SideAgent, "ls"), "shared")
		expect.Equal(t, "sandboxes", len(s.Engine.Sandboxes()), 1)
		ses.End()

		s.Profile("runMode: paired")
		ses = drive.Open(t, s.Client, "default")
		ses.Sh("touch on-exec")
		expect.Equal(t, "sandboxes before the agent side is used", len(s.Engine.Sandboxes()), 1)
		expect.Equal(t, "the agent side's files", ses.ShOn(client.SideAgent, "touch on-agent; ls"), "on-agent")
		expect.Equal(t, "sandboxes after", len(s.Engine.Sandboxes()), 2)

		const run = `curl -f --abstract-unix-socket remit-agent -d '{"command": "ls"}' http://broker/v1/sessions/self/execs`
		s.Crash()
		s.Start()
		expect.Contains(t, ses.ShOn(client.SideAgent, run), `"stdout":"on-exec\n"`)
		expect.Equal(t, "who ran the last command", s.Records(client.AuditQuery{Kind: "exec.started"})[0].Principal,
			"agent")
		ses.Fails(run) // the exec side has no such door
	})
}

func TestASandboxOutlivesItsBrokerForItsLease(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t, func(cfg *broker.Config) { cfg.Runtime.Lease = time.Minute })
		turn, ses := drive.InTurn(t, s.Client, "default")
		id := ses.Start("echo up; sleep 999")
		sandbox := s.OnlySandbox()
		s.Stop()
		time.Sleep(59 * time.Second)
		s.Start()
		time.Sleep(2 * time.Minute)
		expect.Equal(t, "within the lease",
			fmt.Sprint(ses.Status(id).State, " ", expect.Got(s.Turn(t.Context(), turn.ID))(t).State), "running open")

		s.Crash()
		time.Sleep(61 * time.Second)
		expect.Equal(t, "its processes past the lease", sandbox.Running("sleep"), "")
		s.Start()
		expect.Ended(t, ses.Wait(id), client.CodeSandboxInterrupted, expect.Lost)
		expect.Equal(t, "the session", ses.Now().EndReason, client.CodeSandboxInterrupted)
	})
}

func TestASessionTakesAWarmSandbox(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t, func(cfg *broker.Config) { cfg.Runtime.Warm = 1 })
		expect.Eventually(t, "one is warm", func() bool { return len(s.Engine.Sandboxes()) == 1 })
		synctest.Wait()
		warm := s.OnlySandbox()
		drive.Open(t, s.Client, "default").Sh("touch mine")
		expect.Equal(t, "the session is in the warm one", warm.Exists("/workspace/mine"), true)
		expect.Equal(t, "the next session's files", drive.Open(t, s.Client, "default").Sh("ls"), "")
	})
}

func TestSessionsAreListedAndEndWithTheirScope(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		a := inprocess.ServeAcme(t)
		first := drive.OpenWith(t, a.Platform, client.SessionRequest{
			Scope:  "acme/eng",
			Labels: map[string]string{"a": "b"},
		})
		time.Sleep(time.Second) // sessions are listed by their ids, which hold the time
		second := drive.Open(t, a.Platform, "acme/ops")
		drive.Open(t, a.Client, "default")
		listed := func(q client.SessionQuery) (ids string) {
			for _, session := range expect.Got(a.Platform.Sessions(t.Context(), q))(t).Sessions {
				ids += session.ID + " "
			}
			return strings.TrimSpace(ids)
		}
		expect.Equal(t, "in one scope", listed(client.SessionQuery{Scope: "acme/eng"}), first.ID)
		first.End()
		expect.Equal(t, "the live ones", listed(client.SessionQuery{}), second.ID)
		expect.Equal(t, "all", listed(client.SessionQuery{All: true}), second.ID+" "+first.ID)
		expect.Equal(t, "an ended one's labels", first.Now().Labels["a"], "b")

		expect.Got(a.Delete(t.Context(), client.Ref{Kind: client.KindOrg, Name: "acme"}, false))(t)
		expect.Equal(t, "once its org has gone", len(a.Engine.Sandboxes()), 1)
	})
}

func TestAPortIsReachedWhilePolicyAllows(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		s.Computer().Enrol("laptop")
		s.Declare("{kind: Profile, name: there, scope: default, runMode: device, device: laptop}",
			"{kind: Scope, name: default/laptop, profile: there, devices: [laptop]}")
		for _, scope := range []string{"default", "default/laptop"} {
			ses := drive.Open(t, s.Client, scope)
			expect.Refused(t, expect.Failure(s.DialPort(t.Context(), ses.ID, client.SideExec, 3000)), client.CodePortClosed,
				"nothing listens on port 3000")
			ses.Start("listen 3000")
			conn := expect.Got(s.DialPort(t.Context(), ses.ID, client.SideExec, 3000))(t)
			expect.Got(io.WriteString(conn, "again"))(t)
			expect.OK(t, conn.CloseWrite())
			expect.Equal(t, "what came back", drive.Text(t, conn), "hello\nagain")
			_ = conn.Close() // it has ended

			held := expect.Got(s.DialPort(t.Context(), ses.ID, client.SideExec, 3000))(t)
			s.Policy("access", `deny contains "closed" if input.port.number == 3000`)
			expect.Equal(t, "once policy denies it", expect.Failure(io.ReadAll(held)), io.ErrUnexpectedEOF)
			_ = held.Close() // it has been cut
			s.Policy("access", "")
		}
	})
}

func TestEventsFollowSessionsAcrossARestart(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		a := inprocess.ServeAcme(t)
		drive.Open(t, a.Platform, "acme/eng")
		after := a.Records(client.AuditQuery{Kind: "session.opened"})[0].ID
		var seen drive.Journal
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go func() {
			for ctx.Err() == nil {
				_ = a.Platform.Events(ctx, client.EventQuery{Scope: "acme/ops", After: after}, func(e client.Event) error {
					seen.Add("%s", e.Type)
					after = e.ID
					return nil
				})
				time.Sleep(time.Second)
			}
		}()
		drive.Open(t, a.Client, "default")
		_, ses := drive.InTurn(t, a.Platform, "acme/ops/night")
		a.Stop()
		a.Start()
		ses.End()
		time.Sleep(5 * time.Second) // for the follower to come back
		expect.Equal(t, "events", seen.Take(), "session.opened\nturn.begun\nturn.ended\nsession.ended")
	})
}

// Rule 19.
func TestASessionIsGivenFilesAndOffersTheSkillsThatItCanRun(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		ses := drive.Open(t, s.Client, "default")
		expect.Got(s.WriteAttachment(t.Context(), ses.ID, "report", "", strings.NewReader("attached\n")))(t)
		expect.Got(s.WriteInstructions(t.Context(), ses.ID, strings.NewReader("instructions")))(t)
		expect.Equal(t, "where they are", ses.Sh("cat .remit/report AGENTS.md"), "attached\ninstructions")
		ses.Put(".agents/skills/a/SKILL.md", "---\nrequires: [sh]\n---\n")
		ses.Put(".agents/skills/b/SKILL.md", "---\nrequires: [no-such-program]\n---\n")
		skills := expect.Got(s.Capabilities(t.Context(), ses.ID))(t).Skills
		expect.Equal(t, "offered", fmt.Sprint(len(skills), skills[0].Offered, skills[1].Offered), "2 true false")

		expect.Got(s.EndTurn(t.Context(), ses.Exec(client.ExecRequest{Command: "true"}).TurnID))(t)
		time.Sleep(time.Second) // so that the next turn is the later one
		ses.Sh("echo changed >AGENTS.md")
		expect.Contains(t, expect.Got(s.Diff(t.Context(), ses.ID, client.DiffQuery{Patch: true}))(t).Changes[0].Patch,
			"+changed")
		expect.Got(s.Undo(t.Context(), ses.ID, client.UndoRequest{}))(t)
		expect.Equal(t, "after an undo", ses.Sh("cat AGENTS.md"), "instructions")
	})
}
