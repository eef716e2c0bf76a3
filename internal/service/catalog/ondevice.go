package catalog

import "github.com/remit-exec/remit/client"

// warnOfUnusedOnDevice warns of each field of a device's profile that its writer may take for a bound on the commands.
// The fields are not refused, so that a profile can change its run mode and keep them.
func (c checker) warnOfUnusedOnDevice(p *client.Profile) {
	const (
		ownNetwork = "they have the device's own network, unless its owner confines them with --network gate"
		ownFiles   = "they have the files of the device's user"
		agentOnly  = "only the agent's own process runs in a sandbox"
	)
	for _, field := range []struct {
		name  string
		isSet bool
		why   string
	}{
		{"egress", p.Egress.Level != "" || len(p.Egress.Hosts)+len(p.Egress.Rules) > 0, ownNetwork},
		{"routes", len(p.Routes) > 0, ownNetwork},
		{"mounts", len(p.Mounts) > 0, ownFiles},
		{"root", p.Root, "they run as the device's user"},
		{"image", p.Image != "", agentOnly + ", whose image you can name with agentImage"},
		{"ociRuntime", p.OCIRuntime != "", agentOnly},
		{"limits.cpus", p.Limits.CPUs != 0, agentOnly},
		{"limits.memory", p.Limits.Memory != 0, agentOnly},
		{"limits.pids", p.Limits.Pids != 0, agentOnly},
		{"limits.disk", p.Limits.Disk != 0, agentOnly},
		{"limits.connections", p.Limits.Connections != 0, ownNetwork},
		{"limits.connectionsPerMinute", p.Limits.ConnectionsPerMinute != 0, ownNetwork},
		{"limits.gateAudit", p.Limits.GateAudit != 0, ownNetwork},
		{"limits.upload", p.Limits.Upload != 0, ownNetwork},
	} {
		if field.isSet {
			c.doc.Warn(field.name, "%s does not apply to commands on a device: %s", field.name, field.why)
		}
	}
}
