package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/hostport"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/policies"
)

// suggestHosts prints the flags that would have let a run's refused connections through.
func suggestHosts(e *client.Exec) {
	var flags []string
	for _, r := range e.Refusals {
		if r.Code != client.CodeHostNotAllowed {
			continue
		}
		entry := hostport.Endpoint{Host: r.Host, Port: r.Port}.AllowlistEntry()
		if !slices.Contains(flags, entry) {
			flags = append(flags, "--allow-host", entry)
		}
	}
	if len(flags) > 0 && isRemote() {
		say("if the profile has them, this allows those hosts: %s", plain.Shell(flags))
	} else if len(flags) > 0 {
		say("to allow that, add: %s", plain.Shell(flags))
	}
}

// maxRefusals bounds how far back an allowlist is gathered from.
const maxRefusals = 20_000

func auditAllowlistCommand() *cobra.Command {
	var session string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "allowlist",
		Short: "Propose the egress that would have allowed what a session was refused",
		Long: `Print the session's egress, with the hosts and requests added that its allowlist
refused, for a profile. Read it first: the session's commands chose those names.`,
		Args: takes(0, 0),
		RunE: remoteOrLocal(func(ctx context.Context, c *client.Client, _ []string) error {
			egress, err := propose(ctx, c, session)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(egress)
			}
			fmt.Print(egressYAML(egress))
			return nil
		}),
	}
	cmd.Flags().StringVar(&session, "session", "", "the session (default: the last that was refused a connection)")
	return jsonFlag(cmd, &asJSON)
}

type egressRecord struct {
	Details struct {
		Input  policies.EgressInput
		Result policies.EgressDecision
	}
}

func propose(ctx context.Context, c *client.Client, session string) (*client.Egress, error) {
	query := client.AuditQuery{SessionID: session, Kind: "decision.egress", Verdict: client.VerdictDeny, Limit: 200}
	egress := &client.Egress{Level: client.EgressAllowlist}
	added := false
	read := 0
	for more := true; more; more = query.Cursor != "" && read < maxRefusals {
		page, err := c.Audit(ctx, query)
		if err != nil {
			return nil, err
		}
		read += len(page.Records)
		for _, r := range page.Records {
			var record egressRecord
			query.SessionID = cmp.Or(query.SessionID, r.SessionID)
			if r.SessionID == query.SessionID && json.Unmarshal(r.Payload, &record) == nil {
				added = allow(egress, record) || added
			}
		}
		query.Cursor = page.Next
	}
	if !added {
		return nil, errors.New("the log has no refusal " + cmp.Or(labelled("of", query.SessionID), "of a session") +
			" that an allowlist would lift")
	}
	say("for session %s", query.SessionID)
	slices.Sort(egress.Hosts)
	egress.Hosts = slices.Compact(egress.Hosts)
	return egress, nil
}

// allow adds what would have allowed a refused connection or request, if an allowlist can.
func allow(egress *client.Egress, record egressRecord) bool {
	input := record.Details.Input
	denials := record.Details.Result.Deny
	addRule := func(rule client.EgressRule) {
		if !slices.ContainsFunc(egress.Rules, func(r client.EgressRule) bool { return fmt.Sprint(r) == fmt.Sprint(rule) }) {
			egress.Rules = append(egress.Rules, rule)
		}
	}
	if len(egress.Hosts)+len(egress.Rules) == 0 {
		egress.Hosts = input.Egress.Hosts
		for _, rule := range input.Egress.Rules {
			addRule(client.EgressRule(rule))
		}
	}
	switch to := input.Destination; {
	case len(denials) != 1:
		return false
	case denials[0].Code == string(client.CodeHostNotAllowed):
		egress.Hosts = append(egress.Hosts, hostport.Endpoint{Host: to.Host, Port: to.Port}.AllowlistEntry())
	case denials[0].Code == "request_not_allowed" && input.HTTP != nil &&
		!strings.ContainsAny(input.HTTP.Path, `*?[]{}#%`):
		addRule(client.EgressRule{
			Host:    to.Host,
			Ports:   []int{to.Port},
			Methods: []string{input.HTTP.Method},
			Paths:   []string{input.HTTP.Path},
		})
	default:
		return false
	}
	return true
}

// egressYAML writes each entry as JSON, which is YAML too, so that no name can add a line.
func egressYAML(e *client.Egress) string {
	return "egress:\n  level: " + string(e.Level) + "\n" + yamlList("hosts", e.Hosts) + yamlList("rules", e.Rules)
}

func yamlList[T any](name string, items []T) string {
	var lines strings.Builder
	for i, item := range items {
		if i == 0 {
			lines.WriteString("  " + name + ":\n")
		}
		text, _ := json.Marshal(item)
		lines.WriteString("    - " + plain.Line(string(text)) + "\n")
	}
	return lines.String()
}
