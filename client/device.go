package client

import (
	"context"
	"net/http"
	"net/url"
	"time"
)

// Device is someone's computer, owned by an org or by a direct chat. [Client.InviteDevice] also declares a device.
type Device struct {
	Ref
	MaxTurns int      `json:"maxTurns,omitempty" doc:"How many turns work on it at once. The default is 8."`
	Wait     Duration `json:"wait,omitempty" doc:"How long a turn waits while it is offline, updating or busy. The default is 60s."`
}

// DeviceState says whether a device may be used. [Presence] says whether it is connected.
type DeviceState string

// The states of a device.
const (
	DeviceEnabled  DeviceState = "enabled"
	DeviceDisabled DeviceState = "disabled"
	// DeviceRevoked lasts until the device is re-associated.
	DeviceRevoked DeviceState = "revoked"
)

// Presence says whether a device's runner is connected, and can take work.
type Presence string

// The kinds of presence.
const (
	PresenceOnline   Presence = "online"
	PresenceOffline  Presence = "offline"
	PresencePaused   Presence = "paused"
	PresenceUpdating Presence = "updating"
)

// DeviceSystem describes a device's computer, as its runner last reported it.
type DeviceSystem struct {
	OS       string `json:"os"`
	Arch     string `json:"arch"`
	Hostname string `json:"hostname"`
	User     string `json:"user"`
	Root     bool   `json:"root,omitempty"`
	Home     string `json:"home"`
	Runner   string `json:"runner" doc:"The runner's version."`

	Confinement *Confinement `json:"confinement,omitempty" doc:"Missing unless its owner has set one."`
	OwnerAsks   string       `json:"ownerAsks,omitempty" enum:"irreversible,always" doc:"Which work waits for its owner's own approval."`
}

// DeviceStatus is a device with its defaults filled in, together with its present state.
type DeviceStatus struct {
	Device
	State        DeviceState   `json:"state" enum:"enabled,disabled,revoked"`
	Presence     Presence      `json:"presence" enum:"online,offline,paused,updating"`
	Turns        int           `json:"turns" doc:"How many are working on it."`
	System       *DeviceSystem `json:"system,omitempty" doc:"Missing until it has connected."`
	Key          string        `json:"key,omitempty" doc:"The fingerprint of its runner's key."`
	SeenAt       *time.Time    `json:"seenAt,omitempty" doc:"When it last connected or went."`
	InvitedUntil *time.Time    `json:"invitedUntil,omitempty" doc:"When the invitation that is open expires."`
}

// DeviceList is a list of devices.
type DeviceList struct {
	Devices []DeviceStatus `json:"devices"`
	Next    string         `json:"next,omitempty" doc:"The cursor of the next page."`
}

// DeviceDetail is a device's status, together with the profiles and scopes that depend on the device.
type DeviceDetail struct {
	DeviceStatus
	Unavailable *Obstacle `json:"unavailable,omitempty" doc:"Why it cannot be chosen now."`
	Profiles    []Ref     `json:"profiles" doc:"Those that chose it, which disabling, revoking or deleting it affects."`
	GrantedTo   []string  `json:"grantedTo"`
}

// Obstacle says why something is unavailable, and what to do instead.
type Obstacle struct {
	Code   Code   `json:"code"`
	Reason string `json:"reason"`
	Hint   string `json:"hint,omitempty"`
}

// DeviceChoice is a device as a profile's form offers it.
type DeviceChoice struct {
	Name          string    `json:"name"`
	Scope         string    `json:"scope" doc:"Its owner."`
	Presence      Presence  `json:"presence" enum:"online,offline,paused,updating"`
	ProvidedByOrg bool      `json:"providedByOrg,omitempty" doc:"The org's, in a member's form."`
	Chosen        bool      `json:"chosen,omitempty"`
	Unavailable   *Obstacle `json:"unavailable,omitempty" doc:"Only the chosen device is listed when it does not qualify."`
}

// DeviceChoices lists the devices that a profile's form offers. It is empty while run modes are switched off.
type DeviceChoices struct {
	Choices    []DeviceChoice `json:"choices"`
	Conditions string         `json:"conditions,omitempty" doc:"What a device needs, if none qualifies."`
	Warnings   []Warning      `json:"warnings,omitempty"`
}

// ProfileDevice is the device of a profile in device mode.
type ProfileDevice struct {
	DeviceChoice
	LackingGrant []string `json:"lackingGrant" doc:"The declared scopes that use the profile and do not have the device."`
	Note         string   `json:"note,omitempty" doc:"For an org's default profile: that undeclared scopes need the grant too."`
}

// InvitationRequest asks for a token with which one computer can enrol as a device.
type InvitationRequest struct {
	ExpiresIn Duration `json:"expiresIn,omitempty" doc:"The default is 1h, and the most 168h."`
}

// Invitation lets one computer enrol as a device. The broker returns it once, and keeps only a digest of its secret.
type Invitation struct {
	Name      string    `json:"name"`
	Scope     string    `json:"scope"`
	Token     string    `json:"token"`
	Command   string    `json:"command" doc:"For the computer's owner to paste into a terminal."`
	ExpiresAt time.Time `json:"expiresAt"`
	Steps     []string  `json:"steps" doc:"What remains to be done once it has connected."`
	Warnings  []Warning `json:"warnings,omitempty"`
}

func deviceRequest(method, scope string, parts ...string) request {
	return request{
		method: method,
		path:   pathOf(append([]string{"devices"}, parts...)...),
		query:  url.Values{"scope": {scope}},
	}
}

// Devices lists the devices within a scope.
func (c *Client) Devices(ctx context.Context, scope string) (*DeviceList, error) {
	all := &DeviceList{Devices: []DeviceStatus{}}
	return all, eachPage(ctx, c, deviceRequest(http.MethodGet, scope), func(page *DeviceList) string {
		all.Devices = append(all.Devices, page.Devices...)
		return page.Next
	})
}

// DescribeDevice returns a device, and what depends on it. The scope is the device's owner.
func (c *Client) DescribeDevice(ctx context.Context, scope, name string) (*DeviceDetail, error) {
	return call[DeviceDetail](ctx, c, deviceRequest(http.MethodGet, scope, name))
}

// DeviceChoices returns the devices that a profile may choose. The scope is the profile's owner. For a new profile,
// leave the profile's name empty.
func (c *Client) DeviceChoices(ctx context.Context, scope, profile string) (*DeviceChoices, error) {
	return call[DeviceChoices](ctx, c, request{
		method: http.MethodGet,
		path:   "/v1/device-choices",
		query:  url.Values{"scope": {scope}, "profile": {profile}},
	})
}

// InviteDevice declares a device, and returns an invitation with which a computer can enrol as that device. The new
// invitation replaces an unused one.
func (c *Client) InviteDevice(ctx context.Context, scope, name string, req InvitationRequest) (*Invitation, error) {
	return send[Invitation](ctx, c, pathOf("devices", name, "invite")+"?scope="+url.QueryEscape(scope), req)
}

// ReassociateDevice disconnects a device from its computer, and returns an invitation for another computer. The device
// keeps its grants, and the profiles and sessions that use it.
func (c *Client) ReassociateDevice(ctx context.Context, scope, name string, req InvitationRequest) (*Invitation, error) {
	return send[Invitation](ctx, c, pathOf("devices", name, "reassociate")+"?scope="+url.QueryEscape(scope), req)
}

// DisableDevice ends every process that sessions run on a device, and refuses new work until the device is enabled.
func (c *Client) DisableDevice(ctx context.Context, scope, name string) (*DeviceDetail, error) {
	return call[DeviceDetail](ctx, c, deviceRequest(http.MethodPost, scope, name, "disable"))
}

// EnableDevice undoes [Client.DisableDevice].
func (c *Client) EnableDevice(ctx context.Context, scope, name string) (*DeviceDetail, error) {
	return call[DeviceDetail](ctx, c, deviceRequest(http.MethodPost, scope, name, "enable"))
}

// RevokeDevice ends every process that sessions run on a device. The broker never accepts the device's key again.
func (c *Client) RevokeDevice(ctx context.Context, scope, name string) (*DeviceDetail, error) {
	return call[DeviceDetail](ctx, c, deviceRequest(http.MethodPost, scope, name, "revoke"))
}
