package cli

import (
	"context"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/hostport"
	"github.com/remit-exec/remit/internal/lib/plain"
)

func auditTrafficCommand() *cobra.Command {
	var query client.AuditQuery
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "traffic",
		Short:   "Sum up what was sent to each host, and with which connectors",
		Long:    "Sum up what was sent to each host, and with which connectors. A connection counts once it has ended.",
		Example: "  remit audit traffic --conversation \"$thread\"\n  remit audit traffic --scope acme/prod --since 7d",
		Args:    takes(0, 0),
		RunE: remoteOrLocal(func(ctx context.Context, c *client.Client, _ []string) error {
			traffic, err := c.AuditTraffic(ctx, query)
			if err == nil && traffic.Truncated {
				say("warning: there is too much to sum up, so only the latest connections count; narrow it with --since and --until")
			}
			return show(traffic, err, asJSON, func(t table, traffic *client.Traffic) {
				t.row("HOST", "CONNECTIONS", "SENT", "RECEIVED", "CONNECTORS")
				for _, h := range traffic.Hosts {
					t.row(hostport.Endpoint{Host: h.Host, Port: h.Port}.String(), strconv.FormatInt(h.Connections, 10),
						plain.Bytes(h.BytesSent), plain.Bytes(h.BytesReceived), strings.Join(h.Connectors, ", "))
				}
			})
		}),
	}
	auditSubjectFlags(cmd.Flags(), &query)
	return jsonFlag(cmd, &asJSON)
}
