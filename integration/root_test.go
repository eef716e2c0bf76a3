//go:build linux

package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine"
	"github.com/remit-exec/remit/internal/testengine/drive"
)

// publishPackage puts a repository with one .deb on the web server. Its install script adds a user, as a server's does.
const publishPackage = `
mkdir -p www/debian greeter/DEBIAN greeter/usr/bin greeter/etc && chmod -R 755 greeter
printf 'Package: greeter\nVersion: 1.0\nArchitecture: all\nMaintainer: Remit\nDepends: dash\nDescription: greets\n' >greeter/DEBIAN/control
printf '#!/bin/sh\nset -e\nuseradd --system greeter\ninstall -d -o greeter -m 700 /var/lib/greeter\n' >greeter/DEBIAN/postinst
printf '#!/bin/sh\ncat /etc/greeting\n' >greeter/usr/bin/greeter
echo hello from a package >greeter/etc/greeting
chmod 755 greeter/DEBIAN/postinst greeter/usr/bin/greeter
dpkg-deb --root-owner-group --build greeter www/debian/greeter.deb
cd www/debian
{ dpkg-deb --field greeter.deb; echo "Filename: debian/greeter.deb
Size: $(stat -c %s greeter.deb)
SHA256: $(sha256sum <greeter.deb | cut -d ' ' -f 1)"; } >Packages
chmod -R a+rX .`

var needRepository = once(func(w *world) error { return w.script(publishPackage) }, "dpkg-deb", "apt-get", "useradd")

func TestRootInstallsPackagesThatLast(t *testing.T) {
	needNginx(t)
	needRepository(t)
	onEachRuntime(t, func(t *testing.T, e engine) {
		s, _ := serveWorld(t, e)
		// A rule has the gate read the requests, so apt must trust the gate's certificate.
		const profile = "root: true, egress: {level: allowlist, rules: [{host: web.example.com, methods: [get]}]}"
		s.profile(profile)
		ses := drive.Open(t, s.Client, "default")
		ses.Put("js/package.json", `{"name": "from-npm", "version": "1.0.0", "bin": "main.js"}`)
		ses.Put("js/main.js", "#!/usr/bin/env node\nconsole.log('npm')")
		ses.Sh(`set -e
			sudo rm -f /etc/apt/sources.list.d/*
			echo 'deb [trusted=yes] https://web.example.com debian/' | sudo tee /etc/apt/sources.list
			sudo apt-get update; sudo DEBIAN_FRONTEND=noninteractive apt-get install -y greeter
			npm pack ./js; sudo npm install --global --offline from-npm-1.0.0.tgz
			sudo rm /usr/bin/yes; sudo rm -r /etc/alternatives; sudo mkdir /etc/alternatives; sudo touch roots`)
		const look = `greeter; from-npm; dpkg-query -W greeter; stat -c '%U %a' /var/lib/greeter roots js
			ls /etc/alternatives; command -v yes; sudo -u greeter id -un; command -v from-npm | cut -d / -f 2`
		const want = "hello from a package\nnpm\ngreeter\t1.0\ngreeter 700\nroot 644\nagent 755\ngreeter\nusr"
		equal(t, "what is installed", ses.Sh(look), want)
		equal(t, "in a fork", ses.Fork().Sh(look), want)
		equal(t, "in another session", drive.Open(t, s.Client, "default").Sh("ls /usr/bin/yes /usr/bin/greeter 2>/dev/null || true"), "/usr/bin/yes")
		for path, exists := range map[string]bool{"/usr/bin/greeter": false, "/etc/greeting": false, "/usr/bin/yes": true} {
			equal(t, "whether the host has "+path, failure(os.Stat(path)) == nil, exists)
		}

		wakeUnder := func(profile string) {
			ses.Pause()
			s.profile(profile)
			ses.Resume()
		}
		wakeUnder(profile + ", limits: {pids: 400}")
		equal(t, "on the same volume", ses.Sh(look), want)
		wakeUnder(profile + ", limits: {disk: 1Gi}")
		equal(t, "by way of an archive", ses.Sh(look), want)

		wakeUnder("limits: {disk: 1Gi}")
		equal(t, "without root", ses.Sh("ls /usr/bin/yes /usr/bin/greeter 2>/dev/null; stat -c %U roots"), "/usr/bin/yes\nagent")
		equal(t, "whether it is told", hasWarning(ses.Now(), "image_changes_hidden"), true)
		ses.Pause()
		s.profile("limits: {disk: 2Gi}")
		contains(t, fmt.Sprint(failure(s.ResumeSession(t.Context(), ses.ID))), "no longer has the root")
		s.profile(profile)
		equal(t, "with root again", ses.Sh("greeter"), "hello from a package")
	})
}

func hasWarning(s *client.Session, code client.Code) bool {
	return slices.ContainsFunc(s.Warnings, func(w client.Warning) bool { return w.Code == code })
}

func TestRootStaysInItsSandbox(t *testing.T) {
	onEachRuntime(t, func(t *testing.T, e engine) {
		s, w := serveWorld(t, e)
		project := t.TempDir()
		write(t, filepath.Join(project, "own"), "own")
		closed := write(t, filepath.Join(project, "closed"), "secret")
		for _, err := range []error{os.Chown(project, 1000, 1000), os.Chown(project+"/own", 1000, 1000), os.Chmod(closed, 0o600)} {
			equal(t, "arranging the project", err, nil)
		}
		s.profile("root: true, mounts: [{source: " + project + ", target: /srv/project}]")
		ses := drive.Open(t, s.Client, "default")
		equal(t, "whether it lacks a user namespace", hasWarning(ses.Now(), "no_user_namespace"), e.name == "docker")
		asRoot := func(command string) *client.Exec {
			return ses.Exec(client.ExecRequest{Command: command, User: client.UserRoot})
		}
		equal(t, "who it is", asRoot("id -u; echo $HOME; grep CapBnd /proc/self/status").Stdout, "0\n/root\nCapBnd:\t00000000000000fb\n")
		equal(t, "who others are", ses.Sh("id -un; grep CapEff /proc/self/status; touch /etc/new 2>/dev/null || echo refused"),
			"agent\nCapEff:\t0000000000000000\nrefused")

		ses.Put("call.py", "import ctypes, sys\nsys.exit(eval('ctypes.CDLL(None).' + sys.argv[1]) != 0)")
		equal(t, "a call that may be made", *asRoot("python3 call.py 'sync()'").ExitCode, 0)
		for what, command := range map[string]string{
			"the runner's memory":      "exec 3</proc/1/mem",
			"the runner's variables":   "cat /proc/1/environ",
			"the runner's descriptors": "readlink -v /proc/1/fd/0",
			"tracing the runner":       "python3 call.py 'ptrace(0x4206, 1, 0, 0)'",
			"the runner's program":     "echo >>/.remit/bin/remit-runner",
			"the kept changes":         "touch /.remit/changes/image/new",
			"a mount":                  `python3 call.py 'mount(b"x", b"/mnt", b"tmpfs", 0, 0)'`,
			"a namespace":              "python3 call.py 'unshare(0x10000000)'",
			"a device":                 "mknod /tmp/disk b 7 0",
			"a raw socket":             "python3 -c 'from socket import *; socket(AF_INET, SOCK_RAW, 1)'",
			"the interface":            `python3 -c 'import fcntl, socket; fcntl.ioctl(socket.socket(), 0x8914, b"lo" + bytes(38))'`,
			"a limit":                  "for f in /sys/fs/cgroup/pids.max /sys/fs/cgroup/pids/pids.max; do test -e $f && echo max >$f && exit; done",
			"the kernel's settings":    "test -w /proc/sys/kernel/core_pattern",
			"root's file in a mount":   "cat /srv/project/closed",
			"a file of root's there":   "touch /srv/project/new || chown root /srv/project/own",
		} {
			if result := asRoot(command); *result.ExitCode == 0 {
				t.Errorf("root can reach %s: %s", what, result.Stdout)
			}
		}
		asRoot("kill -KILL 1; kill -STOP 1")
		equal(t, "the mount, for its user", ses.Sh("cd /srv/project && echo more >>own && cat own"), "ownmore")

		w.contacts.take()
		ses.Blocked(client.CodeHostNotAllowed, "sudo "+talk("echo.example.com"))
		ses.Blocked(client.CodePrivateAddress, "sudo "+talk(testengine.HostAddress))
		equal(t, "what the world saw", w.contacts.take(), "")

		// The host's /usr shows no more to this root than to any user of the host.
		for _, path := range closedFilesInUsr() {
			contains(t, asRoot("cat "+path).Stderr, "Permission denied")
		}
	})
}

// closedFilesInUsr returns a few paths that only root may read. Debian's polkit and PostgreSQL bring some.
func closedFilesInUsr() (closed []string) {
	for _, pattern := range []string{"/usr/*/*", "/usr/lib/*/*", "/usr/share/*/*"} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() && info.Mode()&0o004 == 0 && len(closed) < 3 {
				closed = append(closed, path)
			}
		}
	}
	return closed
}

func TestRootHasAnyImage(t *testing.T) {
	onEachRuntime(t, func(t *testing.T, e engine) {
		s := serve(t, e)
		outside := t.TempDir()
		profile := "root: true, image: " + testengine.Registry(t).Project
		s.profile(profile + `, setup: ["sudo sh -c 'echo prepared >/etc/prepared'"]`)
		ses := drive.Open(t, s.Client, "default")
		equal(t, "its files", ses.Sh("cat main.c /etc/prepared; echo $IMAGE_SAYS; stat -c %U /bin/busybox"), "source\nprepared\nhello\nroot")

		// A later mount must not follow what root has left in its way.
		ses.Sh("sudo ln -s " + outside + " /etc/later")
		ses.Pause()
		s.profile(profile + ", mounts: [{source: " + t.TempDir() + ", target: /etc/later/mount}]")
		equal(t, "the mount", ses.Sh("touch /etc/later/mount/file; ls /etc/later/mount"), "file")
		equal(t, "what is outside", len(got(os.ReadDir(outside))(t)), 0)
	})
}

func TestSudoActsAsItsProgram(t *testing.T) {
	s := serve(t, engineFor(t, "bubblewrap"))
	s.profile("root: true")
	ses := drive.Open(t, s.Client, "default")
	for command, want := range map[string]string{
		"echo in | sudo -n -E cat":                                                       "in",
		"cd /tmp; A=1 sudo B=2 sh -c 'echo $PWD $A $B $HOME'":                            "/tmp 1 2 /root",
		"sudo sh -c 'exit 7'; echo $?":                                                   "7",
		"sudo -u nobody -g root id -un; sudo -i pwd; sudo -v":                            "nobody\n/root",
		"sudo missing 2>&1; echo $?":                                                     "sudo: missing: command not found\n1",
		"sudo -u missing true 2>&1 || true":                                              "sudo: unknown user missing",
		"timeout 0.5 sudo sh -c 'trap \"echo told; exit\" TERM; sleep 9 & wait' || true": "told",
	} {
		equal(t, command, ses.Sh(command), want)
	}
	running := ses.Start("sudo sh -c 'echo started; exec sleep 12345'")
	equal(t, "killing the command", s.Signal(t.Context(), running, "KILL"), nil)
	ses.Sh("while pgrep -x sleep -u root; do sleep 0.01; done")

	equal(t, "the command line's flag", strings.TrimSpace(s.cli().run(0, "exec", ses.ID, "--user", "root", "--", "id", "-u").stdout), "0")
	s.profile("root: false")
	_, err := s.Exec(t.Context(), drive.Open(t, s.Client, "default").ID, client.ExecRequest{Command: "id", User: client.UserRoot})
	contains(t, err.Error(), "does not have root")
}
