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
const maxTrafficPages, maxTrafficHosts = 2000, 10_000

// Traffic sums up the connections within a scope whose closing records match q.
func (l *Log) Traffic(ctx context.Context, in scope.Scope, q client.AuditQuery) (*client.Traffic, error) {
	q.Kind, q.Verdict, q.Limit = client.KindConnectionClosed, "", walkPage
	hosts := map[hostport.Endpoint]client.HostTraffic{}
	for pages := 0; pages < maxTrafficPages && len(hosts) < maxTrafficHosts; pages++ {
		page, err := l.List(ctx, in, q)
		if err != nil {
			return nil, err
		}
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
	traffic := &client.Traffic{Hosts: slices.AppendSeq([]client.HostTraffic{}, maps.Values(hosts)), Truncated: q.Cursor != ""}
	slices.SortFunc(traffic.Hosts, func(a, b client.HostTraffic) int {
		return cmp.Or(cmp.Compare(b.BytesSent, a.BytesSent), cmp.Compare(a.Host, b.Host), cmp.Compare(a.Port, b.Port))
	})
	return traffic, nil
}

// WithConnection adds a connection to a sum.
func WithConnection(sum client.HostTraffic, c client.ClosedConnection) client.HostTraffic {
	sum.Host, sum.Port = c.Host, c.Port
	sum.Connections++
	sum.BytesSent += c.BytesSent
	sum.BytesReceived += c.BytesReceived
	sum.Connectors = slices.Compact(slices.Sorted(slices.Values(slices.Concat(sum.Connectors, c.Connectors))))
	return sum
}
