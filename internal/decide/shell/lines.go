package shell

import (
	"slices"
	"strconv"
	"strings"

	"github.com/remit-exec/remit/internal/lib/redact"
	"github.com/remit-exec/remit/policies"
)

// line is what goes with one of the facts' programs.
type line struct {
	args []word
	// files and sends are how long those lists were once the program had been followed.
	files, sends int
}

// Alone returns the facts of a command that would run only the program at an index.
func (f Facts) Alone(index int) (policies.Shell, []policies.Loss) {
	var before line
	if index > 0 {
		before = f.lines[index-1]
	}
	own := f.lines[index]
	alone := policies.Shell{
		Programs: f.Programs[index : index+1],
		Files:    f.Files[before.files:own.files],
		Sends:    f.Sends[before.sends:own.sends],
		Scripts:  []policies.Script{},
		Unknown:  []policies.Unknown{},
	}
	return alone, lossesOf(alone, f.input)
}

// Line words the program at an index for a person. resolved also has the values of the caller's variables, and is empty if
// those make no difference.
func (f Facts) Line(index int) (text, resolved string) {
	args := f.lines[index].args
	values := make([]string, len(args))
	for i, arg := range args {
		values[i] = arg.text
	}
	text = joinForReading(redact.Words(shown(args)))
	resolved = joinForReading(redact.Words(values))
	if f.Programs[index].Elevated {
		text, resolved = "sudo "+text, "sudo "+resolved
	}
	if resolved == text {
		return text, ""
	}
	return text, resolved
}

// joinForReading quotes only the words whose ends could not be seen otherwise.
func joinForReading(words []string) string {
	words = slices.Clone(words)
	for i, text := range words {
		if text == "" || strings.ContainsAny(text, " \t\n") {
			words[i] = strconv.Quote(text)
		}
	}
	return strings.Join(words, " ")
}
