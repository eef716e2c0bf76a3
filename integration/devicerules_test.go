//go:build linux

package integration

import (
	"errors"
	"fmt"
	"io"
	"syscall"
	"testing"

	"github.com/moby/moby/api/types/container"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine"
	"github.com/remit-exec/remit/internal/testengine/drive"
)

func beginFails(t *testing.T, c *client.Client, scope string, code client.Code) {
	t.Helper()
	drive.TurnIsRefused(t, c, scope, code)
}

// Rules 9, 10, 18 and 20.
func TestWhatACommandOnADeviceHas(t *testing.T) {
	s := serveDevices(t)
	c := s.computer()
	c.sh(`mkdir tools; printf '#!/bin/sh\nexit 42' >tools/mine; chmod +x tools/mine
		echo 'echo Welcome; . ~/.bashrc' >.bash_profile; echo '[[ $- == *i* ]] && export PATH=~/tools:$PATH SSH_AUTH_SOCK=/tmp/agent DISPLAY=:7' >.bashrc`)
	c.launch("env -i HOME=$HOME REMIT_TOKEN=the-owners .local/bin/remit-runner connect " + c.invite("laptop").Token)
	s.useLaptop()
	s.apply("{kind: Connector, name: api, scope: default, type: http, url: 'https://api.example.com', secret: {value: sesame}}",
		"{kind: Connector, name: llm, scope: default, type: model, url: 'https://model.example.com', secret: {value: sesame}}",
		"{kind: Scope, name: default, devices: [laptop], connectors: [api, llm]}")
	ses := open(t, s.Client, "default")
	equal(t, "the session", fmt.Sprint(ses.view.Egress.Level, len(ses.view.Connectors), ses.view.Connectors[0].Name),
		"unrestricted1llm")
	equal(t, "the login's variables, and no others",
		ses.sh(`echo $SSH_AUTH_SOCK $DISPLAY [$REMIT_TOKEN$API_TOKEN$LLM_TOKEN$LLM_URL]`), "/tmp/agent :7 []")
	ended(t, ses.exec(client.ExecRequest{Argv: []string{"mine"}}), client.EndExited, 42)
	equal(t, "its own network", ses.sh("curl -fs http://"+s.api.address+"/healthz"), "ok")
	ses.sh("echo shared >file")
	equal(t, "another session's files", open(t, s.Client, "default").sh("cat "+ses.dir()+"/file"), "shared")
	equal(t, "the agent side, and its shell",
		ses.shOn(client.SideAgent, `echo $LLM_URL [$API_URL]; $SHELL -c 'pwd; echo [$LLM_TOKEN]'`),
		"https://model.example.com []\n"+ses.dir()+"\n[]")

	s.policy("placement",
		`deny contains {"code": "unattended", "message": "No."} if { input.device; input.profile.egress.level == "unrestricted"; input.trigger == "schedule" }
narrow contains {"runMode": "paired"}`)
	turn := got(s.BeginTurn(t.Context(), client.TurnRequest{
		Scope:        "default",
		Conversation: "hook",
		Trigger:      client.TriggerWebhook,
		Actor:        "ci",
	}))(t)
	equal(t, "a webhook's turn",
		got(s.Exec(t.Context(), turn.SessionID, client.ExecRequest{Command: "hostname # \x1b[2J"}))(t).Stdout,
		c.sh("hostname")+"\n")
	contains(t, c.sh("remit-runner log"), "default hook", "webhook ci", `run hostname # \x1b[2J`, "status 42 from mine")
	refused(t, failure(s.BeginTurn(t.Context(), client.TurnRequest{
		Scope:        "default",
		Conversation: "cron",
		Trigger:      client.TriggerSchedule,
	})), "unattended")
	s.policy("placement", "")
	for _, trigger := range []client.Trigger{client.TriggerEvent, client.TriggerSchedule} {
		turn := got(s.BeginTurn(t.Context(), client.TurnRequest{
			Scope:        "default",
			Conversation: string(trigger),
			Trigger:      trigger,
		}))(t)
		equal(t, string(trigger),
			got(s.Exec(t.Context(), turn.SessionID, client.ExecRequest{Command: "hostname"}))(t).Stdout,
			c.sh("hostname")+"\n")
	}
	s.policy("placement", `narrow contains {"egress": "none"}`)
	beginFails(t, s.Client, "default", "egress_not_enforceable")
	// Not even a policy that allows it sends the commands to a sandbox.
	s.policy("placement", `waive contains "wider_than_profile"`)
	refused(t, failure(s.OpenSession(t.Context(), client.SessionRequest{
		Scope:  "default",
		Narrow: &client.Narrowing{RunMode: client.ModePaired},
	})), client.CodePolicyError)
}

// Rule 19.
func TestCapabilitiesAndOperatingADevice(t *testing.T) {
	s, c := onLaptop(t)
	s.apply("{kind: Profile, name: boxed, scope: default}", "{kind: Scope, name: default/box, profile: boxed}",
		"{kind: Device, name: ungranted, scope: default}")
	onDevice := open(t, s.Client, "default")
	boxed := open(t, s.Client, "default/box")
	withheld := func(ses session) (names []string) {
		for _, capability := range got(s.Capabilities(t.Context(), ses.ID))(t).Capabilities {
			if !capability.Allowed && capability.Refusal.Reason != "" && capability.Refusal.Hint != "" {
				names = append(names, string(capability.Name))
			}
		}
		return names
	}
	equal(t, "withheld on a device", fmt.Sprint(withheld(onDevice)),
		"[connectors.use artifacts.publish devices.terminal devices.files devices.screenshot devices.desktop]")
	equal(t, "and in a sandbox", len(withheld(boxed)), 0)
	contains(t, s.cli().run(0, "session", "capabilities", onDevice.ID).stdout, "Deliver the file as an attachment")
	equal(t, "~/Remit before any command", c.sh("ls"), "runner.log")
	equal(t, "listing", got(s.SessionDevices(t.Context(), onDevice.ID))(t).Devices[0].System.User, "agent")
	screenshot := client.CapabilityRequest{Capability: client.CanTakeScreenshots, Device: "laptop"}
	ok(t, s.CheckCapability(t.Context(), boxed.ID, screenshot))
	refused(t, s.CheckCapability(t.Context(), onDevice.ID, screenshot), "not_on_device")
	refused(t, failure(s.Exec(t.Context(), onDevice.ID, client.ExecRequest{Command: "true", Device: "laptop"})),
		"not_on_device")
	refused(t, failure(s.DeviceFiles(onDevice.ID, "laptop").List(t.Context(), ".")), "not_on_device")
	refused(t, failure(s.Exec(t.Context(), boxed.ID, client.ExecRequest{Command: "true", Device: "ungranted"})),
		client.CodeDeviceOutOfScope)

	s.cli().run(0, "cp", "--device", "laptop", write(t, s.path("note"), "sent"), boxed.ID+":")
	equal(t, "a terminal",
		s.cli().run(0, "exec", boxed.ID, "--device", "laptop", "-t", "--", "sh", "-c", "test -t 0 && cat note").stdout,
		"sent")
	equal(t, "by the agent itself",
		boxed.sh("remit-runner exec --device laptop -- sh -c 'hostname; nohup sleep 901 >/dev/null 2>&1 &'; ls"),
		c.sh("hostname"))
	c.awaitSleepers("901")
	contains(t, string(s.records(client.AuditQuery{Kind: "exec.started", SessionID: boxed.ID})[0].Payload),
		`"device":"laptop"`)

	// A later broker knows of that only from the runner.
	s.stop(syscall.SIGKILL)
	s.start()
	c.await(client.PresenceOnline)
	inSandbox := boxed.started(client.ExecRequest{Command: "echo up; sleep 999"})
	s.policy("placement",
		`withhold contains {"capability": "devices.terminal", "code": "no_terminals", "message": "No.", "hint": "Ask."}`)
	c.awaitSleepers("")
	equal(t, "its command in the sandbox", got(s.ExecStatus(t.Context(), inSandbox, 0))(t).State, client.ExecRunning)
	refused(t, failure(s.Exec(t.Context(), boxed.ID, client.ExecRequest{Command: "true", Device: "laptop"})),
		"no_terminals")
	equal(t, "files still",
		string(got(io.ReadAll(got(s.DeviceFiles(boxed.ID, "laptop").Read(t.Context(), "note"))(t)))(t)), "sent")
}

// Rules 21 and 22.
func TestOnlyRemitsOwnFilesLeaveAWorkDirectory(t *testing.T) {
	s := serveDevices(t)
	c := s.computer(func(config *container.HostConfig) {
		config.CapAdd = []string{"SYS_ADMIN"}
		config.SecurityOpt = []string{"apparmor=unconfined"}
	}).enrol("laptop")
	s.useLaptop()
	c.sh("mkdir -p project/{.remit,.agents/skills}; touch project/{AGENTS.md,.remit/a,.agents/skills/a}")
	const list = "find . -mindepth 1 | sort | xargs"
	project := c.sh("cd project; " + list)
	end := func(ses session) string {
		got(s.EndSession(t.Context(), ses.ID))(t)
		return c.sh("cd " + ses.dir() + "; " + list)
	}

	ses := open(t, s.Client, "default")
	ok(t, errors.Join(ses.attach("a", ""), ses.attach("b", "kept"), ses.instruct(), ses.addSkill("a", "text")))
	ses.sh("mkdir skills sub; touch sub/AGENTS.md; ln -s ~/project .remit/link; chmod 555 .remit")
	equal(t, "elsewhere",
		ses.exec(client.ExecRequest{Command: "echo changed >AGENTS.md", Cwd: deviceHome + "/project"}).EndReason,
		client.EndExited)
	equal(t, "what stays", end(ses), "./kept ./skills ./sub ./sub/AGENTS.md")

	ses = open(t, s.Client, "default")
	ses.sh("ln -s ~/project/{AGENTS.md,.remit,.agents} .")
	equal(t, "of symlinks", end(ses), "./.agents")
	ses = open(t, s.Client, "default")
	ses.sh("cd ..; rmdir $OLDPWD; ln -s ~/project $OLDPWD")
	end(ses)
	ses = open(t, s.Client, "default")
	ses.sh("true")
	status, said := c.try("0", "mount --bind project "+ses.dir())
	equal(t, "mounting: "+said, status, 0)
	refused(t, ses.instruct(), client.CodeFileError, "has its own")
	ok(t, ses.attach("added", ""))
	end(ses)
	equal(t, "the project", c.sh("cd project; "+list+"; cat AGENTS.md"), project+"\nchanged")

	ses = open(t, s.Client, "default")
	ok(t, errors.Join(ses.attach("a", ""), ses.attach("b", "kept")))
	c.signal("TERM", false)
	c.await(client.PresenceOffline)
	equal(t, "while it is offline", end(ses), "./.remit ./.remit/a ./kept")
	c.launch("remit-runner run")
	testengine.Eventually(t, "it has cleaned up", func() bool { return end(ses) == "./kept" })
}

// Rules 17 and 25.
func TestAProfileThatMovesOnEndsDetachedProcesses(t *testing.T) {
	s, c := onLaptop(t)
	other := s.computer().enrol("other")
	s.apply("{kind: Scope, name: default, devices: [laptop, other]}")
	for _, move := range []struct {
		from *computer
		to   string
	}{{c, "runMode: device, device: other"}, {other, "runMode: paired"}} {
		_, ses := inChat(t, s.Client, "default", "chat")
		ses.detach(901)
		move.from.awaitSleepers(thrice(901))
		s.profile(move.to)
		move.from.awaitSleepers("")
	}
}
