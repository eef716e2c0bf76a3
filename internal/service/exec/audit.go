package exec

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/lib/redact"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
)

func entryOf(row store.Exec, kind, summary string) audit.Entry {
	return audit.Entry{
		Kind:      kind,
		Principal: row.Principal,
		Scope:     row.Scope,
		SessionID: row.SessionID,
		Summary:   fmt.Sprintf("%s: %s", row.ID, summary),
	}
}

type startDetails struct {
	ExecID   string          `json:"execId"`
	TurnID   string          `json:"turnId"`
	Side     client.Side     `json:"side"`
	Device   string          `json:"device,omitempty"`
	Command  string          `json:"command"`
	Shell    bool            `json:"shell"`
	Cwd      string          `json:"cwd,omitempty"`
	User     client.User     `json:"user,omitempty"`
	EnvNames []string        `json:"envNames,omitempty"`
	Timeout  client.Duration `json:"timeout,omitempty"`
	Terminal bool            `json:"terminal,omitempty"`
}

// auditStart records an exec's command. It has only started once it is tied to a runner. Until then it may still be refused.
func auditStart(b *audit.Batch, row store.Exec, profile client.Profile) {
	req := row.Request
	device := req.Device
	if device == "" && req.Side == client.SideExec {
		device = profile.Device
	}
	command := redact.Command(cmp.Or(req.Command, plain.Shell(req.Argv)))
	kind := "exec.started"
	if row.BootID == "" {
		kind = "exec.queued"
	}
	audit.Add(b, entryOf(row, kind, plain.Cut(command, 200)), startDetails{
		ExecID:   row.ID,
		TurnID:   row.TurnID,
		Side:     req.Side,
		Device:   device,
		Command:  command,
		Shell:    req.Command != "",
		Cwd:      req.Cwd,
		User:     req.User,
		EnvNames: slices.Sorted(maps.Keys(req.Env)),
		Timeout:  req.Timeout,
		Terminal: req.Terminal != nil,
	})
}

type endDetails struct {
	ExecID string `json:"execId"`
	store.Outcome
}

func auditEnd(b *audit.Batch, row store.Exec) {
	outcome := row.Outcome
	outcome.Connections = client.Connections{} // the gate has audited its own part
	summary := string(outcome.Reason)
	if outcome.ExitCode != nil {
		summary += fmt.Sprintf(", status %d", *outcome.ExitCode)
	}
	audit.Add(b, entryOf(row, "exec.ended", summary), endDetails{row.ID, outcome})
}
