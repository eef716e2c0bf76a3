package api

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
)

type diffInput struct {
	SessionID string `path:"id" maxLength:"64"`
	ID        string `query:"of" maxLength:"64" doc:"A turn's id, or an undo's. Without it, the latest that has changed anything."`
	Device    string `query:"device" maxLength:"64"`
	Patch     bool   `query:"patch"`
}

type approvalsInput struct {
	Scope   string `query:"scope" maxLength:"256" doc:"This scope and those beneath it."`
	All     bool   `query:"all" doc:"Those that have ended too."`
	Cursor  string `query:"cursor" maxLength:"64"`
	Waiting bool   `query:"waiting" doc:"Only open questions."`
}

// optionalBody is the input of a route about one thing, whose body may be left out.
type optionalBody[T any] struct {
	ID   string `path:"id" maxLength:"64"`
	Body *T
}

func (in *optionalBody[T]) body() (body T) {
	if in.Body != nil {
		body = *in.Body
	}
	return body
}

func (d *router) reviewRoutes() {
	route(d, d.operation("check", "POST /v1/checks", "Review a command or a file call, without doing it"),
		func(ctx context.Context, c call, in *jsonBody[client.CheckRequest]) (*client.CheckResult, error) {
			return d.Review.Check(ctx, c.principal, in.Body)
		})
	route(d, d.operation("testReviewers", "POST /v1/reviewers/test", "Call each reviewer's endpoints"),
		func(ctx context.Context, c call, _ *struct{}) (*client.ReviewerReport, error) {
			return d.Review.TestReviewers(ctx, c.principal)
		})

	largeRoute(d, d.operation("listApprovals", "GET /v1/approvals", "List open questions and live grants, newest first"),
		func(ctx context.Context, c call, in *approvalsInput) (*client.ApprovalPage, error) {
			return d.Approvals.List(ctx, c.principal, client.ApprovalQuery(*in))
		})
	largeRoute(d, d.operation("getApproval", "GET /v1/approvals/{id}",
		"Read an approval, or what lifting a decision would grant"),
		func(ctx context.Context, c call, in *idPath) (*client.Approval, error) {
			return d.Approvals.Get(ctx, c.principal, in.ID)
		})
	route(d, d.operation("approve", "POST /v1/approvals/{id}/approve",
		"Approve a question, or lift a refusal by its decision's id"),
		func(ctx context.Context, c call, in *optionalBody[client.Answer]) (*client.Approval, error) {
			return d.Approvals.Answer(ctx, c.principal, in.ID, client.VerdictAllow, in.body())
		})
	route(d, d.operation("deny", "POST /v1/approvals/{id}/deny", "Deny a question, or take back a grant"),
		func(ctx context.Context, c call, in *optionalBody[client.Answer]) (*client.Approval, error) {
			return d.Approvals.DenyOrRevoke(ctx, c.principal, in.ID, in.body())
		})
	route(d, d.operation("revokeApproval", "POST /v1/approvals/{id}/revoke", "Take back an approval, so that the request asks again"),
		func(ctx context.Context, c call, in *optionalBody[client.Answer]) (*client.Approval, error) {
			return d.Approvals.Revoke(ctx, c.principal, in.ID, in.body())
		})
	d.mux.HandleFunc("POST /webhooks/approvals", d.receiveAnswer)

	largeRoute(d, d.operation("getDiff", "GET /v1/sessions/{id}/diff", "Show what a turn has changed"),
		func(ctx context.Context, c call, in *diffInput) (*client.Diff, error) {
			return d.Files.Diff(ctx, c.principal, in.SessionID, client.DiffQuery{
				ID:     in.ID,
				Device: in.Device,
				Patch:  in.Patch,
			})
		})
	route(d, d.operation("undo", "POST /v1/sessions/{id}/undo", "Restore what a turn has changed"),
		func(ctx context.Context, c call, in *optionalBody[client.UndoRequest]) (*client.Diff, error) {
			return d.Files.Undo(ctx, c.principal, in.ID, in.body())
		})
}

// receiveAnswer takes no token, as the body's signature says who sent it.
func (d *router) receiveAnswer(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(10 * time.Second))
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 16<<10))
	if err != nil {
		d.fail(w, r, fault.Invalid("the body is cut short, or over 16 KiB"))
		return
	}
	answered, err := d.Approvals.Receive(r.Context(), r.Header, body)
	if err != nil {
		d.fail(w, r, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(answered)
}
