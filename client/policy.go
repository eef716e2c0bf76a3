package client

import (
	"context"
	"encoding/json"
	"net/http"
	"time"
)

// Explanation says why a decision came out as it did.
type Explanation struct {
	DecisionID string          `json:"decisionId,omitempty"`
	Summary    string          `json:"summary,omitempty"`
	Verdict    Verdict         `json:"verdict" enum:"allow,deny,ask"`
	Package    string          `json:"package,omitempty"`
	Revision   string          `json:"revision,omitempty" doc:"Of the policy that decided."`
	Outcome    string          `json:"outcome" doc:"What that policy made of it, in a line."`
	Reasons    []Obstacle      `json:"reasons,omitempty" doc:"Its denials and questions."`
	Rules      []FiredRule     `json:"rules"`
	Review     *Review         `json:"review,omitempty" doc:"What the whole chain made of it, in which policy is one stage."`
	Overruled  bool            `json:"overruled,omitempty" doc:"The broker refuses it whatever a policy says."`
	Note       string          `json:"note,omitempty" doc:"Why the rules do not tell all."`
	ApprovalID string          `json:"approvalId,omitempty" doc:"The approval that the decision asked for, or went by."`
	Answer     string          `json:"answer,omitempty" doc:"What has become of that approval, and who answered."`
	Input      json.RawMessage `json:"input,omitempty"`
}

// FiredRule is a rule that was true in a decision. If the rule gave a denial, a waiver or a grant may have overridden
// it.
type FiredRule struct {
	Rule    string `json:"rule" doc:"Such as remit.placement.deny."`
	File    string `json:"file" doc:"Within the policy's folder or bundle. A default's starts with (default)/."`
	Line    int    `json:"line"`
	Code    string `json:"code,omitempty"`
	Message string `json:"message,omitempty"`
	Text    string `json:"text,omitempty" doc:"A team's is shown only to the service administrator."`
}

// WhatIf is a made-up input for one Rego package.
type WhatIf struct {
	Package string          `json:"package" maxLength:"64" doc:"Such as remit.placement."`
	Input   json.RawMessage `json:"input" doc:"What it leaves out is blank, and the time is now."`
}

// AuditShadowDiffered is the kind of audit record whose details are a [Difference].
const AuditShadowDiffered = "shadow.differed"

// Difference is a decision that another policy would have made otherwise.
type Difference struct {
	DecisionID string    `json:"decisionId"`
	Time       time.Time `json:"time"`
	Scope      string    `json:"scope"`
	Package    string    `json:"package"`
	Summary    string    `json:"summary"`
	Before     string    `json:"before"`
	After      string    `json:"after"`
	Revision   string    `json:"revision,omitempty" doc:"The shadow policy's."`
}

// Explain explains a recorded decision, using the revision of the policy that made the decision.
func (c *Client) Explain(ctx context.Context, decisionID string) (*Explanation, error) {
	return call[Explanation](ctx, c, request{method: http.MethodGet, path: pathOf("decisions", decisionID)})
}

// WhatIf explains what the policy in force would decide. It records no decision.
func (c *Client) WhatIf(ctx context.Context, req WhatIf) (*Explanation, error) {
	return send[Explanation](ctx, c, "/v1/policy/explain", req)
}
