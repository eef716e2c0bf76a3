package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/lib/duration"
	"github.com/remit-exec/remit/internal/lib/plain"
)

func approvalCommand() *cobra.Command {
	return parent("approval", "Answer what waits for a person", approvalListCommand(), approvalShowCommand(),
		approveCommand(), denyCommand(), revokeApprovalCommand())
}

func approvalListCommand() *cobra.Command {
	var query client.ApprovalQuery
	var asJSON bool
	cmd := &cobra.Command{
		Use: "list", Short: "List open questions and live grants", Args: takes(0, 0),
		RunE: remote(func(ctx context.Context, c *client.Client, _ []string) error {
			approvals := []client.Approval{}
			for more := true; more; more = query.Cursor != "" {
				page, err := c.Approvals(ctx, query)
				if err != nil {
					return err
				}
				approvals = append(approvals, page.Approvals...)
				query.Cursor = page.Next
			}
			isPending := func(a client.Approval) bool { return a.State == client.ApprovalPending }
			questions := slices.DeleteFunc(slices.Clone(approvals), func(a client.Approval) bool { return !isPending(a) })
			approvals = slices.Concat(questions, slices.DeleteFunc(approvals, isPending)) // what waits comes first
			return show(&approvals, nil, asJSON, func(t table, approvals *[]client.Approval) {
				t.row("ID", "SCOPE", "STATE", "UNTIL", "ASKED", "WHY", "WHAT")
				for _, a := range *approvals {
					t.row(a.ID, a.Scope, approvalState(&a), timeText(&a.ExpiresAt), strconv.Itoa(a.Requests), string(a.Code),
						plain.Cut(a.Subject.Action, 100))
				}
			})
		}),
	}
	cmd.Flags().StringVar(&query.Scope, "scope", "", "only this scope and those beneath it")
	cmd.Flags().BoolVarP(&query.All, "all", "a", false, "also those that are over")
	return jsonFlag(cmd, &asJSON)
}

func approvalState(a *client.Approval) string {
	if a.Once && a.State == client.ApprovalApproved {
		return "approved once"
	}
	return string(a.State)
}

func approvalShowCommand() *cobra.Command {
	var asJSON bool
	return jsonFlag(&cobra.Command{
		Use: "show ID", Short: "Show all that an approval, or the lifting of a decision, would cover", Args: takes(1, 1),
		RunE: remote(func(ctx context.Context, c *client.Client, args []string) error {
			a, err := c.Approval(ctx, args[0])
			return show(a, err, asJSON, showApproval)
		}),
	}, &asJSON)
}

func showApproval(t table, a *client.Approval) {
	t.field("Approval", a.ID)
	if a.ID != "" {
		t.field("State", approvalState(a)+", until "+timeText(&a.ExpiresAt))
	}
	t.field("Scope", a.Scope)
	t.field("Session", a.SessionID)
	t.field("Conversation", a.Conversation)
	t.field("Asked by", joinSet(a.Actor, a.AskedBy))
	t.field("Intent", a.Intent)
	if device := a.Subject.Device; device != nil {
		t.field("Device", device.Name+" in "+device.Scope)
	}
	for line := range strings.Lines(a.Subject.Action) {
		t.field("What", strings.TrimSuffix(line, "\n"))
	}
	for _, supplied := range a.Subject.Supplied {
		for line := range strings.Lines(supplied) {
			t.field("Runs", strings.TrimSuffix(line, "\n"))
		}
	}
	for _, line := range a.Subject.Lines {
		label := "Line"
		if line.Fired {
			label = "Fired by"
		}
		t.field(label, strings.TrimPrefix(line.Script+": ", ": ")+cmp.Or(line.Resolved, line.Text))
	}
	if a.Subject.MoreLines > 0 {
		t.field("Line", fmt.Sprintf("and %d more", a.Subject.MoreLines))
	}
	t.field("In", a.Subject.Dir)
	t.field("Variables", strings.Join(a.Subject.EnvNames, ", "))
	for _, script := range a.Subject.Scripts {
		t.field("Script", fmt.Sprintf("%s (%.12s)", script.Path, script.Digest))
	}
	t.field("Why", fmt.Sprintf("%s [%s]", a.Reason, a.Code))
	t.field("Answered by", a.AnsweredBy)
	t.field("Note", a.Note)
	for _, step := range a.History {
		t.field("History", joinSet(timeText(&step.Time), strings.TrimPrefix(string(step.Type), "approval."), step.By, step.Note))
	}
}

func approveCommand() *cobra.Command {
	var answer client.Answer
	var yes, asJSON bool
	cmd := &cobra.Command{
		Use:   "approve ID",
		Short: "Approve a question, or lift a refusal by its decision's id",
		Long: `Approve a question, or lift a refusal by its decision's id. It covers just that command,
with the same folder, variables and scripts: one run in the conversation that asked, or with
--for any number in its scope.`,
		Args: takes(1, 1),
		RunE: remote(func(ctx context.Context, c *client.Client, args []string) error {
			if !yes && isTerminal(os.Stdin) { // the id may have come from the agent, so a person sees what it is
				a, err := c.Approval(ctx, args[0])
				if err := show(a, err, false, showApproval); err != nil {
					return err
				}
				if err := confirm("nothing was approved"); err != nil {
					return err
				}
			}
			a, err := c.Approve(ctx, args[0], answer)
			return sayAnswered(a, err, asJSON)
		}),
	}
	cmd.Flags().Var((*duration.Flag)(&answer.For), "for", "grant it for this long, such as 1h")
	cmd.Flags().StringVar(&answer.Note, "note", "", "why, for the audit log")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return jsonFlag(cmd, &asJSON)
}

func denyCommand() *cobra.Command {
	var answer client.Answer
	var asJSON bool
	cmd := &cobra.Command{
		Use: "deny ID", Short: "Deny a question, or take back its approval if it has one", Args: takes(1, 1),
		RunE: remote(func(ctx context.Context, c *client.Client, args []string) error {
			a, err := c.Deny(ctx, args[0], answer)
			return sayAnswered(a, err, asJSON)
		}),
	}
	cmd.Flags().StringVar(&answer.Note, "note", "", "why, which the agent is told")
	cmd.Flags().BoolP("yes", "y", false, "")
	_ = cmd.Flags().MarkHidden("yes") // it never asks, and a script may pass that to both answers
	return jsonFlag(cmd, &asJSON)
}

func revokeApprovalCommand() *cobra.Command {
	var answer client.Answer
	var asJSON bool
	cmd := &cobra.Command{
		Use: "revoke ID", Short: "Take back an approval, so that the request asks again", Args: takes(1, 1),
		RunE: remote(func(ctx context.Context, c *client.Client, args []string) error {
			a, err := c.RevokeApproval(ctx, args[0], answer)
			return sayAnswered(a, err, asJSON)
		}),
	}
	cmd.Flags().StringVar(&answer.Note, "note", "", "why, for the audit log")
	return jsonFlag(cmd, &asJSON)
}

func sayAnswered(a *client.Approval, err error, asJSON bool) error {
	if err != nil {
		return err
	}
	if asJSON {
		return printJSON(a)
	}
	if a.State == client.ApprovalRevoked {
		say("%s was %s: %s", a.ID, a.Story, plain.Cut(a.Subject.Action, 200))
		return nil
	}
	say("%s is %s, until %s: %s", a.ID, approvalState(a), timeText(&a.ExpiresAt), plain.Cut(a.Subject.Action, 200))
	return nil
}
