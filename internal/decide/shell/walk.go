package shell

import (
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/pattern"
	"mvdan.cc/sh/v3/syntax"

	"github.com/remit-exec/remit/policies"
)

// state is what is known of one shell or subshell, at one point in the command.
type state struct {
	*walker
	dir, previousDir word
	vars             map[string][]word
	// env names the variables that programs get besides the session's own.
	env       []string
	functions map[string]*syntax.Stmt
	// active are the functions being followed.
	active []activation
	// branches counts the conditions around this point, and forks the pipes and ampersands.
	branches, forks, depth int
	// script is the file that this point is in, and sourced says that the file was sourced, so it may hold secrets.
	script  string
	sourced bool
	// outer holds the variables that an outer shell has expanded into this text, even inside its quotes.
	outer []string
	// wrappers are the commands that this one runs under.
	wrappers []wrapper
	// own is what stands around the simple command at this point, and enclosing what follows the blocks that it is in.
	own       surroundings
	enclosing []string
}

type activation struct {
	name            string
	branches, forks int
}

// fork returns the state of a subshell.
func (s *state) fork() *state {
	child := *s
	child.vars = maps.Clone(s.vars)
	child.functions = maps.Clone(s.functions)
	s.steps += (len(s.vars) + len(s.functions)) / 32
	return &child
}

// deeper follows text or a function one level down, if that is within bounds.
func (s *state) deeper(follow func() stream) stream {
	if s.depth >= maxDepth {
		s.unknown(policies.UnknownRest, "it is nested too deeply")
		return stream{opaque: true}
	}
	s.depth++
	defer func() { s.depth-- }()
	return follow()
}

// source follows shell text. A shell may read what the parser cannot, so it goes on after an error.
func (s *state) source(text string, in stream) stream {
	return s.deeper(func() (out stream) {
		s.steps += len(text) / 256
		for tries := 0; text != "" && tries < maxRounds && s.step(); tries++ {
			var failure error
			start := 0
			for stmt, err := range syntax.NewParser().StmtsSeq(depthLimited(text)) {
				failure = err
				if err != nil {
					break
				}
				out = s.next(out, stmt, in)
				start = int(stmt.End().Offset())
			}
			if failure == nil {
				break
			}
			text = s.recoverFromError(text, start, failure)
		}
		return out
	})
}

// recoverFromError follows a statement from its start up to its error, and returns the text after that statement.
func (s *state) recoverFromError(text string, start int, failure error) (rest string) {
	s.unknown(policies.UnknownSyntax, failure.Error())
	parse, _ := errors.AsType[syntax.ParseError](failure)
	language, _ := errors.AsType[syntax.LangError](failure)
	at := min(int(max(parse.Pos.Offset(), language.Pos.Offset())), len(text))
	if head := text[min(start, at):at]; strings.TrimSpace(head) != "" {
		file, err := syntax.NewParser().Parse(depthLimited(strings.TrimSuffix(strings.TrimSuffix(head, "{"), "$")+"$_"),
			"")
		if err == nil {
			s.stmts(file.Stmts, stream{opaque: true})
		}
	}
	if end := strings.IndexAny(text[at:], ";&|\n"); end >= 0 && !parse.Incomplete {
		return strings.TrimLeft(text[at+end:], ";&|\n")
	}
	return ""
}

func (s *state) stmts(list []*syntax.Stmt, in stream) (out stream) {
	for _, stmt := range list {
		out = s.next(out, stmt, in)
	}
	return out
}

// next follows a statement whose output comes after out.
func (s *state) next(out stream, stmt *syntax.Stmt, in stream) stream {
	more := s.stmt(stmt, in)
	if len(more.items) > 0 {
		s.chargeWords(out.items, copied)
	}
	return out.then(more)
}

// conditional follows what runs only on a condition.
func (s *state) conditional(in stream, list ...*syntax.Stmt) stream {
	s.branches++
	defer func() { s.branches-- }()
	return s.stmts(list, in)
}

func (s *state) stmt(stmt *syntax.Stmt, in stream) stream {
	if stmt == nil || !s.step() {
		return stream{opaque: true}
	}
	if stmt.Background {
		s = s.fork()
		s.forks++
	}
	in, targets := s.redirect(stmt.Redirs, in)
	restore := s.surround(stmt)
	defer restore()
	out := s.compound(stmt.Cmd, in)
	for _, target := range targets {
		s.writeTo(target.to, out, target.appends)
		out = stream{}
	}
	return out
}

func (s *state) compound(cmd syntax.Command, in stream) stream {
	switch cmd := cmd.(type) {
	case nil:
		return in // as in $(<file)
	case *syntax.CallExpr:
		return s.simple(cmd, in)
	case *syntax.BinaryCmd:
		if cmd.Op == syntax.AndStmt || cmd.Op == syntax.OrStmt {
			return s.stmt(cmd.X, in).then(s.conditional(in, cmd.Y))
		}
		s.forks++
		defer func() { s.forks-- }()
		left := s.fork()
		left.enclosing = []string{cmd.Op.String()}
		piped := left.stmt(cmd.X, in)
		return s.fork().stmt(cmd.Y, piped)
	case *syntax.Block:
		return s.stmts(cmd.Stmts, in)
	case *syntax.Subshell:
		return s.fork().stmts(cmd.Stmts, in)
	case *syntax.IfClause:
		var out stream
		for ; cmd != nil; cmd = cmd.Else {
			out = out.then(s.conditional(in, slices.Concat(cmd.Cond, cmd.Then)...))
		}
		return out
	case *syntax.WhileClause:
		return s.loop(in, slices.Concat(cmd.Cond, cmd.Do))
	case *syntax.ForClause:
		return s.forEach(cmd, in)
	case *syntax.CaseClause:
		return s.caseClause(cmd, in)
	case *syntax.FuncDecl:
		if s.functions == nil {
			s.functions = map[string]*syntax.Stmt{}
		}
		if cmd.Name != nil {
			s.functions[cmd.Name.Value] = cmd.Body
		}
	case *syntax.DeclClause:
		return s.declare(cmd)
	case *syntax.TimeClause:
		return s.stmt(cmd.Stmt, in)
	case *syntax.CoprocClause:
		s.fork().stmt(cmd.Stmt, stream{opaque: true})
	default:
		s.substitutions(cmd)
	}
	return stream{}
}

// loop follows a body twice, as the second turn sees what the first has set.
func (s *state) loop(in stream, body []*syntax.Stmt) stream {
	before := maps.Clone(s.vars)
	out := s.conditional(in, body...)
	changed := false
	for name, values := range s.vars {
		if old, known := before[name]; known && join(old, " ").text != join(values, " ").text {
			changed = true
		}
	}
	if changed {
		out = out.then(s.conditional(in, body...))
	}
	return out
}

func (s *state) forEach(clause *syntax.ForClause, in stream) (out stream) {
	each, named := clause.Loop.(*syntax.WordIter)
	if !named || each.Name == nil {
		s.substitutions(clause.Loop)
		return s.loop(in, clause.Do)
	}
	items := s.lookup("@")
	if each.InPos.IsValid() {
		items = s.fields(each.Items)
	}
	if len(items) > 4*maxRounds {
		items = append(items[:maxRounds:maxRounds], unknownWord("$"+each.Name.Value, taint{}))
	}
	for _, item := range items {
		s.set(each.Name.Value, item)
		out = out.then(s.conditional(in, clause.Do...))
	}
	return out
}

// caseClause follows the items of a case that can match.
func (s *state) caseClause(clause *syntax.CaseClause, in stream) (out stream) {
	subject := s.one(clause.Word, single)
	fallen := false
	for _, item := range clause.Items {
		may := fallen
		must := false
		for _, written := range item.Patterns {
			p := s.one(written, bare)
			expression, err := pattern.Regexp(p.glob, pattern.EntireString)
			matches, _ := regexp.MatchString(expression, subject.text)
			certain := err == nil && !subject.unsure && !subject.wild && !p.unsure && p.shown != "*" || p.text == "*"
			may = may || matches || !certain
			must = must || matches && certain
		}
		fallen = may && item.Op == syntax.Fallthrough
		if may {
			out = out.then(s.conditional(in, item.Stmts...))
		}
		if must && item.Op == syntax.Break {
			break
		}
	}
	return out
}

func (s *state) assign(a *syntax.Assign, set func(string, ...word)) {
	var values []word
	switch {
	case a.Name == nil:
		s.one(a.Value, single)
		return
	case a.Naked:
		values = s.lookup(a.Name.Value)
	case a.Array != nil:
		for _, element := range a.Array.Elems {
			if element.Value != nil {
				values = append(values, s.fields([]*syntax.Word{element.Value})...)
			}
		}
		if a.Append {
			values = slices.Concat(s.lookup(a.Name.Value), values)
		}
	case a.Index != nil:
		s.substitutions(a.Index)
		values = []word{unknownWord("$"+a.Name.Value, s.one(a.Value, single).taint)}
	case a.Append:
		values = []word{join(s.lookup(a.Name.Value), " ").plus(s.one(a.Value, single))}
	default:
		values = []word{s.one(a.Value, single)}
	}
	set(a.Name.Value, values[:min(len(values), maxWords)]...)
}

func (s *state) declare(clause *syntax.DeclClause) stream {
	named := false
	for _, a := range clause.Args {
		if a.Name == nil && a.Value != nil && !strings.HasPrefix(a.Value.Lit(), "-") { // as in export $(cat file)
			s.unknown(policies.UnknownProgram, clause.Variant.Value+" sets variables whose names are not known")
		}
		set := s.export
		if clause.Variant.Value == "local" {
			set = s.set
		}
		named = named || a.Name != nil
		s.assign(a, set)
	}
	return stream{opaque: !named, taint: taint{environment: !named}}
}

func (s *state) simple(cmd *syntax.CallExpr, in stream) stream {
	args := s.fields(cmd.Args)
	if len(args) == 0 {
		for _, a := range cmd.Assigns {
			s.assign(a, s.set)
		}
		return stream{}
	}
	env := s.env
	vars := s.vars
	if len(cmd.Assigns) > 0 {
		s.vars = maps.Clone(vars)
		defer func() {
			for _, a := range cmd.Assigns {
				if old, known := vars[a.Name.Value]; known {
					s.vars[a.Name.Value] = old
				} else {
					delete(s.vars, a.Name.Value)
				}
			}
			s.env = env
		}()
	}
	for _, a := range cmd.Assigns {
		s.assign(a, s.export)
	}
	if body := s.functions[args[0].text]; body != nil {
		return s.invoke(args, body, in)
	}
	return s.run(call{args: args, in: in})
}

func (s *state) invoke(args []word, body *syntax.Stmt, in stream) stream {
	name := args[0].text
	if i := slices.IndexFunc(s.active, func(a activation) bool { return a.name == name }); i >= 0 {
		s.ForkBomb = s.ForkBomb || s.forks > s.active[i].forks && s.branches == s.active[i].branches
		s.unknown(policies.UnknownRest, "the function "+name+" calls itself")
		return stream{opaque: true}
	}
	active := s.active
	positional := s.vars["@"]
	s.active = append(slices.Clip(active), activation{name, s.branches, s.forks})
	s.vars["@"] = args[1:]
	defer func() {
		s.active = active
		s.vars["@"] = positional
	}()
	return s.deeper(func() stream { return s.stmt(body, in) })
}
