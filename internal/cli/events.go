package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/lib/plain"
)

func eventsCommand() *cobra.Command {
	var query client.EventQuery
	var asJSON bool
	cmd := &cobra.Command{
		Use: "events", Short: "Follow sessions, turns and approvals", Args: takes(0, 0),
		RunE: remote(func(ctx context.Context, c *client.Client, _ []string) error {
			if _, err := c.Status(ctx); err != nil {
				return err
			}
			return followEvents(ctx, c, query, func(e client.Event) error {
				if asJSON {
					return json.NewEncoder(os.Stdout).Encode(e)
				}
				_, err := fmt.Println(plain.Line(fmt.Sprintf("%s  %-18s  %s  %s  %s", timeText(&e.Time), e.Type, e.Scope,
					cmp.Or(e.ApprovalID, e.TurnID, e.SessionID), cmp.Or(e.EndReason, e.PauseReason))))
				return err
			})
		}),
	}
	cmd.Flags().StringVar(&query.Scope, "scope", "", "only this scope and those beneath it")
	cmd.Flags().StringVar(&query.SessionID, "session", "", "only this session")
	cmd.Flags().StringVar(&query.After, "after", "", "begin after the event with this `ID`, and not now")
	return jsonFlag(cmd, &asJSON)
}

// followEvents waits up to a minute for a broker that has gone, and goes on after the last event.
func followEvents(ctx context.Context, c *client.Client, q client.EventQuery, each func(client.Event) error) error {
	for lost := time.Now(); ; time.Sleep(500 * time.Millisecond) {
		began := time.Now()
		err := c.Events(ctx, q, func(e client.Event) error {
			q.After = e.ID
			return each(e)
		})
		if time.Since(began) > 5*time.Second {
			lost = time.Now()
		}
		if !errors.Is(err, client.ErrUnreachable) || time.Since(lost) > time.Minute {
			return err
		}
	}
}
