package here

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/hostport"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/runner/confinement"
	"github.com/remit-exec/remit/policies"
)

// maxNamed is how many files or hosts a line of the summary names.
const maxNamed = 8

// Summary says what a run has done.
type Summary struct {
	Project   Project
	SessionID string
	Changes   *devicelink.Changes
	Notices   []confinement.Notice
	// Reached and Refused hold hosts, as an allowlist would name them.
	Reached, Refused []string
}

// Lines returns the summary, which is empty for a run that has changed and reached nothing.
func (s Summary) Lines() (lines []string) {
	for _, notice := range s.Notices {
		if notice.Kind != confinement.Hidden {
			lines = append(lines, strings.ReplaceAll(notice.String(), s.Project.Dir+"/", ""))
		}
	}
	var changed []string
	for _, change := range s.Changes.Changes {
		changed = append(changed, s.Project.Relative(change.Path))
	}
	if count := len(changed) + s.Changes.Omitted; count > 0 {
		lines = append(lines, fmt.Sprintf("changed %s: %s; see `remit diff`, or take it back with `remit undo %s`",
			plain.Count(count, "path"), List(changed), s.SessionID))
	}
	if len(s.Reached) > 0 {
		lines = append(lines, "reached "+List(s.Reached))
	}
	if len(s.Refused) > 0 {
		lines = append(lines, "refused "+List(s.Refused))
	}
	return lines
}

// Relative spells a path from the project's folder, if it is in there.
func (p Project) Relative(path string) string {
	if rel, err := filepath.Rel(p.Dir, path); err == nil && filepath.IsLocal(rel) {
		return rel
	}
	return path
}

// List names the first few of some things.
func List(names []string) string {
	if len(names) <= maxNamed {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:maxNamed], ", "), len(names)-maxNamed)
}

// Hosts returns those about which the gate has given a session one verdict, from the audit log.
func Hosts(ctx context.Context, c *client.Client, sessionID string, verdict client.Verdict) ([]string, error) {
	const pageSize, maxPages = 200, 100
	hosts := map[string]bool{}
	query := client.AuditQuery{SessionID: sessionID, Kind: "decision.egress", Verdict: verdict, Limit: pageSize}
	for range maxPages {
		page, err := c.Audit(ctx, query)
		if err != nil {
			return nil, err
		}
		for _, record := range page.Records {
			var payload struct {
				Details struct{ Input policies.EgressInput }
			}
			if json.Unmarshal(record.Payload, &payload) == nil {
				to := payload.Details.Input.Destination
				hosts[hostport.Endpoint{Host: to.Host, Port: to.Port}.AllowlistEntry()] = true
			}
		}
		if query.Cursor = page.Next; query.Cursor == "" {
			return slices.Sorted(maps.Keys(hosts)), nil
		}
	}
	return append(slices.Sorted(maps.Keys(hosts)), "and any that only `remit audit list` goes back to"), nil
}
