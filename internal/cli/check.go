package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/remit-exec/remit/broker"
	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/cli/hook"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/policies"
)

// checkFlags say whose rules a check or a hook goes by.
type checkFlags struct {
	localRules
	scope string
}

func (f *checkFlags) register(set *pflag.FlagSet) {
	f.localRules.register(set)
	set.StringVar(&f.scope, "scope", "", "where the chat lives, such as acme/eng")
}

// checker returns a way to the named broker, or else to one in this process, and what closes it.
func (f *checkFlags) checker(ctx context.Context) (_ hook.Checker, done func() error, err error) {
	var c *client.Client
	done = func() error { return nil }
	switch {
	case !isRemote():
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // so that `| head` lets the broker close
		b, err := openLocal(ctx, string(broker.RuntimeNone), f.localRules)
		if err != nil {
			return nil, nil, err
		}
		c = b.Client()
		done = b.Close
		if in, err := scope.Parse(f.scope); err == nil && f.scope != "" {
			// The check says if that failed.
			_, _ = c.Apply(ctx, strings.NewReader(fmt.Sprintf("{kind: Org, name: %q}", in.Org())), client.ApplyOptions{})
		}
	case f.localRules != (localRules{}):
		return nil, nil, fmt.Errorf("--policy and --review work only with a broker inside this process; "+
			"unset %s and %s to use one", envURL, envToken)
	default:
		c, err = connect()
		if err != nil {
			return nil, nil, err
		}
	}
	return func(ctx context.Context, req client.CheckRequest) (*client.CheckResult, error) {
		req.Scope = f.scope
		return c.Check(ctx, req)
	}, done, nil
}

func checkCommand() *cobra.Command {
	var flags checkFlags
	var base client.CheckRequest
	var asJSON, asLines bool
	cmd := &cobra.Command{
		Use:   "check [flags] COMMAND | --jsonl",
		Short: "Judge a command without running it, and show why",
		Long: `Judge shell text without running it, as if this folder were the work directory.
The scripts that it would run are read from here.

The exit status is 0 if it would run, 126 if it would be refused or wait for a
person, and 125 if Remit failed. With --jsonl each line of input is a JSON string,
and gets one line of verdict, code, reason and irreversible. Any other line, even a blank one, is denied.`,
		Example: "  remit check 'cd ~/.ssh && cat id_rsa'\n  remit check --mode device 'rm -rf ~/notes'",
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if asLines == (len(args) > 0) {
			return usage(cmd, errors.New("give a command, or --jsonl"))
		}
		base.Cwd, err = os.Getwd()
		if err != nil {
			return err
		}
		check, done, err := flags.checker(cmd.Context())
		if err != nil {
			return err
		}
		defer func() { err = cmp.Or(err, done()) }()
		judge := func(command string) (*client.CheckResult, error) {
			req := base
			req.Command = command
			if err := hook.Describe(cmd.Context(), &req); err != nil {
				return nil, err
			}
			return check(cmd.Context(), req)
		}
		if asLines {
			return checkLines(os.Stdin, judge)
		}
		if len(args) > 1 {
			args = []string{plain.Shell(args)}
		}
		result, err := judge(args[0])
		if err := show(result, err, asJSON, showCheck); err != nil || result.Verdict == client.VerdictAllow {
			return err
		}
		return exitStatus(fault.ExitRefused)
	}
	set := cmd.Flags()
	set.SetInterspersed(false)
	flags.register(set)
	set.Var(oneOf(&base.RunMode, "sandbox", "paired", "device"), "mode", "run mode (default sandbox)")
	set.StringVar(&base.Intent, "intent", "", "what the user asked for, which a reviewer sees")
	set.BoolVar(&asLines, "jsonl", false, "judge each line of stdin")
	return jsonFlag(cmd, &asJSON)
}

func showCheck(t table, result *client.CheckResult) {
	t.field("Verdict", fmt.Sprintf("%s [%s], by the stage %s", result.Verdict, result.Code, result.Stage))
	if len(result.Irreversible) > 0 {
		t.field("Irreversible", strings.Join(result.Irreversible, ", "))
	}
	t.field("Reason", result.Reason)
	t.field("Hint", result.Hint)
	var facts policies.Shell
	_ = json.Unmarshal(result.Input, &facts) // the verdict stands without them
	for _, p := range facts.Programs {
		t.field("Runs", joinSet(p.Line, labelled("under", strings.Join(p.Wrappers, " ")), labelled("from", p.Script),
			wordIf(p.ReadOnly, "read-only")))
	}
	verbs := map[policies.FileAction]string{
		policies.ActionRead:    "Reads",
		policies.ActionMention: "May read",
		policies.ActionWrite:   "Writes",
		policies.ActionRemove:  "Removes",
		policies.ActionTouch:   "Touches",
	}
	for _, f := range facts.Files {
		t.field(verbs[f.Action], joinSet(f.Path, wordIf(f.Recursive, "with all in it")))
	}
	for _, send := range facts.Sends {
		what := slices.Clone(send.Variables)
		for i := range what {
			what[i] = "$" + what[i]
		}
		for _, f := range send.Files {
			what = append(what, f.Path)
		}
		t.field("Sends", joinSet("by "+send.Program, labelled("to", strings.Join(send.Hosts, " ")),
			strings.Join(what, " "), wordIf(send.Environment, "the environment")))
	}
	for _, u := range facts.Unknown {
		t.field("Unknown", fmt.Sprintf("%s: %s", u.Kind, u.Detail))
	}
	showOpinions(t, result.Opinions)
}

func showOpinions(t table, opinions []client.Opinion) {
	for _, o := range opinions {
		for _, failure := range o.Failures {
			t.field("Reviewer", fmt.Sprintf("%s: %s [%s]", failure.Endpoint, failure.Detail, failure.Failure))
		}
		if o.Choice != "" {
			t.field("Reviewer", fmt.Sprintf("%s says %s, with confidence %.2f", o.Model, o.Choice, o.Confidence))
		}
	}
}
