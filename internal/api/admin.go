package api

import (
	"bufio"
	"context"
	"encoding/json"

	"github.com/remit-exec/remit/client"
)

type auditInput struct {
	ID        string         `query:"id" maxLength:"64" doc:"One record, such as a decision id."`
	Scope     string         `query:"scope" maxLength:"256"`
	SessionID string         `query:"session" maxLength:"64"`
	Kind      string         `query:"kind" maxLength:"64" doc:"A kind such as exec.started, or its first part."`
	Verdict   client.Verdict `query:"verdict" enum:"allow,deny,ask"`
	Limit     int            `query:"limit" minimum:"1" maximum:"200" default:"50"`
	Cursor    string         `query:"cursor" maxLength:"64"`
}

type exportInput struct {
	Org string `query:"org" maxLength:"64"`
}

type verifyInput struct {
	Org    string   `query:"org" maxLength:"64"`
	Expect []string `query:"expect" maxItems:"500" doc:"Heads from an earlier report, which must still be there."`
}

func (d *door) adminRoutes() {
	route(d, d.operation("getStatus", "GET /v1/status", "Describe the broker and the caller"),
		func(ctx context.Context, c call, _ *struct{}) (*client.Status, error) {
			return d.Admin.Status(ctx, c.principal)
		})
	route(d, d.operation("reloadPolicy", "POST /v1/policy/reload", "Load the policy folder now"),
		func(ctx context.Context, c call, _ *struct{}) (*client.PolicyStatus, error) {
			return d.Admin.RequestReload(ctx, c.principal)
		})
	route(d, d.operation("listAudit", "GET /v1/audit", "List audit records, newest first"),
		func(ctx context.Context, c call, in *auditInput) (*client.AuditPage, error) {
			return d.Admin.ListAudit(ctx, c.principal, client.AuditQuery(*in))
		})
	route(d, d.operation("verifyAudit", "GET /v1/audit/verify", "Verify the audit log"),
		func(ctx context.Context, c call, in *verifyInput) (*client.AuditReport, error) {
			return d.Admin.VerifyAudit(ctx, c.principal, in.Org, in.Expect)
		})
	download(d, d.operation("exportAudit", "GET /v1/audit/export", "Export the audit log as JSON Lines"), "application/jsonl",
		func(ctx context.Context, c call, in *exportInput, body *responseBody) error {
			buffered := bufio.NewWriterSize(body, 64<<10)
			lines := json.NewEncoder(buffered)
			if err := d.Admin.ExportAudit(ctx, c.principal, in.Org, func(line client.AuditLine) error { return lines.Encode(line) }); err != nil {
				return err
			}
			return buffered.Flush()
		})
}
