package client

import (
	"context"
	"net/http"
	"net/url"
	"time"
)

// ApprovalState is where an approval is in its life.
type ApprovalState string

// The states of an approval.
const (
	ApprovalPending ApprovalState = "pending"
	// ApprovalApproved means that a person has said yes, and that the approval can still be used.
	ApprovalApproved ApprovalState = "approved"
	ApprovalDenied   ApprovalState = "denied"
	// ApprovalUsed means that an approval for one run has been used.
	ApprovalUsed    ApprovalState = "used"
	ApprovalExpired ApprovalState = "expired"
)

// SubjectKind is the kind of thing that a person can approve.
type SubjectKind string

// The kinds of subject.
const (
	SubjectCommand   SubjectKind = "command"
	SubjectFile      SubjectKind = "file"
	SubjectConnector SubjectKind = "connector"
	SubjectSQL       SubjectKind = "sql"
	SubjectEgress    SubjectKind = "egress"
)

// Subject is the request that an approval is for. The approval covers no request that differs from the subject, or that
// gives its variables other values.
type Subject struct {
	Kind     SubjectKind    `json:"kind" enum:"command,file,connector,egress,sql"`
	Action   string         `json:"action" doc:"The command, the file call, the use, the connection or request, or the SQL, redacted."`
	Dir      string         `json:"dir,omitempty"`
	Device   *Ref           `json:"device,omitempty"`
	EnvNames []string       `json:"envNames,omitempty"`
	Scripts  []ScriptDigest `json:"scripts,omitempty"`
	Supplied []string       `json:"supplied,omitempty" doc:"What it runs from stdin or from a variable, as NAME: TEXT, redacted."`
}

// ScriptDigest identifies a script by its path and the digest of its content.
type ScriptDigest struct {
	Path   string `json:"path"`
	Digest string `json:"digest"`
}

// Approval is a question to a person, and then their answer.
type Approval struct {
	ID         string        `json:"id"`
	Scope      string        `json:"scope"`
	SessionID  string        `json:"sessionId,omitempty" doc:"The first to ask."`
	State      ApprovalState `json:"state" enum:"pending,approved,denied,used,expired"`
	Subject    Subject       `json:"subject"`
	Code       Code          `json:"code"`
	Reason     string        `json:"reason"`
	DecisionID string        `json:"decisionId" doc:"The decision that asked or refused."`
	Requests   int           `json:"requests" doc:"How often just this has been asked."`
	Once       bool          `json:"once,omitempty"`
	AnsweredBy string        `json:"answeredBy,omitempty"`
	Note       string        `json:"note,omitempty"`
	CreatedAt  time.Time     `json:"createdAt"`
	ExpiresAt  time.Time     `json:"expiresAt" doc:"When the question, the grant or the denial lapses."`
}

// Answer holds the details with which a person approves or denies a request.
type Answer struct {
	For  Duration `json:"for,omitempty" doc:"Grant it for this long. Without it, it is approved once."`
	Note string   `json:"note,omitempty" maxLength:"1000" doc:"A denial's is shown to the caller."`
}

// ApprovalQuery selects approvals. They are listed newest first.
type ApprovalQuery struct {
	Scope string
	// All also selects the approvals that are neither pending nor a live grant.
	All bool
	// Cursor is the Next of the previous page.
	Cursor string
}

// ApprovalPage is one page of approvals.
type ApprovalPage struct {
	Approvals []Approval `json:"approvals"`
	Next      string     `json:"next,omitempty" doc:"The cursor of the next page."`
}

// ApprovalEvent is the body of a webhook that the broker sends.
type ApprovalEvent struct {
	Type      string    `json:"type" enum:"approval.requested,approval.approved,approval.denied"`
	Timestamp time.Time `json:"timestamp"`
	Data      Approval  `json:"data"`
}

// WebhookAnswer is the body of the webhook with which an approver answers, signed with the approver's own key.
type WebhookAnswer struct {
	ID      string  `json:"id"`
	Verdict Verdict `json:"verdict" enum:"allow,deny"`
	Answer
}

// Approvals returns one page of approvals.
func (c *Client) Approvals(ctx context.Context, q ApprovalQuery) (*ApprovalPage, error) {
	query := url.Values{"scope": {q.Scope}, "all": {flag(q.All)}, "cursor": {q.Cursor}}
	return call[ApprovalPage](ctx, c, request{method: http.MethodGet, path: "/v1/approvals", query: query})
}

// Approval returns an approval. Given the id of a decision, it returns what approving that decision would grant.
func (c *Client) Approval(ctx context.Context, id string) (*Approval, error) {
	return call[Approval](ctx, c, request{method: http.MethodGet, path: pathOf("approvals", id)})
}

// Approve approves a pending request. Given the id of a decision, it lifts that decision's refusal.
func (c *Client) Approve(ctx context.Context, id string, answer Answer) (*Approval, error) {
	return send[Approval](ctx, c, pathOf("approvals", id, "approve"), answer)
}

// Deny denies a pending request, or takes back a grant.
func (c *Client) Deny(ctx context.Context, id string, answer Answer) (*Approval, error) {
	return send[Approval](ctx, c, pathOf("approvals", id, "deny"), answer)
}
