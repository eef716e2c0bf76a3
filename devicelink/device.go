package devicelink

import (
	"fmt"
	"time"
)

// A device's runner differs from a sandbox's in that it dials the broker over a network, serves many
// sessions, and has an owner. Its [Hello] has a [Device], and it also takes the calls [Welcome] and [Update].
//
// The broker's first call is a Welcome, and it sends another whenever that changes. A runner that is
// about to go says so with a [Goodbye]. Either end closes a link on which it has heard nothing for
// [Silence], so pings must come more often.
//
// Hello, Welcome, Update and Goodbye work across versions, so that any runner can be updated.

const (
	// Silence is how long a device's link lives with nothing arriving on it.
	Silence = 25 * time.Second
	// MaxSessions is the most sessions that a [Device] lists.
	MaxSessions = 2000
	// WebSocketPath is where the API's port takes a link, in binary messages.
	WebSocketPath = "/link"
)

// Device is what a device's runner says of itself. None of it is trusted.
type Device struct {
	// Secret is an invitation's, from a runner whose key the broker does not know yet.
	Secret   string `json:"secret,omitempty"`
	OS       string `json:"os"`
	Arch     string `json:"arch"`
	Hostname string `json:"hostname"`
	User     string `json:"user"`
	Root     bool   `json:"root,omitempty"`
	Home     string `json:"home"`
	// Runner is the runner's version.
	Runner string `json:"runner"`
	// Digest is the SHA-256 of the runner's program, if it takes updates.
	Digest string `json:"digest,omitempty"`
	// Visit asks for a Welcome and for no work, as an enrolment or the trial of an update does.
	Visit bool `json:"visit,omitempty"`
	// Sessions are those that have worked there, and have not been finished.
	Sessions []string `json:"sessions,omitempty"`
	// Confinement is nil unless the owner has set one. When they change it, the runner starts a new boot.
	Confinement *Confinement `json:"confinement,omitempty"`
	// Ask says which work waits for the owner's own approval: irreversible or always. It is empty for none.
	Ask string `json:"ask,omitempty"`
}

// Welcome tells a device's runner how it stands.
type Welcome struct {
	// Refusal, if it is set, says why the runner should stop for good, and what its owner can do.
	Refusal string `json:"refusal,omitempty"`
	Name    string `json:"name,omitempty"`
	Scope   string `json:"scope,omitempty"`
	// Disabled has the runner refuse all work.
	Disabled bool `json:"disabled,omitempty"`
	// Epoch changes when all processes must end, which a runner thus learns even if it was away.
	Epoch int64 `json:"epoch,omitempty"`
	// Grace is how long a command lives without a link.
	Grace time.Duration `json:"grace,omitempty"`
}

// Update offers another runner, which follows as data. The runner may answer early to decline.
type Update struct {
	Digest string `json:"digest"`
	Size   int64  `json:"size"`
}

// Goodbye is why a runner is going. Its commands end with it.
type Goodbye string

// The goodbyes. The broker may decline only the last, when it has work under way there.
const (
	Stopped  Goodbye = "stopped"
	Paused   Goodbye = "paused"
	Updating Goodbye = "updating"
)

// KeyError says that the other end is not the broker that the runner knows.
type KeyError struct{ Got, Want string }

func (e *KeyError) Error() string {
	return fmt.Sprintf("the broker's key is %s, not %s", e.Got, e.Want)
}
