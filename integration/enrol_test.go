//go:build linux

package integration

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/moby/moby/api/types/container"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/testengine"
)

func TestAnOwnerPastesOneCommand(t *testing.T) {
	s := serveDevices(t)
	c := s.computer()
	c.owner = "default"
	c.name = "laptop"
	c.sh("rm -r .local")
	invited := s.cli().run(0, "device", "invite", "laptop", "--scope", "default")
	contains(t, invited.stderr, "works once", "read each other's files", "1. Choose it in a profile",
		"2. Use that profile", "devices: [laptop]")

	genuine := got(os.ReadFile(s.runner))(t)
	ok(t, os.WriteFile(s.runner, []byte("#!/bin/sh\ntouch ~/ran"), 0o755))
	contains(t, c.fails(invited.stdout), "not the runner that the invitation names")
	equal(t, "what that left", c.sh("find . -type f"), "")
	ok(t, os.WriteFile(s.runner, genuine, 0o755))

	c.launch(strings.TrimSpace(invited.stdout))
	contains(t, c.said(), "this computer is the device laptop in default", "can read each other's files",
		"windows that it\nopened may close", "stays in the foreground")
	contains(t, c.sh("remit-runner status"), "laptop in default", "connected", "idle")
	equal(t, "the key's mode, and ~/Remit (rule 21)", c.sh("stat -c %a .local/state/remit/device/enrolment.json; ls"),
		"600\nrunner.log")
	contains(t, s.cli().run(0, "device", "list").stdout, "laptop", "enabled", "online", "agent@")
	contains(t, c.fails("remit-runner run"), "a runner is running already")
	contains(t, s.cli().run(0, "audit", "list", "--kind", "device").stdout, "device.invited", "device.enrolled",
		"device.connected")
	contains(t, s.cli().run(1, "device", "invite", "laptop").stderr, "remit device reassociate")

	ok(t, os.WriteFile(s.runner, append(genuine, "other"...), 0o755))
	contains(t, c.fails(s.cli().run(0, "device", "invite", "second").stdout), "enrolled already")
	equal(t, "the runner after a paste that was refused", c.sh("ls .local/bin; wc -c <.local/bin/remit-runner"),
		fmt.Sprint("remit-runner\n", len(genuine)))
}

func TestAnEnrolmentOnATerminalOffersConfinement(t *testing.T) {
	s := serveDevices(t)
	c := s.computer(mayConfine)
	// answering pastes a command into a terminal, and types the answers.
	answering := func(command, answers string) string {
		write(t, c.home+"/pasted", command)
		return "printf '" + answers + "' | timeout 60 python3 -c 'import pty; pty.spawn([\"sh\", \"pasted\"])'"
	}
	command := c.invite("laptop").Command
	contains(t, c.sh(answering(command, `3\n`)), "Not confined: all your files", "has not connected")
	equal(t, "it has connected", c.detail().System != nil, false)

	c.sh("mkdir app; (" + answering(command, `1\nmissing\n1\napp:ro\n`) + ") >runner.log 2>&1 &")
	c.await(client.PresenceOnline)
	contains(t, c.said(), "/home/agent/missing does not exist")
	equal(t, "its confinement", c.detail().System.Confinement.String(), "the work directory, /home/agent/app (read-only); network gate")

	flagged := s.computer(mayConfine)
	flagged.launch(flagged.invite("other").Command + " --network none")
	equal(t, "with a flag", flagged.detail().System.Confinement.Network, client.NetworkNone)
}

func TestAnEnrolmentThatCannotWorkSaysWhatToDo(t *testing.T) {
	s := serveDevices(t)
	c := s.computer()
	other := s.computer()
	var invitation client.Invitation
	ok(t, json.Unmarshal([]byte(s.cli().run(0, "device", "invite", "brief", "--expires-in", "1ms", "--json").stdout),
		&invitation))
	replaced := c.invite("laptop").Token
	token := c.invite("laptop").Token
	altered := func(change func(*devicelink.Invitation)) string {
		parsed := got(devicelink.ParseToken(token))(t)
		change(&parsed)
		return parsed.Token()
	}
	for token, want := range map[string]string{
		s.token:              "that is not a device's token",
		token[:len(token)-9]: "cut short or mistyped; copy all of it again",
		invitation.Token:     "this token expired at",
		replaced:             "does not know this token, or a later one has replaced it. Ask for a new invitation",
		altered(func(i *devicelink.Invitation) {
			i.Key = "SHA256:other"
		}): "not SHA256:other. Something may be posing as it",
	} {
		contains(t, c.fails("remit-runner connect "+token), want)
	}
	_, said := c.try("0", "HOME=/tmp/root remit-runner connect "+token+" 2>&1")
	contains(t, said, "its runner runs as root", "as an ordinary user", "The token is still good")
	contains(t, c.fails("HOME=/tmp/elsewhere remit-runner connect "+token), "its home directory is /tmp/elsewhere",
		"under /home or /Users")
	contains(t, c.fails("remit-runner run"), "not enrolled")

	c.launch("remit-runner connect '" + token[:50] + "\r\n " + token[50:] + "'")
	contains(t, other.fails("remit-runner connect "+token), "this token has been used already")
	contains(t, c.fails("remit-runner connect "+other.invite("second").Token), "enrolled already, as laptop")
	c.signal("TERM", false)
	c.await(client.PresenceOffline)
	c.launch("remit-runner connect " + token) // pasted twice

	s.stop(syscall.SIGTERM)
	ok(t, os.Remove(s.path("data/link.key")))
	s.start()
	testengine.Eventually(t, "it tells of the changed key", func() bool {
		return strings.Contains(c.sh("remit-runner status"), "If it has been set up anew")
	})
	equal(t, "with another broker's key", c.detail().Presence, client.PresenceOffline)
}

// The broker has a name that only the proxy can resolve, and the proxy carries only HTTPS.
func TestALinkOverAWebSocketThroughAProxy(t *testing.T) {
	needSquid(t)
	w := theWorld(t)
	s := serveWith(t, testengine.RacedRemit(t), engineFor(t, "bubblewrap"))
	proxy := newCable(t, func() string { return squidAddress })
	s.stop(syscall.SIGTERM)
	_, port, _ := strings.Cut(s.url, "127.0.0.1:")
	write(t, s.path("config.yaml"),
		fmt.Sprintf("{dataDir: data, runtime: bubblewrap, warm: 0, listen: '0.0.0.0:%s', publicUrl: 'https://web.example.com:%[1]s', tls: {cert: %[2]s/server.pem, key: %[2]s/server.key}}", port, w.dir))
	s.start()
	s.Client = got(client.New("https://"+testengine.HostAddress+":"+port, s.token,
		client.WithHTTPClient(w.trusting(t, "web.example.com"))))(t)

	c := s.computer()
	write(t, c.home+"/ca.pem", w.read(t, "ca.pem"))
	connect := "env HTTPS_PROXY=http://" + proxy.address + " remit-runner connect " + c.invite("laptop").Token
	contains(t, c.fails(connect), "unknown authority; set REMIT_CA_FILE")
	c.launch("env REMIT_CA_FILE=ca.pem " + connect)
	c.signal("TERM", false)
	c.await(client.PresenceOffline)
	c.launch("remit-runner run") // as a service would, with neither variable
	s.useLaptop()
	ses := open(t, s.Client, "default")
	ses.roundTrip(5 << 20)
	id := ses.started(client.ExecRequest{Command: "echo before; until test -e ~/go; do sleep 0.05; done; echo after"})
	proxy.cut()
	c.sh("touch go")
	equal(t, "across a cut", ses.wait(id).Stdout, "before\nafter\n")
}

func TestTheBrokersNameIsResolvedAfresh(t *testing.T) {
	s := serveDevices(t)
	hosts := write(t, t.TempDir()+"/hosts", testengine.HostAddress+" broker\n")
	c := s.computer(func(config *container.HostConfig) { config.Binds = append(config.Binds, hosts+":/etc/hosts") })
	invitation := got(devicelink.ParseToken(c.invite("laptop").Token))(t)
	invitation.Address = strings.Replace(invitation.Address, testengine.HostAddress, "broker", 1)
	invitation.URL = "http://127.0.0.1:1"
	c.launch("remit-runner connect " + invitation.Token())

	moved := cableAt(t, strings.Replace(s.link.address, testengine.HostAddress, "203.0.113.77", 1), s.link.to)
	write(t, hosts, "203.0.113.77 broker # has moved\n")
	s.link.unplugged.Store(true)
	s.link.cut()
	testengine.Eventually(t, "it dials the new address", func() bool { return moved.connections.Load() > 0 })
	c.await(client.PresenceOnline)
}

// Rules 23, 25, 29 and 30.
func TestRevokingReassociatingAndDeletingADevice(t *testing.T) {
	s, c := onLaptop(t)
	turn, ses := inChat(t, s.Client, "default", "chat")
	ses.sh("echo mine >file")
	ses.detach(901)
	running := ses.started(client.ExecRequest{Command: "echo up; sleep 902"})
	// Rule 16.
	contains(t, s.cli().run(1, "device", "revoke", "laptop").stderr, "profiles chose laptop: default in default",
		"nothing was changed")
	s.cli().run(0, "device", "revoke", "laptop", "--yes")
	equal(t, "the command", ses.wait(running).EndReason, client.CodeDeviceRevoked)
	equal(t, "the turn", got(s.Turn(t.Context(), turn.ID))(t).EndReason, client.CodeDeviceRevoked)
	c.awaitSleepers("")
	refused(t, failure(s.Exec(t.Context(), ses.ID, client.ExecRequest{Command: "true"})), client.CodeDeviceRevoked)
	testengine.Eventually(t, "the runner has stopped", func() bool {
		return strings.Contains(c.sh("remit-runner status"), "refused")
	})
	contains(t, c.fails("remit-runner run"), "has been revoked", "new invitation")
	refused(t, failure(s.EnableDevice(t.Context(), "", "laptop")), client.CodeInvalidRequest, "revoked")

	reassociate := func(to *computer) {
		t.Helper()
		to.owner = "default"
		to.name = "laptop"
		to.launch("remit-runner connect " +
			got(s.ReassociateDevice(t.Context(), "", "laptop", client.InvitationRequest{}))(t).Token)
	}
	other := s.computer()
	reassociate(other)
	equal(t, "on another computer", ses.sh("ls -A; pwd"), ses.dir())
	ses.detach(903)
	running = ses.started(client.ExecRequest{Command: "echo up; sleep 904"})
	c.sh("remit-runner uninstall")
	reassociate(c)
	equal(t, "the command on the computer that was cut off", ses.wait(running).EndReason, client.CodeDeviceInterrupted)
	other.awaitSleepers("")
	equal(t, "back on the first", ses.sh("cat file"), "mine")

	ses.detach(905)
	contains(t, s.cli().run(0, "delete", "device", "laptop", "--yes").stderr, "default in default")
	c.awaitSleepers("")
	refused(t, failure(s.Exec(t.Context(), ses.ID, client.ExecRequest{Command: "true"})), client.CodeDeviceNotFound,
		"deleted")
	// A namesake has neither its grants nor its sessions.
	other.enrol("laptop")
	refused(t, failure(s.BeginTurn(t.Context(), client.TurnRequest{Scope: "default", Conversation: "chat"})),
		client.CodeDeviceOutOfScope)
	endReason := func() client.Code { return got(s.Session(t.Context(), ses.ID, 0))(t).EndReason }
	testengine.Eventually(t, "the session has ended", func() bool { return endReason() != "" })
	equal(t, "the session", endReason(), client.CodeDeviceNoLongerSelected)
}

// trusting returns a client that takes any server for a host of the world's.
func (w *world) trusting(tb testing.TB, host string) *http.Client {
	tb.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(w.read(tb, "ca.pem")))
	return &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: host}}}
}
