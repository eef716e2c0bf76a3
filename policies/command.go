package policies

import "context"

// Ruling is the decision of remit.command, remit.file or remit.connector. If Allow is false, Deny or
// Ask has an entry.
type Ruling struct {
	Decision
	// Ask holds the reasons why a person must decide. It has no effect if Deny has an entry.
	Ask []Denial `json:"ask,omitempty"`
	// Safe says that an allowed command needs no reviewer.
	Safe bool `json:"safe,omitempty"`
}

func (r *Ruling) settle(err error) {
	if err != nil || len(r.Ask) == 0 {
		r.Decision.settle(err)
	}
	r.Allow = len(r.Deny)+len(r.Ask) == 0
}

// Place describes the target on which a command runs, or on which a file is.
type Place struct {
	Kind    string `json:"kind" enum:"sandbox,device"`
	Device  string `json:"device" doc:"Its name. Empty in a sandbox, and for a check or a hook."`
	Home    string `json:"home"`
	WorkDir string `json:"workDir"`
}

// CommandInput is the input of remit.command.
type CommandInput struct {
	Time           string        `json:"time" doc:"RFC 3339, in UTC, to the minute."`
	Principal      Principal     `json:"principal"`
	Scope          Scope         `json:"scope"`
	Session        Session       `json:"session"`
	Place          Place         `json:"place"`
	Placeholders   []Placeholder `json:"placeholders" nullable:"false"`
	Granted        bool          `json:"granted" doc:"A person has approved just this."`
	Irreversible   []Loss        `json:"irreversible" nullable:"false" enum:"git_history,database,cloud,cluster,container,storage,secrets,backup,http_delete,resource" doc:"What it destroys for good."`
	OnIrreversible string        `json:"onIrreversible" enum:"flag,ask,deny" doc:"The profile's irreversible."`
	Shell
}

// Loss is a kind of thing that a command destroys for good.
type Loss string

// The kinds of loss.
const (
	LossGitHistory Loss = "git_history"
	LossDatabase   Loss = "database"
	LossCloud      Loss = "cloud"
	LossCluster    Loss = "cluster"
	LossContainer  Loss = "container"
	// LossStorage is objects, volumes, and files on another machine.
	LossStorage    Loss = "storage"
	LossSecrets    Loss = "secrets"
	LossBackup     Loss = "backup"
	LossHTTPDelete Loss = "http_delete"
	// LossResource is whatever a tool looks after that the review does not know.
	LossResource Loss = "resource"
)

// Placeholder is a variable that stands for a connector's secret.
type Placeholder struct {
	Variable string `json:"variable"`
	Host     string `json:"host" doc:"The connector's."`
}

// Shell holds the facts that the parse of a command and its scripts has found. Text that appears only in a program's
// args, and in none of the other lists, is just data.
type Shell struct {
	Programs []Program `json:"programs" nullable:"false"`
	Files    []FileUse `json:"files" nullable:"false"`
	Sends    []Send    `json:"sends" nullable:"false"`
	Scripts  []Script  `json:"scripts" nullable:"false"`
	Unknown  []Unknown `json:"unknown" nullable:"false"`
	ForkBomb bool      `json:"forkBomb"`
}

// Program is one simple command, without its wrappers.
type Program struct {
	Name       string   `json:"name" doc:"Without its folder."`
	Args       []string `json:"args" nullable:"false" doc:"With quotes removed and known variables expanded."`
	Subcommand string   `json:"subcommand" doc:"Such as push, for a program that is known to have them."`
	Line       string   `json:"line" doc:"The program and its args, less the options before a subcommand."`
	Dir        string   `json:"dir"`
	Wrappers   []string `json:"wrappers,omitempty" nullable:"false" doc:"Such as sudo and xargs, outermost first."`
	Written    []string `json:"written,omitempty" nullable:"false" doc:"Its other spellings: with each wrapper, its folder, or all its options."`
	Env        []string `json:"env,omitempty" nullable:"false" doc:"The names of the variables that the request or the command sets for it."`
	Script     string   `json:"script,omitempty" doc:"The script that it stands in."`
	Elevated   bool     `json:"elevated,omitempty" doc:"It runs as another user."`
	ReadOnly   bool     `json:"readOnly" doc:"With these args it is known to change nothing."`
}

// FileAction is what is done to a path.
type FileAction string

// The actions on a path.
const (
	// ActionRead reads a file's content, in order to show, copy or send it.
	ActionRead FileAction = "read"
	// ActionMention is an argument of a program that the review does not know. The argument may not be a path at all.
	ActionMention FileAction = "mention"
	ActionWrite   FileAction = "write"
	ActionRemove  FileAction = "remove"
	// ActionTouch changes a mode, an owner or a time, or makes a folder.
	ActionTouch FileAction = "touch"
	// ActionList sees only names and sizes.
	ActionList FileAction = "list"
)

// FileUse is one use of a path.
type FileUse struct {
	Path      string     `json:"path" doc:"Absolute, unless it starts with something unknown. Wildcards and unknown variables stand as written."`
	Action    FileAction `json:"action" enum:"read,mention,write,remove,touch,list"`
	Pattern   string     `json:"pattern,omitempty" doc:"If it has either: a regular expression for the paths that it may be."`
	Recursive bool       `json:"recursive,omitempty"`
	Redirect  bool       `json:"redirect,omitempty" doc:"The shell does it, and no program."`
	Moved     bool       `json:"moved,omitempty" doc:"For a removal: it is only moved somewhere else."`
	Covered   bool       `json:"covered,omitempty" doc:"For a recursive removal on a device: a snapshot holds it all."`
}

// Send describes a network command, and the data that flows into it.
type Send struct {
	Program     string    `json:"program"`
	Hosts       []string  `json:"hosts" nullable:"false" doc:"Those that are known."`
	Variables   []string  `json:"variables" nullable:"false" doc:"Those whose values came from outside the command."`
	Files       []FileUse `json:"files" nullable:"false"`
	Environment bool      `json:"environment" doc:"All variables, as from env."`
}

// Script is a local script that the review has read.
type Script struct {
	Path   string `json:"path"`
	Digest string `json:"digest" doc:"SHA-256."`
}

// UnknownKind says which part of a command the review could not understand.
type UnknownKind string

// The kinds of unknown part.
const (
	// UnknownSyntax is text that does not parse.
	UnknownSyntax UnknownKind = "syntax"
	// UnknownRest is what lay beyond a limit.
	UnknownRest    UnknownKind = "cutShort"
	UnknownProgram UnknownKind = "program"
	// UnknownScript is a script that could not be read.
	UnknownScript UnknownKind = "script"
	// UnknownCode is code in another language, in which the review sees only plain calls.
	UnknownCode UnknownKind = "code"
	UnknownPath UnknownKind = "path"
)

// Unknown is a part of a command that the review could not understand.
type Unknown struct {
	Kind   UnknownKind `json:"kind" enum:"syntax,cutShort,program,script,code,path"`
	Detail string      `json:"detail"`
}

// FileInput is the input of remit.file.
type FileInput struct {
	Time      string    `json:"time" doc:"RFC 3339, in UTC, to the minute."`
	Principal Principal `json:"principal"`
	Scope     Scope     `json:"scope"`
	Session   Session   `json:"session"`
	Place     Place     `json:"place"`
	Files     []FileUse `json:"files" nullable:"false" doc:"The path, and where it leads if it has a symlink."`
	Granted   bool      `json:"granted" doc:"A person has approved just this."`
}

// Command decides whether a command runs, waits for a person, or needs a reviewer.
func (e *Engine) Command(ctx context.Context, input CommandInput) (Ruling, Evaluation) {
	return rule(ctx, e, commandPackage, input)
}

// File decides whether a call of the file API goes ahead, or waits for a person.
func (e *Engine) File(ctx context.Context, input FileInput) (Ruling, Evaluation) {
	return rule(ctx, e, filePackage, input)
}

func rule[In any](ctx context.Context, e *Engine, pkg string, input In) (Ruling, Evaluation) {
	ruling, how, err := decide[Ruling](ctx, e, pkg, input)
	ruling.settle(err)
	return ruling, how
}
