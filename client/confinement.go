package client

import "strings"

// Confinement is what a device's owner lets commands have, as its runner reports it.
type Confinement struct {
	Folders   []ConfinedFolder `json:"folders" nullable:"false" doc:"What commands can use, besides their work directory."`
	Network   DeviceNetwork    `json:"network" enum:"own,none,gate"`
	Env       []string         `json:"env,omitempty" doc:"The owner's variables that commands get, besides the harmless ones."`
	Unguarded []string         `json:"unguarded,omitempty" doc:"The guards that the owner has lifted: secrets, git or settings."`
}

// ConfinedFolder is a folder of a [Confinement].
type ConfinedFolder struct {
	Path     string `json:"path"`
	ReadOnly bool   `json:"readOnly,omitempty"`
}

// DeviceNetwork is what the commands on a confined device can connect to.
type DeviceNetwork string

// The networks.
const (
	// NetworkOwn is the computer's own.
	NetworkOwn  DeviceNetwork = "own"
	NetworkNone DeviceNetwork = "none"
	// NetworkGate is what the session's profile allows, with its connectors.
	NetworkGate DeviceNetwork = "gate"
)

// String describes a confinement for a person.
func (c *Confinement) String() string {
	if c == nil {
		return "none"
	}
	folders := []string{"the work directory"}
	for _, folder := range c.Folders {
		if folder.ReadOnly {
			folder.Path += " (read-only)"
		}
		folders = append(folders, folder.Path)
	}
	parts := []string{strings.Join(folders, ", "), "network " + string(c.Network)}
	if len(c.Env) > 0 {
		parts = append(parts, "variables "+strings.Join(c.Env, ", "))
	}
	if len(c.Unguarded) > 0 {
		parts = append(parts, "unguarded: "+strings.Join(c.Unguarded, ", "))
	}
	return strings.Join(parts, "; ")
}
