//go:build linux

package integration

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/remit-exec/remit/internal/testengine"
)

// cli runs remit with an environment.
type cli struct {
	tb  testing.TB
	env []string
}

func (c cli) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(c.tb.Context(), testengine.Remit(c.tb), args...)
	cmd.Env = append(os.Environ(), c.env...)
	return cmd
}

type result struct {
	stdout, stderr string
	status         int
}

func finish(tb testing.TB, cmd *exec.Cmd) result {
	tb.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		tb.Fatal(err)
	}
	return result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// run runs remit, which must exit with the status.
func (c cli) run(status int, args ...string) result {
	c.tb.Helper()
	r := finish(c.tb, c.command(args...))
	if r.status != status {
		c.tb.Fatalf("remit %q exited with %d, not %d:\n%s%s", args, r.status, status, r.stdout, r.stderr)
	}
	return r
}

// local returns a CLI with no broker named, and the folder that it keeps its state in.
func local(tb testing.TB, e engine) (cli, string) {
	tb.Helper()
	state := tb.TempDir()
	return cli{tb, append(slices.Clone(e.env), "XDG_STATE_HOME="+state)}, state
}
