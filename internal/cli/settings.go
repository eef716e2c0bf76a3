package cli

import (
	"cmp"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/remit-exec/remit/broker"
	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/lib/document"
	"github.com/remit-exec/remit/internal/state/alert"
	"github.com/remit-exec/remit/runtime/kubernetes"
)

const usuallyWarm = 2

// serveSettings is the configuration file. Flags override it.
type serveSettings struct {
	DataDir  string `json:"dataDir"`
	Database string `json:"database"`
	KeysDir  string `json:"keysDir"`
	Replica  struct {
		Listen string          `json:"listen"`
		Lease  client.Duration `json:"lease"`
	} `json:"replica"`
	Kubernetes struct {
		Namespace      string `json:"namespace"`
		RunnerImage    string `json:"runnerImage"`
		DefaultImage   string `json:"defaultImage"`
		RuntimeClass   string `json:"runtimeClass"`
		ServiceAccount string `json:"serviceAccount"`
	} `json:"kubernetes"`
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
	Alerts      []alert.Settings `json:"alerts"`
	AuditStream struct {
		File      string `json:"file"`
		URL       string `json:"url"`
		TokenFile string `json:"tokenFile"`
		Proxy     string `json:"proxy"`
		Format    string `json:"format"`
	} `json:"auditStream"`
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
		DNS           string   `json:"dns"`
		Proxy         string   `json:"proxy"`
		ProxyResolves bool     `json:"proxyResolves"`
		CAFile        string   `json:"caFile"`
		Private       []string `json:"private"`
	} `json:"gate"`
	Devices struct {
		Listen        string          `json:"listen"`
		PublicAddress string          `json:"publicAddress"`
		Grace         client.Duration `json:"grace"`
	} `json:"devices"`
	Disks struct {
		Bucket  string `json:"bucket"`
		Region  string `json:"region"`
		UseRole bool   `json:"useRole"`
		NoPool  bool   `json:"noPool"`
	} `json:"disks"`
	Links struct {
		Domain string `json:"domain"`
	} `json:"links"`
	Log struct {
		Format string `json:"format" enum:"text,json"`
		Level  string `json:"level" enum:"debug,info,warn,error"`
	} `json:"log"`
	MetricsListen   string           `json:"metricsListen"`
	ShutdownGrace   *client.Duration `json:"shutdownGrace"`
	Runtime         broker.Runtime   `json:"runtime" enum:"auto,docker,containerd,podman,bubblewrap,kubernetes,none"`
	Runner          string           `json:"runner"`
	Relay           bool             `json:"relay"`
	Lease           client.Duration  `json:"lease"`
	Warm            *int             `json:"warm"`
	MaxSessions     int              `json:"maxSessions"`
	OutputRetention client.Duration  `json:"outputRetention"`
	AuditRetention  client.Duration  `json:"auditRetention"`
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
		document.Decode(doc, &s)
		if i > 0 {
			doc.Complain("", "a configuration is one document, and a second starts here")
		}
	}
	for _, warning := range file.Warnings() {
		say("warning: %s", warning)
	}
	paths := []*string{
		&s.DataDir, &s.KeysDir, &s.Policy, &s.ShadowPolicy, &s.Bundle.Key, &s.Bundle.TokenFile, &s.DecisionLog.File,
		&s.DecisionLog.TokenFile, &s.AuditStream.File, &s.AuditStream.TokenFile,
		&s.OIDC.ClientSecretFile, &s.Review, &s.TLS.Cert, &s.TLS.Key, &s.Runner, &s.Gate.CAFile,
	}
	for i := range s.Alerts {
		paths = append(paths, &s.Alerts[i].URLFile, &s.Alerts[i].KeyFile)
	}
	for _, path := range paths {
		if *path != "" && !strings.Contains(*path, "://") && !filepath.IsAbs(*path) {
			*path = filepath.Join(filepath.Dir(name), *path)
		}
	}
	return s, file.Err()
}

func (flags serveSettings) over(file serveSettings) (cfg broker.Config, err error) {
	alerts := &broker.AlertsConfig{}
	for _, hook := range file.Alerts {
		alerts.Webhooks = append(alerts.Webhooks, broker.AlertWebhook(hook))
	}
	cfg = broker.Config{
		DataDir:  cmp.Or(flags.DataDir, file.DataDir),
		KeysDir:  file.KeysDir,
		Database: cmp.Or(flags.Database, file.Database, os.Getenv(envDatabase)),
		Replica: broker.ReplicaConfig{
			Listen: cmp.Or(flags.Replica.Listen, file.Replica.Listen),
			Lease:  time.Duration(file.Replica.Lease),
		},
		Policy: broker.PolicyConfig{
			Source:       cmp.Or(flags.Policy, file.Policy),
			Shadow:       cmp.Or(flags.ShadowPolicy, file.ShadowPolicy),
			KeyFile:      cmp.Or(flags.Bundle.Key, file.Bundle.Key),
			KeyAlgorithm: file.Bundle.Algorithm,
			TokenFile:    file.Bundle.TokenFile,
			Poll:         time.Duration(file.Bundle.Poll),
		},
		DecisionLog:    broker.DecisionLogConfig(file.DecisionLog),
		Alerts:         alerts,
		AuditStream:    broker.AuditStreamConfig(file.AuditStream),
		AuditRetention: time.Duration(file.AuditRetention),
		ReviewFile:     cmp.Or(flags.Review, file.Review),
		API: broker.APIConfig{
			Listen:        cmp.Or(flags.Listen, file.Listen, broker.DefaultListen),
			PublicURL:     cmp.Or(flags.PublicURL, file.PublicURL),
			TLSCert:       cmp.Or(flags.TLS.Cert, file.TLS.Cert),
			TLSKey:        cmp.Or(flags.TLS.Key, file.TLS.Key),
			OIDC:          broker.OIDCConfig(file.OIDC),
			ShutdownGrace: time.Duration(*cmp.Or(file.ShutdownGrace, new(client.Duration(5*time.Second)))),
		},
		Runtime: broker.RuntimeConfig{
			Name:       cmp.Or(flags.Runtime, file.Runtime),
			Runner:     cmp.Or(file.Runner, os.Getenv(envRunner)),
			Relay:      file.Relay,
			Lease:      time.Duration(file.Lease),
			Warm:       *cmp.Or(flags.Warm, file.Warm, new(usuallyWarm)),
			Kubernetes: kubernetes.Config(file.Kubernetes),
		},
		Devices: broker.DevicesConfig{
			Listen:        cmp.Or(flags.Devices.Listen, file.Devices.Listen),
			PublicAddress: file.Devices.PublicAddress,
			Grace:         time.Duration(file.Devices.Grace),
		},
		Disks:           broker.DisksConfig(file.Disks),
		Links:           broker.LinksConfig(file.Links),
		Gate:            broker.GateConfig(file.Gate),
		MaxSessions:     file.MaxSessions,
		OutputRetention: time.Duration(file.OutputRetention),
		Telemetry:       broker.TelemetryConfig{MetricsListen: cmp.Or(flags.MetricsListen, file.MetricsListen)},
	}
	var level slog.Level
	_ = level.UnmarshalText([]byte(cmp.Or(flags.Log.Level, file.Log.Level, "info"))) // both have been checked
	cfg.Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
	if cmp.Or(flags.Log.Format, file.Log.Format) == "json" {
		cfg.Logger = slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
	}
	cfg.Gate.Private = append(cfg.Gate.Private, flags.Gate.Private...)
	cfg.Gate.Proxy = cmp.Or(cfg.Gate.Proxy, os.Getenv(envProxy))
	cfg.Runtime.Kubernetes.RunnerImage = cmp.Or(cfg.Runtime.Kubernetes.RunnerImage, os.Getenv(envRunnerImage))
	if cfg.DataDir == "" {
		cfg.DataDir, err = broker.DefaultDataDir("broker")
	}
	return cfg, err
}
