// Package agentcli is how a process on the agent side runs a command on the exec side: by
// `remit-runner exec` or `mcp`, or by using the runner as its shell. All ask the broker like any other
// caller, so policy and audit apply.
package agentcli

import (
	"context"
	"errors"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/cli/foreground"
	"github.com/remit-exec/remit/internal/cli/mcp"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/plain"
)

// ExecFlags returns the flags of `remit-runner exec`, which parse into flags.
func ExecFlags(flags *foreground.Flags) *pflag.FlagSet {
	set := pflag.NewFlagSet("remit-runner exec [flags] -- ARGV...", pflag.ContinueOnError)
	flags.Register(set)
	return set
}

// Exec is `remit-runner exec`. It returns the status to exit with.
func Exec(args []string) int {
	var flags foreground.Flags
	set := ExecFlags(&flags)
	if err := set.Parse(args); errors.Is(err, pflag.ErrHelp) {
		return 0
	} else if err != nil {
		return foreground.Fail(err)
	}
	req, err := flags.Request(set.Args())
	if err != nil {
		return foreground.Fail(err)
	}
	return run(req, flags.TTY)
}

// Shell stands in for a shell that was started with args. It returns the status to exit with.
func Shell(args []string) int {
	req := client.ExecRequest{Command: shellText(args)}
	if err := foreground.CheckText(req); err != nil {
		return foreground.Fail(err)
	}
	return run(req, term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stdout.Fd())))
}

func shellText(args []string) string {
	if len(args) == 2 && args[0] == "-c" && args[1] != "" {
		return args[1]
	}
	// In shell text, $0 is whichever shell the exec side has.
	return `exec "$0" ` + plain.Shell(args)
}

// MCP is `remit-runner mcp`, which offers the exec side to a model on stdin and stdout.
func MCP() error {
	c, err := connect(context.Background())
	if err != nil {
		return err
	}
	return mcp.ServeStdio(context.Background(), func(context.Context, http.Header) (mcp.Place, error) {
		return mcp.Place{Client: c, SessionID: client.OwnSession}, nil
	})
}

func connect(ctx context.Context) (*client.Client, error) {
	if os.Getenv(layout.EnvSide) == string(client.SideExec) {
		return nil, errors.New("this is the exec side already; run the command directly")
	}
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", layout.AgentSocket)
	}
	probe, err := dial(ctx, "", "")
	if err != nil {
		return nil, errors.New("this works only inside a sandbox, on a session's agent side")
	}
	_ = probe.Close()
	return client.New("http://broker", "",
		client.WithHTTPClient(&http.Client{Transport: &http.Transport{DialContext: dial}}))
}

func run(req client.ExecRequest, tty bool) int {
	ctx, process := foreground.Begin(context.Background())
	c, err := connect(ctx)
	if err != nil {
		return foreground.Fail(err)
	}
	dir := relativeDir()
	if sessions, err := os.ReadFile(layout.SessionEnv); err == nil { // the command runs beside its caller
		dir, _ = os.Getwd()
		req.Env = withOwnVariables(req.Env, strings.Split(string(sessions), "\x00"))
		process.PersonAtHand = true
	}
	if !filepath.IsAbs(req.Cwd) && req.Device == "" {
		req.Cwd = filepath.Join(dir, req.Cwd)
	}
	return process.Run(ctx, c, client.OwnSession, req, tty)
}

// withOwnVariables adds to env what this process has that the session's commands do not. The review sees each of those.
func withOwnVariables(env map[string]string, sessions []string) map[string]string {
	// The shell and the runner set these themselves. What the shell starts is part of the command that has been reviewed.
	own := []string{"SHELL", "TERM", "PWD", "OLDPWD", "SHLVL", "_", layout.EnvSession}
	all := map[string]string{}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		if name != "" && !slices.Contains(sessions, entry) && !slices.Contains(own, name) {
			all[name] = value
		}
	}
	maps.Copy(all, env)
	return all
}

// relativeDir maps the current folder to the exec side: a place in the work directory is the same
// place over there, and any other is the work directory itself.
func relativeDir() string {
	dir, _ := os.Getwd()
	if rel, err := filepath.Rel(layout.WorkDir, dir); err == nil && filepath.IsLocal(rel) {
		return rel
	}
	return "."
}
