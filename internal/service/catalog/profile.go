package catalog

import (
	"cmp"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/scope"
)

// DefaultName names the first org, and the profile that an org uses until its Owner chooses another.
const DefaultName = scope.DefaultOrg

// withDefaults fills in what a profile leaves out.
func withDefaults(p client.Profile, defaultImage string) *client.Profile {
	p.RunMode = cmp.Or(p.RunMode, client.ModeSandbox)
	p.Image = cmp.Or(p.Image, defaultImage)
	p.AgentImage = cmp.Or(p.AgentImage, p.Image)
	p.Egress.Level = cmp.Or(p.Egress.Level, client.EgressNone)
	p.Limits = client.Limits{
		CPUs:   cmp.Or(p.Limits.CPUs, 2),
		Memory: cmp.Or(p.Limits.Memory, 2*client.GiB),
		Pids:   cmp.Or(p.Limits.Pids, 512),
		Disk:   cmp.Or(p.Limits.Disk, 10*client.GiB),

		Output:               cmp.Or(p.Limits.Output, 16*client.MiB),
		SessionOutput:        cmp.Or(p.Limits.SessionOutput, client.GiB),
		Connections:          cmp.Or(p.Limits.Connections, 256),
		ConnectionsPerMinute: cmp.Or(p.Limits.ConnectionsPerMinute, 1200),
		GateAudit:            cmp.Or(p.Limits.GateAudit, 256*client.MiB),
		Upload:               p.Limits.Upload,
	}
	p.Timeouts = client.Timeouts{
		Idle:     cmp.Or(p.Timeouts.Idle, client.Duration(30*time.Minute)),
		MaxLife:  cmp.Or(p.Timeouts.MaxLife, client.Duration(24*time.Hour)),
		TurnIdle: cmp.Or(p.Timeouts.TurnIdle, client.Duration(10*time.Minute)),

		Paused:    cmp.Or(p.Timeouts.Paused, client.Duration(30*24*time.Hour)),
		KeepFiles: cmp.Or(p.Timeouts.KeepFiles, client.Duration(24*time.Hour)),
	}
	return &p
}
