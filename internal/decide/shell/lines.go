package shell

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"mvdan.cc/sh/v3/syntax"

	"github.com/remit-exec/remit/internal/lib/redact"
	"github.com/remit-exec/remit/policies"
)

// line is what goes with one of the facts' programs.
type line struct {
	args []word
	surroundings
	// files and sends are how long those lists were once the program had been followed.
	files, sends int
}

// surroundings are what stands around a program's words, as it was written: assignments before them, and redirections and
// pipes after them.
type surroundings struct{ before, after []string }

// surround notes what stands around a statement, until the returned function is called.
func (s *state) surround(stmt *syntax.Stmt) (restore func()) {
	own, enclosing := s.own, s.enclosing
	var after []string
	for _, r := range stmt.Redirs {
		descriptor := ""
		if r.N != nil {
			descriptor = r.N.Value
		}
		after = append(after, descriptor+r.Op.String()+" "+s.asWritten(r.Word))
	}
	if call, isCall := stmt.Cmd.(*syntax.CallExpr); isCall {
		s.own = surroundings{after: after}
		for _, assign := range call.Assigns {
			s.own.before = append(s.own.before, s.asWritten(assign))
		}
	} else {
		s.enclosing = slices.Concat(after, enclosing)
	}
	return func() { s.own, s.enclosing = own, enclosing }
}

func (s *state) asWritten(node syntax.Node) string {
	const longest = 200
	if s.sourced || node.End().Offset()-node.Pos().Offset() > longest {
		return "…"
	}
	var text strings.Builder
	_ = syntax.NewPrinter().Print(&text, node) // a builder does not fail
	return redact.Command(text.String())
}

// noteLine adds the line of the program that has just been listed.
func (s *state) noteLine(args []word) {
	around := surroundings{s.own.before, slices.Concat(s.own.after, s.enclosing)}
	s.lines = append(s.lines, line{args: args, surroundings: around, files: len(s.Files), sends: len(s.Sends)})
}

// noteRepeat adds to the line of a program that is listed already, since its output may go elsewhere this time.
func (s *state) noteRepeat(p policies.Program) {
	const maxAfter = 8
	i := slices.IndexFunc(s.Programs, func(listed policies.Program) bool { return listed.Line == p.Line && listed.Script == p.Script })
	if i >= 0 && len(s.lines[i].after) < maxAfter {
		s.lines[i].after = union(s.lines[i].after, slices.Concat(s.own.after, s.enclosing))
	}
}

// harmlessValue matches a flag, a path or a plain name. Any other value of a caller's variable may be a secret.
var harmlessValue = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(--?[a-zA-Z][a-z-]{0,30}|(/|\.\.?/|~/)[\w./-]*|[+:]?[a-z./_:-]{1,24})$`)
})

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

// Line words the program at an index for a person. resolved also has those values of the caller's variables that look
// harmless, and is empty if they make no difference.
func (f Facts) Line(index int) (text, resolved string) {
	l := f.lines[index]
	join := func(words []string) string {
		program := joinForReading(redact.Words(words))
		if f.Programs[index].Elevated {
			program = "sudo " + program
		}
		return strings.Join(slices.Concat(l.before, []string{program}, l.after), " ")
	}
	values := shown(l.args)
	for i, arg := range l.args {
		if harmlessValue().MatchString(arg.text) {
			values[i] = arg.text
		}
	}
	text, resolved = join(shown(l.args)), join(values)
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
