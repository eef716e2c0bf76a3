package exec

import (
	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/state/store"
)

// storedView returns what an exec's row alone can say. That is all there is to say once the exec has ended.
func storedView(row store.Exec) *client.Exec {
	view := &client.Exec{
		ID:          row.ID,
		SessionID:   row.SessionID,
		TurnID:      row.TurnID,
		Side:        row.Request.Side,
		Device:      row.Request.Device,
		Command:     row.Request.Command,
		Argv:        row.Request.Argv,
		Cwd:         row.Request.Cwd,
		User:        row.Request.User,
		Terminal:    row.Request.Terminal != nil,
		CreatedAt:   row.CreatedAt,
		EndReason:   row.Outcome.Reason,
		ExitCode:    row.Outcome.ExitCode,
		Signal:      row.Outcome.Signal,
		Error:       row.Outcome.Problem,
		StdoutBytes: row.Outcome.Bytes[devicelink.Stdout],
		StderrBytes: row.Outcome.Bytes[devicelink.Stderr],
		Connections: row.Outcome.Connections,
		Woken:       row.Waking != store.NotWoken,
		RolledBack:  row.Waking == store.WokenRolledBack,
	}
	switch {
	case row.EndedAt.IsZero() && row.BootID == "":
		view.State = client.ExecPending
	case row.EndedAt.IsZero():
		view.State = client.ExecRunning
	case view.ExitCode == nil:
		view.State = client.ExecLost
		view.EndedAt = &row.EndedAt
	default:
		view.State = client.ExecExited
		view.EndedAt = &row.EndedAt
	}
	return view
}

func (r *run) view() *client.Exec {
	r.mu.Lock()
	view := storedView(r.row)
	current := r.state
	approvalID := r.approvalID
	r.mu.Unlock()
	if current == stateEnded {
		return view
	}

	sizes := r.output.sizes()
	view.StdoutBytes = sizes[devicelink.Stdout]
	view.StderrBytes = sizes[devicelink.Stderr]
	view.Connections = r.work.Connections()
	view.WaitingFor = r.work.Status().WaitingFor
	switch {
	case current == stateAwaitingApproval:
		view.WaitingFor = client.CodeApprovalPending
		view.ApprovalID = approvalID
	case view.WaitingFor == "" && r.output.heldBackByReader():
		view.WaitingFor = client.CodeReaderBehind
	}
	return view
}
