package broker

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/state/decisionlog"
	"github.com/remit-exec/remit/internal/transport/outbound"
	"github.com/remit-exec/remit/policies"
)

// PolicyConfig says where a team's policy is. Both sources are watched for changes.
type PolicyConfig struct {
	// Source is a folder, an OPA bundle's file, or its URL.
	Source string
	// Shadow is another, which decides nothing. Where it would have decided otherwise is audited.
	Shadow string
	// KeyFile holds the public key that must have signed Source, and Shadow too if that is a URL.
	KeyFile, KeyAlgorithm string
	// TokenFile holds a bearer token for the URLs, and Poll says how often they are asked. The default is 30 seconds.
	TokenFile string
	Poll      time.Duration
}

// DecisionLogConfig says where decisions are copied to, in OPA's format.
type DecisionLogConfig struct {
	// File gets a line for each.
	File string
	// URL is a collector's, such as https://logs.example.com/logs. TokenFile holds its bearer token.
	URL, TokenFile, Proxy string
}

func isURL(source string) bool {
	return strings.HasPrefix(source, "http://") || strings.HasPrefix(source, "https://")
}

func origin(address string) string {
	u, _ := url.Parse(address)
	if u == nil {
		return address
	}
	return u.Scheme + "://" + u.Host
}

func (c Config) checkPolicy() error {
	logs := c.DecisionLog
	switch {
	case c.Policy.Poll != 0 && c.Policy.Poll < 100*time.Millisecond:
		return errors.New("a bundle is polled at most every 100ms")
	case c.AuditRetention != 0 && c.AuditRetention < time.Second:
		return errors.New("auditRetention is at least 1s")
	case c.Ephemeral && (c.Policy.Shadow != "" || c.AuditRetention != 0 || logs != DecisionLogConfig{}):
		return errors.New("an ephemeral broker has no shadow policy, decision log or auditRetention")
	case logs.URL != "":
		if err := (outbound.Address{URL: logs.URL, Proxy: logs.Proxy}).Check(); err != nil {
			return fmt.Errorf("the decision log's %w", err)
		}
	}
	return nil
}

func (b *Broker) openPolicies(ctx context.Context) (err error) {
	cfg := b.cfg.Policy
	opts := policies.Options{
		Source:       cfg.Source,
		KeyFile:      cfg.KeyFile,
		KeyAlgorithm: cfg.KeyAlgorithm,
		TokenFile:    cfg.TokenFile,
		Poll:         cfg.Poll,
	}
	if !b.cfg.Ephemeral {
		opts.KeepDir = filepath.Join(b.cfg.DataDir, "bundles")
	}
	b.policy, err = policies.New(ctx, opts)
	if err != nil {
		return fmt.Errorf("the policy cannot be loaded: %w", err)
	}
	switch status := b.policy.Status(); {
	case status.Err != nil:
		b.cfg.Logger.WarnContext(ctx, "the server has no good policy, so the last good one is in force", "revision",
			status.Revision, "error", status.Err)
	case cfg.Source != "" && status.TeamFiles == 0:
		b.cfg.Logger.WarnContext(ctx, "the policy has no .rego file, so only the defaults apply")
	case isURL(cfg.Source) && cfg.KeyFile == "":
		b.cfg.Logger.WarnContext(ctx, "there is no key for the policy, so whoever can answer for its URL decides what runs")
	}
	if cfg.Shadow == "" {
		return nil
	}
	opts.Source = cfg.Shadow
	if !isURL(cfg.Shadow) {
		opts.KeyFile = ""
	} else {
		opts.Standby = b.policy.Policy()
		if isURL(cfg.Source) && origin(cfg.Shadow) != origin(cfg.Source) {
			opts.TokenFile = "" // the token is for the policy's server alone
		}
	}
	b.shadow, err = policies.New(ctx, opts)
	if err != nil {
		return fmt.Errorf("the shadow policy cannot be loaded: %w", err)
	}
	if err := b.shadow.Status().Err; err != nil {
		b.cfg.Logger.WarnContext(ctx, "the server has no good shadow policy yet", "error", err)
	}
	return nil
}

// followDecisions starts the shadow policy and the decision logs.
func (b *Broker) followDecisions(ctx context.Context, c *chores) error {
	follow := func(cursor, chore string, take func(context.Context, []client.AuditRecord) error) error {
		follower, err := b.audit.Follow(ctx, cursor)
		if err == nil {
			c.every(followEvery, chore, func(ctx context.Context) error {
				if cursor != "" && !b.cluster.Leads() {
					return nil
				}
				return follower.CatchUp(ctx, func(decisions []client.AuditRecord) error { return take(ctx, decisions) })
			})
		}
		return err
	}
	var errs []error
	if b.shadow != nil {
		c.start(func(ctx context.Context) {
			b.shadow.Watch(ctx, watchEvery, func() { _ = b.workbench.ReloadShadow(ctx) })
		})
		errs = append(errs, follow("", "try the shadow policy", b.workbench.CompareShadow))
	}
	cfg := b.cfg.DecisionLog
	sinks := map[string]decisionlog.Sink{}
	if cfg.File != "" {
		sinks["file"] = decisionlog.File(cfg.File)
		errs = append(errs, sinks["file"](ctx, nil))
	}
	if cfg.URL != "" {
		clients := &outbound.Clients{}
		c.after(clients.Close)
		sinks["collector"] = decisionlog.Collector(clients, outbound.Address{URL: cfg.URL, Proxy: cfg.Proxy},
			outbound.Key{File: cfg.TokenFile})
	}
	for name, sink := range sinks {
		w := &decisionlog.Writer{Engine: b.policy, Sink: sink, Logger: b.cfg.Logger}
		c.after(w.Close)
		errs = append(errs, follow("decision log "+name, "write the decision log to its "+name, w.Write))
	}
	return errors.Join(errs...)
}
