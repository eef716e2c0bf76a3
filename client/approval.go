package client

import (
	"context"
	"net/http"
	"net/url"
	"slices"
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
	// ApprovalWithdrawn means that a question has closed unanswered, since nothing waits for it any more.
	ApprovalWithdrawn ApprovalState = "withdrawn"
	// ApprovalRevoked means that a person has taken an approval back. The same request asks again.
	ApprovalRevoked ApprovalState = "revoked"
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
	// Lines are the simple commands that a command comes to, with those of its scripts.
	Lines     []SubjectLine `json:"lines,omitempty" doc:"What a command would run, in order, redacted."`
	MoreLines int           `json:"moreLines,omitempty" doc:"How many lines are left out."`
}

// WithoutValues returns the subject without the values of the caller's variables, as it is kept and audited.
func (s Subject) WithoutValues() Subject {
	s.Lines = slices.Clone(s.Lines)
	for i := range s.Lines {
		s.Lines[i].Resolved = ""
	}
	return s
}

// SubjectLine is one program that a command would run.
type SubjectLine struct {
	Text     string `json:"text" doc:"With the variables that the command sets filled in."`
	Resolved string `json:"resolved,omitempty" doc:"With the caller's variables too, where their values look harmless. Only while the question is open."`
	Script   string `json:"script,omitempty" doc:"The script that it stands in."`
	Fired    bool   `json:"fired,omitempty" doc:"This line alone would make the rule ask or refuse."`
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
	SessionID  string        `json:"sessionId,omitempty" doc:"The one that asked."`
	State      ApprovalState `json:"state" enum:"pending,approved,denied,used,expired,withdrawn,revoked"`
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

	Conversation string         `json:"conversation,omitempty" doc:"That of its session. A single approval serves no other."`
	AskedBy      string         `json:"askedBy,omitempty" doc:"The principal that made the request."`
	Actor        string         `json:"actor,omitempty" doc:"That of the turn."`
	Intent       string         `json:"intent,omitempty" doc:"The start of the turn's, redacted."`
	Uses         int            `json:"uses,omitempty" doc:"How many requests it has allowed."`
	History      []ApprovalStep `json:"history,omitempty" doc:"Oldest first. It only grows. Past 50 steps, uses are only counted."`
	Story        string         `json:"story,omitempty" doc:"What has become of it, in a line."`
}

// ApprovalStep is one thing that has happened to an approval.
type ApprovalStep struct {
	Time      time.Time  `json:"time,omitzero" required:"false"`
	Type      EventType  `json:"type"`
	By        string     `json:"by,omitempty"`
	SessionID string     `json:"sessionId,omitempty" doc:"The one that used it."`
	Note      string     `json:"note,omitempty"`
	Until     *time.Time `json:"until,omitempty" doc:"The end of a grant."`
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
	// Waiting selects only the open questions.
	Waiting bool
}

// ApprovalPage is one page of approvals.
type ApprovalPage struct {
	Approvals []Approval `json:"approvals"`
	Next      string     `json:"next,omitempty" doc:"The cursor of the next page."`
}

// ApprovalEvent is the body of a webhook that the broker sends.
type ApprovalEvent struct {
	Type      string    `json:"type" enum:"approval.requested,approval.approved,approval.denied,approval.revoked,approval.withdrawn,approval.expired"`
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
	query := url.Values{"scope": {q.Scope}, "all": {flag(q.All)}, "cursor": {q.Cursor}, "waiting": {flag(q.Waiting)}}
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

// Deny denies a pending request. If that has been approved and the approval still stands, it acts as [Client.RevokeApproval].
func (c *Client) Deny(ctx context.Context, id string, answer Answer) (*Approval, error) {
	return send[Approval](ctx, c, pathOf("approvals", id, "deny"), answer)
}

// RevokeApproval takes back a grant, or a single approval that has not been used. The same request then asks again.
func (c *Client) RevokeApproval(ctx context.Context, id string, answer Answer) (*Approval, error) {
	return send[Approval](ctx, c, pathOf("approvals", id, "revoke"), answer)
}
