//go:build linux

// Command remit-runner starts processes for a broker. It is the first process of every sandbox.
package main

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/pflag"

	"github.com/remit-exec/remit/internal/agentcli"
	"github.com/remit-exec/remit/internal/layout"
	"github.com/remit-exec/remit/internal/runner"
	"github.com/remit-exec/remit/internal/version"
)

const usage = `remit-runner starts processes for a Remit broker, which puts it into every sandbox.

On a session's agent side:
  remit-runner exec [flags] -- ARGV...   run a command on the exec side
  $SHELL -c TEXT                         the same, in paired mode

  remit-runner version
`

func main() {
	if filepath.Base(os.Args[0]) == filepath.Base(layout.Shim) {
		os.Exit(agentcli.Shell(os.Args[1:]))
	}
	command, args := "", []string(nil)
	if len(os.Args) > 1 {
		command, args = os.Args[1], os.Args[2:]
	}
	var err error
	switch command {
	case "exec":
		os.Exit(agentcli.Exec(args))
	case "sandbox":
		err = sandbox(args)
	case "capture":
		err = runner.CaptureThen(args)
	case "relay":
		err = runner.Relay()
	case "version", "--version":
		fmt.Println("remit-runner", version.String())
	case "", "help", "-h", "--help":
		fmt.Print(usage)
	default:
		err = fmt.Errorf("unknown command %q\n\n%s", command, usage)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "remit-runner:", err)
		os.Exit(1)
	}
}

func sandbox(args []string) error {
	var cfg runner.SandboxConfig
	flags := pflag.NewFlagSet("remit-runner sandbox", pflag.ContinueOnError)
	flags.StringVar(&cfg.BrokerKey, "broker-key", "", "fingerprint of the broker's host key")
	flags.DurationVar(&cfg.Lease, "lease", time.Minute, "how long to live without a broker")
	flags.BoolVar(&cfg.Relay, "relay", false, "wait for a relay instead of dialling the broker's socket")
	flags.BoolVar(&cfg.Capture, "capture", false, "set up capture first")
	flags.IntSliceVar(&cfg.Become, "become", nil, "user and group to become")
	if err := flags.Parse(args); err != nil {
		return err
	}
	return runner.ServeSandbox(cfg)
}
