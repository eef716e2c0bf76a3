package exec

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/state/store"
)

// maxText is how much of each stream an exec's JSON holds.
const maxText = 1 << 20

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

// viewWithText returns an exec's view, with the start of its output if withText is set.
func viewWithText(ctx context.Context, e execution, withText bool) (*client.Exec, error) {
	view := e.view()
	if !withText {
		return view, nil
	}
	var err error
	view.Stdout, err = textOf(ctx, e, view, client.Stdout, view.StdoutBytes)
	if err != nil {
		return nil, err
	}
	view.Stderr, err = textOf(ctx, e, view, client.Stderr, view.StderrBytes)
	if err != nil {
		return nil, err
	}
	return view, nil
}

// textOf returns the start of a stream as valid UTF-8, and notes in view what that has cut or replaced.
func textOf(ctx context.Context, e execution, view *client.Exec, stream client.Stream, size int64) (string, error) {
	if size == 0 {
		return "", nil
	}
	text, err := part(ctx, e, stream, 0, int(min(size, maxText)))
	if err != nil {
		return "", err
	}
	cut := int64(len(text)) < size
	if cut {
		view.Truncated = true
	}
	if cut || !view.Ended() {
		text = wholeRunes(text)
	}
	if !utf8.Valid(text) {
		view.Replaced = true
	}
	return strings.ToValidUTF8(string(text), "\uFFFD"), nil
}

// part returns up to n bytes of a stream, from an offset. It stops early at bytes that were not kept.
func part(ctx context.Context, e execution, stream client.Stream, offset int64, n int) ([]byte, error) {
	reader, err := e.read(map[client.Stream]int64{stream: offset}, false)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	var text bytes.Buffer
	for text.Len() < n {
		chunk, err := reader.Next(ctx)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		if len(chunk.Data) == 0 {
			break
		}
		text.Write(chunk.Data)
	}
	return text.Bytes()[:min(text.Len(), n)], nil
}

// wholeRunes drops a character that was cut in two at the end.
func wholeRunes(text []byte) []byte {
	for i := len(text) - 1; i >= max(len(text)-utf8.UTFMax+1, 0); i-- {
		if utf8.RuneStart(text[i]) && !utf8.FullRune(text[i:]) {
			return text[:i]
		}
	}
	return text
}
