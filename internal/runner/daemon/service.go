//go:build linux || darwin

package daemon

import (
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/internal/runner/process"
)

// service is the runner as a service of the user's: a systemd user unit, or a launchd agent.
type service struct {
	path, text string
	// probe fails where the user has no service manager.
	probe       []string
	start, stop [][]string
}

// serviceFor returns the service that runs argv with some variables.
func serviceFor(system, home string, state State, argv, env []string) service {
	if system == "darwin" {
		return launchdAgent(home, state, argv, env)
	}
	const name = "remit-runner.service"
	quote := func(word string) string { return strings.ReplaceAll(strconv.Quote(word), "%", "%%") }
	var lines strings.Builder
	for _, entry := range env {
		lines.WriteString("Environment=" + quote(entry) + "\n")
	}
	systemctl := func(args ...string) []string { return append([]string{"systemctl", "--user"}, args...) }
	return service{
		path: filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config")), "systemd", "user", name),
		text: `[Unit]
Description=Remit runner

[Service]
ExecStart=` + quote(argv[0]) + " " + strings.Join(argv[1:], " ") + "\n" + lines.String() + `Restart=on-failure
RestartSec=5
# Each session gets a cgroup, and the runner ends their processes itself before systemd does.
Delegate=yes
KillMode=mixed
# A command that runs out of memory does not take the runner along.
OOMPolicy=continue

[Install]
WantedBy=default.target
`,
		probe: systemctl("show-environment"),
		start: [][]string{systemctl("daemon-reload"), systemctl("enable", name), systemctl("restart", name)},
		stop:  [][]string{systemctl("disable", "--now", name)},
	}
}

func launchdAgent(home string, state State, argv, env []string) service {
	const label = "io.github.remit-exec.runner"
	element := func(name, text string) string {
		var escaped strings.Builder
		_ = xml.EscapeText(&escaped, []byte(text))
		return "<" + name + ">" + escaped.String() + "</" + name + ">"
	}
	var arguments, variables strings.Builder
	for _, word := range argv {
		arguments.WriteString(element("string", word))
	}
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		variables.WriteString(element("key", name) + element("string", value))
	}
	path := filepath.Join(home, "Library", "LaunchAgents", label+".plist")
	domain := fmt.Sprint("gui/", os.Getuid())
	return service{
		path: path,
		text: xml.Header + `<plist version="1.0"><dict>
<key>Label</key><string>` + label + `</string>
<key>ProgramArguments</key><array>` + arguments.String() + `</array>
<key>EnvironmentVariables</key><dict>` + variables.String() + `</dict>
<key>RunAtLoad</key><true/>
<key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
<key>ProcessType</key><string>Interactive</string>
<key>StandardErrorPath</key>` + element("string", state.path("service.log")) + `
</dict></plist>
`,
		probe: []string{"launchctl", "print", domain},
		start: [][]string{{"launchctl", "bootstrap", domain, path}},
		stop:  [][]string{{"launchctl", "bootout", domain + "/" + label}},
	}
}

func (s State) service() (service, error) {
	home, err := os.UserHomeDir()
	program, missing := Program()
	var env []string
	if dir := os.Getenv("XDG_STATE_HOME"); dir != "" {
		env = append(env, "XDG_STATE_HOME="+dir)
	}
	return serviceFor(runtime.GOOS, home, s, []string{program, "run", "--service"}, env), errors.Join(err, missing)
}

// manage runs a command of the service manager's.
func manage(argv ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	out, err := exec.CommandContext(ctx, argv[0], argv[1:]...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %s", strings.Join(argv, " "), cmp.Or(strings.TrimSpace(string(out)), err.Error()))
	}
	return string(out), err
}

// halt stops the service, and a runner in the foreground too.
func (s State) halt(svc service) error {
	if _, err := os.Stat(svc.path); err == nil {
		for _, argv := range svc.stop {
			_, _ = manage(argv...) // it may not be loaded
		}
	}
	return s.stop()
}

// Install makes the runner a service that starts at login, starts that, and returns its file.
func (s State) Install() (string, error) {
	_, err := s.enrolled()
	svc, missing := s.service()
	if err := cmp.Or(err, missing); err != nil {
		return "", err
	}
	if _, err := manage(svc.probe...); err != nil {
		return "", fmt.Errorf("no service can be installed here (%w)", err)
	}
	if err := errors.Join(s.halt(svc), tree.WriteFile(svc.path, 0o644, strings.NewReader(svc.text))); err != nil {
		return "", err
	}
	for _, argv := range svc.start {
		if _, err := manage(argv...); err != nil {
			return "", err
		}
	}
	return svc.path, nil
}

// Uninstall stops the runner with all its sessions' processes, and removes its service, its key, its
// snapshots and the homes of confined sessions.
func (s State) Uninstall() error {
	svc, err := s.service()
	if err == nil {
		err = s.halt(svc)
	}
	if err != nil {
		return err
	}
	for _, name := range s.names(ledgersDir) {
		process.Sweep(s.path(ledgersDir, name))
	}
	return errors.Join(os.RemoveAll(svc.path), s.forget(), os.RemoveAll(s.path(snapshotsDir)),
		tree.Remove(s.path(confinedDir)), tree.Remove(s.path(cacheDir)))
}
