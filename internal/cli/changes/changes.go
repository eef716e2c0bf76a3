// Package changes shows a person what a turn or an undo has changed.
package changes

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/lib/plain"
)

// FromSnapshots returns the changes that this computer's own snapshots show, as the API would.
func FromSnapshots(found *devicelink.Changes) *client.Diff {
	diff := &client.Diff{ID: found.ID, Roots: found.Roots, Changes: []client.FileChange{}, Omitted: found.Omitted}
	for _, change := range found.Changes {
		kind := client.FileModified
		switch {
		case change.OldMode == "":
			kind = client.FileAdded
		case change.NewMode == "":
			kind = client.FileDeleted
		}
		diff.Changes = append(diff.Changes, client.FileChange{
			Path: change.Path, Kind: kind, OldMode: change.OldMode, NewMode: change.NewMode, Patch: change.Patch, Note: change.Note,
		})
	}
	for _, gap := range found.NotCovered {
		diff.NotCovered = append(diff.NotCovered, client.Omission(gap))
	}
	return diff
}

// Print writes the changes to stdout. What is not among them goes to say, after the label gaps.
func Print(diff *client.Diff, gaps string, say func(format string, args ...any)) {
	for _, change := range diff.Changes {
		name := change.Path
		modes := ""
		if strings.HasPrefix(change.OldMode+change.NewMode, "d") {
			name += "/"
		}
		if change.Kind == client.FileModified && change.OldMode != change.NewMode {
			modes = change.OldMode + " to " + change.NewMode
		}
		parts := slices.DeleteFunc([]string{name, modes, change.Note}, func(part string) bool { return part == "" })
		fmt.Fprintf(os.Stdout, "%-8s %s\n", change.Kind, plain.Line(strings.Join(parts, ", ")))
		fmt.Fprint(os.Stdout, plain.Text(change.Patch))
	}
	if diff.Omitted > 0 {
		say("%d more are not listed", diff.Omitted)
	}
	for _, gap := range diff.NotCovered {
		say("%s: %s (%s)", gaps, gap.Path, gap.Reason)
	}
}

// ShowDiff is Print for what a turn has changed.
func ShowDiff(diff *client.Diff, say func(format string, args ...any)) {
	say("%s has changed %s in %s", diff.ID, plain.Count(len(diff.Changes)+diff.Omitted, "path"), strings.Join(diff.Roots, " and "))
	Print(diff, "not covered", say)
}

// ShowUndo is Print for what an undo has restored. takeBack is the command that undoes that. It fails if something is left.
func ShowUndo(diff *client.Diff, takeBack string, say func(format string, args ...any)) error {
	Print(diff, "left as it is", say)
	if len(diff.Changes) == 0 {
		say("nothing was restored")
	} else {
		say("to take this back: %s", takeBack)
	}
	if n := len(diff.NotCovered); n > 0 {
		return fmt.Errorf("not all of it was undone: %d left", n)
	}
	return nil
}
