//go:build linux

package integration

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/remit-exec/remit/internal/testengine"
)

// developer is an ordinary user with a home, in which the folder app is a git repository.
type developer struct {
	testing.TB
	home string
	env  []string
}

const developerID = 4100

// publicAddress is that of a server in the tests' world. A broker inside `remit run` does not ask the world's DNS.
const publicAddress = "203.0.113.11"

func newDeveloper(tb testing.TB) *developer {
	tb.Helper()
	dir := tb.TempDir()
	ok(tb, os.Chmod(filepath.Dir(dir), 0o755))
	ok(tb, os.Chmod(dir, 0o755))
	d := &developer{TB: tb, home: dir + "/home"}
	d.env = []string{"HOME=" + d.home, "USER=developer", "TERM=xterm", "PATH=" + dir + "/bin:/usr/bin:/bin"}
	ok(tb, os.Mkdir(dir+"/bin", 0o755))
	d.install("remit", testengine.Remit(tb))
	d.install("remit-runner", testengine.Runner(tb))
	ok(tb, os.MkdirAll(d.home+"/app", 0o755))
	succeeds(tb, exec.CommandContext(tb.Context(), "chown", "-R", fmt.Sprint(developerID, ":", developerID), d.home))
	d.sh(`git config --global user.name Developer; git config --global user.email developer@example.com
		git init -q -b main; echo old >file; git add file; git commit -qm first`)
	return d
}

// install puts a program on the developer's PATH.
func (d *developer) install(name, from string) {
	d.Helper()
	succeeds(d, exec.CommandContext(d.Context(), "install", "-m", "755", from, filepath.Dir(d.home)+"/bin/"+name))
}

// command returns shell text to run in the project, with no terminal.
func (d *developer) command(script string) *exec.Cmd {
	cmd := exec.CommandContext(d.Context(), "bash", "-ec", script)
	cmd.Dir = d.home + "/app"
	cmd.Env = d.env
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Credential: &syscall.Credential{Uid: developerID, Gid: developerID}}
	return cmd
}

// try runs shell text, which must exit with a status.
func (d *developer) try(status int, script string) result {
	d.Helper()
	r := finish(d, d.command(script))
	if r.status != status {
		d.Fatalf("%s\nexited with %d, not %d:\n%s%s", script, r.status, status, r.stdout, r.stderr)
	}
	return r
}

func (d *developer) sh(script string) string {
	d.Helper()
	return strings.TrimSpace(d.try(0, script).stdout)
}

// here returns the command that runs shell text under `remit run --here`, with some flags.
func here(flags, script string) string {
	return "remit run --here " + flags + " -- bash -ec '" + strings.ReplaceAll(script, "'", `'\''`) + "'"
}

func TestHereHasTheProjectAndTheToolchainsAndNoMore(t *testing.T) {
	d := newDeveloper(t)
	d.sh(`cd; program() { mkdir -p "$(dirname $1)"; printf '#!/bin/sh\n%s\n' "$2" >$1; chmod +x $1; }
		mkdir -p .nvm/versions/node/v22/lib .pyenv/versions .rustup .local/share/pipx/venvs/black/lib .local/bin app/sub other
		echo nvm >.nvm/versions/node/v22/lib/name; program .nvm/versions/node/v22/bin/node 'cat $(dirname $0)/../lib/name'
		echo pyenv >.pyenv/versions/name; program .pyenv/shims/python 'cat ~/.pyenv/versions/name'
		echo rustup >.rustup/name; program .cargo/bin/rustup 'cat ~/.rustup/name'; touch .cargo/credentials.toml
		program .local/share/pipx/venvs/black/bin/black 'echo pipx'; ln -s ~/.local/share/pipx/venvs/black/bin/black .local/bin
		git config --global credential.helper store; git config --global alias.mine status`)
	path := "export TOKEN=sesame PATH=~/.nvm/versions/node/v22/bin:~/.pyenv/shims:~/.cargo/bin:~/.local/bin:$PATH; "
	equal(t, "the toolchains", d.sh(path+here("", "node; python; rustup; black; touch ~/.pyenv/x 2>&1 | grep -o Read-only")),
		"nvm\npyenv\nrustup\npipx\nRead-only")
	equal(t, "the home", d.sh(path+here("", "cd; echo * .cargo/* .local/* [$TOKEN]")), "app .cargo/bin .local/bin .local/share []")
	equal(t, "where it runs", d.sh("cd sub; "+here("", "pwd; cat ../file")), d.home+"/app/sub\nold")
	equal(t, "git's settings", d.sh(here("", "git config user.name; git config --get-regexp 'credential|alias' || true")), "Developer")

	d.sh(here("", "echo cached >~/cache; echo temporary >/tmp/file"))
	equal(t, "the next run", d.sh(here("", "cat ~/cache; ! ls /tmp/file")), "cached")
	equal(t, "another project's home", d.sh("cd ../other; "+here("", "ls ~")), "other")
	equal(t, "more folders", d.sh(here("--folders ../other:ro -e A=1", "echo $A; ls ~")), "1\napp\ncache\nother")
	d.try(7, here("", "exit 7"))

	for script, why := range map[string]string{
		"cd; remit run --here -- true":                      "holds the whole home",
		"remit run --here --folders missing -- true":        "app/missing does not exist",
		"remit run --here --image alpine -- true":           "--image does not go with --here",
		"remit run -p 80 -- true":                           "--publish goes with --here",
		"remit run --here --secret UNSET=a.example -- ls":   "UNSET is not set",
		"K=sesame remit run --here --secret K=sesame -- ls": "and not its value",
		"REMIT_URL=http://x remit run --here -- true":       "only with a broker inside this process",
	} {
		contains(t, d.try(125, script).stderr, why)
	}
}

func TestHereCommitsInAWorktreeAndInASubmodule(t *testing.T) {
	d := newDeveloper(t)
	d.sh(`git worktree add -q ../tree; git clone -q . ../library; git -c protocol.file.allow=always submodule -q add ../library`)
	for _, dir := range []string{".", "../tree", "library"} {
		d.sh("cd " + dir + "; " + here("", `echo "in $PWD" >file; git commit -qm second file
			! echo x 2>/dev/null >"$(git rev-parse --git-path hooks)/pre-commit"; ! git config core.pager evil 2>/dev/null
			[ -d .git ] || ! echo x 2>/dev/null >.git`))
		equal(t, "the last commit in "+dir, d.sh("git -C "+dir+" log -1 --format='%an %s'"), "Developer second")
	}
	equal(t, "the main work tree, from the linked one", d.sh("cd ../tree; "+here("", "ls -A ../app")), ".git")

	// A .git that a command has written does not hand over another repository.
	equal(t, "a forged worktree", d.sh("mkdir ../forged; cd ../forged; echo 'gitdir: ../library/.git' >.git; "+here("", "ls -A ~/library 2>/dev/null || true")), "")
}

func TestHereHidesSecretsFromCommandsAndFromCommits(t *testing.T) {
	d := newDeveloper(t)
	d.sh(`echo A=checked-in >.env.test; git add .env.test; git commit -qm test; echo A=sesame >.env.test
		echo A=sesame >.env; echo A=example >.env.example; mkdir .vscode`)
	write(t, d.home+"/app/show", "import glob\nfor f in sorted(glob.glob('.en*')): print(f, open(f).read().strip())\n")
	equal(t, "what commands find", d.sh(here("", "python3 show; git add -A; git commit -qm all")),
		".env \n.env.example A=example\n.env.test A=checked-in")
	equal(t, "what was committed", d.sh("git show --format= --name-only; cat .env.test"), ".env.example\nshow\nA=sesame")

	contains(t, d.sh(here("--unguard secrets", "python3 show")), ".env A=sesame")
	d.try(1, here("--unguard secrets,git", "touch .vscode/x"))
	d.sh(here("--unguard settings", "touch .vscode/x .mcp.json; ! git config a.b c"))
	d.sh(here("--unguard git", "git config a.b c; touch .git/hooks/x") + "; ls .mcp.json .vscode/x .git/hooks/x")
}

func TestHereGuardsAFileThatTheOwnerReplaces(t *testing.T) {
	d := newDeveloper(t)
	write(t, d.home+"/app/look", `touch waiting; until [ -e go ]; do sleep 0.1; done
until ! [ -s "$(echo .en?)" ] && ! [ -w .git/config ]; do sleep 0.1; done; git config a.b`)
	r := d.try(0, "echo A=1 >.env; "+here("", "timeout 60 sh look")+` &
		until [ -e waiting ]; do sleep 0.1; done; git config a.b owners; echo A=2 >new; mv new .env; touch go; wait $!`)
	equal(t, "the configuration that it sees", r.stdout, "owners\n")
	contains(t, r.stderr, ".git/config was replaced from outside", ".env was replaced from outside")

	r = d.try(137, here("", "while :; do echo x >.mcp.json; sleep 0.01; done"))
	contains(t, r.stderr, "all commands were ended: .mcp.json was made again and again")
	d.sh("! ls .mcp.json")
}

func TestHereSetsAsideOrReportsNewSettingsAtAnyDepth(t *testing.T) {
	d := newDeveloper(t)
	d.sh("mkdir -p pkg/app")
	write(t, d.home+"/app/plant", "mkdir -p pkg/app/.claude new/.vscode; touch pkg/app/.envrc a.code-workspace .env")
	r := d.try(0, here("", "sh plant"))
	d.sh("! ls -d pkg/app/.claude && ! ls pkg/app/.envrc && ! ls a.code-workspace && ls -d new/.vscode")
	contains(t, r.stderr, "pkg/app/.claude could run outside", "--unguard settings", "new/.vscode is new", ".env has appeared")
}

func TestHereKeepsGitWholeOrSaysThatItIsNot(t *testing.T) {
	d := newDeveloper(t)
	d.sh(`mkdir .vscode; echo 1 | tee .env.test >.vscode/tasks.json; git add -A; git commit -qm one
		git checkout -qb other; echo 2 | tee .env.test >.vscode/tasks.json; git commit -qam two; git checkout -q main
		git worktree add -q ../tree`)
	r := d.try(0, here("", "git worktree prune; git checkout -q other; git commit -qm work --allow-empty .env.test"))
	contains(t, r.stderr, "--unguard git", "git now has another version of .vscode/tasks.json")
	equal(t, "a tracked file with a secret's name", d.sh("git show other:.env.test"), "2")
	equal(t, "the other work tree", d.sh("git worktree prune; git -C ../tree status --short --branch"), "## tree")

	contains(t, d.try(126, here("", "rm -rf .git")).stderr, "this cannot be undone: git_history")
	r = d.try(0, here("", `rm "$(git rev-parse --git-path HEAD)"`)) // which the review cannot foresee
	contains(t, r.stderr, ".git is no longer a repository")
}

func TestHereReviewsTheAgentsShellAndUndoesTheRun(t *testing.T) {
	d := newDeveloper(t)
	contains(t, d.try(1, "remit diff").stderr, "no `remit run --here` has changed anything")
	write(t, d.home+"/app/agent.py", `import os, subprocess
os.mkdir("sub")
for command in "echo new >../file; echo $MINE in $PWD", "cat ~/.ssh/id_rsa", "(sleep 0.2; touch late; sleep 99) >/dev/null 2>&1 &",\
        "until [ -e late ]; do sleep 0.1; done":
    print(subprocess.run([os.environ["SHELL"], "-c", command], cwd="sub", env={**os.environ, "MINE": "mine"}).returncode, flush=True)
`)
	r := d.try(0, "remit run --here -- python3 agent.py")
	equal(t, "what the agent saw", r.stdout, "mine in "+d.home+"/app/sub\n0\n126\n0\n0\n")
	contains(t, r.stderr, "[secret_file]", "changed 3 paths: file, sub, sub/late; see `remit diff`")
	contains(t, d.sh("remit audit list --kind decision.command"), "echo new >../file", "deny", "cat ~/.ssh/id_rsa")

	d.sh("echo mine >later; remit run --here -- true") // which changes nothing, and so is not the last run
	contains(t, d.sh("cd sub; remit diff"), "-old\n+new")
	d.sh("remit undo")
	equal(t, "after the undo", d.sh("cat file; ls"), "old\nagent.py\nfile\nlater")
	d.sh("remit undo; ls sub/late")

	// Of two runs at once, the last is the one that ends last.
	d.sh(here("", "touch first; until [ -e go ]; do sleep 0.1; done") + ` &
		until [ -e first ]; do sleep 0.1; done; ` + here("", "touch second") + "; touch go; wait $!")
	contains(t, d.sh("remit diff --name-only"), "app/first")
}

func TestHerePublishesAPortAndSendsASecretToItsHostAlone(t *testing.T) {
	d := newDeveloper(t)
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("X-Api-Key") == "sesame", " ", r.Header.Get("X-Api-Key"))
	}))
	defer api.Close()
	_, port, _ := strings.Cut(freeAddress(t), ":")
	r := d.try(0, "export API_KEY=sesame; "+here("--secret API_KEY="+api.URL+" -p "+port+":3000", `
		curl -fsS -H "X-Api-Key: $API_KEY" `+api.URL+` | sed "s/$API_KEY/placeholder/"; ! curl -fs http://paste.example
		busybox httpd -p 3000; until [ -e go ]; do sleep 0.1; done`)+` &
		until curl -fs localhost:`+port+`/file >fetched; do sleep 0.1; done; touch go; wait $!; echo; cat fetched`)
	equal(t, "the answers", r.stdout, "true placeholder\nold\n")
	contains(t, r.stderr, "reached 127.0.0.1:", "refused paste.example")
	d.sh("! grep -ra sesame ~/.local/state")
}

// screen is a terminal on which a developer runs a command.
type screen struct {
	*developer
	keys *os.File
	cmd  *exec.Cmd

	mu    sync.Mutex
	shown string
}

func (d *developer) onScreen(script string) *screen {
	d.Helper()
	s := &screen{developer: d, cmd: d.command(script)}
	s.cmd.SysProcAttr.Setctty = true
	s.keys = got(pty.StartWithAttrs(s.cmd, &pty.Winsize{Rows: 24, Cols: 80}, s.cmd.SysProcAttr))(d)
	d.Cleanup(func() { s.keys.Close() })
	go func() { _, _ = io.Copy(s, s.keys) }()
	return s
}

func (s *screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shown += string(p)
	return len(p), nil
}

// await waits for some text, and returns what was shown before it and since the last.
func (s *screen) await(text string) (before string) {
	s.Helper()
	for deadline := time.Now().Add(testengine.WaitLimit); ; time.Sleep(20 * time.Millisecond) {
		s.mu.Lock()
		before, after, found := strings.Cut(s.shown, text)
		if found {
			s.shown = after
		}
		s.mu.Unlock()
		if found {
			return before
		}
		if time.Now().After(deadline) {
			s.Fatalf("the screen does not show %q:\n%q", text, before)
		}
	}
}

// choose answers a question, once keys count, and returns what was shown up to it.
func (s *screen) choose(question, choice string) (before string) {
	s.Helper()
	before = s.await(question)
	s.await("then Enter")
	time.Sleep(time.Second)
	fmt.Fprint(s.keys, choice+"\r")
	return before
}

func TestHereAsksThePersonAboutEachNewHost(t *testing.T) {
	theWorld(t)
	d := newDeveloper(t)
	write(t, d.home+"/rules/ask.rego", `package remit.command
ask contains {"code": "deploy", "message": "That deploys."} if { some p in input.programs; p.name == "date" }`)
	// The agent has the whole screen, in raw mode, and repaints it when its size changes.
	write(t, d.home+"/app/agent", `stty raw -echo; printf '\e[?1049h'; trap 'echo repainted' WINCH
get() { curl -fs -o /dev/null http://`+publicAddress+`:$1; echo "$2: $?"; }
get 8080 once & get 8080 also-once; wait
printf '1\r\n' >/dev/tty; remit-runner exec -- remit approval approve all 2>/dev/null
get 8080 run; get 8080 again
$SHELL -c "$(rev <<<'u- etad')" >/dev/null; echo "command: $?"
get 80 always
echo typing; IFS= read -rn 5 typed; echo "typed: $typed"`)
	const question = "wants to connect to " + publicAddress
	s := d.onScreen("remit run --here --policy ../rules -- bash agent")
	s.await(question + ":8080")
	// What a terminal sends in reply to the agent's queries is no answer.
	time.Sleep(time.Second)
	fmt.Fprint(s.keys, "\x1b[1;1R1\r")
	s.choose("then Enter", "1")
	before := s.choose(question+":8080", "2")
	contains(t, before, "once: 0", "also-once: 0")
	contains(t, s.choose("That deploys.", "3"), "run: 0", "again: 0")
	contains(t, s.choose(question+":80\r", "3"), "command: 0")
	contains(t, s.await("typing"), "always: 0")
	fmt.Fprint(s.keys, "hello")
	s.await("typed: hello")
	ok(t, s.cmd.Wait())

	// With no terminal, what was allowed for good still is, and the rest is refused.
	d.sh(here("", "curl -fs http://"+publicAddress))
	contains(t, d.try(22, here("", "curl -fs http://paste.example")).stderr, "refused paste.example")
	d.sh(here("--policy ../rules", `$SHELL -c "$(rev <<<'u- etad')"`))
	d.try(126, "remit run --here --policy ../rules -- date")

	s = d.onScreen(here("", "curl -fs http://paste.example"))
	s.choose("wants to connect to paste.example:80", "4")
	s.await("the administrator has denied it")
}

func TestHereTakesAProjectsSettingsOnlyOnceTheyAreAccepted(t *testing.T) {
	d := newDeveloper(t)
	const look = "export SHARED=yes; remit run --here %s -- sh -c 'echo [$SHARED]'"
	settings := write(t, d.home+"/app/.remit.yaml", "env: [SHARED]\nhosts: [docs.example.com]\nports: [':3000']\n")
	r := d.try(0, fmt.Sprintf(look, ""))
	equal(t, "before they are accepted", r.stdout, "[]\n")
	contains(t, r.stderr, ".remit.yaml is not in effect")

	s := d.onScreen(fmt.Sprintf(look, ""))
	contains(t, s.choose("accept this version", "1"), "connect to docs.example.com", "read your $SHARED", "publish port :3000")
	s.await("[yes]")
	ok(t, s.cmd.Wait())
	write(t, settings, "\ufeff# The same, as another editor saves it.\r\nenv: [SHARED]\r\nhosts: [docs.example.com]\r\nports: [':3000']\r\n")
	equal(t, "the accepted version", d.sh(fmt.Sprintf(look, "")), "[yes]")

	write(t, settings, "env: [SHARED, OTHER]\nports: [3000]\n")
	equal(t, "another version", d.sh(fmt.Sprintf(look, "")), "[]")
	equal(t, "accepted by the flag", d.sh(fmt.Sprintf(look, "--accept-settings")), "[yes]")
	write(t, settings, "host: [docs.example.com]\n")
	contains(t, d.try(125, fmt.Sprintf(look, "")).stderr, ".remit.yaml:1", "hosts")
}

func TestOpenCodeEditsAndTestsAProjectUnderHere(t *testing.T) {
	eachOpenCode(t, func(t *testing.T, o openCode) {
		d := newDeveloper(t)
		d.install("opencode", tool(t, o.program))
		model := &scriptedModel{calls: [][2]string{
			{"write", fmt.Sprintf(`{%q: %q, "content": "def add(a, b): return a + b\n"}`, o.pathArg, d.home+"/app/add.py")},
			o.shell(`python3 -B -c 'import add; print("sum", add.add(2, 3))' && git commit -qam fixed`),
			o.shell("cat .env"),
		}}
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") != "Bearer sesame" {
				http.Error(w, "no key", http.StatusUnauthorized)
				return
			}
			model.ServeHTTP(w, r)
		}))
		defer server.Close()
		write(t, d.home+"/app/opencode.json", fmt.Sprintf(`{"$schema": "https://opencode.ai/config.json",
			"model": "local/scripted", "permission": "allow", "provider": {"local": {"npm": "@ai-sdk/openai-compatible",
			"options": {"baseURL": %q, "apiKey": "{env:MODEL_KEY}"}, "models": {"scripted": {}}}}}`, server.URL))
		d.sh("echo 'def add(a, b): return a - b' >add.py; echo A=1 >.env; git add add.py; git commit -qm broken")
		r := d.try(0, "MODEL_KEY=sesame remit run --here --secret MODEL_KEY="+server.URL+" -e npm_config_offline=true -- opencode "+
			strings.Join(o.run, " ")+" 'fix it' </dev/null")
		contains(t, strings.Join(model.results, "\n"), "sum 5", "secret_file")
		contains(t, r.stderr, "changed 1 path: add.py")
		equal(t, "the commit", d.sh("git log -1 --format='%an %s'"), "Developer fixed")
		contains(t, d.sh("remit audit list --kind decision.command"), "import add")
	})
}
