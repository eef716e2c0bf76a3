package main

import (
	"time"

	"github.com/spf13/pflag"

	"github.com/remit-exec/remit/internal/runner"
	"github.com/remit-exec/remit/internal/runner/confinement"
	"github.com/remit-exec/remit/internal/runner/confinement/restrict"
	"github.com/remit-exec/remit/internal/runner/strain"
	"github.com/remit-exec/remit/internal/runner/sudo"
)

// sandboxCommands are those with which Remit starts and reaches a sandbox or a confinement.
var sandboxCommands = map[string]func(args []string) error{
	"sandbox":                 sandbox,
	"seal":                    seal,
	strain.Command:            strain.Run,
	"capture":                 runner.CaptureThen,
	confinement.WardenCommand: func([]string) error { return confinement.Ward() },
	confinement.InsideCommand: confined,
	"relay":                   func([]string) error { return runner.Relay() },
}

var (
	sudoCommand    = sudo.Main
	copyImageFiles = runner.CopyImageFiles
)

func sandboxFlags(cfg *runner.SandboxConfig) *pflag.FlagSet {
	flags := pflag.NewFlagSet("remit-runner sandbox", pflag.ContinueOnError)
	flags.StringVar(&cfg.BrokerKey, "broker-key", "", "fingerprint of the broker's host key")
	flags.DurationVar(&cfg.Lease, "lease", time.Minute, "how long to live without a broker")
	flags.BoolVar(&cfg.Relay, "relay", false, "wait for a relay instead of dialling the broker's socket")
	flags.BoolVar(&cfg.Capture, "capture", false, "set up capture first")
	flags.IntSliceVar(&cfg.Become, "become", nil, "user and group to become")
	flags.BoolVar(&cfg.Root, "root", false, "keep the capabilities with which commands run as root")
	flags.BoolVar(&cfg.Sealed, "sealed", false, "check that the pod is sealed first")
	flags.Uint64Var(&cfg.Pids, "pids", 0, "the most processes that this user may have")
	return flags
}

func sandbox(args []string) error {
	var cfg runner.SandboxConfig
	if err := sandboxFlags(&cfg).Parse(args); err != nil {
		return err
	}
	return runner.ServeSandbox(cfg)
}

// confined is the first process of a confinement.
func confined([]string) error {
	inside, sockets, err := confinement.Enter()
	if err != nil {
		return err
	}
	if err := restrict.Apply(inside); err != nil {
		return err
	}
	return runner.ServeConfined(inside, sockets)
}

func sealFlags(cfg *runner.SealConfig) *pflag.FlagSet {
	flags := pflag.NewFlagSet("remit-runner seal", pflag.ContinueOnError)
	flags.IntVar(&cfg.User, "user", 0, "the sandbox's user and group")
	flags.StringVar(&cfg.PodIP, "pod-ip", "", "the pod's address")
	flags.StringVar(&cfg.NodeIP, "node-ip", "", "the node's address")
	return flags
}

func seal(args []string) error {
	var cfg runner.SealConfig
	if err := sealFlags(&cfg).Parse(args); err != nil {
		return err
	}
	return runner.Seal(cfg)
}
