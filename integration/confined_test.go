//go:build linux

package integration

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/moby/moby/api/types/container"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine"
)

// mayConfine lets a computer's user make namespaces, as on a real one.
func mayConfine(config *container.HostConfig) {
	config.SecurityOpt = []string{"seccomp=unconfined", "apparmor=unconfined"}
	config.MaskedPaths = []string{}
	config.ReadonlyPaths = []string{}
}

// install puts a program on the owner's PATH.
func (c *computer) install(name, from string) {
	c.Helper()
	ok(c, os.WriteFile(c.home+"/.local/bin/"+name, got(os.ReadFile(from))(c), 0o755))
}

// confinedLaptop starts a broker whose default org runs on a computer with the folders app and notes, and some flags.
func confinedLaptop(t *testing.T, flags string) (deviceServer, *computer) {
	t.Helper()
	s := serveDevices(t)
	c := s.computer(mayConfine)
	c.sh(`mkdir app notes; echo old >app/file; echo KEY=sesame >app/.env; echo note >notes/file; echo sesame >private
		echo 'export SHARED=yes UNSHARED=sesame' >.profile`)
	c.launch("remit-runner connect " + flags + " " + c.invite("laptop").Token)
	s.useLaptop()
	return s, c
}

// configure changes the owner's settings, and waits until the broker has heard.
func (c *computer) configure(flags string, isHeard func(*client.DeviceSystem) bool) {
	c.Helper()
	c.sh("remit-runner config " + flags)
	testengine.Eventually(c, "the broker has heard of "+flags, func() bool {
		detail := c.detail()
		return detail.Presence == client.PresenceOnline && isHeard(detail.System)
	})
}

func TestAConfinementBindsCommandsFilesPortsAndUndo(t *testing.T) {
	s, c := confinedLaptop(t, "--folders app,~/notes:ro --network none --env SHARED")
	_, other := inChat(t, s.Client, "default", "other")
	other.sh("echo theirs >file; echo theirs >~/file; echo theirs >/tmp/file")
	turn, ses := inChat(t, s.Client, "default", "first")
	equal(t, "its confinement", ses.view.Confinement.String(),
		"the work directory, /home/agent/app, /home/agent/notes (read-only); network none; variables SHARED")
	equal(t, "its egress", ses.view.Egress.Level, client.EgressNone)
	equal(t, "its capabilities' confinement", got(s.Capabilities(t.Context(), ses.ID))(t).Confinement.Network, client.NetworkNone)

	equal(t, "the home", ses.sh("ls ~ ~/Remit/sessions /tmp | xargs"),
		fmt.Sprintf("/home/agent: Remit app notes /home/agent/Remit/sessions: %s /tmp:", ses.ID))
	equal(t, "the variables", ses.sh("echo $SHARED [$UNSHARED]"), "yes []")
	equal(t, "the processes", ses.sh("cat /proc/1/cmdline | tr '\\0' ' '; pgrep -cf 'remit-runne[r]'"), "remit-runner confined 1")
	contains(t, ses.fails("echo x >~/notes/file").Stdout, "Read-only")
	terminal := ses.exec(client.ExecRequest{Command: "tty; ls ~/private", Terminal: &client.TerminalSize{Rows: 24, Cols: 80}})
	contains(t, terminal.Stdout, "/dev/pts/0", "No such file")

	read := func(path string) (string, error) {
		body, err := ses.files().Read(t.Context(), path)
		if err != nil {
			return "", err
		}
		defer body.Close()
		return string(got(io.ReadAll(body))(t)), nil
	}
	ses.sh("ln -s /home/agent/private out; ln -s /home/agent outside")
	equal(t, "an allowed file", got(read(deviceHome+"/notes/file"))(t), "note\n")
	for _, path := range []string{deviceHome + "/private", "out", "../" + other.ID + "/file", "/proc/1/root/home/agent/private"} {
		refused(t, failure(read(path)), client.CodeFileNotFound)
	}
	got(ses.files().Write(t.Context(), "outside/private", 0, strings.NewReader("changed")))(t)
	equal(t, "the owner's file", c.sh("cat private"), "sesame")

	c.sh("busybox httpd -p 7002")
	refused(t, failure(s.DialPort(t.Context(), ses.ID, client.SideExec, 7002)), client.CodePortClosed)
	ses.sh("busybox httpd -p 7002 -h ~/notes")
	port := got(s.DialPort(t.Context(), ses.ID, client.SideExec, 7002))(t)
	fmt.Fprint(port, "GET /file HTTP/1.0\r\n\r\n")
	contains(t, string(got(io.ReadAll(port))(t)), "note")

	// Undo covers an allowed folder that is no git work tree, and that the command does not name.
	ses.sh(`python3 -c 'import os; open(os.environ["HOME"] + "/ap" + "p/file", "w").write("new")'`)
	c.sh("echo KEY=sesame-newer >app/.env.new; mv app/.env.new app/.env")
	ses.sh("touch more")
	diff := got(s.Diff(t.Context(), ses.ID, client.DiffQuery{ID: turn.ID, Patch: true}))(t)
	contains(t, fmt.Sprint(diff.Changes), "-old", "+new")
	equal(t, "the secret in the diff", strings.Contains(fmt.Sprint(diff), "sesame"), false)
	equal(t, "a secret that the owner has replaced", ses.sh("find ~/app -name '.en?' -size +0"), "")
	contains(t, c.sh("remit-runner diff"), "+new")
	c.try("1000:1000", "remit-runner undo")
	equal(t, "after the owner's undo", c.sh("cat app/file app/.env"), "old\nKEY=sesame-newer")
}

func TestAnOwnerChangesTheConfinement(t *testing.T) {
	s, c := confinedLaptop(t, "")
	s.policy("placement", `
deny contains {"code": "must_confine", "message": "Confine it."} if { input.device; not input.device.confinement }`)
	refused(t, failure(s.OpenSession(t.Context(), client.SessionRequest{Scope: "default"})), "must_confine")
	for flags, why := range map[string]string{
		"--folders missing":               "the folder /home/agent/missing does not exist",
		"--folders ~":                     "holds the whole home",
		"--folders private":               "is not a folder",
		"--folders /run":                  "/run",
		"--folders .local/state/remit":    "is Remit's own",
		"--network all":                   "use own, none or gate",
		"--env KEY=sesame":                "only the names",
		"--ask sometimes":                 "use never, irreversible or always",
		"--unguard git":                   "there is none",
		"--folders app --unguard nothing": "use secrets, git or settings",
	} {
		contains(t, c.fails("remit-runner config "+flags), why)
	}
	contains(t, c.sh("remit-runner config"), "Confinement:", "none")

	c.configure("--folders app", func(system *client.DeviceSystem) bool { return system.Confinement != nil })
	contains(t, c.sh("remit-runner status"), "/home/agent/app", "Updates:", "off")
	ses := open(t, s.Client, "default")
	ses.detach(701)
	c.awaitSleepers(thrice(701))
	ses.sh("echo kept >file; echo kept >~/file")

	c.configure("--folders notes", func(system *client.DeviceSystem) bool {
		return system.Confinement.Folders[0].Path == deviceHome+"/notes"
	})
	c.awaitSleepers("")
	equal(t, "what it has now", ses.sh("cat file ~/file ~/notes/file; ls ~/app"), "kept\nkept\nnote")

	c.sh("mv notes gone; ln -s /home/agent notes")
	c.sh("remit-runner pause; remit-runner resume")
	e := ses.exec(client.ExecRequest{Command: "echo ran"})
	equal(t, "its output", e.Stdout, "")
	contains(t, e.Error.Detail, "not run unconfined", "/home/agent/notes is now a link")
}

func TestAComputerThatCannotConfineSaysSo(t *testing.T) {
	s := serveDevices(t)
	c := s.computer() // whose seccomp filter forbids namespaces
	contains(t, c.fails("remit-runner connect --network none "+c.invite("laptop").Token),
		"does not let this user confine commands", "allow unprivileged user namespaces")
	equal(t, "it has connected", c.detail().System != nil, false)
	c.install("remit", testengine.Remit(t))
	contains(t, c.fails("mkdir app; cd app; remit run --here -- touch ran"), "does not let this user confine commands")
	equal(t, "what has run", c.sh("ls app"), "")
}

func TestAConfinedSessionsProcessesPauseAndEnd(t *testing.T) {
	s, c := confinedLaptop(t, "--network none")
	ses := open(t, s.Client, "default")
	ses.detach(702)
	c.awaitSleepers(thrice(702))
	states := func() string { return c.sh("ps -o state= -C sleep | xargs") }
	got(s.PauseSession(t.Context(), ses.ID))(t)
	equal(t, "paused", states(), "T T T")
	ses.sh("true")
	equal(t, "resumed", strings.Contains(states(), "T"), false)
	c.signal("KILL", false)
	c.awaitSleepers("")
}

// onGatedDevice stands for a runtime's name in the tests of the gate.
const onGatedDevice = "device"

// serveWorldAt is serveWorld for a runtime, or for a device that is confined to the gate.
func serveWorldAt(t *testing.T, place string) (*server, *world) {
	t.Helper()
	if place != onGatedDevice {
		return serveWorld(t, engineFor(t, place))
	}
	w := theWorld(t)
	s := serveDevicesWith(t, engineFor(t, "bubblewrap"), testengine.Runner(t), "", w.settings())
	c := s.computer(mayConfine)
	c.launch("remit-runner connect --network gate " + c.invite("laptop").Token)
	s.device = "laptop"
	s.profile("")
	s.grant()
	return s.server, w
}

// alsoOnADevice runs a test of the gate on a runtime, and on a device that is confined to the gate.
func alsoOnADevice(t *testing.T, runtime string, test func(*testing.T, *server, *world)) {
	t.Helper()
	for _, place := range []string{runtime, onGatedDevice} {
		t.Run(place, func(t *testing.T) {
			s, w := serveWorldAt(t, place)
			test(t, s, w)
		})
	}
}

func TestADeviceConfinedToTheGateHasItsProfilesReach(t *testing.T) {
	s, w := serveWorldAt(t, onGatedDevice)
	s.profile("egress: {level: allowlist, hosts: [echo.example.com]}")
	s.grant(apiConnector,
		"llm, type: model, url: 'https://model.example.com/v1', env: {placeholder: MODEL_KEY}, secret: {value: sesame-model}")
	ses := open(t, s.Client, "default")
	equal(t, "its egress", fmt.Sprint(ses.view.Egress.Level, ses.view.Egress.Hosts), "allowlist[echo.example.com]")
	equal(t, "a listed host", ses.sh(talk("echo.example.com")), "again")
	ses.blocked(client.CodeHostNotAllowed, "curl -fs https://web.example.com")
	ok(t, s.CheckCapability(t.Context(), ses.ID, client.CapabilityRequest{Capability: client.CanUseConnectors}))

	model := ses.shOn(client.SideAgent, "echo $MODEL_KEY")
	equal(t, "the model's placeholder on the device", ses.sh("echo $MODEL_KEY"), "")
	w.requests.take()
	ses.sh("curl -fs -H 'X-Api-Key: " + model + "' https://model.example.com")
	equal(t, "a borrowed placeholder", w.requests.take(), "HTTP/2.0 GET model.example.com/ "+model)

	// A process that outlives its command, and its broker, still has its way out.
	ses.sh("(until [ -e go ]; do sleep 0.1; done; " + callAPI + "$API_URL/late) >/dev/null 2>&1 &")
	s.stop(syscall.SIGKILL)
	s.start()
	ses.c = s.Client
	got(ses.files().Write(t.Context(), "go", 0, strings.NewReader("")))(t)
	testengine.Eventually(t, "the late request has arrived", func() bool { return strings.Contains(w.requests.take(), "/late Bearer "+webSecret) })

	s.policy("placement", `narrow contains {"egress": "none"} if input.device.confinement.network == "gate"`)
	open(t, s.Client, "default").blocked(client.CodeHostNotAllowed, "curl -fs http://echo.example.com:8080")
}

func TestADeviceReachesTheGateThroughAnotherReplica(t *testing.T) {
	w := theWorld(t)
	r, holder, other := twoReplicas(t, w.settings())
	c := holder.computer(mayConfine)
	c.launch("remit-runner connect --network gate " + c.invite("laptop").Token)
	holder.device = "laptop"
	holder.profile("")
	holder.grant(apiConnector)
	ses := open(t, other.Client, "default")
	for _, to := range []int32{0, 1} {
		r.prefer.Store(to)
		r.link.cut()
		testengine.Eventually(t, "the link has moved", func() bool { return strings.Contains(r.all[to].metrics(), "remit_device_links 1") })
		w.requests.take()
		equal(t, "an upload", ses.sh("head -c 5M /dev/zero | "+callAPI+"-T - $API_URL/up"), "ok 5242880")
		contains(t, w.requests.take(), webSecret)
		ses.blocked(client.CodeHostNotAllowed, "curl -fs https://web.example.com")
	}
}
