package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/lib/duration"
	"github.com/remit-exec/remit/internal/lib/plain"
)

func deviceCommand() *cobra.Command {
	return parent("device", "Invite, list, disable and revoke devices",
		inviteCommand("invite", "Print the command with which a computer becomes a new device",
			(*client.Client).InviteDevice),
		inviteCommand("reassociate", "Cut a device off from its computer, and invite another",
			(*client.Client).ReassociateDevice),
		deviceListCommand(), deviceChoicesCommand(),
		deviceStateCommand("disable", "End all that runs on a device, and refuse more", (*client.Client).DisableDevice),
		deviceStateCommand("enable", "Let a disabled device work again", (*client.Client).EnableDevice),
		deviceStateCommand("revoke", "End all that runs on a device, and never take its key again",
			(*client.Client).RevokeDevice))
}

type deviceFlags struct {
	owner       string
	yes, asJSON bool
}

func (f *deviceFlags) register(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringVar(&f.owner, "scope", "", "its owner: an org, or a direct chat such as acme/@member-1")
	cmd.Flags().BoolVarP(&f.yes, "yes", "y", false, "do not ask")
	return jsonFlag(cmd, &f.asJSON)
}

func refsText(refs []client.Ref) string {
	names := make([]string, len(refs))
	for i, ref := range refs {
		names[i] = ref.Name + " in " + ref.Scope
	}
	return strings.Join(names, ", ")
}

// confirmDevice says which profiles a change to a device affects, and asks if there are any.
func confirmDevice(ctx context.Context, c *client.Client, owner, name string, yes bool) error {
	detail, err := c.DescribeDevice(ctx, owner, name)
	if err != nil || len(detail.Profiles) == 0 {
		return err
	}
	say("this stops the chats whose profiles chose %s: %s", name, refsText(detail.Profiles))
	if yes {
		return nil
	}
	return confirm("nothing was changed")
}

func inviteCommand(
	verb, short string,
	invite func(*client.Client, context.Context, string, string, client.InvitationRequest) (*client.Invitation, error),
) *cobra.Command {
	var flags deviceFlags
	var req client.InvitationRequest
	cmd := &cobra.Command{
		Use: verb + " NAME", Short: short, Args: takes(1, 1), Example: "  remit device " + verb + " laptop --scope acme",
		RunE: remote(func(ctx context.Context, c *client.Client, args []string) error {
			if verb == "reassociate" {
				if err := confirmDevice(ctx, c, flags.owner, args[0], flags.yes); err != nil {
					return err
				}
			}
			invitation, err := invite(c, ctx, flags.owner, args[0], req)
			if err != nil {
				return err
			}
			if flags.asJSON {
				return printJSON(invitation)
			}
			say("paste this into a terminal on the computer, as its ordinary user. It works once, until %s:",
				timeText(&invitation.ExpiresAt))
			fmt.Println(plain.Line(invitation.Command))
			say("commands will run as that user, and sessions on one device can read each other's files")
			for i, step := range invitation.Steps {
				say("then, %d. %s", i+1, step)
			}
			for _, warning := range invitation.Warnings {
				say("warning: %s", warning.Message)
			}
			return nil
		}),
	}
	cmd.Flags().Var((*duration.Flag)(&req.ExpiresIn), "expires-in",
		"how long the invitation lasts (default 1h)")
	return flags.register(cmd)
}

func deviceStateCommand(
	verb, short string, change func(*client.Client, context.Context, string, string) (*client.DeviceDetail, error),
) *cobra.Command {
	var flags deviceFlags
	return flags.register(&cobra.Command{
		Use: verb + " NAME", Short: short, Args: takes(1, 1),
		RunE: remote(func(ctx context.Context, c *client.Client, args []string) error {
			if verb != "enable" {
				if err := confirmDevice(ctx, c, flags.owner, args[0], flags.yes); err != nil {
					return err
				}
			}
			detail, err := change(c, ctx, flags.owner, args[0])
			if err != nil {
				return err
			}
			if flags.asJSON {
				return printJSON(detail)
			}
			say("device %s in %s is %s", detail.Name, detail.Scope, detail.State)
			return nil
		}),
	})
}

func systemText(s *client.DeviceSystem) string {
	if s == nil {
		return "has never connected"
	}
	return fmt.Sprintf("%s@%s, %s %s", s.User, s.Hostname, s.OS, s.Arch)
}

func deviceListCommand() *cobra.Command {
	var in string
	var asJSON bool
	cmd := &cobra.Command{
		Use: "list", Short: "List devices, and how they stand", Args: takes(0, 0),
		RunE: remote(func(ctx context.Context, c *client.Client, _ []string) error {
			list, err := c.Devices(ctx, in)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(list.Devices)
			}
			t := newTable("NAME", "SCOPE", "STATE", "PRESENCE", "TURNS", "COMPUTER")
			for _, d := range list.Devices {
				t.row(d.Name, d.Scope, string(d.State), string(d.Presence), fmt.Sprintf("%d/%d", d.Turns, d.MaxTurns),
					systemText(d.System))
			}
			return t.flush()
		}),
	}
	cmd.Flags().StringVar(&in, "scope", "", "only this org or direct chat")
	return jsonFlag(cmd, &asJSON)
}

func deviceChoicesCommand() *cobra.Command {
	var owner string
	var asJSON bool
	cmd := &cobra.Command{
		Use: "choices [PROFILE]", Short: "List the devices that a profile may choose", Args: takes(0, 1),
		RunE: remote(func(ctx context.Context, c *client.Client, args []string) error {
			form, err := c.DeviceChoices(ctx, owner, strings.Join(args, ""))
			return show(form, err, asJSON, func(t table, form *client.DeviceChoices) {
				for _, choice := range form.Choices {
					t.field("Device", joinSet(choiceText(choice), wordIf(choice.Chosen, "chosen")))
				}
				t.field("None qualifies", form.Conditions)
				for _, warning := range form.Warnings {
					t.field("Warning", warning.Message)
				}
			})
		}),
	}
	cmd.Flags().StringVar(&owner, "scope", "", "the profile's owner")
	return jsonFlag(cmd, &asJSON)
}

func obstacleText(o *client.Obstacle) string {
	if o == nil {
		return ""
	}
	return strings.TrimSpace(o.Reason + ". " + o.Hint)
}

func choiceText(c client.DeviceChoice) string {
	return joinSet(c.Name, string(c.Presence), wordIf(c.ProvidedByOrg, "provided by the org"),
		labelled("currently unavailable:", obstacleText(c.Unavailable)))
}

func showDevice(t table, d *client.DeviceDetail) {
	t.field("Device", d.Name+" in "+d.Scope)
	t.field("State", joinSet(string(d.State), string(d.Presence)))
	t.field("Unavailable", obstacleText(d.Unavailable))
	t.field("Computer", systemText(d.System))
	if d.System != nil {
		t.field("Home", d.System.Home)
		t.field("Runner", d.System.Runner)
		t.field("Confinement", d.System.Confinement.String())
		t.field("Owner asks", d.System.OwnerAsks)
	}
	t.field("Key", d.Key)
	t.field("Last seen", timeText(d.SeenAt))
	t.field("Invited until", timeText(d.InvitedUntil))
	t.field("Turns", fmt.Sprintf("%d of %d; one waits up to %s", d.Turns, d.MaxTurns, d.Wait))
	t.field("Chosen by", refsText(d.Profiles))
	t.field("Granted to", strings.Join(d.GrantedTo, ", "))
}

func capabilitiesCommand() *cobra.Command {
	var asJSON bool
	return jsonFlag(&cobra.Command{
		Use: "capabilities SESSION", Short: "Show what a session can do, and its skills", Args: takes(1, 1),
		RunE: remote(func(ctx context.Context, c *client.Client, args []string) error {
			report, err := c.Capabilities(ctx, args[0])
			return show(report, err, asJSON, func(t table, report *client.Capabilities) {
				if report.Confinement != nil {
					t.row("confinement", "yes", report.Confinement.String())
				}
				for _, capability := range report.Capabilities {
					t.row(string(capability.Name), yesOrNo(capability.Allowed), obstacleText(capability.Refusal))
				}
				for _, skill := range report.Skills {
					t.row("skill "+skill.Name, yesOrNo(skill.Offered), obstacleText(skill.Refusal))
				}
				if report.SkillsUnknown != nil {
					t.row("skills", "unknown", obstacleText(report.SkillsUnknown))
				}
			})
		}),
	}, &asJSON)
}

func yesOrNo(allowed bool) string {
	if allowed {
		return "yes"
	}
	return "no"
}
