//go:build linux

package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/sys/mountinfo"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine"
)

// Rules 24 to 26.
func TestASessionsProcessesEndAndTheOwnersNever(t *testing.T) {
	testengine.Require(t, "tmux")
	s, c := onLaptop(t)
	s.apply("{kind: Scope, name: default}", "{kind: Scope, name: default/a, devices: [laptop]}",
		"{kind: Scope, name: default/b, devices: [laptop]}")
	c.sh("LC_ALL=C.UTF-8 tmux new -d sleep 100000; setsid sleep 200000 >/dev/null 2>&1 &")
	const owners = "100000 200000 300000"
	turn, a := inChat(t, s.Client, "default/a", "chat")
	a.sh("export LC_ALL=C.UTF-8; tmux new-window -d sleep 300000; tmux -L own new -d sleep 900")
	a.detach(901)
	got(s.CancelTurn(t.Context(), turn.ID))(t)
	inChat(t, s.Client, "default/a", "chat")
	b := open(t, s.Client, "default/b")
	b.detach(902)
	c.awaitSleepers("900 " + thrice(901, 902) + " " + owners)
	s.link.cut()
	b.sh("true")
	equal(t, "across turns and links", c.sleepers(), "900 "+thrice(901, 902)+" "+owners)

	s.apply("{kind: Scope, name: default/a}")
	c.awaitSleepers(thrice(902) + " " + owners)
	got(s.RestartSession(t.Context(), b.ID))(t)
	equal(t, "once the session has ended", c.sleepers(), owners)

	b = open(t, s.Client, "default/b")
	away := func(change func()) {
		s.link.unplugged.Store(true)
		s.api.unplugged.Store(true)
		s.link.cut()
		c.await(client.PresenceOffline)
		change()
		s.link.unplugged.Store(false)
	}
	disable := func() { got(s.DisableDevice(t.Context(), "", "laptop"))(t) }
	enable := func() { got(s.EnableDevice(t.Context(), "", "laptop"))(t) }
	restart := func() {
		testengine.Eventually(t, "the runner has gone", func() bool {
			return strings.Contains(c.sh("remit-runner status"), "stopped")
		})
		c.launch("remit-runner run")
	}
	for _, way := range []struct {
		name      string
		end, undo func()
	}{
		{"disabled", disable, enable},
		{"disabled while away", func() { away(func() { disable(); enable() }) }, func() {}},
		{"out of scope while away", func() {
			away(func() {
				s.apply("{kind: Scope, name: default/b}")
				s.apply("{kind: Scope, name: default/b, devices: [laptop]}")
			})
		}, func() {}},
		{"paused", func() { c.sh("remit-runner pause") }, func() { c.sh("remit-runner resume") }},
		{
			"no longer accepted", func() { c.sh("remit-runner config --scopes default/a") },
			func() { c.sh("remit-runner config --scopes '*'") },
		},
		{"stopped", func() { c.signal("TERM", false) }, restart},
		{"killed", func() { c.signal("KILL", false) }, restart},
		{"its keeper killed", func() { awaitLedger(c); c.sh("pkill -KILL -f '^remit-runner keep'") }, func() {}},
		{
			"killed with its keepers",
			func() { awaitLedger(c); c.signal("STOP", true); c.signal("KILL", true); restart() }, func() {},
		},
	} {
		t.Log(way.name)
		b.detach(903)
		c.awaitSleepers(thrice(903) + " " + owners)
		way.end()
		c.awaitSleepers(owners)
		way.undo()
	}
	equal(t, "the session, all along", b.sh("pwd"), b.dir())
}

// Rule 26.
func TestTheOwnerDoesNotWanderIntoASessionsTmux(t *testing.T) {
	testengine.Require(t, "tmux")
	s, c := onLaptop(t)
	ses := open(t, s.Client, "default")
	ses.sh("LC_ALL=C.UTF-8 tmux new -d sleep 900")
	c.sh("LC_ALL=C.UTF-8 tmux new -d sleep 100000")
	c.awaitSleepers("900 100000")
	got(s.EndSession(t.Context(), ses.ID))(t)
	equal(t, "sleepers", c.sleepers(), "100000")
}

// awaitLedger waits until a keeper has written down itself and three detached processes.
func awaitLedger(c *computer) {
	c.Helper()
	testengine.Eventually(c, "the ledger is written", func() bool {
		return strings.Count(c.sh("cat .local/state/remit/device/processes/*"), `"pid"`) == 4
	})
}

func TestAReusedPidIsNotKilled(t *testing.T) {
	s, c := onLaptop(t)
	open(t, s.Client, "default").detach(901)
	awaitLedger(c)
	c.signal("STOP", true)
	c.signal("KILL", true)
	// The ledger now names a pid of the owner's, as it would had that been reused.
	c.sh(`sleep 0.1; setsid sleep 100000 >/dev/null 2>&1 & sed -i "s/\[{/[{\"pid\":$!,\"start\":1},{/" .local/state/remit/device/processes/*`)
	c.awaitSleepers(thrice(901) + " 100000")
	c.await(client.PresenceOffline)
	c.launch("remit-runner run")
	equal(t, "sleepers", c.sleepers(), "100000")
}

// withCgroup returns a computer whose user has a cgroup, and shell text that enters it.
func withCgroup(t *testing.T, s deviceServer) (_ *computer, dir, enter string) {
	t.Helper()
	mounts := got(mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup2")))(t)
	if len(mounts) == 0 {
		t.Fatal("no cgroup2 file system is mounted")
	}
	dir = got(os.MkdirTemp(mounts[0].Mountpoint, "remit-test-"))(t)
	t.Cleanup(func() {
		var remove func(string) bool
		remove = func(dir string) bool {
			for _, below := range got(filepath.Glob(dir + "/*/cgroup.procs"))(t) {
				remove(filepath.Dir(below))
			}
			return os.Remove(dir) == nil
		}
		testengine.Eventually(t, "the cgroup is removed", func() bool { return remove(dir) })
	})
	for _, name := range []string{"", "cgroup.procs", "cgroup.subtree_control", "cgroup.threads"} {
		ok(t, os.Chown(filepath.Join(dir, name), 1000, 1000))
	}
	c := s.computer(func(config *container.HostConfig) {
		config.CgroupnsMode, config.Binds = "host", append(config.Binds, mounts[0].Mountpoint+":/sys/fs/cgroup")
	})
	return c, dir, fmt.Sprintf("echo $$ >/sys/fs/cgroup/%s/cgroup.procs; exec setpriv --reuid 1000 --regid 1000 --clear-groups ", filepath.Base(dir))
}

func (c *computer) asRoot(script string) {
	c.Helper()
	if status, said := c.try("0", script); status != 0 {
		c.Fatalf("%s: %s", script, said)
	}
}

func TestACgroupHoldsWhatNoLedgerDoes(t *testing.T) {
	s := serveDevices(t)
	c, dir, enter := withCgroup(t, s)
	// Root would otherwise create the log, and the owner's runner could not append to it later.
	c.sh("touch runner.log")
	c.asRoot("setsid bash -c '" + enter + "remit-runner connect " + c.invite("laptop").Token + "' >>runner.log 2>&1 &")
	c.await(client.PresenceOnline)
	s.useLaptop()
	open(t, s.Client, "default").detach(901)
	awaitLedger(c)
	c.signal("STOP", true)
	c.signal("KILL", true)
	c.sh(`sed -i 's/\[.*\]/[]/' .local/state/remit/device/processes/*`)
	c.await(client.PresenceOffline)
	c.launch("remit-runner run")
	equal(t, "sleepers", c.sleepers(), "")
	equal(t, "cgroups left", len(got(filepath.Glob(dir+"/remit-session-*"))(t)), 0)
}

func TestTheRunnerAsASystemdUserService(t *testing.T) {
	testengine.Require(t, "/usr/bin/systemctl", "/usr/bin/setpriv")
	s := serveDevices(t)
	c, _, enter := withCgroup(t, s)
	const user = "export XDG_RUNTIME_DIR=/run/user/1000; "
	c.asRoot(user + "mkdir -p /run/systemd/system /run/user/1000; chown 1000 /run/user/1000; chmod 700 /run/user/1000; echo 0123456789abcdef0123456789abcdef >/etc/machine-id; " +
		"setsid bash -c '" + enter + "/lib/systemd/systemd --user --log-target=console' >runner.log 2>&1 &")
	testengine.Eventually(t, "systemd answers", func() bool {
		status, _ := c.try("1000:1000", user+"systemctl --user show-environment")
		return status == 0
	})
	c.sh("echo 'export PATH=~/tools:$PATH; test -e ~/agent || { touch ~/agent; setsid sleep 200000 >/dev/null 2>&1 & }' >.bash_profile; mkdir '100% $odd'; mv .local/bin/remit-runner 100*; ln -s ~/100*/remit-runner .local/bin/")
	contains(t, c.sh(user+"remit-runner connect --install "+c.invite("laptop").Token), "running as a service")
	c.await(client.PresenceOnline)
	s.useLaptop()
	c.sh(user + "systemctl --user set-environment DISPLAY=:3 SSH_AUTH_SOCK=/tmp/agent") // as a desktop does at login
	ses := open(t, s.Client, "default")
	equal(t, "its variables",
		ses.sh(`echo ${PATH%%:*} $DISPLAY $SSH_AUTH_SOCK; grep -c remit-runner.service/remit-session- /proc/self/cgroup`),
		deviceHome+"/tools :3 /tmp/agent\n1")
	ses.detach(901)
	ses.sh("mkdir -p ~/.config/systemd/user; printf '[Service]\nExecStart=sleep 100000' >~/.config/systemd/user/own.service; systemctl --user daemon-reload; systemctl --user start own")

	c.signal("KILL", false)
	c.await(client.PresenceOffline)
	equal(t, "once systemd has restarted it", ses.sh("pgrep -ax sleep | cut -d' ' -f3 | sort | xargs"), "100000 200000")
	ses.detach(902)
	c.sh(user + "remit-runner uninstall")
	equal(t, "after an uninstall",
		c.sleepers()+c.sh("find .config .local/state -name 'remit-runner*' -o -name enrolment.json"), "100000 200000")
	c.await(client.PresenceOffline)
}
