package client

import (
	"context"
	"net/http"
)

// KindConnectionClosed is that of the audit record in which each connection through the gate ends.
const KindConnectionClosed = "connection.closed"

// ClosedConnection is the details of such a record.
type ClosedConnection struct {
	Host string `json:"host"`
	Port int    `json:"port"`
	Side Side   `json:"side"`
	// BytesSent and BytesReceived count what went between the gate and the server, with any TLS around it.
	BytesSent     int64    `json:"bytesSent"`
	BytesReceived int64    `json:"bytesReceived"`
	Duration      Duration `json:"duration"`
	// ExecID is the one exec that was running on that side when the connection was made. If there were several, or none,
	// Candidates holds those, or else the latest that had ended.
	ExecID     string   `json:"execId,omitempty"`
	Candidates []string `json:"candidates,omitempty"`
	// Connectors are those whose secrets were used.
	Connectors []string `json:"connectors,omitempty"`
	// Statements counts the SQL statements that policy allowed, where the gate read them.
	Statements int64 `json:"statements,omitempty"`
	// Cut is the code of the problem for which the gate ended the connection, if it did.
	Cut Code `json:"cut,omitempty"`
}

// Traffic sums up some connections that have ended.
type Traffic struct {
	Hosts     []HostTraffic `json:"hosts" nullable:"false" doc:"Those that were sent the most come first."`
	Truncated bool          `json:"truncated,omitempty" doc:"There were too many connections or hosts, and only the latest are counted."`
}

// HostTraffic is the traffic with one host and port.
type HostTraffic struct {
	Host          string   `json:"host"`
	Port          int      `json:"port"`
	Connections   int64    `json:"connections"`
	BytesSent     int64    `json:"bytesSent"`
	BytesReceived int64    `json:"bytesReceived"`
	Connectors    []string `json:"connectors,omitempty" doc:"Those whose secrets were used."`
}

// AuditTraffic sums up the connections whose closing records match a query. The query's kind and verdict do not count.
func (c *Client) AuditTraffic(ctx context.Context, q AuditQuery) (*Traffic, error) {
	return call[Traffic](ctx, c, request{method: http.MethodGet, path: "/v1/audit/traffic", query: q.values()})
}
