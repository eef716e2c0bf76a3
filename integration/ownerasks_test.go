//go:build linux

package integration

import (
	"encoding/json"
	"io"
	"strings"
	"testing"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/runner/daemon"
	"github.com/remit-exec/remit/internal/testengine"
)

func (c *computer) questions() []daemon.Question {
	c.Helper()
	var status daemon.Status
	ok(c, json.Unmarshal([]byte(c.sh("remit-runner status --json")), &status))
	return status.Questions
}

func (c *computer) awaitQuestions(n int) []daemon.Question {
	c.Helper()
	testengine.Eventually(c, "the questions are waiting", func() bool { return len(c.questions()) == n })
	return c.questions()
}

func (s session) detached(req client.ExecRequest) string {
	s.Helper()
	req.Detach = true
	return got(s.c.Exec(s.Context(), s.ID, req))(s).ID
}

func TestAnOwnerApprovesWork(t *testing.T) {
	s, c := confinedLaptop(t, "--folders app --ask always")
	equal(t, "what the broker is told", c.detail().System.OwnerAsks, "always")
	c.sh("setsid remit-runner log -f >followed 2>&1 </dev/null &")
	ses := open(t, s.Client, "default")
	contains(t, c.fails("remit-runner approve"), "nothing is waiting")

	first := ses.detached(client.ExecRequest{Command: "sh", Stdin: "echo scripted >~/app/file\n", Env: map[string]string{"A": "1"}})
	asked := c.awaitQuestions(1)[0]
	contains(t, c.fails("remit-runner approve"), "A=1 sh", "echo scripted", "name one by its id")
	equal(t, "before the approval", c.sh("cat app/file"), "old")
	c.sh("remit-runner approve " + asked.ID)
	ended(t, ses.wait(first), client.EndExited, 0)
	equal(t, "after it", c.sh("cat app/file"), "scripted")

	denied := ses.detached(client.ExecRequest{Command: "echo denied >~/app/file"})
	c.awaitQuestions(1)
	killed := ses.detached(client.ExecRequest{Command: "echo killed >~/app/file"})
	waiting := c.awaitQuestions(2)
	c.sh("remit-runner deny " + waiting[0].ID)
	equal(t, "a denial's code", ses.wait(denied).Error.Code, client.CodeDeviceRefused)
	ok(t, s.Signal(t.Context(), killed, "KILL"))
	ses.wait(killed)
	c.awaitQuestions(0)
	contains(t, c.fails("remit-runner approve "+waiting[1].ID), "its caller has gone")
	equal(t, "after both", c.sh("cat app/file"), "scripted")

	got(ses.files().Write(t.Context(), "own", 0, strings.NewReader("needs no approval")))(t)
	downloaded := make(chan error)
	go func() {
		body, err := ses.files().Read(t.Context(), deviceHome+"/app/file")
		if err == nil {
			_, err = io.ReadAll(body)
			body.Close()
		}
		downloaded <- err
	}()
	asked = c.awaitQuestions(1)[0]
	equal(t, "the question", asked.What, deviceHome+"/app/file")
	c.sh("remit-runner deny " + asked.ID)
	refused(t, <-downloaded, client.CodeDeviceRefused)

	c.configure("--ask irreversible", func(system *client.DeviceSystem) bool { return system.OwnerAsks == "irreversible" })
	ses.sh("echo undone >~/app/file; rm ~/app/file")
	ses.detached(client.ExecRequest{Command: "git push --force"})
	equal(t, "what cannot be undone", c.awaitQuestions(1)[0].What, "git push --force")
	refused(t, failure(s.Exec(t.Context(), ses.ID, client.ExecRequest{Command: "cat ~/.ssh/id_rsa"})), "secret_file")

	testengine.Eventually(t, "the log has been followed", func() bool { return strings.Contains(c.sh("cat followed"), "id_rsa") })
	contains(t, c.sh("cat followed"), "held run A=1 sh", "approved", "stdin echo scripted",
		"refused run echo denied >~/app/file (the device's owner has denied it)", "refused run cat ~/.ssh/id_rsa (by the broker:")
}

// desktop is a notification server that presses the last button of each notification, and logs its text.
const desktop = `
import dbus, dbus.service, dbus.mainloop.glib
from gi.repository import GLib
dbus.mainloop.glib.DBusGMainLoop(set_as_default=True)
name = "org.freedesktop.Notifications"
class Desktop(dbus.service.Object):
    @dbus.service.method(name, out_signature="as")
    def GetCapabilities(self): return ["actions", "body-markup"]
    @dbus.service.method(name, out_signature="ssss")
    def GetServerInformation(self): return "desktop", "test", "1", "1.2"
    @dbus.service.method(name, in_signature="u")
    def CloseNotification(self, id): self.NotificationClosed(id, 3)
    @dbus.service.method(name, in_signature="susssasa{sv}i", out_signature="u")
    def Notify(self, app, replaces, icon, title, body, actions, hints, timeout):
        print(title, body, flush=True)
        GLib.timeout_add(300, self.ActionInvoked, 7, actions[-2])
        return 7
    @dbus.service.signal(name, signature="us")
    def ActionInvoked(self, id, action): pass
    @dbus.service.signal(name, signature="uu")
    def NotificationClosed(self, id, reason): pass
bus = dbus.SessionBus()
held = dbus.service.BusName(name, bus), Desktop(bus, "/org/freedesktop/Notifications")
print("ready", flush=True)
GLib.MainLoop().run()
`

func TestAnOwnerApprovesOnTheirDesktop(t *testing.T) {
	testengine.Require(t, "/usr/bin/notify-send", "/usr/bin/dbus-daemon")
	s := serveDevices(t)
	c := s.computer(mayConfine)
	write(t, c.home+"/desktop.py", desktop)
	const bus = "DBUS_SESSION_BUS_ADDRESS=unix:path=/tmp/bus"
	c.sh(`export ` + bus + `; dbus-daemon --session --fork --address=$DBUS_SESSION_BUS_ADDRESS >/dev/null
		setsid python3 desktop.py >shown 2>&1 </dev/null & timeout 60 sh -c 'until grep -q ready shown; do sleep 0.1; done'`)
	c.launch("env " + bus + " remit-runner connect --network own --ask always " + c.invite("laptop").Token)
	s.useLaptop()
	ses := open(t, s.Client, "default")
	equal(t, "what was approved", ses.sh(`echo '<b>\n'; ls /tmp`), `<b>\n`)
	contains(t, c.sh("cat shown"), `default asks to use this computer run echo &#39;&lt;b&gt;\n&#39;`)

	// What a notification cannot show whole, it can only deny.
	long := ses.exec(client.ExecRequest{Command: "true " + strings.Repeat("x", 200)})
	equal(t, "a long command's code", long.Error.Code, client.CodeDeviceRefused)
}
