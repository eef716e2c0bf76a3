package shell

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/lib/redact"
	"github.com/remit-exec/remit/policies"
)

// call is one run of a program.
type call struct {
	args []word
	in   stream
}

func (c call) name() string { return path.Base(c.args[0].text) }

// wrapper is a command that runs another.
type wrapper struct {
	name, line string
	elevates   bool
}

// systemDirs hold the programs that the table is about.
const systemDirs = "/bin /sbin /usr/bin /usr/sbin /usr/local/bin /usr/local/sbin /opt/homebrew/bin /.remit/bin"

// run follows one simple command, and returns its output.
func (s *state) run(c call) stream {
	if len(c.args) == 0 || !s.step() {
		return stream{opaque: true}
	}
	first := c.args[0]
	s.noteSupplied(first)
	if first.unsure || first.wild {
		s.unknown(policies.UnknownProgram, first.shown)
	}
	if slices.Contains(s.Supplied, first.shown) { // a value that is a command is no secret
		c.args = slices.Clone(c.args)
		for i := 0; i < len(c.args) && c.args[i].shown == first.shown; i++ {
			c.args[i].shown = c.args[i].text
		}
	}
	if strings.Contains(first.text, "/") && !inList(systemDirs, path.Dir(first.text)) {
		if out, followed := s.execute(c); followed {
			return out
		}
		s.unknown(policies.UnknownProgram, first.shown)
	}
	if out, special := s.special(c); special {
		return out
	}
	switch e := lookUp(c.name()); {
	case e.wraps:
		return s.unwrap(e, c)
	case e.shell || e.interpreter:
		return s.interpret(e, c)
	case len(e.subcommands) > 0:
		return s.subcommand(e, c)
	default:
		p := e.parse(c.args[1:], false)
		out, changes := s.act(e, p, c)
		s.record(c, nil, e.staysPure(p, c.args[1:]) && !changes)
		return out
	}
}

// record adds a program to the facts. from holds its arguments from the subcommand on, if it has one.
func (s *state) record(c call, from []word, readOnly bool) {
	words := redact.Words(shown(c.args[:min(len(c.args), maxArgs+1)]))
	cut := len(words) < len(c.args)
	for i, text := range words {
		words[i] = plain.Cut(text, maxArg)
		cut = cut || len(text) > maxArg
	}
	if cut {
		s.unknown(policies.UnknownRest, "the arguments of "+path.Base(words[0])+" are too long")
	}
	p := policies.Program{
		Name:     path.Base(words[0]),
		Args:     words[1:],
		Dir:      redact.Token(s.dir.text),
		Env:      s.env,
		Script:   s.script,
		ReadOnly: readOnly,
	}
	rest := p.Args
	if skipped := len(c.args) - len(from); len(from) > 0 && skipped < len(words) {
		p.Subcommand = words[skipped]
		rest = words[skipped:]
	}
	name := words[0]
	if inList(systemDirs, path.Dir(name)) {
		name = p.Name
	}
	p.Line = strings.Join(append([]string{name}, rest...), " ")
	for _, w := range s.wrappers {
		p.Wrappers = append(p.Wrappers, w.name)
		p.Written = append(p.Written, w.line)
		p.Elevated = p.Elevated || w.elevates
	}
	for _, first := range []string{words[0], p.Name} {
		if written := strings.Join(append([]string{first}, p.Args...), " "); written != p.Line {
			p.Written = union(p.Written, []string{written})
		}
	}
	if !readOnly {
		s.mayWriteIn(s.dir.text)
	}
	if s.admitFact(len(s.Programs), maxPrograms, "programs", fmt.Sprint(p)) {
		s.Programs = append(s.Programs, p)
		s.noteLine(c.args[:len(words)])
	} else {
		s.noteRepeat(p)
	}
}

// inside returns the state of what a command runs.
func (s *state) inside(c call, elevates bool) *state {
	inner := s.fork()
	line := strings.Join(redact.Words(shown(c.args[:min(len(c.args), maxArgs)])), " ")
	inner.wrappers = append(slices.Clip(s.wrappers), wrapper{c.name(), plain.Cut(line, 200), elevates})
	return inner
}

func (s *state) unwrap(e *entry, c call) stream {
	p := e.parse(c.args[1:], true)
	inner := s.inside(c, e.elevates)
	rest := p.rest[min(e.skip, len(p.rest)):]
	for ; len(rest) > 0 && (isAssignment(rest[0]) || rest[0].text == "-"); rest = rest[1:] {
		p.values = append(p.values, argument{word: rest[0], role: assignment})
	}
	if len(rest) > 1 && e.roles[rest[0].text] == shellText { // as in flock FILE -c TEXT
		p.values = append(p.values, argument{word: rest[1], role: shellText})
		rest = nil
	}
	if p.has(e.only) { // as in command -v
		s.record(c, nil, true)
		return stream{opaque: true}
	}
	out, changes := inner.act(e, p, call{c.args, c.in})
	ran := slices.ContainsFunc(p.values, func(a argument) bool { return a.role == shellText })
	if len(rest) == 0 && !ran || changes || !e.pure {
		s.record(c, nil, e.pure && !changes && !e.elevates)
	}
	switch {
	case len(rest) == 0:
		out.taint.environment = out.taint.environment || c.name() == "env"
		return out
	case c.name() == "xargs" || c.name() == "parallel":
		s.noteSupplied(join(c.in.items, " "))
		rest = xargs(p, rest, c.in)
		c.in = stream{}
	case inList("command builtin exec time noglob", c.name()): // cd and the like act on this shell
		defer func() {
			s.dir = inner.dir
			s.vars = inner.vars
		}()
	}
	if e.joins {
		return inner.shellText(join(rest, " "), c.in)
	}
	return inner.deeper(func() stream { return inner.run(call{rest, c.in}) })
}

func isAssignment(w word) bool {
	name, _, found := strings.Cut(w.text, "=")
	return found && name != "" && !strings.ContainsAny(name, "/ $")
}

// xargs returns the command with what its input adds.
func xargs(p parsed, command []word, in stream) []word {
	items := split(in.words("$(input)"), bare)
	for _, value := range p.values {
		if value.role == replace {
			return substitute(command, value.text, items)
		}
	}
	if slices.ContainsFunc(command, func(w word) bool { return strings.Contains(w.text, "{}") }) {
		return substitute(command, "{}", items)
	}
	return slices.Concat(command, items)
}

// substitute puts items where a mark stands in a command.
func substitute(command []word, mark string, items []word) (out []word) {
	for _, w := range command {
		if mark == "" || !strings.Contains(w.text, mark) {
			out = append(out, w)
			continue
		}
		for _, item := range items[:min(len(items), maxRounds)] {
			var filled word
			for i, piece := range strings.Split(w.text, mark) {
				if i > 0 {
					filled = filled.plus(item)
				}
				if piece != "" {
					filled = filled.plus(w.edited(func(string) string { return piece }))
				}
			}
			out = append(out, filled)
		}
	}
	return out
}

func (s *state) subcommand(e *entry, c call) stream {
	global := e.parse(c.args[1:], true)
	inner := s.fork()
	_, changes := inner.act(e, global, c)
	if len(global.rest) == 0 {
		inner.record(c, nil, global.has("--version --help") && e.pure)
		return stream{opaque: true}
	}
	sub, known := e.subcommands[global.rest[0].text]
	if !known {
		sub = e.subcommands["*"]
	}
	args := global.rest[1:]
	if sub == nil {
		sub = unknownProgram
	} else if !known && len(sub.operands) > 0 && sub.operands[0] == task {
		args = global.rest
	}
	if sub.wraps {
		inner.record(c, global.rest, false)
		return inner.unwrap(sub, call{slices.Concat(c.args[:1], args), c.in})
	}
	p := sub.parse(args, false)
	out, subChanges := inner.act(sub, p, c)
	sure := !slices.ContainsFunc(c.args[:len(c.args)-len(args)], func(w word) bool { return w.startsUnknown() })
	inner.record(c, global.rest,
		e.pure && sure && !global.has(e.unsafe) && !changes && !subChanges && sub.staysPure(p, args))
	return out
}

// effects is what a program's arguments have come to so far.
type effects struct {
	call
	recursive, changes bool
	// content is what it has read, and said is the rest of what it was given.
	content stream
	said    taint
	reads   bool
	hosts   []string
	remote  bool
	targets []word
}

// addHost notes an argument that names a host. The rest of the argument is sent there too.
func (fx *effects) addHost(w word) {
	fx.hosts = append(fx.hosts, hostOf(w)...)
	fx.said = fx.said.plus(w.taint)
}

// act notes what a program does with its arguments. It returns its output, and whether it changes a file.
func (s *state) act(e *entry, p parsed, c call) (out stream, changes bool) {
	fx := &effects{call: c, recursive: e.recursive == "always" || p.has(e.recursive)}
	for _, arg := range e.arguments(p) {
		s.apply(fx, arg)
	}
	if p.has(e.prunes) {
		s.prune(p.operands)
	}
	if !fx.reads || e.sends {
		fx.content = fx.content.then(c.in)
	}
	all := fx.content.taint.plus(fx.said)
	for _, target := range fx.targets {
		s.writeTo(target, stream{
			taint:  all,
			opaque: c.name() != "tee" || fx.content.opaque || p.has("-a"),
			items:  fx.content.items,
		}, false)
		if c.name() == "mv" {
			s.Arrivals = union(s.Arrivals, []string{target.under(s.dir).text})
		}
	}
	switch {
	case e.sends && (fx.remote || !slices.Contains(e.operands, source)):
		s.send(c.name(), fx.hosts, all)
		return stream{opaque: true, taint: taint{fetched: true}}, fx.changes
	case e.filter && !fx.content.opaque:
		items := slices.Clone(fx.content.items)
		for i := 0; i < len(items) && !inList("cat tee", c.name()); i++ {
			items[i].whole = ""
			items[i].unsure = true
		}
		return stream{taint: all, items: items}, fx.changes
	}
	return stream{taint: all, opaque: true}, fx.changes
}

// prune notes what a copy removes when it makes its destination a mirror.
func (s *state) prune(operands []word) {
	for i := 0; i < len(operands)-1 && !remotePath.MatchString(operands[len(operands)-1].text); i++ {
		mirror := operands[len(operands)-1]
		if !strings.HasSuffix(operands[i].text, "/") {
			mirror = mirror.plus(literal("/")).plus(operands[i].edited(path.Base))
		}
		s.use(mirror, policies.FileUse{Action: policies.ActionRemove, Recursive: true})
	}
}

var fileActions = map[role][]policies.FileAction{
	mention: {policies.ActionMention},
	read:    {policies.ActionRead},
	write:   {policies.ActionWrite},
	remove:  {policies.ActionRemove},
	touch:   {policies.ActionTouch},
	edit:    {policies.ActionRead, policies.ActionWrite},
	move:    {policies.ActionRead, policies.ActionRemove},
}

// excluded is a path that git is told to leave out.
var excluded = regexp.MustCompile(`^:([!^]|\(exclude)`)

func (s *state) apply(fx *effects, arg argument) {
	w := arg.word
	if arg.flag != "" {
		w = s.tilde(w)
	}
	if fx.name() == "git" && excluded.MatchString(w.text) {
		return
	}
	switch arg.role {
	case login, module, replace:
	case data:
		fx.said = fx.said.plus(w.taint)
	case chdir:
		s.dir = w.under(s.dir)
	case assignment:
		if name, _, found := strings.Cut(w.text, "="); found {
			s.export(name, w.from(len(name)+1))
		}
	case shellText:
		fx.content = fx.content.then(s.fork().shellText(w, fx.in))
	case code:
		s.noteSupplied(w)
		s.scan(w.text)
	case revision:
		s.applyFile(fx, read, w.from(strings.IndexByte(w.text, ':')+1))
	case task:
		s.runTask(fx.call, w)
	case host:
		if file, local := strings.CutPrefix(w.text, "file://"); local {
			s.applyFile(fx, read, w.from(len(w.text)-len(file)))
		}
		fx.addHost(w)
	case payload:
		fx.said = fx.said.plus(w.taint)
		if at := upload.FindString(w.text); at != "" {
			s.applyFile(fx, read,
				s.tilde(w.from(len(at))).edited(func(text string) string { return text[:strings.IndexByte(text+";", ';')] }))
		}
	case source, destination:
		switch {
		case remotePath.MatchString(w.text):
			fx.addHost(w)
			fx.remote = fx.remote || arg.role == destination
		case arg.role == source:
			s.applyFile(fx, read, w)
		default:
			s.applyFile(fx, write, w)
		}
	default:
		s.applyFile(fx, arg.role, w)
	}
}

func (s *state) applyFile(fx *effects, r role, w word) {
	if r == mention {
		fx.said = fx.said.plus(w.taint)
		// Text is no path, and a supplied value is recorded only where it is known to be one.
		if w.shown != w.text || w.startsUnknown() && !strings.Contains(w.text, "/") ||
			!w.wild && strings.ContainsAny(w.text, " \n=") || strings.Contains(w.text, "://") {
			return
		}
	}
	if w.text == "-" {
		fx.content = fx.content.then(fx.in)
		return
	}
	for _, action := range fileActions[r] {
		empties := r == remove && !w.unsure && w.wild && path.Base(w.glob) == "*"
		use := policies.FileUse{Action: action, Recursive: fx.recursive || empties}
		if r == move && action == policies.ActionRemove { // it loses nothing, so it is no recursive removal
			use.Recursive = false
			use.Moved = true
			w.whole = ""
			w.glob = strings.ReplaceAll(w.glob, "/**/", "/*/")
		}
		content := s.use(w, use)
		switch action {
		case policies.ActionRead:
			fx.content = fx.content.then(content)
			fx.reads = true
		case policies.ActionMention:
			fx.said = fx.said.plus(content.taint)
		case policies.ActionWrite:
			fx.targets = append(fx.targets, w)
			fallthrough
		default:
			fx.changes = fx.changes || !notFiles.MatchString(w.text)
		}
	}
}
