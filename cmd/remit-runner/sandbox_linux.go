package main

import (
	"time"

	"github.com/spf13/pflag"

	"github.com/remit-exec/remit/internal/runner"
)

// sandboxCommands are those with which a runtime starts and reaches a sandbox.
var sandboxCommands = map[string]func(args []string) error{
	"sandbox": sandbox,
	"capture": runner.CaptureThen,
	"relay":   func([]string) error { return runner.Relay() },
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
