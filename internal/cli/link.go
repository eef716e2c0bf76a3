package cli

import (
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/remit-exec/remit/client"
)

func linkCommand() *cobra.Command {
	return parent("link", "Give a browser a URL to a session's port or file",
		linkCreateCommand(), linkListCommand(), linkRevokeCommand())
}

func linkCreateCommand() *cobra.Command {
	var req client.LinkRequest
	var asJSON bool
	cmd := &cobra.Command{
		Use: "create SESSION [PORT|PATH]", Short: "Make a link, and print its URL", Args: takes(1, 2),
		Example: "  remit link create \"$session\" 5173\n  remit link create \"$session\" report.pdf --expires-in 7d --sign-in",
		RunE: remote(func(ctx context.Context, c *client.Client, args []string) error {
			for _, target := range args[1:] {
				if port, err := strconv.Atoi(target); err == nil {
					req.Port = port
				} else {
					req.Path = target
				}
			}
			link, err := c.CreateLink(ctx, args[0], req)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(link)
			}
			say("made link %s for %s, until %s", link.ID, audienceOf(*link), timeText(&link.ExpiresAt))
			fmt.Println(link.URL)
			return nil
		}),
	}
	set := cmd.Flags()
	set.IntVar(&req.Port, "port", 0, "the port that it leads to")
	set.StringVar(&req.Path, "path", "", "the file that it leads to")
	set.TextVar(&req.ExpiresIn, "expires-in", client.Duration(0), "how long it works, as a `DURATION` of at most 30d (default 24h)")
	set.Lookup("expires-in").DefValue = ""
	set.BoolVar(&req.SignIn, "sign-in", false, "admit only those who are signed in to the console")
	return jsonFlag(cmd, &asJSON)
}

func audienceOf(link client.Link) string {
	if link.SignIn {
		return "those who sign in"
	}
	return "whoever has it"
}

func linkListCommand() *cobra.Command {
	var query client.LinkQuery
	var asJSON bool
	cmd := &cobra.Command{
		Use: "list [SESSION]", Short: "List the links that work, newest first", Args: takes(0, 1),
		RunE: remote(func(ctx context.Context, c *client.Client, args []string) error {
			if len(args) > 0 {
				query.SessionID = args[0]
			}
			links := []client.Link{}
			for more := true; more; more = query.Cursor != "" {
				page, err := c.Links(ctx, query)
				if err != nil {
					return err
				}
				links = append(links, page.Links...)
				query.Cursor = page.Next
			}
			if asJSON {
				return printJSON(links)
			}
			t := newTable("LINK", "SESSION", "TO", "FOR", "EXPIRES", "URL")
			for _, link := range links {
				to := link.Path
				if link.Port != 0 {
					to = fmt.Sprint("port ", link.Port)
				}
				if link.AnyPort {
					to = "any port"
				}
				t.row(link.ID, link.SessionID, to, audienceOf(link), timeText(&link.ExpiresAt), link.URL)
			}
			return t.flush()
		}),
	}
	cmd.Flags().StringVar(&query.Scope, "scope", "", "only this scope, and those beneath it")
	return jsonFlag(cmd, &asJSON)
}

func linkRevokeCommand() *cobra.Command {
	return &cobra.Command{
		Use: "revoke LINK...", Short: "End links, and cut what is open through them", Args: takes(1, 1000),
		RunE: remote(func(ctx context.Context, c *client.Client, ids []string) error {
			for _, id := range ids {
				if _, err := c.RevokeLink(ctx, id); err != nil {
					return err
				}
				say("revoked link %s", id)
			}
			return nil
		}),
	}
}
