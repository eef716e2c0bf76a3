package client

import (
	"context"
	"net/http"
	"net/url"
	"time"
)

// SetupState says how the latest run of a profile's setup stands.
type SetupState string

// The states of a setup.
const (
	// SetupDue has not been run as the profile now is. The broker begins that within seconds.
	SetupDue     SetupState = "due"
	SetupRunning SetupState = "running"
	SetupReady   SetupState = "ready"
	SetupFailed  SetupState = "failed"
)

// Setup is the state of a profile's prepared environment: the files that its setup leaves, from which its sessions start.
type Setup struct {
	Profile    string     `json:"profile"`
	Scope      string     `json:"scope" doc:"The profile's."`
	State      SetupState `json:"state" enum:"due,running,ready,failed"`
	SessionID  string     `json:"sessionId,omitempty" doc:"The session of the latest run. Its execs are the commands, with their output."`
	Progress   string     `json:"progress,omitempty"`
	Error      *Problem   `json:"error,omitempty" doc:"Why the latest run failed."`
	PreparedAt *time.Time `json:"preparedAt,omitempty" doc:"When the environment that sessions now start from was made, if there is one."`
	Bytes      int64      `json:"bytes,omitempty" doc:"What that counts towards the org's storage."`
}

// Setup returns the state of the setup of the profile that a name means in a scope.
func (c *Client) Setup(ctx context.Context, scope, profile string) (*Setup, error) {
	return call[Setup](ctx, c, request{method: http.MethodGet, path: pathOf("setups", profile), query: url.Values{"scope": {scope}}})
}

// RunSetup begins to run a profile's setup again, unless it is running. The earlier environment serves meanwhile.
func (c *Client) RunSetup(ctx context.Context, scope, profile string) (*Setup, error) {
	return call[Setup](ctx, c, request{method: http.MethodPost, path: pathOf("setups", profile), query: url.Values{"scope": {scope}}})
}
