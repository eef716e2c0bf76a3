package client

import (
	"context"
	"encoding/json"
	"net/http"
)

// Stage is a step of the review chain.
type Stage string

// The stages, in their order.
const (
	StageBrake         Stage = "brake"
	StageRules         Stage = "rules"
	StageGrant         Stage = "grant"
	StageKnownSafe     Stage = "knownSafe"
	StageSystemOne     Stage = "systemOne"
	StageSecondOpinion Stage = "secondOpinion"
	StageEscalation    Stage = "escalation"
)

// Review is the outcome of reviewing a command, a file call or a use of a connector.
type Review struct {
	Verdict    Verdict   `json:"verdict" enum:"allow,deny,ask"`
	Code       Code      `json:"code"`
	Reason     string    `json:"reason"`
	Hint       string    `json:"hint,omitempty"`
	Stage      Stage     `json:"stage" doc:"The one that decided."`
	Liftable   bool      `json:"liftable,omitempty" doc:"A person can approve it by its decision id."`
	DecisionID string    `json:"decisionId,omitempty"`
	GrantID    string    `json:"grantId,omitempty" doc:"The approval that allowed it."`
	DenialID   string    `json:"denialId,omitempty" doc:"The approval whose denial refused it."`
	Opinions   []Opinion `json:"opinions,omitempty"`
	Micros     int64     `json:"micros" doc:"How long it took."`
}

// Opinion is one model reviewer's answer, or the reason why the reviewer gave none.
type Opinion struct {
	Stage         Stage          `json:"stage"`
	Endpoint      string         `json:"endpoint,omitempty"`
	Model         string         `json:"model,omitempty"`
	Choice        string         `json:"choice,omitempty" enum:"allow,deny,escalate" doc:"Missing if no endpoint answered."`
	Confidence    float64        `json:"confidence"`
	Probabilities *Probabilities `json:"probabilities,omitempty"`
	Reason        string         `json:"reason,omitempty"`
	Failures      []EndpointTest `json:"failures,omitempty"`
	Micros        int64          `json:"micros"`
}

// Probabilities holds how likely the typed reviewer finds each of its three answers.
type Probabilities struct {
	Allow    float64 `json:"allow"`
	Deny     float64 `json:"deny"`
	Escalate float64 `json:"escalate"`
}

// EndpointTest is the outcome of one call to a reviewer's endpoint.
type EndpointTest struct {
	Stage    Stage  `json:"stage"`
	Endpoint string `json:"endpoint"`
	Failure  string `json:"failure,omitempty" enum:"no_key,bad_key,region_blocked,dead_proxy,unreachable,timeout,rate_limited,server_error,too_long,rejected,malformed"`
	Detail   string `json:"detail"`
}

// ReviewerReport holds the outcome of a test call to each reviewer's endpoints.
type ReviewerReport struct {
	Endpoints []EndpointTest `json:"endpoints"`
}

// ReviewStatus describes the review settings in force.
type ReviewStatus struct {
	EnforcementMode string `json:"enforcementMode" enum:"observe,enforce"`
	EscalationMode  string `json:"escalationMode" enum:"auto,manual,deny"`
	Error           string `json:"error,omitempty" doc:"Why the file on disk is not in force. Shown to the service administrator."`
	Warning         string `json:"warning,omitempty" doc:"What in the settings may not mean what was meant. Shown to the service administrator."`
}

// CheckRequest describes a command or a file call that happens outside any session. Set exactly one of Command, Read
// and Write.
type CheckRequest struct {
	Scope   string        `json:"scope,omitempty" maxLength:"256"`
	RunMode RunMode       `json:"runMode,omitempty" enum:"sandbox,paired,device" doc:"Default sandbox."`
	Command string        `json:"command,omitempty" maxLength:"131072"`
	Read    string        `json:"read,omitempty" maxLength:"4096" doc:"A path."`
	Write   string        `json:"write,omitempty" maxLength:"4096" doc:"A path."`
	Cwd     string        `json:"cwd,omitempty" maxLength:"4096" doc:"Absolute."`
	WorkDir string        `json:"workDir,omitempty" maxLength:"4096" doc:"The folder that a snapshot is taken to cover. Default cwd."`
	Home    string        `json:"home,omitempty" maxLength:"4096"`
	Intent  string        `json:"intent,omitempty" maxLength:"16384"`
	Scripts []CheckScript `json:"scripts,omitempty" maxItems:"8" doc:"Those that the command runs."`
	Binding bool          `json:"binding,omitempty" doc:"The caller acts on the answer, so a single approval is used up."`
}

// CheckScript is a local script that the checked command runs.
type CheckScript struct {
	Path   string `json:"path" maxLength:"4096"`
	Text   string `json:"text" maxLength:"65536"`
	Digest string `json:"digest,omitempty" maxLength:"64" doc:"The SHA-256 of all of it. Missing for a compiled program."`
	Cut    bool   `json:"cut,omitempty"`
}

// CheckResult is a review, together with the input that policy saw.
type CheckResult struct {
	Review
	Input        json.RawMessage `json:"input"`
	Irreversible []string        `json:"irreversible,omitempty" doc:"The kinds of thing that the command destroys for good."`
}

// Check reviews a command or a file call without carrying it out.
func (c *Client) Check(ctx context.Context, req CheckRequest) (*CheckResult, error) {
	return send[CheckResult](ctx, c, "/v1/checks", req)
}

// TestReviewers asks the broker to call each reviewer's endpoints, and reports how the calls went.
func (c *Client) TestReviewers(ctx context.Context) (*ReviewerReport, error) {
	return call[ReviewerReport](ctx, c, request{method: http.MethodPost, path: "/v1/reviewers/test"})
}
