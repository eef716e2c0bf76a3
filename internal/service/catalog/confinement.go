package catalog

import (
	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/policies"
)

// reportedConfinement bounds what a runner says of its confinement, which may be nil.
func reportedConfinement(said *devicelink.Confinement) *client.Confinement {
	const maxFolders, maxNames, maxPath, maxName = 32, 128, 1024, 128
	if said == nil {
		return nil
	}
	// A network that this broker does not know promises nothing.
	c := &client.Confinement{Folders: []client.ConfinedFolder{}, Network: client.NetworkOwn}
	if said.Network == devicelink.NetworkNone || said.Network == devicelink.NetworkGate {
		c.Network = client.DeviceNetwork(said.Network)
	}
	if len(said.Folders) > maxFolders || len(said.Env)+len(said.Unguarded) > 2*maxNames {
		return nil // with a part of it left out, policy would take it for narrower than it is
	}
	for _, folder := range said.Folders {
		path := plain.Line(plain.Cut(folder.Path, maxPath))
		c.Folders = append(c.Folders, client.ConfinedFolder{Path: path, ReadOnly: folder.ReadOnly})
	}
	for _, name := range said.Env {
		c.Env = append(c.Env, plain.Line(plain.Cut(name, maxName)))
	}
	for _, guard := range said.Unguarded {
		c.Unguarded = append(c.Unguarded, plain.Line(plain.Cut(string(guard), maxName)))
	}
	return c
}

// addSystemFacts gives policy what a device's runner has last said, if it has ever connected.
func addSystemFacts(facts *policies.Device, system *client.DeviceSystem) {
	if system == nil {
		return
	}
	facts.System = &policies.System{
		OS: system.OS, Arch: system.Arch, Hostname: system.Hostname, User: system.User, Root: system.Root,
		Home: system.Home, Runner: system.Runner,
	}
	facts.OwnerAsks = system.OwnerAsks
	c := system.Confinement
	if c == nil {
		return
	}
	facts.Confinement = &policies.Confinement{
		Folders:   []policies.Folder{},
		Network:   string(c.Network),
		Env:       append([]string{}, c.Env...),
		Unguarded: append([]string{}, c.Unguarded...),
	}
	for _, folder := range c.Folders {
		facts.Confinement.Folders = append(facts.Confinement.Folders, policies.Folder(folder))
	}
}
