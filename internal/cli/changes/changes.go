// Package changes shows a person what a turn or an undo has changed.
package changes

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/lib/plain"
)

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
