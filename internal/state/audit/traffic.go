package audit

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/hostport"
	"github.com/remit-exec/remit/internal/domain/scope"
)

// Bounds on one sum of traffic.
const maxTrafficConnections, maxTrafficHosts = 1_000_000, 10_000

// Traffic sums up the connections within a scope whose closing records match q.
func (l *Log) Traffic(ctx context.Context, in scope.Scope, q client.AuditQuery) (*client.Traffic, error) {
	q.Kind, q.Verdict, q.Limit = client.KindConnectionClosed, "", walkPage
	hosts := map[hostport.Endpoint]client.HostTraffic{}
	for read := 0; read < maxTrafficConnections && len(hosts) < maxTrafficHosts; {
		page, err := l.List(ctx, in, q)
		if err != nil {
			return nil, err
		}
		read += max(len(page.Records), 1)
		for _, record := range page.Records {
			var payload struct{ Details client.ClosedConnection }
			if !record.Erased() && json.Unmarshal(record.Payload, &payload) == nil {
				to := hostport.Endpoint{Host: payload.Details.Host, Port: payload.Details.Port}
				hosts[to] = WithConnection(hosts[to], payload.Details)
			}
		}
		if q.Cursor = page.Next; q.Cursor == "" {
			break
		}
	}
	return &client.Traffic{Hosts: ByHost(slices.Collect(maps.Values(hosts))), Truncated: q.Cursor != ""}, nil
}

// ByHost joins the sums that are of one host and port, and puts those first that have sent the most.
func ByHost(sums []client.HostTraffic) []client.HostTraffic {
	hosts := map[hostport.Endpoint]client.HostTraffic{}
	for _, sum := range sums {
		to := hostport.Endpoint{Host: sum.Host, Port: sum.Port}
		hosts[to] = plus(hosts[to], sum)
	}
	joined := slices.AppendSeq([]client.HostTraffic{}, maps.Values(hosts))
	slices.SortFunc(joined, func(a, b client.HostTraffic) int {
		return cmp.Or(cmp.Compare(b.BytesSent, a.BytesSent), cmp.Compare(a.Host, b.Host), cmp.Compare(a.Port, b.Port))
	})
	return joined
}

// WithConnection adds a connection to a sum.
func WithConnection(sum client.HostTraffic, c client.ClosedConnection) client.HostTraffic {
	return plus(sum, client.HostTraffic{
		Host: c.Host, Port: c.Port, Connections: 1, BytesSent: c.BytesSent, BytesReceived: c.BytesReceived, Connectors: c.Connectors,
	})
}

func plus(sum, more client.HostTraffic) client.HostTraffic {
	more.Connections += sum.Connections
	more.BytesSent += sum.BytesSent
	more.BytesReceived += sum.BytesReceived
	more.Connectors = slices.Compact(slices.Sorted(slices.Values(slices.Concat(sum.Connectors, more.Connectors))))
	return more
}
