//go:build linux

package integration

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/remit-exec/remit/internal/testengine"
)

// These tests run the manual's guides as a reader would. The sh blocks of a page are one script. A text block shows
// lines that the sh block before it must print, in that order, with … for any text. A block whose fence says
// "sh not-tested" is left out.

// hungGuide ends a guide that waits for something that will never come. It is far above what a slow machine needs.
const hungGuide = 15 * time.Minute

// endOfStep separates the output of one step from that of the next.
const endOfStep = "\n--- end of a step ---\n"

var fencedBlock = regexp.MustCompile("(?ms)^```([^\n]*)\n(.*?)^```")

// guide is a page of the manual.
type guide struct {
	*testing.T
	text  string
	steps []guideStep
	// dir is the reader's folder, which starts empty.
	dir string
}

// guideStep is one sh block, and the lines of output that the page shows for it.
type guideStep struct {
	script string
	shown  []string
}

func readGuide(t *testing.T, page string) guide {
	t.Helper()
	g := guide{T: t, text: string(got(os.ReadFile("../" + page))(t)), dir: t.TempDir()}
	for _, block := range fencedBlock.FindAllStringSubmatch(g.text, -1) {
		language := block[1]
		content := block[2]
		switch language {
		case "sh":
			g.steps = append(g.steps, guideStep{script: content})
		case "text":
			g.steps[len(g.steps)-1].shown = strings.Split(strings.TrimSuffix(content, "\n"), "\n")
		}
	}
	if !slices.ContainsFunc(g.steps, func(step guideStep) bool { return len(step.shown) > 0 }) {
		t.Fatalf("%s shows no output to check", page)
	}
	return g
}

func (g guide) script() string {
	var script strings.Builder
	// After a failure the page's broker must be stopped. After a success the page has stopped it, and a second
	// signal would end the broker before it has cleared up.
	script.WriteString("exec 2>&1; trap '(($? == 0)) || kill $(jobs -p) 2>/dev/null || true; wait' EXIT\n")
	for _, step := range g.steps {
		fmt.Fprintf(&script, "%sprintf %%s '%s'\n", step.script, endOfStep)
	}
	return script.String()
}

// follow runs the page in the reader's folder, with bubblewrap as the runtime and with the programs on the PATH.
func (g guide) follow(programs ...string) {
	g.Helper()
	testengine.Require(g, "unshare")
	bubblewrap := engineFor(g, "bubblewrap")
	c, _ := local(g, bubblewrap)
	path := os.Getenv("PATH")
	for _, program := range append(programs, testengine.Remit(g)) {
		path = filepath.Dir(program) + ":" + path
	}
	// In a namespace of its own, no process outlives the script.
	g.run(slices.Concat(os.Environ(), c.env, []string{"PATH=" + path, "TMPDIR=" + g.dir}),
		"unshare", "--pid", "--fork", "--kill-child", "--mount-proc")
	if !g.Failed() {
		left := got(filepath.Glob(g.dir + "/*/sandboxes/*"))(g)
		equal(g, "the sandboxes that the page leaves behind", strings.Join(left, " "), "")
	}
}

// run runs the page's script beneath a wrapper, and checks the output of each step.
func (g guide) run(env []string, wrapper ...string) {
	g.Helper()
	ctx, cancel := context.WithTimeout(g.Context(), hungGuide)
	defer cancel()
	argv := slices.Concat(wrapper, []string{"bash", "-euo", "pipefail", "-c", g.script()})
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir = g.dir
	cmd.Env = env
	r := finish(g, cmd)
	g.Logf("the page printed:\n%s%s", r.stdout, r.stderr)
	outputs := strings.Split(r.stdout, endOfStep)
	finished := len(outputs) - 1
	for i, step := range g.steps[:finished] {
		if line, missing := step.firstMissing(outputs[i]); missing {
			g.Errorf("this step:\n%sdid not print %q, but:\n%s", step.script, line, outputs[i])
		}
	}
	if finished < len(g.steps) {
		g.Fatalf("this step:\n%sfailed with the status %d:\n%s", g.steps[finished].script, r.status, outputs[finished])
	}
	equal(g, "the exit status", r.status, 0)
}

// firstMissing returns the first line that the page shows and the output lacks.
func (s guideStep) firstMissing(output string) (line string, missing bool) {
	printed := strings.Split(output, "\n")
	for _, line := range s.shown {
		pattern := regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(line), "…", ".*") + "$")
		found := slices.IndexFunc(printed, pattern.MatchString)
		if found < 0 {
			return line, true
		}
		printed = printed[found+1:]
	}
	return "", false
}

// copyProgram puts an example into the reader's folder, and checks that the page's excerpts are from that example.
func (g guide) copyProgram(path, language string) {
	g.Helper()
	source := string(got(os.ReadFile("../" + path))(g))
	write(g, filepath.Join(g.dir, filepath.Base(path)), source)
	contains(g, g.text, "```"+language+"\n")
	for _, block := range fencedBlock.FindAllStringSubmatch(g.text, -1) {
		if block[1] == language {
			contains(g, source, block[2])
		}
	}
}

func TestGuideInTheReadme(t *testing.T) {
	testengine.Require(t, "curl")
	g := readGuide(t, "README.md")
	ok(t, os.CopyFS(g.dir+"/examples", os.DirFS("../examples")))
	write(t, g.dir+"/README.md", g.text)
	g.follow()
}

func TestGuideToAChatBotInTypeScript(t *testing.T) {
	testengine.Require(t, "curl")
	g := readGuide(t, "docs/guides/chat-bot-typescript.md")
	g.copyProgram("examples/chatbot/bot.ts", "ts")
	g.follow(nodeTools(t, "bin/node"))
}

func TestGuideToAChatBotInPython(t *testing.T) {
	testengine.Require(t, "curl", "python3")
	g := readGuide(t, "docs/guides/chat-bot-python.md")
	g.copyProgram("examples/chatbot/bot.py", "python")
	g.follow()
}

func TestGuideForASecurityTeam(t *testing.T) {
	testengine.Require(t, "openssl")
	readGuide(t, "docs/guides/workbench.md").follow(tool(t, "opa"))
}

func TestGuideToWhatLeft(t *testing.T) {
	testengine.Require(t, "curl", "python3")
	readGuide(t, "docs/guides/security.md").follow()
}

func TestGuideToWorkThatLasts(t *testing.T) { readGuide(t, "docs/guides/lasting-work.md").follow() }

func TestGuideToRealWork(t *testing.T) {
	testengine.Require(t, "curl", "git", "python3", "chromium")
	// A reader's Chromium has a profile and a network, and does not run as root.
	flags := "--disable-gpu --no-first-run --disable-background-networking --disable-component-update --user-data-dir=" + t.TempDir()
	if os.Geteuid() == 0 {
		flags += " --no-sandbox"
	}
	chromium := write(t, t.TempDir()+"/chromium", fmt.Sprintf("#!/bin/sh\nexec %s %s \"$@\"\n", got(exec.LookPath("chromium"))(t), flags))
	ok(t, os.Chmod(chromium, 0o755))
	readGuide(t, "docs/guides/real-work.md").follow(chromium)
}

func TestGuideForAnOperator(t *testing.T) {
	testengine.Require(t, "curl")
	readGuide(t, "docs/guides/operator.md").follow()
}

func TestGuideToAnAgentInYourOwnProject(t *testing.T) {
	testengine.Require(t, "curl", "git", "python3", "setpriv")
	d := newDeveloper(t)
	d.sh("mkdir ~/empty")
	g := readGuide(t, "docs/guides/here.md")
	g.dir = d.home + "/empty"
	id := fmt.Sprint(developerID)
	g.run(d.env, "setpriv", "--reuid", id, "--regid", id, "--clear-groups", "setsid", "--wait")
}

// The runner enrols only an ordinary user with a home under /home. So this page runs as such a user, who sees this
// machine's programs, and neither its other files nor its service manager.
func TestGuideForADevicesOwner(t *testing.T) {
	testengine.Require(t, "bwrap", "unshare", "curl")
	g := readGuide(t, "docs/guides/device-owner.md")
	const home = "/home/owner"
	passwd := write(t, t.TempDir()+"/passwd", "owner:x:1000:1000::"+home+":/bin/bash\n")
	computer := []string{
		// bwrap would cover parts of a /proc of its own, and then no confinement could mount one.
		"unshare", "--pid", "--fork", "--kill-child", "--mount-proc",
		"bwrap", "--unshare-user", "--uid", "1000", "--gid", "1000", "--die-with-parent",
		"--bind", "/proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--ro-bind", passwd, "/etc/passwd",
		"--ro-bind", filepath.Dir(testengine.Remit(t)), "/opt/remit", "--bind", g.dir, home, "--chdir", home,
	}
	for _, path := range []string{"/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache"} {
		computer = append(computer, "--ro-bind-try", path, path)
	}
	g.run([]string{"HOME=" + home, "PATH=/opt/remit:/usr/bin:/bin"}, computer...)
}
