package review

import (
	"cmp"
	"context"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/decide/reviewer"
	"github.com/remit-exec/remit/internal/decide/shell"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/lib/redact"
	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/policies"
)

// Origin is who does something, and where.
type Origin struct {
	// By names the principal in the audit log.
	By        string
	Principal policies.Principal
	Scope     scope.Scope
	SessionID string
	Session   policies.Session
	Place     policies.Place
	// UserAlias, if it is set, is the name that commands run under. Its home is another path of the work directory.
	// AliasedHome is then where ~ leads.
	UserAlias, AliasedHome string
	// Device is nil unless it is one of the broker's.
	Device *store.DevicePin
	// Confined says that the device's commands can change only the files that undo covers, and their own.
	Confined bool
	// Placeholders stand for connectors' secrets there, and URLs holds the variables with their URLs.
	Placeholders   []policies.Placeholder
	URLs           map[string]string
	Intent         string
	OnIrreversible client.OnIrreversible
}

func (at Origin) newCase(kind client.SubjectKind, action string, bound ...string) Case {
	c := Case{
		began:   time.Now(),
		subject: client.Subject{Kind: kind, Action: action},
		bound:   append(bound, at.Place.Kind, at.Session.Side),
		entry: audit.Entry{
			Kind:      "decision." + string(kind),
			Principal: at.By,
			Scope:     at.Scope,
			SessionID: at.SessionID,
			Summary:   plain.Cut(action, 200),
		},
	}
	if at.Device != nil {
		c.subject.Device = &at.Device.Ref
		c.bound = append(c.bound, at.Device.ID)
	}
	return c
}

// Resolve makes a path absolute, as a runner does, and gives it the spelling that rules know.
func (at Origin) Resolve(name string) string { return layout.Unalias(at.absolute(name), at.UserAlias) }

func (at Origin) absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(at.Place.WorkDir, name)
}

// unaliasFacts gives each path in the work directory the spelling that rules know.
func (at Origin) unaliasFacts(facts *policies.Shell) {
	for i := range facts.Files {
		facts.Files[i].Path = layout.Unalias(facts.Files[i].Path, at.UserAlias)
	}
	for i := range facts.Programs {
		facts.Programs[i].Dir = layout.Unalias(facts.Programs[i].Dir, at.UserAlias)
	}
}

// CanUndo reports whether a command is known to do nothing that cannot be taken back.
func (at Origin) CanUndo(facts shell.Facts) bool {
	losesFile := func(f policies.FileUse) bool {
		isScratch := tree.Within(at.Place.WorkDir, f.Path) || tree.Within(layout.Temp, f.Path)
		return f.Action == policies.ActionRemove && !f.Covered && !isScratch && (f.Recursive || !at.Confined)
	}
	return len(facts.Irreversible) == 0 && len(facts.Unknown) == 0 && !slices.ContainsFunc(facts.Files, losesFile)
}

// Host is where a command would run.
type Host interface {
	shell.Reader
	// Uncovered takes a snapshot for dirs, and reports for each removal whether that leaves something out.
	Uncovered(ctx context.Context, dirs []string, removals []policies.FileUse) ([]bool, error)
}

// Command returns the case of a command, and its facts. With no host, it reads no script.
func (s *Service) Command(ctx context.Context, at Origin, req client.ExecRequest, host Host) (Case, shell.Facts, error) {
	began := time.Now()
	command := shell.Command{
		Text: req.Command, Argv: req.Argv, Dir: at.absolute(req.Cwd), Home: at.Place.Home, Env: req.Env, Public: at.URLs,
		Stdin: req.Stdin, MoreStdin: req.OpenStdin || req.Terminal != nil,
	}
	if at.UserAlias != "" {
		command.Home = at.AliasedHome
		if !path.IsAbs(req.Cwd) { // .. leads elsewhere from there
			command.Dir = path.Join(layout.AliasHome(at.UserAlias), req.Cwd)
		}
	}
	if req.User == client.UserRoot {
		command.Home = layout.RootHome
	}
	facts, err := shell.Follow(ctx, &command, host)
	at.unaliasFacts(&facts.Shell)
	if err == nil && host != nil && at.Place.Kind == "device" {
		err = cover(ctx, &facts, host)
	}
	if err != nil {
		return Case{}, facts, err
	}

	text := cmp.Or(req.Command, plain.Shell(req.Argv))
	if req.User == client.UserRoot {
		// Rules, reviewers and approvers then see it as they would see sudo, and an approval for the plain command does not fit.
		text = "sudo " + plain.Shell(req.Argv)
		if req.Command != "" {
			text = "sudo sh -c " + plain.Shell([]string{req.Command})
		}
		for i := range facts.Programs {
			facts.Programs[i].Elevated = true
		}
	}
	c := at.newCase(client.SubjectCommand, redact.Command(text), text, command.Dir, req.Stdin)
	c.began = began
	for _, kind := range facts.Irreversible {
		c.irreversible = append(c.irreversible, string(kind))
	}
	c.subject.Dir = command.Dir
	c.subject.EnvNames = slices.Sorted(maps.Keys(req.Env))
	c.matter = &reviewer.Matter{Command: text, Directory: command.Dir, RunsOn: at.Place.Kind, Intent: at.Intent}
	for _, name := range c.subject.EnvNames {
		c.bound = append(c.bound, name+"="+req.Env[name])
	}
	for _, script := range facts.Scripts {
		source := command.Sources[script.Path]
		c.subject.Scripts = append(c.subject.Scripts, client.ScriptDigest(script))
		c.bound = append(c.bound, script.Path,
			script.Digest)
		c.matter.Scripts = append(c.matter.Scripts, reviewer.Script{Path: script.Path, Text: source.Text})
		c.matter.Partial = c.matter.Partial || source.Cut
	}
	for _, name := range facts.Supplied {
		text := req.Stdin
		if variable, is := strings.CutPrefix(name, "$"); is {
			text = req.Env[variable]
		}
		c.subject.Supplied = append(c.subject.Supplied, name+": "+plain.Cut(redact.Command(text), shell.MaxScript))
		c.matter.Scripts = append(c.matter.Scripts, reviewer.Script{Path: name, Text: text})
	}
	input := policies.CommandInput{
		Time:         guard.Minute(),
		Principal:    at.Principal,
		Scope:        guard.ScopeFacts(at.Scope),
		Session:      at.Session,
		Place:        at.Place,
		Placeholders: []policies.Placeholder{},
		Shell:        facts.Shell,

		Irreversible:   facts.Irreversible,
		OnIrreversible: string(cmp.Or(at.OnIrreversible, client.IrreversibleFlag)),
	}
	for _, placeholder := range at.Placeholders {
		if _, replaced := req.Env[placeholder.Variable]; !replaced && len(facts.Sends) > 0 {
			input.Placeholders = append(input.Placeholders, placeholder)
		}
	}
	c.rules = func(granted bool) (policies.Ruling, policies.Evaluation) {
		input.Granted = granted
		return s.engine.Command(ctx, input)
	}
	c.addLines = func(subject *client.Subject, code client.Code) { s.addLines(ctx, subject, code, input, facts) }
	return c, facts, nil
}

// cover marks the recursive removals that a snapshot holds.
func cover(ctx context.Context, facts *shell.Facts, host Host) error {
	var removals []policies.FileUse
	var places []int
	for i, f := range facts.Files {
		fixed := shell.Fixed(f)
		arrives := func(to string) bool { return tree.Within(fixed, to) || tree.Within(to, fixed) }
		if f.Action == policies.ActionRemove && f.Recursive && path.IsAbs(f.Path) &&
			!slices.ContainsFunc(facts.Arrivals, arrives) {
			f.Path = fixed
			removals = append(removals, f)
			places = append(places, i)
		}
	}
	if len(removals) == 0 {
		return nil
	}
	uncovered, err := host.Uncovered(ctx, facts.Dirs, removals)
	for i := 0; i < len(uncovered) && i < len(places); i++ {
		facts.Files[places[i]].Covered = !uncovered[i]
	}
	return err
}

// File returns the case of a file call. paths are its own, and any others that it would reach.
func (s *Service) File(ctx context.Context, at Origin, what string, use policies.FileUse, paths ...string) Case {
	c := at.newCase(client.SubjectFile, what+" "+strings.Join(paths, ", "), append([]string{what}, paths...)...)
	input := policies.FileInput{
		Time:      guard.Minute(),
		Principal: at.Principal,
		Scope:     guard.ScopeFacts(at.Scope),
		Session:   at.Session,
		Place:     at.Place,
	}
	for _, path := range paths {
		use.Path = path
		input.Files = append(input.Files, use)
	}
	c.rules = func(granted bool) (policies.Ruling, policies.Evaluation) {
		input.Granted = granted
		return s.engine.File(ctx, input)
	}
	return c
}

// Passes reports whether the rules allow a case outright. It records nothing, and is for the parts of
// a call that has been decided.
func (c Case) Passes() bool {
	ruling, _ := c.rules(c.Granted)
	return ruling.Allow
}
