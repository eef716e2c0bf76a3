package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/state/alert"
	"github.com/remit-exec/remit/internal/state/auditstream"
	"github.com/remit-exec/remit/internal/transport/outbound"
)

// AlertsConfig says who is told of denials, warnings and questions.
type AlertsConfig struct {
	Webhooks []AlertWebhook
}

// AlertWebhook is one that gets a [client.Alert] for each group of like decisions.
type AlertWebhook struct {
	// Name keeps its place in the audit log across restarts.
	Name string
	// Scope is the one that it is told about, with those beneath it. By default it is told about all.
	Scope string
	// URL is where messages go. A URL that is itself a secret, as Slack's are, can be in URLFile instead.
	URL, URLFile, Proxy string
	// Format is json, which is the default, or slack.
	Format string
	// KeyFile holds the key with which messages are signed, as Standard Webhooks does.
	KeyFile string
	// On holds some of deny, warn and ask. By default it is all three.
	On []string
}

// AuditStreamConfig says where the whole audit log is copied to.
type AuditStreamConfig struct {
	// File gets a line for each record.
	File string
	// URL is a collector's, such as https://logs.example.com/v1/logs. TokenFile holds its bearer token.
	URL, TokenFile, Proxy string
	// Format is jsonl, which is the default, or otlp.
	Format string
}

// followEvery is how often the followers of the audit log look for new records.
const followEvery = 500 * time.Millisecond

func (c Config) webhooks() (hooks []alert.Settings) {
	if c.Alerts == nil {
		return nil
	}
	for _, hook := range c.Alerts.Webhooks {
		hooks = append(hooks, alert.Settings(hook))
	}
	return hooks
}

func (c Config) checkAlerts() error {
	stream := c.AuditStream
	_, isKnown := auditstream.Formats[stream.Format]
	switch {
	case c.Ephemeral && (len(c.webhooks()) > 0 || stream != AuditStreamConfig{}):
		return errors.New("an ephemeral broker has no alerts or auditStream")
	case stream.Format != "" && (!isKnown || stream.URL == ""):
		return errors.New("the audit stream's format is jsonl or otlp, and is for its url")
	}
	if err := (outbound.Address{URL: stream.URL, Proxy: stream.Proxy}).Check(); stream.URL != "" && err != nil {
		return fmt.Errorf("the audit stream's %w", err)
	}
	names := map[string]bool{}
	for i, hook := range c.webhooks() {
		if err := hook.Check(); err != nil {
			return fmt.Errorf("alerts[%d]: %w", i, err)
		}
		if names[hook.Name] {
			return fmt.Errorf("two alerts have the name %s", hook.Name)
		}
		names[hook.Name] = true
	}
	return nil
}

// startAlerts starts the webhooks and the audit stream. Of several replicas, one does their work.
func (b *Broker) startAlerts(ctx context.Context, c *chores) error {
	clients := &outbound.Clients{}
	c.after(clients.Close)
	for _, settings := range b.cfg.webhooks() {
		follower, err := b.audit.Follow(ctx, settings.Follower())
		if err != nil {
			return err
		}
		hook := alert.NewHook(settings, b.publicURL, clients, b.cfg.Logger)
		c.every(followEvery, "send the alerts of "+settings.Name, b.asLeader(func(ctx context.Context) error {
			return follower.CatchUp(ctx, func(decisions []client.AuditRecord) error { return hook.Take(ctx, decisions) })
		}))
	}

	stream := b.cfg.AuditStream
	sinks := map[string]auditstream.Sink{}
	if stream.File != "" {
		sinks["file"] = auditstream.File(stream.File)
		if err := sinks["file"](ctx, nil); err != nil {
			return err
		}
	}
	if stream.URL != "" {
		sinks["collector"] = auditstream.Collector(clients, outbound.Address{URL: stream.URL, Proxy: stream.Proxy},
			outbound.Key{File: stream.TokenFile}, auditstream.Formats[cmp.Or(stream.Format, "jsonl")])
	}
	for name, sink := range sinks {
		follower, err := b.audit.FollowAll(ctx, "audit stream "+name)
		if err != nil {
			return err
		}
		c.every(followEvery, "stream the audit log to its "+name, b.asLeader(func(ctx context.Context) error {
			return follower.CatchUpOnAll(ctx, func(records []client.AuditRecord) error { return sink(ctx, records) })
		}))
	}
	return nil
}
