package cli

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/remit-exec/remit/broker"
	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/document"
	"github.com/remit-exec/remit/internal/plain"
)

// serveSettings is the configuration file. Flags override it.
type serveSettings struct {
	DataDir      string `json:"dataDir"`
	Listen       string `json:"listen"`
	PublicURL    string `json:"publicUrl"`
	Policy       string `json:"policy"`
	ShadowPolicy string `json:"shadowPolicy"`
	Bundle       struct {
		Key       string          `json:"key"`
		Algorithm string          `json:"algorithm"`
		TokenFile string          `json:"tokenFile"`
		Poll      client.Duration `json:"poll"`
	} `json:"bundle"`
	DecisionLog struct {
		File      string `json:"file"`
		URL       string `json:"url"`
		TokenFile string `json:"tokenFile"`
		Proxy     string `json:"proxy"`
	} `json:"decisionLog"`
	OIDC struct {
		Issuer           string `json:"issuer"`
		ClientID         string `json:"clientId"`
		ClientSecretFile string `json:"clientSecretFile"`
		Proxy            string `json:"proxy"`
		TrustEmail       bool   `json:"trustEmail"`
	} `json:"oidc"`
	Review string `json:"review"`
	TLS    struct {
		Cert string `json:"cert"`
		Key  string `json:"key"`
	} `json:"tls"`
	Gate struct {
		DNS           string `json:"dns"`
		Proxy         string `json:"proxy"`
		ProxyResolves bool   `json:"proxyResolves"`
		CAFile        string `json:"caFile"`
	} `json:"gate"`
	Devices struct {
		Listen        string          `json:"listen"`
		PublicAddress string          `json:"publicAddress"`
		Grace         client.Duration `json:"grace"`
	} `json:"devices"`
	Runtime         broker.Runtime  `json:"runtime" enum:"auto,docker,containerd,bubblewrap,none"`
	Runner          string          `json:"runner"`
	Relay           bool            `json:"relay"`
	Lease           client.Duration `json:"lease"`
	MaxSessions     int             `json:"maxSessions"`
	OutputRetention client.Duration `json:"outputRetention"`
	AuditRetention  client.Duration `json:"auditRetention"`
}

// readSettings reads a configuration file, in which paths are relative to the file.
func readSettings(name string) (serveSettings, error) {
	var s serveSettings
	if name == "" {
		return s, nil
	}
	data, err := os.ReadFile(name)
	if err != nil {
		return s, err
	}
	file := document.Parse(name, data)
	for i, doc := range file.Documents {
		if document.Decode(doc, &s); i > 0 {
			doc.Complain("", "a configuration is one document, and a second starts here")
		}
	}
	for _, path := range []*string{
		&s.DataDir, &s.Policy, &s.ShadowPolicy, &s.Bundle.Key, &s.Bundle.TokenFile, &s.DecisionLog.File, &s.DecisionLog.TokenFile,
		&s.OIDC.ClientSecretFile, &s.Review, &s.TLS.Cert, &s.TLS.Key, &s.Runner, &s.Gate.CAFile,
	} {
		if *path != "" && !strings.Contains(*path, "://") && !filepath.IsAbs(*path) {
			*path = filepath.Join(filepath.Dir(name), *path)
		}
	}
	return s, file.Err()
}

func (flags serveSettings) over(file serveSettings) (cfg broker.Config, err error) {
	cfg = broker.Config{
		DataDir: cmp.Or(flags.DataDir, file.DataDir),
		Policy: broker.PolicyConfig{
			Source: cmp.Or(flags.Policy, file.Policy), Shadow: cmp.Or(flags.ShadowPolicy, file.ShadowPolicy),
			KeyFile: cmp.Or(flags.Bundle.Key, file.Bundle.Key), KeyAlgorithm: file.Bundle.Algorithm, TokenFile: file.Bundle.TokenFile, Poll: time.Duration(file.Bundle.Poll),
		},
		DecisionLog: broker.DecisionLogConfig(file.DecisionLog), AuditRetention: time.Duration(file.AuditRetention),
		ReviewFile: cmp.Or(flags.Review, file.Review),
		API: broker.APIConfig{
			Listen: cmp.Or(flags.Listen, file.Listen, broker.DefaultListen), PublicURL: cmp.Or(flags.PublicURL, file.PublicURL),
			TLSCert: cmp.Or(flags.TLS.Cert, file.TLS.Cert), TLSKey: cmp.Or(flags.TLS.Key, file.TLS.Key), OIDC: broker.OIDCConfig(file.OIDC),
		},
		Runtime: broker.RuntimeConfig{
			Name: cmp.Or(flags.Runtime, file.Runtime), Runner: cmp.Or(file.Runner, os.Getenv(envRunner)),
			Relay: file.Relay, Lease: time.Duration(file.Lease),
		},
		Devices: broker.DevicesConfig{
			Listen: cmp.Or(flags.Devices.Listen, file.Devices.Listen), PublicAddress: file.Devices.PublicAddress, Grace: time.Duration(file.Devices.Grace),
		},
		Gate:        broker.GateConfig(file.Gate),
		MaxSessions: file.MaxSessions, OutputRetention: time.Duration(file.OutputRetention),
		Logger: slog.New(slog.NewTextHandler(os.Stderr, nil)),
	}
	cfg.Gate.Proxy = cmp.Or(cfg.Gate.Proxy, os.Getenv(envProxy))
	if cfg.DataDir == "" {
		cfg.DataDir, err = broker.DefaultDataDir("broker")
	}
	return cfg, err
}

func serveCommand() *cobra.Command {
	var flags serveSettings
	var configFile string
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run a broker",
		Long: `Run a broker. Its sandboxes and their commands outlive it for their lease, and the
next broker with the same data folder takes them over. SIGHUP reloads the policy.`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			file, err := readSettings(configFile)
			if err != nil {
				return err
			}
			cfg, err := flags.over(file)
			if err != nil {
				return err
			}
			return serve(cmd.Context(), cfg)
		},
	}
	set := cmd.Flags()
	set.StringVar(&configFile, "config", "", "a YAML or JSON `FILE` of settings, which flags override")
	set.StringVar(&flags.DataDir, "data-dir", "", "keep the database and keys in `DIR` (default ~/.local/state/remit/broker)")
	set.StringVar(&flags.Listen, "listen", "", "serve the API on `ADDR` (default "+broker.DefaultListen+")")
	set.StringVar(&flags.PublicURL, "public-url", "", "the `URL` at which callers reach the API")
	set.StringVar(&flags.TLS.Cert, "tls-cert", "", "serve HTTPS with the certificate in `FILE`")
	set.StringVar(&flags.TLS.Key, "tls-key", "", "that certificate's key `FILE`")
	set.Var(onceOnly{&flags.Policy}, "policy", "load and watch the Rego in a folder, a bundle or a bundle's URL: the `SOURCE`")
	set.Var(onceOnly{&flags.Bundle.Key}, "policy-key", "load only a policy that the public key in `FILE` has signed")
	set.Var(onceOnly{&flags.ShadowPolicy}, "shadow-policy", "audit where the policy in `SOURCE` would decide otherwise")
	set.Var(onceOnly{&flags.Review}, "review", "load and watch the settings of reviewers and approvals in `FILE`")
	set.Var(oneOf(&flags.Runtime, "auto", "docker", "containerd", "bubblewrap", "none"), "runtime", "what runs the sandboxes (default auto)")
	set.StringVar(&flags.Devices.Listen, "link-listen", "", "take devices' links on `ADDR` too, and not only on the API's port")
	return cmd
}

func serve(ctx context.Context, cfg broker.Config) error {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	b, err := broker.Open(ctx, cfg)
	if err != nil {
		return err
	}
	info := b.Runtime()
	for _, u := range info.Unenforced {
		say("warning: no limit on %s: %s", u.Limit, u.Reason)
	}
	say("listening on %s, using %s %s", b.URL(), info.Name, info.Version)
	fmt.Fprintf(os.Stderr, "  export %s=%s %s=$(cat %s)\n", envURL, cmp.Or(cfg.API.PublicURL, b.URL()), envToken, plain.Shell([]string{b.AdminTokenPath()}))
	fmt.Fprintf(os.Stderr, "  the console is at %s/console/, and takes that token\n", strings.TrimSuffix(cmp.Or(cfg.API.PublicURL, b.URL()), "/"))
	for {
		select {
		case <-hangups:
			_ = b.ReloadPolicy(ctx) // it logs its own failures
		case <-ctx.Done():
			stop() // a second signal ends the process at once
			return b.Close()
		}
	}
}
