package store

import (
	"context"

	"github.com/remit-exec/remit/client"
)

// SDK is how a session differs because it was opened through E2B's SDK.
type SDK struct {
	// UserAlias is another name of the user in its sandbox, whose home shows the work directory.
	UserAlias string `json:"userAlias,omitempty"`
	// Timeout, if it is set, has the deadline count only while the session runs. It is the least that the session has left
	// each time that it is resumed.
	Timeout client.Duration `json:"timeout,omitempty"`
	// PausesAtDeadline has it pause, and not end. With StopsAtDeadline it then keeps only its files.
	PausesAtDeadline bool `json:"pausesAtDeadline,omitempty"`
	StopsAtDeadline  bool `json:"stopsAtDeadline,omitempty"`
	// AutoResume lets the SDK's commands and file calls resume it.
	AutoResume bool `json:"autoResume,omitempty"`
	// PublicPorts, if the opener has said, is whether visitors to its ports need neither a token nor a sign-in.
	PublicPorts *bool  `json:"publicPorts,omitempty"`
	Launch      Launch `json:"launch,omitzero"`
}

// Launch is what a template that E2B's SDK has built gives its sessions, besides its files.
type Launch struct {
	// Image is empty if it is the profile's.
	Image string            `json:"image,omitempty"`
	Env   map[string]string `json:"env,omitempty"`
	// Dir and User are for the SDK's calls that name none.
	Dir  string `json:"dir,omitempty"`
	User string `json:"user,omitempty"`
	// OnStart follows the profile's.
	OnStart []string `json:"onStart,omitempty"`
}

// Opener says who opened a session.
type Opener struct {
	SessionID string
	Placement struct {
		OpenerName string `json:"openerName"`
	}
}

func (o *Opener) fields() []any { return []any{&o.SessionID, asJSON(&o.Placement)} }

// SDKOpeners returns, newest first, those of up to limit live sessions of E2B's SDK whose ids are above after.
func (q Queries) SDKOpeners(ctx context.Context, after string, limit int) ([]Opener, error) {
	return many[Opener](ctx, q, `SELECT id, placement FROM sessions WHERE id > $1 AND ended_at = 0
		AND placement LIKE '%"sdk":%' ORDER BY id DESC LIMIT $2`, after, limit)
}
