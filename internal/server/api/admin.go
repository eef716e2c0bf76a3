package api

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/transport/httplimit"
)

// AuditFilter is exported only because huma passes over an embedded struct that is not.
type AuditFilter struct {
	ID        string         `query:"id" maxLength:"64" doc:"One record, such as a decision id."`
	Scope     string         `query:"scope" maxLength:"256"`
	SessionID string         `query:"session" maxLength:"64"`
	Kind      string         `query:"kind" maxLength:"64" doc:"A kind such as exec.started, or its first part."`
	Verdict   client.Verdict `query:"verdict" enum:"allow,deny,ask"`
	Device    string         `query:"device" maxLength:"64" doc:"What names this device, and all of the sessions that have used it."`
	Since     time.Time      `query:"since"`
	Until     time.Time      `query:"until" doc:"The first time that is too late."`
	Notable   bool           `query:"notable" doc:"Leave out the allowed access decisions, of which each call makes one."`

	Conversation string `query:"conversation" maxLength:"1024"`
	Actor        string `query:"actor" maxLength:"1024"`
	Search       string `query:"search" maxLength:"256" doc:"Text in a record's summary, command or intent, such as a host."`
}

func (f AuditFilter) query(limit int, cursor string) client.AuditQuery {
	return client.AuditQuery{
		ID: f.ID, Scope: f.Scope, SessionID: f.SessionID, Kind: f.Kind, Verdict: f.Verdict, Device: f.Device,
		Since: f.Since, Until: f.Until, Notable: f.Notable, Limit: limit, Cursor: cursor,
		Conversation: f.Conversation, Actor: f.Actor, Search: f.Search,
	}
}

type auditInput struct {
	AuditFilter
	Limit  int    `query:"limit" minimum:"1" maximum:"200" default:"50"`
	Cursor string `query:"cursor" maxLength:"64"`
}

type countsInput struct {
	AuditFilter
	Intervals int `query:"intervals" minimum:"1" maximum:"500" default:"24"`
}

type trafficInput struct{ AuditFilter }

type followAuditInput struct {
	AuditFilter
	After string `query:"after" maxLength:"64" doc:"The last record that the caller has."`
	Last  string `header:"Last-Event-ID" maxLength:"64"`
}

type exportInput struct {
	Org   string    `query:"org" maxLength:"64"`
	Since time.Time `query:"since" doc:"Leave out earlier records. Each chain that is cut then begins with a start line."`
}

type verifyInput struct {
	Org    string   `query:"org" maxLength:"64"`
	Expect []string `query:"expect" maxItems:"500" doc:"Heads from an earlier report, which must still be there."`
}

// exportPage is about how much of the log an export holds in memory.
const exportPage = 2 << 20

func (d *router) adminRoutes() {
	route(d, d.operation("getStatus", "GET /v1/status", "Describe the broker and the caller"),
		func(ctx context.Context, c call, _ *struct{}) (*client.Status, error) {
			return d.Admin.Status(ctx, c.principal)
		})
	route(d, d.operation("reloadPolicy", "POST /v1/policy/reload", "Load the policy from its source now"),
		func(ctx context.Context, c call, _ *struct{}) (*client.PolicyStatus, error) {
			return d.Workbench.RequestReload(ctx, c.principal)
		})
	largeRoute(d, d.operation("listAudit", "GET /v1/audit", "List audit records, newest first"),
		func(ctx context.Context, c call, in *auditInput) (*client.AuditPage, error) {
			return d.Admin.ListAudit(ctx, c.principal, in.query(in.Limit, in.Cursor))
		})
	download(d, d.operation("followAudit", "GET /v1/audit/follow", "Follow new audit records, as server-sent events"),
		eventStream,
		func(ctx context.Context, c call, in *followAuditInput, body *responseBody) error {
			return d.sendEvents(ctx, body, func(ctx context.Context) error {
				after := cmp.Or(in.Last, in.After)
				return d.Admin.FollowAudit(ctx, c.principal, in.query(0, ""), after, func(records []client.AuditRecord) error {
					text := []byte(keepAlive)
					for _, record := range records {
						text = appendEvent(fmt.Appendf(text, "id: %s\n", record.ID), record)
					}
					_, err := body.Write(text)
					return err
				})
			})
		})
	largeRoute(d, d.operation("auditTraffic", "GET /v1/audit/traffic", "Sum up the connections that have ended, by host"),
		func(ctx context.Context, c call, in *trafficInput) (*client.Traffic, error) {
			return d.Admin.AuditTraffic(ctx, c.principal, in.query(0, ""))
		})
	route(d, d.operation("countAudit", "GET /v1/audit/counts", "Count decisions over time, by verdict"),
		func(ctx context.Context, c call, in *countsInput) (*client.AuditCounts, error) {
			return d.Admin.CountAudit(ctx, c.principal, in.query(0, ""), in.Intervals)
		})
	largeRoute(d, d.operation("explainDecision", "GET /v1/decisions/{id}", "Explain a decision by the policy that made it"),
		func(ctx context.Context, c call, in *idPath) (*client.Explanation, error) {
			return d.Workbench.Explain(ctx, c.principal, in.ID)
		})
	route(d, d.operation("whatIf", "POST /v1/policy/explain", "Explain what the policy would decide"),
		func(ctx context.Context, c call, in *jsonBody[client.WhatIf]) (*client.Explanation, error) {
			return d.Workbench.WhatIf(ctx, c.principal, in.Body)
		})
	route(d, d.operation("verifyAudit", "GET /v1/audit/verify", "Verify the audit log"),
		func(ctx context.Context, c call, in *verifyInput) (*client.AuditReport, error) {
			return d.Admin.VerifyAudit(ctx, c.principal, in.Org, in.Expect)
		})
	download(d, d.operation("exportAudit", "GET /v1/audit/export", "Export the audit log as JSON Lines"),
		"application/jsonl",
		func(ctx context.Context, c call, in *exportInput, body *responseBody) error {
			if err := httplimit.AwaitStreamRoom(ctx, exportPage); err != nil {
				return err
			}
			buffered := bufio.NewWriterSize(body, 64<<10)
			lines := json.NewEncoder(buffered)
			err := d.Admin.ExportAudit(ctx, c.principal, in.Org, in.Since, func(line client.AuditLine) error {
				return lines.Encode(line)
			})
			if err != nil {
				return err
			}
			return buffered.Flush()
		})
}
