package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/decide/replay"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/lib/textfile"
	"github.com/remit-exec/remit/policies"
)

type explainFlags struct {
	policy, input string
	sets          []string
}

func policyExplainCommand() *cobra.Command {
	var flags explainFlags
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "explain DECISION | PACKAGE",
		Short: "Show the input of a decision, and the rules that fired",
		Long: `Show the input of a decision, and the rules that fired in the policy that made it.

With --set or --policy it is a what-if, which decides and records nothing. So it is
with a package in place of a decision, whose input is blank but for what you give.`,
		Example: `  remit policy explain "$decision"
  remit policy explain "$decision" --policy policy --set trigger=message
  remit policy explain access --set principal.kind=platform --set action=token.create`,
		Args: takes(1, 1),
		RunE: remoteOrLocal(func(ctx context.Context, c *client.Client, args []string) error {
			e, err := flags.explain(ctx, c, args[0])
			if err := show(e, err, asJSON, showExplanation); err != nil || asJSON || e.Input == nil {
				return err
			}
			var input bytes.Buffer
			err = json.Indent(&input, e.Input, "", "  ")
			fmt.Println("Input:\n  " + plain.Lines(input.String(), "  "))
			return err
		}),
	}
	cmd.Flags().Var(onceOnly{&flags.policy}, "policy", "decide by the folder or bundle at `SOURCE`")
	cmd.Flags().Var(onceOnly{&flags.input}, "input", "take the input from a JSON `FILE`, or with - from stdin")
	cmd.Flags().StringArrayVar(&flags.sets, "set", nil,
		"change the input, as in scope=acme/prod; a `FIELD=VALUE` whose value may be JSON")
	return jsonFlag(cmd, &asJSON)
}

func (f explainFlags) explain(ctx context.Context, c *client.Client, what string) (_ *client.Explanation, err error) {
	asked := client.WhatIf{Package: "remit." + strings.TrimPrefix(what, "remit."), Input: json.RawMessage("{}")}
	var overruled bool
	if strings.Contains(what, "_") {
		e, err := c.Explain(ctx, what)
		if err != nil || f.policy+f.input == "" && len(f.sets) == 0 {
			return e, err
		}
		if e.Package == "" {
			return nil, errors.New(e.Note)
		}
		asked = client.WhatIf{Package: e.Package, Input: e.Input}
		overruled = e.Overruled
	}
	if f.input != "" {
		asked.Input, err = readInput(f.input)
		if err != nil {
			return nil, err
		}
	}
	for _, assignment := range f.sets {
		asked.Input, err = assign(asked, assignment)
		if err != nil {
			return nil, fmt.Errorf("--set %s: %w", assignment, err)
		}
	}
	e, err := f.whatIf(ctx, c, asked)
	if err == nil && overruled {
		e.Note = "The broker refused the recorded request whatever a policy says."
	}
	return e, err
}

func (f explainFlags) whatIf(
	ctx context.Context, c *client.Client, asked client.WhatIf,
) (_ *client.Explanation, err error) {
	asked.Input, err = policies.CompleteInput(asked.Package, asked.Input)
	if err != nil {
		return nil, err
	}
	if f.policy == "" {
		return c.WhatIf(ctx, asked)
	}
	engine, err := policies.New(ctx, policies.Options{Source: f.policy})
	if err != nil {
		return nil, err
	}
	return replay.Explain(ctx, engine.Policy(), asked.Package, asked.Input, time.Time{}, true), nil
}

// assign takes a value as JSON where that fits, and else as text. A scope's name sets all its parts.
func assign(asked client.WhatIf, assignment string) (json.RawMessage, error) {
	field, value, found := strings.Cut(strings.TrimPrefix(assignment, "input."), "=")
	if !found {
		return nil, errors.New("write it as FIELD=VALUE")
	}
	if field == "scope.name" || field == "scope" && !json.Valid([]byte(value)) {
		in, err := scope.Parse(value)
		if err != nil {
			return nil, err
		}
		facts, _ := json.Marshal(guard.ScopeFacts(in))
		field = "scope"
		value = string(facts)
	}
	if input, err := setField(asked.Input, strings.Split(field, "."), json.RawMessage(value)); err == nil {
		if _, err := policies.CompleteInput(asked.Package, input); err == nil || strings.IndexAny(value, "[{") == 0 {
			return input, nil
		}
	}
	text, _ := json.Marshal(value)
	return setField(asked.Input, strings.Split(field, "."), text)
}

// openInput opens a file, or for - stdin.
func openInput(name string) (*os.File, error) {
	if name == "-" {
		return os.Stdin, nil
	}
	return os.Open(name)
}

func readInput(name string) ([]byte, error) {
	f, err := openInput(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, 4<<20))
	return textfile.Decode(text), err
}

func setField(object json.RawMessage, path []string, value json.RawMessage) (_ json.RawMessage, err error) {
	if len(path) == 0 {
		return value, nil
	}
	fields := map[string]json.RawMessage{}
	if object != nil && (json.Unmarshal(object, &fields) != nil || fields == nil) {
		return nil, fmt.Errorf("what would hold %s is no object; set a list as a whole, in JSON", path[0])
	}
	fields[path[0]], err = setField(fields[path[0]], path[1:], value)
	if err != nil {
		return nil, err
	}
	return json.Marshal(fields)
}

func showExplanation(t table, e *client.Explanation) {
	t.field("Decision", cmp.Or(e.DecisionID, "none, as this is a what-if"))
	t.field("What", e.Summary)
	t.field("Verdict", string(e.Verdict))
	if e.Package != "" {
		t.field("Policy", fmt.Sprintf("%s, of revision %s, says %s", e.Package, e.Revision, e.Outcome))
	}
	for _, r := range e.Reasons {
		t.field("Reason", fmt.Sprintf("%s [%s]", r.Reason, r.Code))
		t.field("Hint", r.Hint)
	}
	if r := e.Review; r != nil {
		t.field("Review", fmt.Sprintf("%s [%s], by the stage %s", r.Reason, r.Code, r.Stage))
		showOpinions(t, r.Opinions)
	}
	t.field("Answer", e.Answer)
	for _, rule := range e.Rules {
		t.field("Fired", joinSet(fmt.Sprintf("%s:%d", rule.File, rule.Line), rule.Rule, cmp.Or(rule.Code, rule.Message)))
	}
	if len(e.Rules) == 0 && e.Note == "" {
		t.field("Fired", "no rule")
	}
	t.field("Note", e.Note)
}
