// Package shell finds out what a command would do, without running any of it.
//
// It walks a real parse as a shell would, with what it can know of folders and variables, and looks
// each program up in a table (programs.go). It takes every branch that it cannot rule out. What it
// cannot know, it says. It is made to catch accidents: somebody who means to can get past it.
package shell

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/pattern"

	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/lib/redact"
	"github.com/remit-exec/remit/policies"
)

// Bounds on one analysis. Past one, the facts say that they were cut short.
const (
	// MaxScript is the most that is read of a script.
	MaxScript = 64 << 10
	// MaxScripts is the most scripts that are read for one command.
	MaxScripts = 8

	maxSteps, maxDepth    = 20_000, 16
	maxPrograms, maxFiles = 256, 1024
	maxSends, maxUnknown  = 64, 32
	maxArgs, maxArg       = 64, 1024
	maxWords, maxValue    = 4096, 256 << 10
	// maxJoined is how much is known of the output of several commands, which is copied for each.
	maxJoined          = 32 << 10
	maxDirs, maxRounds = 64, 16
)

// Command is what to analyse: shell text, or a program and its arguments.
type Command struct {
	Text string
	Argv []string
	// Dir and Home are absolute.
	Dir, Home string
	// Env is what the caller supplies. A value shows in the facts only where it is a path or a command.
	Env map[string]string
	// Public holds variables whose values are no secret.
	Public map[string]string
	// Stdin is the input so far, and MoreStdin says that it may go on.
	Stdin     string
	MoreStdin bool
	// Sources holds the files that earlier analyses wanted.
	Sources map[string]Source
}

// Source is what was found at a path. The zero value is a file that could not be read.
type Source struct {
	Text string
	// Digest is the SHA-256 of a script. It is empty for anything else.
	Digest string
	// Cut says that Text is only the start.
	Cut bool
	// Binary is a compiled program.
	Binary bool
}

func (s Source) whole() bool { return s.Digest != "" && !s.Cut }

// Facts are what an analysis has found.
type Facts struct {
	policies.Shell
	// Wanted lists the scripts to add to Sources for a fuller analysis.
	Wanted []string
	// MayWrite is false only if the command is known to change no file.
	MayWrite bool
	// Dirs are where it may do so.
	Dirs []string
	// Supplied names what the caller has supplied and the command runs: "stdin", or a variable with its dollar sign.
	Supplied []string
	// Arrivals are paths that something is moved to, and which then hold what no snapshot does.
	Arrivals []string
	// Irreversible is what it destroys for good, besides files that are at hand.
	Irreversible []policies.Loss

	// lines has an entry for each program. input is the command's text and stdin.
	lines []line
	input string
}

// walker is one analysis.
type walker struct {
	Facts
	command Command
	// steps counts the work so far, and weight the bytes that have been charged but make no whole step yet.
	steps, weight int
	outOfSteps    bool
	// written holds what the command has put into files so far.
	written map[string]stream
	seen    map[string]bool
}

// Analyze returns the facts of a command.
func Analyze(c Command) Facts {
	facts := analyze(c)
	facts.input = c.Text + "\n" + c.Stdin
	facts.Irreversible = lossesOf(facts.Shell, facts.input)
	return facts
}

func analyze(c Command) Facts {
	w := &walker{command: c, written: map[string]stream{}, seen: map[string]bool{}, Facts: Facts{Shell: policies.Shell{
		Programs: []policies.Program{},
		Files:    []policies.FileUse{},
		Sends:    []policies.Send{},
		Scripts:  []policies.Script{},
		Unknown:  []policies.Unknown{},
	}}}
	s := &state{
		walker: w,
		dir:    literal(c.Dir),
		vars:   map[string][]word{"HOME": {literal(c.Home)}, "TMPDIR": {literal("/tmp")}, "0": {literal("bash")}, "@": {}},
	}
	for name, value := range c.Public {
		s.vars[name] = []word{literal(value)}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Env)) {
		value := literal(c.Env[name])
		value.shown = "$" + name
		value.taint = taint{variables: []string{name}}
		s.export(name, value)
		if redact.IsSecretName(name) {
			delete(s.vars, name)
		}
	}
	in := stream{opaque: c.MoreStdin}
	if c.Stdin != "" {
		in.items = []word{literal(c.Stdin)}
	}
	if len(c.Argv) > 0 {
		s.run(call{args: literals(c.Argv), in: in})
	} else {
		s.source(c.Text, in)
	}
	return w.Facts
}

// step reports whether the analysis may go on.
func (w *walker) step() bool {
	w.steps++
	if w.steps >= maxSteps && !w.outOfSteps {
		w.outOfSteps = true
		w.unknown(policies.UnknownRest, "the command is too long to follow")
	}
	return !w.outOfSteps
}

// bytesInStep is how many copied bytes cost one step.
const bytesInStep = 16 << 10

// The factors for chargeWords. The bytes that an expansion yields may be kept, so they cost more than copied ones.
const (
	copied  = 1
	yielded = 32
)

// chargeWords counts words towards the steps, as a few characters can stand for a great many bytes. It reports whether
// any steps are left.
func (w *walker) chargeWords(words []word, factor int) bool {
	const overhead = 128
	for _, one := range words {
		w.weight += (len(one.text) + overhead) * factor
	}
	w.steps += w.weight / bytesInStep
	w.weight %= bytesInStep
	return w.steps < maxSteps || w.step()
}

func (w *walker) unknown(kind policies.UnknownKind, detail string) {
	w.MayWrite = w.MayWrite || kind != policies.UnknownPath
	u := policies.Unknown{Kind: kind, Detail: plain.Cut(redact.Command(detail), 200)}
	if !slices.Contains(w.Unknown, u) &&
		(len(w.Unknown) < maxUnknown || !slices.ContainsFunc(w.Unknown, func(o policies.Unknown) bool {
			return o.Kind == kind
		})) {
		w.Unknown = append(w.Unknown, u)
	}
}

// admitFact reports whether a fact is new and its list has room, and then notes it as seen. The first part of the key
// names the list.
func (w *walker) admitFact(length, limit int, key ...string) bool {
	joined := strings.Join(key, "\x00")
	if w.seen[joined] {
		return false
	}
	if length >= limit {
		w.unknown(policies.UnknownRest, "it has too many "+key[0])
		return false
	}
	w.seen[joined] = true
	return true
}

// noteSupplied notes where a word that is run came from, if the command's own text does not show it.
func (w *walker) noteSupplied(text word) {
	if stdin := strings.TrimSpace(w.command.Stdin); stdin != "" && strings.Contains(text.text, stdin) {
		w.Supplied = union(w.Supplied, []string{"stdin"})
	}
	for _, name := range text.taint.variables {
		_, supplied := w.command.Env[name]
		if supplied && strings.HasPrefix(text.shown, "$"+name) &&
			!redact.IsSecretName(name) {
			w.Supplied = union(w.Supplied, []string{"$" + name})
		}
	}
}

// mayWriteIn notes a folder in which files may change.
func (w *walker) mayWriteIn(dir string) {
	w.MayWrite = true
	switch {
	case !path.IsAbs(dir) || slices.Contains(w.Dirs, dir):
	case len(w.Dirs) == maxDirs:
		w.unknown(policies.UnknownRest, "it writes in too many folders")
	default:
		w.Dirs = append(w.Dirs, dir)
	}
}

// Pattern returns the regular expression for a path with wildcards, or "".
func Pattern(name string) string { return word{glob: name, wild: pattern.HasMeta(name, 0)}.regexp() }

// Fixed returns the longest start of a file's path that has no wildcard or variable.
func Fixed(f policies.FileUse) string {
	i := strings.IndexAny(f.Path, "*?[$")
	if f.Pattern == "" || i < 0 {
		return f.Path
	}
	return cmp.Or(path.Dir(f.Path[:i]+"x"), ".")
}
