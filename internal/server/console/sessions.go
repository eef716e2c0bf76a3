package console

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/service/exec"
)

func (c *Console) sessions(v *visit) error {
	found, err := c.Sessions.List(v.ctx(), v.Who, client.SessionQuery{
		Scope:  v.Query("scope"),
		All:    v.Query("all") != "",
		Cursor: v.Query("cursor"),
	})
	if err != nil {
		return err
	}
	return show(v, "sessions", "Sessions", found)
}

// turn is the execs of one turn, newest first.
type turn struct {
	ID    string
	Execs []client.Exec
}

func (c *Console) session(v *visit) (err error) {
	var data struct {
		*client.Session
		Turns    []turn
		Next     string
		MayWatch bool
	}
	data.Session, err = c.Sessions.Get(v.ctx(), v.Who, v.r.PathValue("id"), 0)
	if err != nil {
		return err
	}
	data.MayWatch = v.May("exec.read", data.Scope, "")
	if data.MayWatch {
		found, err := c.Execs.List(v.ctx(), v.Who, data.ID, v.Query("cursor"))
		if err != nil {
			return err
		}
		for _, e := range found.Execs {
			if n := len(data.Turns); n == 0 || data.Turns[n-1].ID != e.TurnID {
				data.Turns = append(data.Turns, turn{ID: e.TurnID})
			}
			last := &data.Turns[len(data.Turns)-1]
			last.Execs = append(last.Execs, e)
		}
		data.Next = found.Next
	}
	return show(v, "session", "Session", data)
}

func (c *Console) confirmEnd(v *visit) error {
	s, err := c.Sessions.Get(v.ctx(), v.Who, v.r.PathValue("id"), 0)
	if err != nil {
		return err
	}
	loses := "Its sandbox is removed, and its files and snapshots are deleted."
	if s.RunMode == client.ModeDevice {
		loses = "Its files stay on the device."
	}
	return confirm(v, confirmation{
		Verb:   "End",
		What:   "the session in " + s.Scope,
		Effect: "All its processes end. " + loses,
		Back:   link("sessions/" + s.ID),
	})
}

func (c *Console) endSession(v *visit) error {
	s, err := c.Sessions.End(v.ctx(), v.Who, v.r.PathValue("id"), client.EndRequested)
	if err != nil {
		return err
	}
	return v.redirect(link("sessions/"+s.ID, "done", "ended"))
}

func (c *Console) pauseSession(v *visit) error {
	s, err := c.Sessions.Pause(v.ctx(), v.Who, v.r.PathValue("id"))
	if err != nil {
		return err
	}
	return v.redirect(link("sessions/"+s.ID, "done", "paused"))
}

func (c *Console) resumeSession(v *visit) error {
	s, err := c.Sessions.Resume(v.ctx(), v.Who, v.r.PathValue("id"))
	if err != nil {
		return err
	}
	return v.redirect(link("sessions/"+s.ID, "done", "resumed"))
}

// shownOutput is how much of each stream's end a page holds.
const shownOutput = 64 << 10

type output struct {
	Stream client.Stream
	Text   string
	// Skipped is how many bytes come before Text, and Lost says that some were not kept.
	Skipped int64
	Lost    bool
}

func mark(e *client.Exec) string {
	return fmt.Sprint(e.State, e.WaitingFor, e.StdoutBytes+e.StderrBytes)
}

// exec shows a command. Given the mark of what the browser has, it waits a while for something newer.
// It does not follow the output, as a follower could hold the command back.
func (c *Console) exec(v *visit) error {
	ctx, h, err := c.Execs.Open(v.ctx(), v.Who, v.r.PathValue("id"))
	if err != nil {
		return err
	}
	defer h.Close()
	e, err := h.Status(ctx, 0, false)
	for until := time.Now().Add(20 * time.Second); err == nil && !e.Ended() && mark(e) == v.Query("after") &&
		time.Now().Before(until); {
		e, err = h.Status(ctx, 200*time.Millisecond, false)
	}
	if err != nil {
		return err
	}
	stdout, err := tail(ctx, h, client.Stdout, e.StdoutBytes)
	if err != nil {
		return err
	}
	stderr, err := tail(ctx, h, client.Stderr, e.StderrBytes)
	if err != nil {
		return err
	}
	return show(v, "exec", "Command", struct {
		*client.Exec
		Mark    string
		Outputs []output
	}{e, mark(e), []output{stdout, stderr}})
}

func tail(ctx context.Context, h *exec.Handle, stream client.Stream, size int64) (output, error) {
	out := output{Stream: stream, Skipped: max(size-shownOutput, 0)}
	reader, err := h.Read(map[client.Stream]int64{stream: out.Skipped}, false)
	if err != nil {
		return out, err
	}
	defer reader.Close()
	var text strings.Builder
	for text.Len() < shownOutput {
		chunk, err := reader.Next(ctx)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return out, err
		}
		text.Write(chunk.Data)
		out.Lost = out.Lost || len(chunk.Data) == 0
	}
	out.Text = strings.NewReplacer("\r\n", "\n", "\x00", `\x00`).Replace(text.String())
	return out, nil
}

type changesData struct {
	SessionID string
	Diff      *client.Diff
	// Undone says that Diff is what an undo has just done, and Conflict that one was refused.
	Undone, Conflict, MayUndo bool
}

func (c *Console) changes(v *visit) error {
	s, err := c.Sessions.Get(v.ctx(), v.Who, v.r.PathValue("id"), 0)
	if err != nil {
		return err
	}
	if s.State == client.SessionPaused && s.Device == "" && v.Query("device") == "" { // a look at a page must not wake it
		problem := fault.New(client.CodeSessionPaused, "the session is paused, and its changes are read in its sandbox")
		return fault.WithHint(problem, "Resume it first.")
	}
	data := changesData{
		SessionID: s.ID,
		MayUndo:   v.May("file.write", s.Scope, ""),
		Conflict:  v.Problem != nil && v.Problem.Code == client.CodeUndoConflict,
	}
	data.Diff, err = c.Files.Diff(v.ctx(), v.Who, s.ID, client.DiffQuery{
		ID:     v.Query("of"),
		Device: v.Query("device"),
		Patch:  true,
	})
	if err != nil && client.CodeOf(err) != client.CodeSnapshotNotFound {
		return err
	}
	return show(v, "changes", "Changes", data)
}

func (c *Console) undo(v *visit) error {
	id := v.r.PathValue("id")
	diff, err := c.Files.Undo(v.ctx(), v.Who, id, client.UndoRequest{
		ID:     v.Query("of"),
		Device: v.Query("device"),
		Force:  v.field("force") != "",
	})
	if err != nil {
		v.fail(err)
		return c.changes(v)
	}
	return show(v, "changes", "Undone", changesData{SessionID: id, Diff: diff, Undone: true, MayUndo: true})
}
