package broker

import (
	"context"
	"errors"
	"net"
	"net/http"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/version"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/transport/telemetry"
)

func (b *Broker) addGauges() {
	b.metrics.Gauge("remit_build_info", "The broker's version.", func(report telemetry.Report) error {
		report(1, version.String())
		return nil
	}, "version")
	b.metrics.Gauge("remit_sessions", "Live sessions.", b.reportSessions, "org", "run_mode")
	b.addGauge("remit_sessions_limit", "The setting maxSessions.", func() int { return b.cfg.MaxSessions })
	b.addGauge("remit_warm_sandboxes", "Sandboxes that are ready for a session.", b.sandboxes.Warm)
	b.addGauge("remit_execs", "Commands that run or wait.", func() int { return len(b.execs.Unfinished("")) })
	b.addGauge("remit_policy_stale", "1 while what is at the policy's source cannot be loaded.", func() int {
		return oneIfFailed(b.policy.Status().Err)
	})
	b.addGauge("remit_storage_full", "1 while new work is refused for lack of disk.", func() int {
		return oneIfFailed(b.space.Check())
	})
	b.metrics.Gauge("remit_approvals_pending", "Questions that wait for a person.", b.reportApprovals)
	b.metrics.Gauge("remit_devices", "Devices, by whether they are there.", b.reportDevices, "presence")
	b.addDiskGauges()
	b.deployment.addGauges()
}

// addGauge adds a gauge with no labels.
func (b *Broker) addGauge(name, help string, value func() int) {
	b.metrics.Gauge(name, help, func(report telemetry.Report) error {
		report(value())
		return nil
	})
}

func oneIfFailed(err error) int {
	if err != nil {
		return 1
	}
	return 0
}

func (b *Broker) reportSessions(report telemetry.Report) error {
	for group, n := range b.sessions.Census() {
		report(n, group.Org, string(group.RunMode))
	}
	return nil
}

func (b *Broker) reportApprovals(report telemetry.Report) error {
	open, err := b.state.PendingApprovals(context.Background(), "", store.Now())
	if err != nil {
		return err
	}
	report(len(open))
	return nil
}

func (b *Broker) reportDevices(report telemetry.Report) error {
	ctx := context.Background()
	rows, unread := b.state.Devices(ctx, "")
	census, uncounted := b.devices.Census(ctx, "")
	counts := map[client.Presence]int{client.PresenceOnline: 0, client.PresenceOffline: 0}
	for _, row := range rows {
		presence, _ := census(row.ID)
		counts[presence]++
	}
	for presence, n := range counts {
		report(n, string(presence))
	}
	return errors.Join(unread, uncounted)
}

// serveMetrics serves the metrics on a listener of their own, where they need no token.
func (b *Broker) serveMetrics(listener net.Listener) {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", b.metrics.Handler())
	b.whenClosing(b.startServer(listener, 0, func(s *http.Server) {
		s.Handler = mux
		s.WriteTimeout = s.ReadHeaderTimeout
	}))
}
