//go:build linux || darwin

package session_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/remit-exec/remit/broker"
	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine/drive"
	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/internal/testengine/inprocess"
)

// history returns the kinds of a session's own audit records, oldest first and without their prefix.
func history(s *inprocess.Broker, sessionID string) string {
	var kinds []string
	for _, record := range slices.Backward(s.Records(client.AuditQuery{SessionID: sessionID, Kind: "session"})) {
		kinds = append(kinds, strings.TrimPrefix(record.Kind, "session."))
	}
	return strings.Join(kinds, " ")
}

func TestAPersistentSessionPausesAndWakesWithItsFiles(t *testing.T) {
	causes := map[client.Code]func(*inprocess.Broker, drive.Session){
		client.EndIdle: func(*inprocess.Broker, drive.Session) { time.Sleep(2 * time.Minute) },
		client.EndMaxLife: func(_ *inprocess.Broker, ses drive.Session) {
			expect.Equal(ses, "the command", ses.Wait(ses.Start("echo up; sleep 900")).EndReason, client.CodeSessionPaused)
		},
		client.CodeSandboxInterrupted: func(s *inprocess.Broker, _ drive.Session) {
			time.Sleep(time.Second) // in which a disk with no volume is saved
			s.OnlySandbox().Stop()
		},
	}
	inprocess.EachKeeping(t, func(t *testing.T, s *inprocess.Broker) {
		s.Profile("persistent: true, timeouts: {idle: 1m, maxLife: 4m}")
		ses := drive.Open(t, s.Client, "default")
		expect.Equal(t, "when it pauses", ses.View.PausesAt.Sub(ses.View.CreatedAt).Round(time.Second), time.Minute)
		for reason, cause := range causes {
			ses.Sh(fmt.Sprintf("echo %s >file; echo %[1]s >$HOME/file; touch /tmp/scratch; sleep 901 &", reason))
			cause(s, ses)
			expect.Equal(t, "why it paused", ses.Await(client.SessionPaused).PauseReason, reason)
			expect.Eventually(t, "it has no sandbox", func() bool { return len(s.Engine.Sandboxes()) == 0 })

			first := ses.Exec(client.ExecRequest{Command: "cat file $HOME/file; ls /tmp"})
			expect.Equal(t, "its files", first.Stdout, fmt.Sprintf("%s\n%[1]s\n", reason))
			expect.Equal(t, "the first command is told", first.Woken, true)
			expect.Equal(t, "the second is", ses.Exec(client.ExecRequest{Command: "true"}).Woken, false)
			expect.Equal(t, "its processes", s.OnlySandbox().Running("sleep"), "")
		}
		ses.End()
		expect.Equal(t, "its records", history(s, ses.ID), "opened paused woken paused woken paused woken ended")
		expect.Equal(t, "what is left of its disk", len(s.DiskContents()), 0)
	})
}

func TestEachKindOfRequestWakesASession(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		s.Profile("timeouts: {idle: 1m}")
		ask := client.TurnRequest{Scope: "default", Conversation: "c", Persistent: new(true)}
		first := expect.Got(s.BeginTurn(t.Context(), ask))(t)
		ses := drive.OpenWith(t, s.Client, client.SessionRequest{Scope: "default", Conversation: "c"})
		ses.Sh("echo kept >file")
		for name, request := range map[string]func(){
			"a turn":    func() {},
			"a command": func() { ses.Sh("true") },
			"a file":    func() { expect.Got(ses.Files().Stat(t.Context(), "file"))(t) },
			"an open":   func() { drive.OpenWith(t, s.Client, client.SessionRequest{Scope: "default", Conversation: "c"}) },
			"a resume":  func() { ses.Resume() },
		} {
			ses.Await(client.SessionPaused)
			request()
			turn := expect.Got(s.BeginTurn(t.Context(), ask))(t)
			expect.Equal(t, "the turn after "+name, fmt.Sprint(turn.SessionID, turn.NewSession, turn.Woken),
				fmt.Sprint(first.SessionID, false, true))
			expect.Equal(t, "the file", ses.Sh("cat file"), "kept")
			expect.Got(s.EndTurn(t.Context(), turn.ID))(t)
			expect.Equal(t, "the next turn is told", expect.Got(s.BeginTurn(t.Context(), ask))(t).Woken, false)
		}
	})
}

func TestRequestsThatComeTogetherWakeASessionOnce(t *testing.T) {
	inprocess.EachKeeping(t, func(t *testing.T, s *inprocess.Broker) {
		s.Profile("persistent: true, timeouts: {idle: 10s}")
		ses := drive.Open(t, s.Client, "default")
		ses.Sh("echo kept >file")
		ses.Await(client.SessionPaused) // which may be before its sandbox is gone
		var callers sync.WaitGroup
		for range 10 {
			callers.Go(func() { expect.Equal(t, "the file", ses.Sh("cat file"), "kept") })
		}
		callers.Wait()
		expect.Equal(t, "its records", history(s, ses.ID), "opened paused woken")
	})
}

func TestAPersistentSessionOutlivesAnOutage(t *testing.T) {
	inprocess.EachKeeping(t, func(t *testing.T, s *inprocess.Broker) {
		s.Profile("persistent: true, runMode: paired")
		for round, outage := range []func(){s.Stop, s.Crash} {
			turn, ses := drive.InChat(t, s.Client, "default", "c")
			ses.Sh(fmt.Sprint("echo ", round, " >>file"))
			ses.ShOn(client.SideAgent, fmt.Sprint("echo ", round, " >>agent"))
			expect.Got(s.EndTurn(t.Context(), turn.ID))(t)
			outage()
			time.Sleep(6 * time.Minute)
			s.Start()
		}
		turn, ses := drive.InChat(t, s.Client, "default", "c")
		expect.Equal(t, "the turn is told", turn.Woken, true)
		expect.Equal(t, "the exec side", ses.Sh("ls; cat file"), "file\n0\n1")
		expect.Equal(t, "the agent side", ses.ShOn(client.SideAgent, "ls; cat agent"), "agent\n0\n1")
	})
}

func TestASessionWakesUnderTodaysProfileAndPolicy(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		s.Profile("persistent: true, egress: {level: public}, timeouts: {idle: 1m}")
		wide := drive.Open(t, s.Client, "default")
		suspended := drive.Open(t, s.Client, "default")
		narrowed := drive.OpenWith(t, s.Client, client.SessionRequest{Scope: "default", Narrow: &client.Narrowing{
			Egress: &client.Egress{Level: client.EgressAllowlist, Hosts: []string{"old.example"}},
		}})
		wide.Sh("echo kept >file")
		wide.Await(client.SessionPaused)
		narrowed.Await(client.SessionPaused)
		expect.Equal(t, "what was narrowed, woken", fmt.Sprint(narrowed.Resume().Egress.Hosts), "[old.example]")
		narrowed.Await(client.SessionPaused)
		suspended.Sh("sleep 901 &")
		suspended.Pause()

		s.Profile("persistent: true, egress: {level: allowlist, hosts: [new.example]}, limits: {disk: 1Gi}")
		for _, ses := range []drive.Session{suspended, wide} {
			now := ses.Resume()
			expect.Equal(t, "its reach", fmt.Sprint(now.Egress.Level, now.Egress.Hosts, now.Limits.Disk), "allowlist[new.example] 1Gi")
			ses.Blocked(client.CodeHostNotAllowed, "curl -f http://old.example")
		}
		expect.Equal(t, "the file, on a disk of another size", wide.Sh("cat file"), "kept")
		expect.Equal(t, "the suspended one", history(s, suspended.ID), "opened paused woken paused woken")
		expect.Equal(t, "what was narrowed to another host", narrowed.Resume().Egress.Level, client.EgressNone)

		s.Profile("persistent: true, timeouts: {idle: 1m}")
		wide.Pause()
		s.Policy("placement", `deny contains {"code": "asleep", "message": "it stays paused"} if input.waking`)
		expect.Refused(t, wide.Try("true"), "asleep")
		expect.Equal(t, "after the refusal", wide.Now().State, client.SessionPaused)
	})
}

func TestAPausedSessionHoldsNoSlot(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t, func(cfg *broker.Config) { cfg.MaxSessions = 1 })
		s.Profile("persistent: true, timeouts: {idle: 1m}")
		idle := drive.Open(t, s.Client, "default")
		idle.Await(client.SessionPaused)
		suspended := drive.Open(t, s.Client, "default")
		suspended.Sh("echo kept >file")
		expect.Refused(t, idle.Try("true"), client.CodeTooManySessions)
		suspended.Pause()
		idle.Sh("true")
		idle.End()
		expect.Equal(t, "the file of the one that made way", suspended.Sh("cat file"), "kept")
	})
}

func TestAPausedSessionEndsAfterAWarning(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		s.Profile("persistent: true, timeouts: {idle: 10s, paused: 100s, keepFiles: 1m}")
		ses := drive.Open(t, s.Client, "default")
		ses.Sh("echo kept >file")
		endsAt := *ses.Await(client.SessionPaused).ExpiresAt
		var warning client.Event
		errWarned := errors.New("warned")
		err := s.Events(t.Context(), client.EventQuery{SessionID: ses.ID}, func(e client.Event) error {
			warning = e
			return errWarned
		})
		expect.Equal(t, "the stream", err, errWarned)
		expect.Equal(t, "the warning", fmt.Sprint(warning.Type, warning.ExpiresAt.Equal(endsAt)), "session.expiringtrue")
		expect.Equal(t, "how early it came", endsAt.Sub(warning.Time).Round(5*time.Second), 10*time.Second)

		expect.Equal(t, "its end", ses.Await(client.SessionEnded).EndReason, client.EndPausedTooLong)
		expect.Equal(t, "its records", history(s, ses.ID), "opened paused expiring ended")
		recovered := ses.Fork()
		expect.Equal(t, "its file", recovered.Sh("cat file"), "kept")

		expect.Got(s.SetSessionTimeout(t.Context(), recovered.Pause().ID, 30*time.Second))(t)
		expect.Equal(t, "the end of one with a time-out", recovered.Await(client.SessionEnded).EndReason, client.EndTimeout)
	})
}

func TestPauseStopsProcessesWhereTheyAre(t *testing.T) {
	inprocess.EachKeeping(t, func(t *testing.T, s *inprocess.Broker) {
		s.Profile("timeouts: {idle: 2m}")
		turn, ses := drive.InTurn(t, s.Client, "default")
		running := ses.Start("echo up; sleep 5; touch file; echo on >file; echo done")
		paused := ses.Pause()
		expect.Equal(t, "the session", fmt.Sprint(paused.State, " ", paused.ProcessesKeptUntil.Sub(*paused.PausedAt)), "paused 2m0s")
		expect.Equal(t, "its turn", expect.Got(s.Turn(t.Context(), turn.ID))(t).EndReason, client.CodeSessionPaused)
		expect.Equal(t, "a second pause", ses.Pause().PausedAt.Equal(*paused.PausedAt), true)
		s.Crash()
		s.Start()
		time.Sleep(time.Minute)
		expect.Equal(t, "the file, meanwhile", s.OnlySandbox().Exists("/workspace/file"), false)

		expect.Equal(t, "it was woken", ses.Resume().WokenAt, nil)
		expect.Equal(t, "the command", ses.Wait(running).Stdout, "up\ndone\n")

		running = ses.Start("echo up; sleep 900")
		ses.Pause()
		expect.Equal(t, "a command that is paused for too long", ses.Wait(running).EndReason, client.CodeSessionPaused)
		expect.Equal(t, "the file, after that", ses.Sh("cat file"), "on")
		expect.Equal(t, "a session that is not persistent then", ses.Await(client.SessionEnded).EndReason, client.EndIdle)
		expect.Equal(t, "its records", history(s, ses.ID), "opened paused resumed paused woken expiring ended")
		expect.Refused(t, expect.Failure(s.PauseSession(t.Context(), ses.ID)), client.CodeSessionEnded)
	})
}

func TestASessionOnADevicePausesToo(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		laptop := s.Laptop()
		s.Profile("runMode: device, device: laptop, persistent: true, timeouts: {idle: 1m}")
		_, ses := drive.InTurn(t, s.Client, "default")
		ses.ShOn(client.SideAgent, "echo agent >file")
		running := ses.Start("echo up; sleep 5; echo device >file")
		ses.Pause()
		time.Sleep(10 * time.Second)
		expect.Equal(t, "the command, meanwhile", ses.Status(running).State, client.ExecRunning)
		ses.Resume()
		expect.Ended(t, ses.Wait(running), client.EndExited, 0)

		ses.Sh("sleep 901 &")
		ses.Await(client.SessionPaused)
		laptop.AwaitSleepers("")
		expect.Equal(t, "the files", ses.Sh("cat file")+" "+ses.ShOn(client.SideAgent, "cat file"), "device agent")
		expect.Refused(t, expect.Failure(s.OpenSession(t.Context(), client.SessionRequest{Scope: "default", From: ses.ID})),
			client.CodeNotSupported, "on device laptop")

		laptop.Stop()
		laptop.Await(client.PresenceOffline)
		expect.Refused(t, expect.Failure(s.PauseSession(t.Context(), ses.ID)), client.CodeDeviceOffline)
		expect.Equal(t, "after a pause that failed", ses.Now().State, client.SessionRunning)

		ses.Await(client.SessionPaused)
		s.Profile("")
		turn, _ := drive.InChat(t, s.Client, "default", "c")
		expect.Equal(t, "the turn after the profile has moved", turn.NewSession, true)
		expect.Equal(t, "the paused session", ses.Now().EndReason, client.CodeDeviceNoLongerSelected)
	})
}

func TestOnStartRunsOnceAtEachStartAndFirst(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s := inprocess.Serve(t)
		s.Profile(`persistent: true, timeouts: {idle: 1m}, onStart: ["sleep 20; echo a >>log", "exit 3", "echo b >>log; sleep 901 &"]`)
		_, ses := drive.InChat(t, s.Client, "default", "c")
		time.Sleep(time.Second)
		expect.Equal(t, "meanwhile", ses.Now().State, client.SessionStarting)
		s.Crash()
		s.Start()
		expect.Equal(t, "the first command sees", ses.Sh("cat log"), "a\nb")
		expect.Contains(t, fmt.Sprint(ses.Now().Warnings), "on_start_failed", "onStart[1] exited with status 3")

		ses.Pause()
		expect.Equal(t, "after a resume", ses.Sh("cat log"), "a\nb")
		ses.Await(client.SessionPaused)
		expect.Equal(t, "after a waking", ses.Sh("cat log"), "a\nb\na\nb")
		expect.Equal(t, "its service", s.OnlySandbox().Running("sleep"), "901")

		s.Policy("command", `deny contains {"code": "no", "message": "not that"} if { some p in input.programs; p.name == "sleep" }`)
		expect.Contains(t, fmt.Sprint(drive.Open(t, s.Client, "default").View.Warnings), "onStart[0] did not run", "not that")
	})
}
