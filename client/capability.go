package client

import (
	"context"
	"net/http"
)

// Capability names something that a session may or may not be able to do.
type Capability string

// The capabilities. Remit itself provides connectors, and the terminal and files of a device. The platform provides the
// others, and asks [Client.CheckCapability] before each use.
const (
	CanUseConnectors    Capability = "connectors.use"
	CanUseMCP           Capability = "mcp.use"
	CanPublishArtifacts Capability = "artifacts.publish"
	CanListDevices      Capability = "devices.list"
	CanReadDevices      Capability = "devices.read"
	CanUseTerminal      Capability = "devices.terminal"
	CanTransferFiles    Capability = "devices.files"
	CanTakeScreenshots  Capability = "devices.screenshot"
	CanUseDesktop       Capability = "devices.desktop"
)

// CapabilityStatus says whether a session has a capability.
type CapabilityStatus struct {
	Name    Capability `json:"name"`
	Allowed bool       `json:"allowed"`
	Refusal *Obstacle  `json:"refusal,omitempty"`
}

// Skill is a folder with a SKILL.md in a session's skills directory.
type Skill struct {
	Name        string    `json:"name"`
	Path        string    `json:"path" doc:"Relative to the work directory."`
	Description string    `json:"description,omitempty"`
	Requires    []string  `json:"requires,omitempty" doc:"The programs that it needs."`
	Offered     bool      `json:"offered"`
	Refusal     *Obstacle `json:"refusal,omitempty"`
}

// Capabilities is what a session can do.
type Capabilities struct {
	Capabilities []CapabilityStatus `json:"capabilities"`
	Skills       []Skill            `json:"skills"`
	Confinement  *Confinement       `json:"confinement,omitempty" doc:"That of the session's device, if the owner has set one."`
	// SkillsUnknown is set while the exec side cannot be asked, as when its device is offline.
	SkillsUnknown *Obstacle `json:"skillsUnknown,omitempty" doc:"Why the skills could not be listed."`
}

// CapabilityRequest asks whether a session may use a capability now.
type CapabilityRequest struct {
	Capability Capability `json:"capability" enum:"connectors.use,mcp.use,artifacts.publish,devices.list,devices.read,devices.terminal,devices.files,devices.screenshot,devices.desktop"`
	Device     string     `json:"device,omitempty" maxLength:"64" doc:"The device to operate, for a terminal, files, a screenshot or a desktop."`
}

// Capabilities returns what a session can do.
func (c *Client) Capabilities(ctx context.Context, sessionID string) (*Capabilities, error) {
	return call[Capabilities](ctx, c, request{method: http.MethodGet, path: pathOf("sessions", sessionID, "capabilities")})
}

// CheckCapability asks whether policy allows one use of a capability. It returns nil if so, and otherwise the refusal.
func (c *Client) CheckCapability(ctx context.Context, sessionID string, req CapabilityRequest) error {
	_, err := send[struct{}](ctx, c, pathOf("sessions", sessionID, "capabilities", "check"), req)
	return err
}

// SessionDevices lists the devices in a session's scope.
func (c *Client) SessionDevices(ctx context.Context, sessionID string) (*DeviceList, error) {
	return call[DeviceList](ctx, c, request{method: http.MethodGet, path: pathOf("sessions", sessionID, "devices")})
}
