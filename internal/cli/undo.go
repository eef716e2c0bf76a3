package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/cli/changes"
	"github.com/remit-exec/remit/internal/cli/here"
	"github.com/remit-exec/remit/internal/domain/diffs"
	"github.com/remit-exec/remit/internal/domain/ids"
)

// historyOf returns the session and the turn or undo that arguments name. A turn alone will do.
func historyOf(ctx context.Context, c *client.Client, args []string) (sessionID, id string, _ error) {
	if len(args) > 1 || !strings.HasPrefix(args[0], string(ids.Turn)+"_") {
		return args[0], strings.Join(args[1:], ""), nil
	}
	turn, err := c.Turn(ctx, args[0])
	if err != nil {
		return "", "", err
	}
	return turn.SessionID, turn.ID, nil
}

// history is where a diff or an undo is asked for: on a broker, or in the project that this process is in.
type history struct {
	// sessionID is set once it is known.
	sessionID string
	diff      func(client.DiffQuery) (*client.Diff, error)
	undo      func(client.UndoRequest) (*client.Diff, error)
	// id is the turn or the undo that the arguments name, or "".
	id string
}

// findHistory returns the history that arguments name. With none, or with no broker, it is that of a `remit run --here`.
func findHistory(ctx context.Context, args []string) (*history, error) {
	if len(args) == 0 || !isRemote() {
		return projectHistory(args)
	}
	c, err := connect()
	if err != nil {
		return nil, err
	}
	h := &history{}
	h.sessionID, h.id, err = historyOf(ctx, c, args)
	h.diff = func(query client.DiffQuery) (*client.Diff, error) { return c.Diff(ctx, h.sessionID, query) }
	h.undo = func(req client.UndoRequest) (*client.Diff, error) { return c.Undo(ctx, h.sessionID, req) }
	return h, err
}

func projectHistory(args []string) (*history, error) {
	project, err := here.Find()
	if err != nil {
		return nil, err
	}
	h := &history{}
	if len(args) > 0 {
		h.sessionID, h.id = args[0], strings.Join(args[1:], "")
	}
	ask := func(request devicelink.History) (*client.Diff, error) {
		run, found, err := project.History(h.sessionID, request)
		if errors.Is(err, here.ErrNoRun) {
			where := strings.TrimSpace(project.Dir + " " + labelled("as", h.sessionID))
			return nil, fmt.Errorf("%w in %s; for a broker's session, set %s and name the session", err, where, envURL)
		}
		if failure, is := errors.AsType[*devicelink.Error](err); is && failure.Kind == devicelink.KindConflict {
			return nil, fmt.Errorf("%w; nothing was restored, and --force would overwrite them", err)
		}
		if err != nil {
			return nil, err
		}
		h.sessionID = run.SessionID
		return diffs.FromSnapshots(found), nil
	}
	h.diff = func(query client.DiffQuery) (*client.Diff, error) {
		return ask(devicelink.History{ID: query.ID, Patch: query.Patch})
	}
	h.undo = func(req client.UndoRequest) (*client.Diff, error) {
		return ask(devicelink.History{ID: req.ID, UndoID: ids.New(ids.Undo), Force: req.Force})
	}
	return h, nil
}

func diffCommand() *cobra.Command {
	var query client.DiffQuery
	var namesOnly, asJSON bool
	cmd := &cobra.Command{
		Use:   "diff [SESSION [TURN] | TURN]",
		Short: "Show what a turn has changed",
		Long: `Show what a turn has changed. With only a session, it is the latest turn or undo that has
changed anything. With nothing, it is the last "remit run --here" that has changed this
project.`,
		Args: takes(0, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			h, err := findHistory(cmd.Context(), args)
			if err != nil {
				return err
			}
			query.ID = h.id
			query.Patch = !namesOnly
			diff, err := h.diff(query)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(diff)
			}
			changes.ShowDiff(diff, say)
			return nil
		},
	}
	cmd.Flags().StringVar(&query.Device, "device", "", "on this device, which the session has operated")
	cmd.Flags().BoolVar(&namesOnly, "name-only", false, "list the paths, without patches")
	return jsonFlag(cmd, &asJSON)
}

func undoCommand() *cobra.Command {
	var req client.UndoRequest
	var yes, asJSON bool
	cmd := &cobra.Command{
		Use:   "undo [SESSION [TURN] | TURN]",
		Short: "Restore the paths that a turn has changed",
		Long: `Restore the paths that a turn has changed, and no others. If somebody has changed one
of them since, nothing is restored.

With only a session, it is the latest turn or undo that has changed anything. So a
second undo takes back the first, and an earlier turn must be named. With nothing,
the session is that of the last "remit run --here" that has changed this project.`,
		Args: takes(0, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			h, err := findHistory(cmd.Context(), args)
			if err != nil {
				return err
			}
			if req.Force && !yes && isTerminal(os.Stdin) {
				say("this also overwrites what others have changed since")
				if err := confirm("nothing was restored"); err != nil {
					return err
				}
			}
			req.ID = h.id
			diff, err := h.undo(req)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(diff)
			}
			takeBack := fmt.Sprintf("remit undo %s %s %s", h.sessionID, diff.ID, labelled("--device", req.Device))
			return changes.ShowUndo(diff, strings.TrimSpace(takeBack), say)
		},
	}
	cmd.Flags().StringVar(&req.Device, "device", "", "on this device, which the session has operated")
	cmd.Flags().BoolVar(&req.Force, "force", false, "also overwrite what somebody has changed since")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return jsonFlag(cmd, &asJSON)
}
