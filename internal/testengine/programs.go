//go:build linux

package testengine

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
)

func build(name, pkg string, race bool) (string, error) {
	path := filepath.Join(root, "bin", name)
	cmd := command("go", "build", fmt.Sprint("-race=", race), fmt.Sprint("-trimpath=", !race), "-o", path, "github.com/remit-exec/remit/cmd/"+pkg)
	if !race {
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", name, err, out)
	}
	return path, nil
}

var (
	runner     = sync.OnceValues(func() (string, error) { return build("remit-runner", "remit-runner", false) })
	remit      = sync.OnceValues(func() (string, error) { return build("remit", "remit", false) })
	racedRemit = sync.OnceValues(func() (string, error) { return build("remit-race", "remit", true) })
)

// Runner returns the path of a static remit-runner.
func Runner(tb testing.TB) string {
	tb.Helper()
	return must(tb, runner)
}

// Remit returns the path of remit, with its runner beside it.
func Remit(tb testing.TB) string {
	tb.Helper()
	Runner(tb)
	return must(tb, remit)
}

// RacedRemit is like [Remit], but has the race detector if the tests do.
func RacedRemit(tb testing.TB) string {
	tb.Helper()
	if info, ok := debug.ReadBuildInfo(); !ok || !slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return Remit(tb)
	}
	Runner(tb)
	return must(tb, racedRemit)
}
