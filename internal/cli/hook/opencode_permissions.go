package hook

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tailscale/hujson"

	"github.com/remit-exec/remit/internal/lib/textfile"
)

// rule is one pattern for one of OpenCode's tools, whose name may be a pattern too.
type rule struct {
	Action   string `json:"action"`
	Resource string `json:"resource"`
	Effect   string `json:"effect"`
}

// sets says which of OpenCode's tools each set of remit.patterns stands for.
var sets = []struct {
	name  string
	tools []string
}{{"commands", []string{"bash", "shell"}}, {"reads", []string{"read"}}, {"edits", []string{"edit"}}}

// ImportOpenCodePermissions returns the Rego for a configuration file in JSON or JSONC, and what in it has no counterpart.
func ImportOpenCodePermissions(text []byte) (rego string, skipped []string, _ error) {
	root, err := hujson.Parse(append(textfile.Decode(text), '\n')) // which ends a last comment
	if err != nil {
		return "", nil, errors.New(strings.TrimPrefix(err.Error(), "hujson: "))
	}
	root.Standardize()
	top, _ := root.Value.(*hujson.Object)
	var rules []rule
	for i := 0; top != nil && i < len(top.Members) && err == nil; i++ {
		var more []rule
		switch member := top.Members[i]; nameOf(member) {
		case "permission":
			more, err = flatten(member.Value, rule{}, 0)
		case "permissions":
			if json.Unmarshal(member.Value.Pack(), &more) != nil {
				err = errors.New(`permissions is a list like [{"action": "shell", "resource": "git *", "effect": "allow"}]`)
			}
		case "agent", "agents", "tools":
			skipped = append(skipped, "what is set under "+nameOf(member))
		}
		rules = append(rules, more...)
	}
	if err != nil {
		return "", nil, err
	}
	rego, others, err := render(rules)
	return rego, append(skipped, others...), err
}

func nameOf(member hujson.ObjectMember) string {
	name, _ := member.Name.Value.(hujson.Literal)
	return name.String()
}

// flatten lists the rules of version 1 in their order. There an effect may stand for all tools, for
// one, or for one of its patterns.
func flatten(value hujson.Value, r rule, depth int) (rules []rule, _ error) {
	if depth == 0 {
		r = rule{Action: "*", Resource: "*"}
	}
	if effect, isLiteral := value.Value.(hujson.Literal); isLiteral {
		r.Effect = effect.String()
		return []rule{r}, nil
	}
	object, isObject := value.Value.(*hujson.Object)
	if !isObject || depth == 2 {
		return nil, fmt.Errorf("the permission for %s is neither allow, ask or deny, nor patterns for those", r.Action)
	}
	for _, member := range object.Members {
		if depth == 0 {
			r.Action = nameOf(member)
		} else {
			r.Resource = nameOf(member)
		}
		more, err := flatten(member.Value, r, depth+1)
		if err != nil {
			return nil, err
		}
		rules = append(rules, more...)
	}
	return rules, nil
}

func render(rules []rule) (rego string, skipped []string, _ error) {
	lines := make([]string, len(sets))
	for _, r := range rules {
		if !slices.Contains([]string{"allow", "ask", "deny"}, r.Effect) || r.Action == "" || r.Resource == "" {
			return "", nil, fmt.Errorf("the rule for %q and %q has the effect %q; it needs both, and allow, ask or deny",
				r.Action, r.Resource, r.Effect)
		}
		action := regexp.MustCompile("^" +
			strings.NewReplacer(`\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(strings.ToValidUTF8(r.Action, "?"))) + "$")
		if rest, inHome := strings.CutPrefix(r.Resource, "$HOME"); inHome {
			r.Resource = "~" + rest
		}
		var pattern bytes.Buffer
		encoder := json.NewEncoder(&pattern)
		encoder.SetEscapeHTML(false)
		_ = encoder.Encode(r.Resource) // a string always can be
		used := false
		for i, set := range sets {
			if slices.ContainsFunc(set.tools, action.MatchString) {
				lines[i] += fmt.Sprintf("\t[%s, %q],\n", bytes.TrimSpace(pattern.Bytes()), r.Effect)
				used = true
			}
		}
		if what := "the rules for " + r.Action; !used && !slices.Contains(skipped, what) {
			skipped = append(skipped, what)
		}
	}
	for i, set := range sets {
		if lines[i] != "" {
			rego += fmt.Sprintf("\n%s contains [\n%s]\n", set.name, lines[i])
		}
	}
	if rego == "" {
		return "", nil, errors.New("it has no permission for bash, shell, read or edit")
	}
	return "# From OpenCode's permissions. In each list, the last match wins.\npackage remit.patterns\n" +
		rego, skipped, nil
}
