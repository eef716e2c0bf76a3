package cli

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/hostport"
	"github.com/remit-exec/remit/internal/lib/plain"
)

func describeCommand() *cobra.Command {
	var owner string
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "describe KIND NAME",
		Short:   "Show a resource, the profile in force for a scope, a session or an exec",
		Example: "  remit describe profile builds --scope acme\n  remit describe scope acme/eng/deploys",
		Args:    takes(2, 2),
		RunE: remote(func(ctx context.Context, c *client.Client, args []string) error {
			kind, err := parseKind(args[0], []string{
				"profile", "scope", "device", "session", "exec", "org", "member", "connector",
			})
			if err != nil {
				return err
			}
			switch name := args[1]; kind {
			case "profile":
				detail, err := c.DescribeProfile(ctx, owner, name)
				return show(detail, err, asJSON, showProfileDetail)
			case "scope":
				detail, err := c.DescribeScope(ctx, name)
				return show(detail, err, asJSON, showScope)
			case "device":
				detail, err := c.DescribeDevice(ctx, owner, name)
				return show(detail, err, asJSON, showDevice)
			case "session":
				session, err := c.Session(ctx, name, 0)
				return show(session, err, asJSON, showSession)
			case "exec":
				exec, err := c.ExecStatus(ctx, name, 0)
				return show(exec, err, asJSON, showExec)
			}
			// The others have no more to them than a listing shows.
			return get(ctx, c, client.Ref{Scope: owner}, args, asJSON)
		}),
	}
	cmd.Flags().StringVar(&owner, "scope", "", "the owner of a profile, connector, device or member")
	return jsonFlag(cmd, &asJSON)
}

func show[T any](value *T, err error, asJSON bool, fields func(table, *T)) error {
	switch {
	case err != nil:
		return err
	case asJSON:
		return printJSON(value)
	}
	t := newTable()
	fields(t, value)
	return t.flush()
}

func showProfileDetail(t table, d *client.ProfileDetail) {
	showProfile(t, d.Profile)
	users := strings.Join(d.UsedBy, ", ")
	if d.Default {
		users += ", and every scope with no choice of its own"
	}
	t.field("Used by", cmp.Or(users, "no scope"))
	if d.Device != nil {
		t.field("Device status", choiceText(d.Device.DeviceChoice))
		t.field("Not granted to", strings.Join(d.Device.LackingGrant, ", "))
		t.field("Note", d.Device.Note)
	}
}

func showScope(t table, d *client.ScopeDetail) {
	t.field("Scope", d.Name)
	t.field("Chosen at", d.ChosenAt)
	showProfile(t, d.Profile)
	showGrants(t, d.Connectors)
	for _, device := range d.Devices {
		t.field("Has device", joinSet(device.Name, string(device.State), string(device.Presence)))
	}
}

func showGrants(t table, grants []client.ConnectorGrant) {
	for _, g := range grants {
		t.field("Connector", joinSet(g.Name, string(g.Type), g.URL, "granted at "+g.GrantedAt))
	}
}

func showProfile(t table, p client.Profile) {
	t.field("Profile", p.Name+" in "+p.Scope)
	t.field("Run mode", string(p.RunMode))
	t.field("Device", p.Device)
	p = guard.Effective(p)
	showEgress(t, p.Egress)
	for _, r := range p.Routes {
		t.field("Route", joinSet(r.CIDR, r.Host, r.Address, portsText(r.Ports), strings.Join(r.Methods, " "),
			strings.Join(r.Paths, " ")))
	}
	t.field("Image", p.Image)
	if p.AgentImage != p.Image {
		t.field("Agent image", p.AgentImage)
	}
	t.field("OCI runtime", p.OCIRuntime)
	t.field("Root", wordIf(p.Root, "yes, with a writable image"))
	for _, m := range p.Mounts {
		t.field("Mount", joinSet(m.Source+" at "+m.Target, wordIf(m.ReadOnly, "read-only")))
	}
	t.field("Limits", limitsText(p.Limits))
	t.field("Time-outs",
		fmt.Sprintf("idle %s, maxLife %s, turnIdle %s, paused %s, keepFiles %s", p.Timeouts.Idle, p.Timeouts.MaxLife,
			p.Timeouts.TurnIdle, p.Timeouts.Paused, p.Timeouts.KeepFiles))
	t.field("Persistent", wordIf(p.Persistent, "yes"))
	t.field("Template", p.Template)
	for _, command := range p.OnStart {
		t.field("On start", command)
	}
}

func portsText(ports []int) string {
	return cmp.Or(labelled("ports", strings.Trim(fmt.Sprint(ports), "[]")), "any port")
}

func showEgress(t table, e client.Egress) {
	t.field("Egress", strings.TrimSpace(string(e.Level)+" "+strings.Join(e.Hosts, " ")))
	for _, r := range e.Rules {
		t.field("Egress rule",
			joinSet(r.Host, portsText(r.Ports), strings.Join(r.Methods, " "), strings.Join(r.Paths, " ")))
	}
}

func limitsText(l client.Limits) string {
	upload := ""
	if l.Upload > 0 {
		upload = ", upload " + l.Upload.String()
	}
	return fmt.Sprintf("cpus %g, memory %s, pids %d, disk %s, output %s, sessionOutput %s, connections %d and %d a minute, gateAudit %s",
		l.CPUs, l.Memory, l.Pids, l.Disk, l.Output, l.SessionOutput, l.Connections, l.ConnectionsPerMinute, l.GateAudit) + upload
}

func showSession(t table, s *client.Session) {
	t.field("Session", s.ID)
	t.field("Scope", s.Scope)
	t.field("Conversation", s.Conversation)
	t.field("State", joinSet(sessionState(*s), s.Progress))
	t.field("Open turn", s.TurnID)
	t.field("Profile", s.Profile)
	t.field("Run mode", string(s.RunMode))
	t.field("Device", s.Device)
	if s.Confinement != nil {
		t.field("Confinement", s.Confinement.String())
	}
	t.field("Waiting for", string(s.WaitingFor))
	showEgress(t, client.Egress(s.Egress))
	showGrants(t, s.Connectors)
	t.field("Image", s.Image)
	t.field("Limits", limitsText(s.Limits))
	if s.Persistent {
		t.field("Persistent", "yes")
	}
	t.field("From", s.From)
	t.field("Opened", timeText(&s.CreatedAt))
	t.field("Woken", timeText(s.WokenAt))
	t.field("Pauses", timeText(s.PausesAt))
	t.field("Paused", timeText(s.PausedAt))
	t.field("Processes kept until", timeText(s.ProcessesKeptUntil))
	t.field("Expires", timeText(s.ExpiresAt))
	t.field("Ended", timeText(s.EndedAt))
	t.field("Files kept until", timeText(s.FilesKeptUntil))
	for _, warning := range s.Warnings {
		t.field("Warning", warning.Message)
	}
	showProblem(t, s.Error)
}

func showExec(t table, e *client.Exec) {
	t.field("Exec", e.ID)
	t.field("Session", e.SessionID)
	t.field("Turn", e.TurnID)
	t.field("Side", string(e.Side))
	t.field("Device", e.Device)
	t.field("Command", cmp.Or(e.Command, plain.Shell(e.Argv)))
	t.field("State", string(e.State))
	t.field("Waiting for", joinSet(string(e.WaitingFor), e.ApprovalID))
	t.field("End reason", string(e.EndReason))
	if e.ExitCode != nil {
		t.field("Status", joinSet(strconv.Itoa(*e.ExitCode), labelled("signal", e.Signal)))
	}
	t.field("Output", fmt.Sprintf("%d bytes on stdout, %d on stderr", e.StdoutBytes, e.StderrBytes))
	t.field("Started", timeText(&e.CreatedAt))
	t.field("Ended", timeText(e.EndedAt))
	for _, r := range e.Refusals {
		t.field("Refused", joinSet(hostport.Endpoint{Host: r.Host, Port: r.Port}.String(), r.Reason, r.DecisionID))
	}
	for _, o := range e.Outages {
		t.field("Outage", o.Reason)
	}
	showProblem(t, e.Error)
}

func showProblem(t table, p *client.Problem) {
	if p != nil {
		t.field("Error", p.Detail)
	}
}
