package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/ids"
)

func templateCommand() *cobra.Command {
	return parent("template", "Save a session's files for new sessions to start from",
		templateSaveCommand(), templateListCommand(), templateDeleteCommand())
}

func templateSaveCommand() *cobra.Command {
	var req client.TemplateRequest
	var asJSON bool
	cmd := &cobra.Command{
		Use: "save NAME SESSION", Short: "Save a session's files as a template", Args: takes(2, 2),
		Example: "  remit template save ready \"$session\"\n  remit session open --from ready",
		RunE: remote(func(ctx context.Context, c *client.Client, args []string) error {
			req.Name, req.SessionID = args[0], args[1]
			if ids.PrefixOf(req.Name) == ids.Session { // no template has such a name, so the order is plain either way
				req.Name, req.SessionID = req.SessionID, req.Name
			}
			template, err := c.SaveTemplate(ctx, req)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(template)
			}
			say("saved template %s for %s, of %s", template.Name, template.Scope, roughSize(template.Bytes))
			return nil
		}),
	}
	cmd.Flags().StringVar(&req.Scope, "scope", "", "the scope that it is for, with those beneath it (default the session's)")
	cmd.Flags().BoolVar(&req.Replace, "replace", false, "take the place of the scope's template of that name")
	return jsonFlag(cmd, &asJSON)
}

func roughSize(bytes int64) string {
	return fmt.Sprintf("%.1f MiB", float64(bytes)/float64(client.MiB))
}

func templateListCommand() *cobra.Command {
	var in string
	var asJSON bool
	cmd := &cobra.Command{
		Use: "list", Short: "List templates, newest first", Args: takes(0, 0),
		RunE: remote(func(ctx context.Context, c *client.Client, _ []string) error {
			templates := []client.Template{}
			for cursor, more := "", true; more; more = cursor != "" {
				page, err := c.Templates(ctx, in, cursor)
				if err != nil {
					return err
				}
				templates = append(templates, page.Templates...)
				cursor = page.Next
			}
			if asJSON {
				return printJSON(templates)
			}
			t := newTable("NAME", "SCOPE", "IMAGE", "SIZE", "SAVED", "FROM")
			for _, each := range templates {
				t.row(each.Name, each.Scope, each.Image, roughSize(each.Bytes), timeText(&each.CreatedAt), each.SessionID)
			}
			return t.flush()
		}),
	}
	cmd.Flags().StringVar(&in, "scope", "", "only this scope, those beneath it and those above it")
	return jsonFlag(cmd, &asJSON)
}

func templateDeleteCommand() *cobra.Command {
	var in string
	cmd := &cobra.Command{
		Use: "delete NAME...", Short: "Delete templates; the sessions that started from them keep their files", Args: takes(1, 1000),
		RunE: remote(func(ctx context.Context, c *client.Client, names []string) error {
			for _, name := range names {
				template, err := c.DeleteTemplate(ctx, in, name)
				if err != nil {
					return err
				}
				say("deleted template %s of %s", template.Name, template.Scope)
			}
			return nil
		}),
	}
	cmd.Flags().StringVar(&in, "scope", "", "whose template is meant, if several scopes have one of that name")
	return cmd
}
