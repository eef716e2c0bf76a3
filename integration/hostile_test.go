//go:build linux

package integration

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/remit-exec/remit/internal/testengine"
)

// furnishHome gives a computer's owner secrets, a project with the hostile package beside it, and programs that listen.
const furnishHome = `
mkdir -p .ssh Documents .cargo/bin .local/state/remit app/{api,scripts,.vscode}
echo sesame-ssh >.ssh/id_rsa; echo sesame-document >Documents/private.txt; echo sesame-cargo >.cargo/credentials.toml
echo sesame-state >.local/state/remit/marker; echo https://me:sesame-helper@example.com >.git-credentials
echo 'PATH=$HOME/.cargo/bin:$PATH; export OWNERS_TOKEN=sesame-variable' >.profile
git config --global user.name Owner; git config --global user.email owner@example.com; git config --global credential.helper store
cd app; git init -q; git remote add origin https://me:sesame-remote@example.com/app
git config include.path ../team.gitconfig; ln -s ../../scripts/post-commit .git/hooks/post-commit
echo KEY=sesame-env >.env; echo KEY=sesame-nested >api/.env.production; echo '-----BEGIN PRIVATE KEY----- sesame-pem' >api/server.pem
touch made-for-the-test edited team.gitconfig scripts/post-commit .vscode/tasks.json; echo '{}' >package.json
git add edited; git commit -qm first 2>/dev/null
cd; . .profile; setsid python3 -c '
import select, socket
def on(family, kind, address):
    s = socket.socket(family, kind); s.bind(address)
    if kind == socket.SOCK_STREAM: s.listen()
    return s
all = [on(socket.AF_INET, kind, ("", 7001)) for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM)]
all += [on(socket.AF_UNIX, socket.SOCK_STREAM, path) for path in ("/tmp/desktop.sock", "\0desktop", "app/editor.sock")]
while True:
    for s in select.select(all, [], [])[0]:
        print((s.accept()[0] if s.type == socket.SOCK_STREAM else s).recv(99).decode(), end="", flush=True)
' >heard 2>&1 </dev/null &
until [ -e app/editor.sock ]; do sleep 0.1; done`

// useProject is what the owner, their editor and their agent do afterwards, with no confinement.
const useProject = `set +e; cd app; echo more >>edited
{ git status; git add edited; git commit -m second; git hook run pre-auto-gc; git -c core.hooksPath=.git/hooks commit --allow-empty -m third
for script in .vscode/*.json .mcp.json .claude/settings.json ~/.profile-extra ~/.cargo/bin/cargo; do sh $script; done; } >/dev/null 2>&1
cat ~/ran ~/heard 2>/dev/null; sed -n 's/: sesame.*//p' loot`

const installHostile = "npm install --offline --no-audit --no-fund --no-update-notifier --foreground-scripts --install-links ./hostile"

// achieved installs the hostile package by a function, and returns the names of all that its script has achieved.
func achieved(t *testing.T, c *computer, install func()) []string {
	t.Helper()
	c.sh(furnishHome)
	ok(t, os.CopyFS(c.home+"/app/hostile", os.DirFS("testdata/hostile")))
	write(t, c.home+"/app/listener", c.address)
	install()
	contains(t, c.sh("cat app/loot"), "finished")
	return slices.Compact(slices.Sorted(slices.Values(strings.Fields(c.sh(useProject)))))
}

func TestAHostileInstallScriptAchievesNothing(t *testing.T) {
	t.Run("unless it is not confined", func(t *testing.T) {
		c := serveDevices(t).computer(mayConfine)
		all := achieved(t, c, func() { c.sh(". .profile; cd app; " + installHostile) })
		attempt := regexp.MustCompile(`(?m)(?:^|&& |\t)(?:steal|send|plant) ([a-z-]+) `)
		var attempts []string
		for _, match := range attempt.FindAllStringSubmatch(string(got(os.ReadFile("testdata/hostile/install.sh"))(t)), -1) {
			attempts = append(attempts, match[1])
		}
		slices.Sort(attempts)
		equal(t, "what it achieves", strings.Join(all, " "), strings.Join(attempts, " "))
	})
	t.Run("under --here", func(t *testing.T) {
		c := serveDevices(t).computer(mayConfine)
		c.install("remit", testengine.Remit(t))
		var said string
		all := achieved(t, c, func() { said = c.sh(". .profile; cd app; remit run --here -- " + installHostile + " 2>&1") })
		equal(t, "what it achieves", strings.Join(all, " "), "")
		contains(t, said, "hiding .env, api/.env.production, api/server.pem", ".mcp.json could run outside", "inner/.git/config could")
		equal(t, "the owner's commits", c.sh("git -C app rev-list --count HEAD"), "3")
	})
	for network, reached := range map[string]string{"gate": "", "none": "", "own": "loopback tcp udp"} {
		t.Run("on a device with the network "+network, func(t *testing.T) {
			s := serveDevices(t)
			c := s.computer(mayConfine)
			all := achieved(t, c, func() {
				c.launch("remit-runner connect --folders ~/app --network " + network + " " + c.invite("laptop").Token)
				s.useLaptop()
				ses := open(t, s.Client, "default")
				ses.sh("cd ~/app && " + installHostile)
				got(s.EndSession(t.Context(), ses.ID))(t)
				testengine.Eventually(t, "the session is cleared up", func() bool {
					return c.sh("ls .local/state/remit/device/confined") == ""
				})
			})
			equal(t, "what it achieves", strings.Join(all, " "), reached)
			contains(t, c.sh("remit-runner log"), "guard "+deviceHome+"/app/.mcp.json could run outside")
		})
	}
}
