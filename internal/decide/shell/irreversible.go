package shell

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/remit-exec/remit/policies"
)

// Tables name the kind of loss for the common tools, and hold their odd spellings (irreversibletools.go). The rule itself is
// general, since there is no end to tools: a subcommand that says that it destroys something is taken at its word.

// maxCarried bounds the commands that are followed through ssh, docker exec and the like, in one analysis.
const maxCarried = 8

// lossFinder gathers what one command destroys for good.
type lossFinder struct {
	kinds   []policies.Loss
	carried int
}

func (f *lossFinder) add(kind policies.Loss) {
	if kind != "" && !slices.Contains(f.kinds, kind) {
		f.kinds = append(f.kinds, kind)
	}
}

// lossesOf returns what an analysed command destroys for good. input is whatever text could reach its programs on stdin.
func lossesOf(facts policies.Shell, input string) []policies.Loss {
	f := lossFinder{kinds: []policies.Loss{}}
	f.find(facts, input)
	return f.kinds
}

func (f *lossFinder) find(facts policies.Shell, input string) {
	for _, file := range facts.Files {
		if file.Action == policies.ActionRemove && file.Recursive && path.Base(strings.TrimSuffix(file.Path, "/*")) == ".git" {
			f.add(policies.LossGitHistory)
		}
	}
	for _, p := range facts.Programs {
		if p.ReadOnly {
			continue
		}
		if carried, isCarrier := carriedBy(p); isCarrier {
			f.follow(carried, input)
		} else if !onlyLooks(p) {
			f.add(lossOf(p, input))
		}
	}
}

// follow adds the losses of a command that runs somewhere else, where no snapshot has its files.
func (f *lossFinder) follow(c Command, input string) {
	if f.carried++; f.carried > maxCarried {
		return
	}
	c.Dir, c.Home = "/remote", "/remote"
	facts := analyze(c).Shell
	f.find(facts, input)
	for _, file := range facts.Files {
		if file.Action == policies.ActionRemove && file.Recursive && !strings.HasPrefix(file.Path, "/tmp/") {
			f.add(policies.LossStorage)
		}
	}
}

// carriedBy returns the command that a program runs on another machine or in a container, as far as that can be told.
func carriedBy(p policies.Program) (_ Command, isCarrier bool) {
	start := slices.IndexFunc(p.Args, func(arg string) bool { return arg == "exec" || arg == "ssh" || arg == "run" || arg == "rsh" })
	switch {
	case p.Name == "ssh" || p.Name == "ansible":
		start = 0
	case start < 0 || !inList(carriers, p.Name) || slices.ContainsFunc(p.Args[:start], isDestroyingWord):
		return Command{}, false
	case p.Name == "gcloud" && p.Args[start] != "ssh": // as in gcloud run services delete
		return Command{}, false
	}
	// Which options take a value is not known, so the command starts at the first word that looks like one.
	var text Command
	for i := start; i < len(p.Args); i++ {
		arg := strings.TrimPrefix(p.Args[i], "--command=")
		isText := strings.ContainsAny(arg, " \n") && (i == 0 || p.Args[i-1] != "-o")
		switch {
		case arg == "--":
			text = Command{} // what came before was a name
		case text.Text != "" || text.Argv != nil:
		case isText || (isCommandName(arg) && p.Name == "ssh" && i > 0):
			text.Text = strings.Join(append([]string{arg}, p.Args[i+1:]...), " ")
		case isCommandName(arg) && i > start && (i+1 == len(p.Args) || !isCommandName(p.Args[i+1]) || arg == "sudo"):
			text.Argv = p.Args[i:]
		}
	}
	return text, true
}

func isCommandName(word string) bool {
	name := path.Base(word)
	return toolKinds()[name] != "" || inList("sudo sh bash rm git find curl npx python python3 php bundle", name)
}

var (
	helpOrTrial = regexp.MustCompile(`(?i)^(--?help|-\?|--?dry[-_]?run(=(true|client|server))?|--?what-?if|--simulate|--preview(-only)?|` +
		`--generate-cli-skeleton.*|--pretend|--noop)$`)
	httpDelete = regexp.MustCompile(`(?i)(^| )(-[a-z]*X ?|--request[ =]|--method[ =])DELETE( |$)`)
	// destroyingURL matches the calls that destroy by POST.
	destroyingURL = regexp.MustCompile(`/(_delete_by_query|purge(_cache)?|delete(-batch|_series)?|flushall|destroy)(/|\?| |$)`)
	httpPost      = regexp.MustCompile(`(?i)(^| )((-[a-z]*X ?|--request[ =]|--method[ =])?POST|-d|--data\S*|--json)( |$)`)
)

// onlyLooks reports whether a program is asked for help, or for a trial.
func onlyLooks(p policies.Program) bool {
	// To many programs, -h is a host and -n a namespace.
	isLastH := len(p.Args) > 0 && p.Args[len(p.Args)-1] == "-h"
	isShortTrial := inList("git rsync rclone restic borg", p.Name) && slices.ContainsFunc(p.Args, shortTrial.MatchString)
	return isLastH || isShortTrial || slices.ContainsFunc(p.Args, helpOrTrial.MatchString) ||
		(len(p.Args) > 0 && p.Args[len(p.Args)-1] == "help")
}

var shortTrial = regexp.MustCompile(`^-[a-zA-Z]*n[a-zA-Z]*$`)

func lossOf(p policies.Program, input string) policies.Loss {
	name, args := unwrapped(p)
	line := strings.Join(args, " ")
	kind := toolKinds()[name]
	destroys := false
	switch odd := oddSpellings()[name]; {
	case name == "git":
		return lossIf(dropsHistory(p), policies.LossGitHistory)
	case odd != nil && odd.MatchString(line):
		destroys = true
	case (httpDelete.MatchString(line) && !inList(localTools, name)) || (inList("http https xh curlie", name) && hasFold(args, "DELETE")),
		inList("curl wget http https xh", name) && destroyingURL.MatchString(line) && httpPost.MatchString(line):
		return policies.LossHTTPDelete
	case inList(localTools, name) || (kind == "" && isFileTool(name)):
	case runsDestroyingStatement(name, args, input):
		return policies.LossDatabase
	case inList(databaseShells, name):
	default:
		destroys = hasDestroyingWord(name, args)
	}
	if kind == "" {
		kind = policies.LossResource
	}
	return lossIf(destroys, kind)
}

// unwrapped returns a program's name and arguments, without a launcher such as npx, or an ending such as .sh.
func unwrapped(p policies.Program) (name string, args []string) {
	name, args = p.Name, p.Args
	switch {
	case len(args) > 1 && (inList("npx bunx uvx", name) || (inList("python python3 php", name) && inList("manage.py artisan", path.Base(args[0])))):
		args = slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return arg == "-y" })
		name, args = path.Base(strings.Join(args[:min(1, len(args))], "")), args[min(1, len(args)):]
	case len(args) > 1 && inList("npm pnpm yarn bun", name) && args[0] == "run":
		name, args = "script", args[1:2]
	}
	name, _, _ = strings.Cut(name, "@")
	return strings.TrimSuffix(strings.ToLower(name), ".sh"), args
}

// isFileTool reports whether all that a program does to data is among the facts about files.
func isFileTool(name string) bool {
	e := lookUp(name)
	return e != unknownProgram && len(e.subcommands) == 0 && name != "make"
}

func hasFold(words []string, word string) bool {
	return slices.ContainsFunc(words, func(w string) bool { return strings.EqualFold(w, word) })
}

func lossIf(destroys bool, kind policies.Loss) policies.Loss {
	if destroys {
		return kind
	}
	return ""
}

var (
	sqlString           = regexp.MustCompile(`'[^']*'`)
	destroyingStatement = regexp.MustCompile(`(?i)(^|[;(="'\n]|^-[cenq])\s*(drop\s+(table|database|schema|keyspace|index|view|` +
		`materialized|owned|user|role|collection|measurement|series|function|type|extension|sequence|trigger|tablespace|warehouse|stage)\s|` +
		`truncate\s+["\w]|delete\s+from\s|alter\s+table\s+\S+\s+(drop|delete)\s|reset\s+master|purge\s+binary)|\sdetach\s+delete\s|` +
		`\.(drop|dropDatabase|dropCollection|dropIndexes|deleteMany|remove)\(`)
	blindUpdate = regexp.MustCompile(`(?is)(^|;)\s*update\s+\S+\s+set\s([^;]*)`)
)

// runsDestroyingStatement looks at each argument of any program, and at the input of a database's shell.
func runsDestroyingStatement(name string, args []string, input string) bool {
	for i, arg := range args {
		if i > 0 && inList(textOptions, args[i-1]) && !inList(databaseShells, name) {
			continue
		}
		sql := sqlString.ReplaceAllString(arg, "?")
		for _, update := range blindUpdate.FindAllStringSubmatch(sql, -1) {
			if !strings.Contains(strings.ToLower(update[2]), "where") {
				return true
			}
		}
		if destroyingStatement.MatchString(sql) {
			return true
		}
	}
	hasOwnStatement := slices.ContainsFunc(args, func(arg string) bool { return strings.Contains(arg, " ") })
	return inList(databaseShells, name) && !hasOwnStatement && destroyingStatement.MatchString(input)
}

// wordParts splits delete-bucket, db:drop and deleteIndex.
var wordParts = regexp.MustCompile(`[A-Z]+[a-z]*|[a-z]+`)

func isDestroyingWord(word string) bool {
	parts := wordParts.FindAllString(word, maxWordParts)
	if len(parts) == 0 || inList(keepingVerbs, strings.ToLower(parts[0])) || inList(harmlessParts, strings.ToLower(parts[len(parts)-1])) {
		return false
	}
	return slices.ContainsFunc(parts, func(part string) bool { return inList(destroyingVerbs, strings.ToLower(part)) })
}

const maxWordParts, maxSubcommands = 8, 7

// hasDestroyingWord looks where subcommands stand, until it meets one that says what else the program does.
func hasDestroyingWord(name string, args []string) bool {
	// Its own name can be the verb, as in lvremove or pg_dropcluster.
	if destroyingName.MatchString(name) {
		return true
	}
	words := 0
	for i, arg := range args {
		isValue := i > 0 && inList(textOptions, args[i-1])
		switch {
		case arg == "--" || words == maxSubcommands:
			return false
		case destroyingOption.MatchString(arg):
			return true
		case isValue || strings.HasPrefix(arg, "-") || strings.ContainsAny(arg, "/. ="):
		case inList(keepingVerbs, arg) || (inList("logs log search run", arg) && !inList("aws az gcloud gh", name)):
			return false
		case inList(harmlessParts, arg) && words == 0 && name != "gh": // as in `plugin remove`
			return false
		case isDestroyingWord(arg):
			return true
		default:
			words++
		}
	}
	return false
}

var (
	destroyingOption = regexp.MustCompile(`^--?(destroy|delete(-(all|data|topics?|offsets|after|excluded|destination(=true)?))?|drop|purge|wipe)$`)
	destroyingName   = regexp.MustCompile(`^(pg_)?drop(db|user|cluster)$|^(lv|vg|pv)remove$|-(delete|destroy|purge)(-records)?$`)
)

// droppingGitWords holds, for each subcommand of git, the arguments with which it rewrites or drops history.
var droppingGitWords = map[string]*regexp.Regexp{
	"push":       regexp.MustCompile(`^(--force.*|--delete|--mirror|--prune|-[a-z]*[fd][a-z]*|[+:].+)$`),
	"branch":     regexp.MustCompile(`^(-[a-zA-Z]*[DMf][a-zA-Z]*|--force)$`),
	"reset":      regexp.MustCompile(`^--(hard|merge)$`),
	"stash":      regexp.MustCompile(`^(drop|clear)$`),
	"reflog":     regexp.MustCompile(`^(expire|delete|drop)$`),
	"gc":         regexp.MustCompile(`^--prune=(now|all)$`),
	"tag":        regexp.MustCompile(`^(-d|--delete)$`),
	"update-ref": regexp.MustCompile(`^-d$`),
}

func dropsHistory(p policies.Program) bool {
	if slices.Contains([]string{"filter-branch", "filter-repo", "prune"}, p.Subcommand) {
		return !slices.Contains(p.Args, "--analyze")
	}
	words, isListed := droppingGitWords[p.Subcommand]
	return isListed && slices.ContainsFunc(p.Args, words.MatchString)
}
