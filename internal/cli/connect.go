package cli

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/remit-exec/remit/broker"
	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/lib/cafile"
	"github.com/remit-exec/remit/runtime/kubernetes"
)

const (
	envURL    = "REMIT_URL"
	envToken  = "REMIT_TOKEN"
	envCAFile = "REMIT_CA_FILE"
	envProxy  = "REMIT_PROXY"
	envRunner = "REMIT_RUNNER"

	envRunnerImage = "REMIT_RUNNER_IMAGE"
	envDatabase    = "REMIT_DATABASE"
)

// isRemote reports whether a broker is named. Half a name counts, so that a command meant for a
// broker's policy never runs without it.
func isRemote() bool { return os.Getenv(envURL) != "" || os.Getenv(envToken) != "" }

func connect() (*client.Client, error) {
	as, err := connector()
	if err != nil {
		return nil, err
	}
	if os.Getenv(envToken) == "" {
		return nil, errors.New("REMIT_URL is set and REMIT_TOKEN is not; a broker writes admin.token into its data folder")
	}
	return as(os.Getenv(envToken)), nil
}

// connector returns what makes clients of the named broker, each with a token.
func connector() (as func(token string) *client.Client, _ error) {
	address := strings.TrimSpace(os.Getenv(envURL))
	web := http.DefaultClient
	if address == "" {
		return nil, errors.New("REMIT_URL is not set; `remit serve` starts a broker, and prints the REMIT_URL and REMIT_TOKEN to use")
	}
	if name := os.Getenv(envCAFile); name != "" {
		roots := x509.NewCertPool()
		if _, err := cafile.Add(roots, name); err != nil {
			return nil, fmt.Errorf("%s: %w", envCAFile, err)
		}
		web = &http.Client{
			Transport: &http.Transport{
				Proxy:           http.ProxyFromEnvironment,
				TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
			},
		}
	}
	_, err := client.New(address, "")
	return func(token string) *client.Client {
		c, _ := client.New(address, token, client.WithHTTPClient(web)) // the address has been checked
		return c
	}, err
}

type clientFunc func(ctx context.Context, c *client.Client, args []string) error

// remote adapts a function that needs a named broker.
func remote(run clientFunc) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := connect()
		if err != nil {
			return err
		}
		return run(cmd.Context(), c, args)
	}
}

func runtimes() []string {
	return []string{"auto", "docker", "containerd", "podman", "bubblewrap", "kubernetes"}
}

// localRules are the files that a broker in this process goes by.
type localRules struct{ policy, review string }

func (r *localRules) register(set *pflag.FlagSet) {
	set.Var(onceOnly{&r.policy}, "policy", "load the Rego files in `DIR`, or a bundle, beside the defaults")
	set.Var(onceOnly{&r.review}, "review", "load the reviewers' settings from `FILE`")
}

// openLocal starts a broker in this process.
func openLocal(ctx context.Context, runtime string, rules localRules) (*broker.Broker, error) {
	cfg, err := localConfig(runtime, rules)
	if err != nil {
		return nil, err
	}
	return broker.Open(ctx, cfg)
}

func localConfig(runtime string, rules localRules) (broker.Config, error) {
	dir, err := broker.DefaultDataDir("local")
	return broker.Config{
		DataDir:    dir,
		Ephemeral:  true,
		Policy:     broker.PolicyConfig{Source: rules.policy},
		ReviewFile: rules.review,
		Logger:     warningsLogger(),
		Gate:       broker.GateConfig{Proxy: os.Getenv(envProxy)},
		Runtime: broker.RuntimeConfig{
			Name:       broker.Runtime(strings.ToLower(runtime)),
			Runner:     os.Getenv(envRunner),
			Kubernetes: kubernetes.Config{RunnerImage: os.Getenv(envRunnerImage)},
		},
	}, err
}

// scopeOr returns given, or else the scope in which the caller usually works.
func scopeOr(ctx context.Context, c *client.Client, given string) (string, error) {
	if given != "" {
		return given, nil
	}
	status, err := c.Status(ctx)
	if err != nil {
		return "", err
	}
	return status.Caller.Scope, nil
}
