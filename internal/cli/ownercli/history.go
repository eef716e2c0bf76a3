//go:build linux || darwin

package ownercli

import (
	"context"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/cli/changes"
	"github.com/remit-exec/remit/internal/domain/diffs"
	"github.com/remit-exec/remit/internal/domain/ids"
	"github.com/remit-exec/remit/internal/runner/daemon"
)

func diff(set *pflag.FlagSet) func(context.Context, daemon.State) error {
	namesOnly := set.Bool("name-only", false, "list the paths, without patches")
	return func(_ context.Context, s daemon.State) error {
		reply, err := s.History(set.Arg(0), devicelink.History{ID: set.Arg(1), Patch: !*namesOnly})
		if err != nil {
			return err
		}
		say("in session %s:", reply.SessionID)
		changes.ShowDiff(diffs.FromSnapshots(reply.Changes), say)
		return nil
	}
}

func undo(set *pflag.FlagSet) func(context.Context, daemon.State) error {
	force := set.Bool("force", false, "also overwrite what has been changed since")
	return func(_ context.Context, s daemon.State) error {
		reply, err := s.History(set.Arg(0), devicelink.History{ID: set.Arg(1), UndoID: ids.New(ids.Undo), Force: *force})
		if err != nil {
			return err
		}
		takeBack := fmt.Sprintf("remit-runner undo %s %s", reply.SessionID, reply.Changes.ID)
		return changes.ShowUndo(diffs.FromSnapshots(reply.Changes), takeBack, say)
	}
}
