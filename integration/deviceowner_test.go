//go:build linux

package integration

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/moby/moby/api/types/container"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine"
)

func TestTheOwnersListHoldsWhateverTheBrokerSays(t *testing.T) {
	s, c := onLaptop(t)
	contains(t, c.fails("remit-runner config --triggers cron"), `"cron" is not a trigger`)
	contains(t, c.sh("remit-runner config --scopes default/eng --triggers Message"), "default/eng", "message")
	turn, ses := inChat(t, s.Client, "default/eng/ops", "chat")
	shell := ses.started(client.ExecRequest{Command: "echo up; sh", OpenStdin: true})
	got(s.EndTurn(t.Context(), turn.ID))(t)
	got(s.BeginTurn(t.Context(), client.TurnRequest{
		Scope:        "default/eng/ops",
		Conversation: "chat",
		Trigger:      client.TriggerWebhook,
	}))(t)
	refused(t, failure(s.WriteStdin(t.Context(), shell, -1, strings.NewReader("touch ~/ran\n"), true)),
		client.CodeDeviceRefused, "started by webhook")
	for _, ses := range []session{ses, open(t, s.Client, "default/engine")} {
		contains(t, s.cli().run(126, "exec", ses.ID, "--", "touch", deviceHome+"/ran").stderr,
			"the device's owner does not accept", "remit-runner config")
		refused(t, failure(ses.files().Write(t.Context(), deviceHome+"/ran", 0, noise(9))), client.CodeDeviceRefused)
		refused(t, failure(ses.files().Read(t.Context(), deviceHome+"/runner.log")), client.CodeDeviceRefused)
	}
	equal(t, "what is there", c.sh("ls; ls Remit/sessions | wc -l"), "Remit\nrunner.log\n1")
	contains(t, c.sh("remit-runner log"), "refused run touch /home/agent/ran (the device's owner does not accept work from default/engine)")

	c.sh(`echo '{"scope": []}' >.local/state/remit/device/settings.json`)
	contains(t, c.sh("remit-runner status"), "paused", `unknown field "scope"`)
	c.await(client.PresencePaused)
}

func TestPauseNeverFailsOpen(t *testing.T) {
	s := serveDevices(t)
	c := s.computer(func(config *container.HostConfig) {
		config.Tmpfs = map[string]string{deviceHome + "/.local/state": "size=1m,uid=1000,mode=700"}
	}).enrol("laptop")
	s.useLaptop()
	ses := open(t, s.Client, "default")
	ses.detach(901)
	contains(t, c.fails("XDG_STATE_HOME=/tmp/other remit-runner pause"), "not enrolled")
	ses.sh("cat /dev/zero >~/.local/state/full || true")
	contains(t, c.fails("remit-runner pause"), "the runner is stopped", "no space left")
	equal(t, "sleepers", c.sleepers(), "")
}

// Rule 27.
func TestAnUpdateWaitsForIdlenessAndMustConnect(t *testing.T) {
	s, c := onLaptop(t)
	ses := open(t, s.Client, "default")
	genuine := got(os.ReadFile(s.runner))(t)
	offer := func(program string) {
		ok(t, os.WriteFile(s.runner, []byte(program), 0o755))
		s.link.cut()
	}
	status := func(want string) {
		t.Helper()
		testengine.Eventually(t, "the status has "+want, func() bool {
			return strings.Contains(c.sh("remit-runner status"), want)
		})
	}
	const version = "tail -c 3 .local/bin/remit-runner | tr -cd a-z"
	before := c.sh(version)
	ses.detach(901)
	offer("#!/bin/sh\necho no way out; exit 1")
	status("one was rolled back: the new runner did not connect (exit status 1) no way out")
	equal(t, "after a bad one", c.sh(version+"; ls .local/bin")+c.sleepers(), before+"remit-runner"+thrice(901))
	testengine.Eventually(t, "the audit log has it", func() bool {
		return len(s.records(client.AuditQuery{Kind: "device.update_failed"})) == 1
	})

	// This one passes its trial, and then dies. A service manager would start the old one again.
	offer("#!/bin/sh\ntest $1 = try")
	testengine.Eventually(t, "it has died", func() bool {
		return strings.Contains(c.sh("remit-runner status"), "stopped")
	})
	c.launch("remit-runner run")
	status("one was rolled back: the new runner did not come back")
	equal(t, "after one that died", c.sh(version+"; ls .local/bin"), before+"remit-runner")
	ses.detach(901)

	c.sh("remit-runner config --updates off")
	offer(string(genuine) + "new")
	running := ses.started(client.ExecRequest{Command: "echo up; until test -e ~/go; do sleep 0.05; done; echo whole"})
	contains(t, c.sh("sleep 1; remit-runner status"), "rolled back", "busy, with 1 running")
	c.sh("remit-runner config --updates on")
	status("one is ready, and waits until no command runs")
	equal(t, "while it is busy", c.sh("sleep 1; "+version), before)
	// The new runner stays in its login shell for as long as the test needs.
	c.sh("echo 'while test -e ~/slow; do sleep 0.05; done' >.bash_profile; touch slow go")
	equal(t, "the command", ses.wait(running).Stdout, "up\nwhole\n")
	c.await(client.PresenceUpdating)
	waiting := ses.exec(client.ExecRequest{Command: "cd; " + version, Detach: true})
	equal(t, "a command meanwhile (rule 28)", waiting.WaitingFor, client.CodeDeviceUpdating)
	c.sh("rm slow")
	equal(t, "after a good one, which detached processes do not hold up", ses.wait(waiting.ID).Stdout+c.sleepers(), "new")
}

// Rule 27.
func TestKeepingAwake(t *testing.T) {
	s, c := onLaptop(t)
	ses := open(t, s.Client, "default")
	c.sh("remit-runner config --keep-awake never")
	c.startLogind()
	held := func(want bool) {
		t.Helper()
		testengine.Eventually(t, fmt.Sprint("logind's inhibitor is held: ", want), func() bool {
			c.sh("remit-runner status") // which has it act now
			return strings.Contains(c.sh("systemd-inhibit --list"), "Remit") == want
		})
	}
	running := ses.started(client.ExecRequest{Command: "echo up; sleep 900"})
	ses.detach(901)
	held(false)
	c.sh("remit-runner config --keep-awake when-busy")
	held(true)
	ok(t, s.Signal(t.Context(), running, "KILL"))
	held(false)
	c.sh("remit-runner config --keep-awake always")
	held(true)
	c.signal("KILL", false)
	held(false)
}

// startLogind starts the system's bus, logind, and a polkit that lets anyone keep the computer awake.
func (c *computer) startLogind() {
	c.Helper()
	testengine.Require(c, "/usr/bin/dbus-daemon", "/usr/bin/systemd-inhibit", "/usr/lib/polkit-1/polkitd")
	write(c, c.home+"/bus.conf",
		`<busconfig><type>system</type><listen>unix:path=/run/dbus/system_bus_socket</listen><auth>EXTERNAL</auth>
<policy context="default"><allow user="*"/><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>`)
	c.asRoot(`export DBUS_SYSTEM_BUS_ADDRESS=unix:path=/run/dbus/system_bus_socket
		mkdir -p /run/dbus /run/systemd/{system,seats,sessions,users,machines} /etc/polkit-1/rules.d; echo 0123456789abcdef0123456789abcdef >/etc/machine-id
		echo 'polkit.addRule(function() { return polkit.Result.YES; });' >/etc/polkit-1/rules.d/0.rules
		exec >>runner.log 2>&1; dbus-daemon --config-file=bus.conf --fork; setsid /usr/lib/polkit-1/polkitd --no-debug & SYSTEMD_LOG_TARGET=console setsid /lib/systemd/systemd-logind &`)
	testengine.Eventually(c, "logind answers", func() bool {
		status, _ := c.try("1000:1000", "systemd-inhibit true")
		return status == 0
	})
}
