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
	"github.com/remit-exec/remit/internal/lib/screen"
	"github.com/remit-exec/remit/internal/service/exec"
)

// shownOutput is how much of each stream's end a page holds.
const shownOutput = 64 << 10

type output struct {
	Stream client.Stream
	Spans  []screen.Span
	// Size is how much the command has written. Skipped is how many bytes come before the spans, and Lost says that some were not kept.
	Size, Skipped int64
	Lost          bool
}

func (c *Console) runCommand(v *visit) (outcome, error) {
	if v.field("command") == "" {
		return outcome{}, inField("command", fault.Invalid("type a command"))
	}
	e, err := c.Execs.Start(v.ctx(), v.Who, v.id(), client.ExecRequest{Command: v.field("command"), Detach: true})
	if err != nil {
		return outcome{}, err
	}
	return outcome{To: link("execs/" + e.ID)}, nil // whose page says how it goes
}

func mark(e *client.Exec) string {
	return fmt.Sprint(e.State, e.WaitingFor, e.StdoutBytes+e.StderrBytes)
}

// exec shows a command. Given the mark of what the browser has, it waits a while for something newer.
// It does not follow the output, as a follower could hold the command back.
func (c *Console) exec(v *visit) error {
	ctx, h, err := c.Execs.Open(v.ctx(), v.Who, v.id())
	if err != nil {
		return err
	}
	defer h.Close()
	e, err := h.Status(ctx, 0)
	until := time.Now().Add(20 * time.Second)
	for err == nil && !e.Ended() && mark(e) == v.Query("after") && time.Now().Before(until) {
		v.releaseSlot()
		e, err = h.Status(ctx, 200*time.Millisecond)
	}
	if err != nil {
		return err
	}
	outputs := []output{{Stream: client.Stdout, Size: e.StdoutBytes}, {Stream: client.Stderr, Size: e.StderrBytes}}
	for i := range outputs {
		text, err := outputs[i].readTail(ctx, h)
		switch {
		case err != nil:
			return err
		case v.Query("raw") == "":
			outputs[i].Spans = screen.Render(text)
		case text != "":
			outputs[i].Spans = []screen.Span{{Text: text}}
		}
	}
	if !e.Ended() {
		v.refreshEvery, v.After = 700*time.Millisecond, mark(e)
	}
	return show(v, "exec", "Command", struct {
		*client.Exec
		Outputs []output
	}{e, outputs})
}

// readTail returns the end of the stream. If that was not kept, it returns the start.
func (out *output) readTail(ctx context.Context, h *exec.Handle) (string, error) {
	out.Skipped = max(out.Size-shownOutput, 0)
	text, err := out.readFrom(ctx, h, out.Skipped)
	if err == nil && text == "" && out.Skipped > 0 {
		out.Skipped = 0
		text, err = out.readFrom(ctx, h, 0)
	}
	out.Lost = out.Skipped+int64(len(text)) < out.Size
	return strings.ReplaceAll(text, "\x00", `\x00`), err
}

func (out *output) readFrom(ctx context.Context, h *exec.Handle, offset int64) (string, error) {
	reader, err := h.Read(map[client.Stream]int64{out.Stream: offset}, false)
	if err != nil {
		return "", err
	}
	defer reader.Close()
	var text strings.Builder
	for text.Len() < shownOutput {
		chunk, err := reader.Next(ctx)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return "", err
		}
		text.Write(chunk.Data[:min(len(chunk.Data), shownOutput-text.Len())])
	}
	return text.String(), nil
}

// classes returns those of the style sheet for a style.
func classes(style screen.Style) string {
	var names []string
	add := func(name string, applies bool) {
		if applies {
			names = append(names, name)
		}
	}
	add(string(style.Text), style.Text != "")
	add("on-"+string(style.Background), style.Background != "")
	add("bold", style.Bold)
	add("italic", style.Italic)
	add("underline", style.Underline)
	return strings.Join(names, " ")
}
