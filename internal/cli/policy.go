package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/remit-exec/remit/client"
)

func policyCommand() *cobra.Command {
	return parent("policy", "Manage the broker's policy", &cobra.Command{
		Use:   "reload",
		Short: "Load the policy folder now, and fail if it is broken",
		Long:  "Load the policy folder now, and fail if it is broken. A broker also does so by itself when the files change.",
		Args:  takes(0, 0),
		RunE: remote(func(ctx context.Context, c *client.Client, _ []string) error {
			status, err := c.ReloadPolicy(ctx)
			if err == nil {
				say("revision %s is in force", status.Revision)
			}
			return err
		}),
	})
}
