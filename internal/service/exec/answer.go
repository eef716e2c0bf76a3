package exec

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/remit-exec/remit/client"
)

// maxText is how much of each stream an exec's JSON holds.
const maxText = 1 << 20

// textPiece is how much of a stream is turned into text at a time. Its JSON can be six times as long.
const textPiece = 4 << 10

// Answer is an exec as a caller is to be told of it. The text of its output is read only when it is asked for.
type Answer struct {
	exec execution
	view *client.Exec
	// withText is false for a caller that reads the output elsewhere.
	withText bool
}

func answerOf(e execution, withText bool) Answer { return Answer{e, e.view(), withText} }

// IsLong reports whether the answer should be sent with [Answer.WriteJSON], and not held in memory.
func (a Answer) IsLong() bool { return a.withText && a.view.StdoutBytes+a.view.StderrBytes > textPiece }

// Exec returns the exec with the start of its output.
func (a Answer) Exec(ctx context.Context) (*client.Exec, error) {
	var stdout, stderr strings.Builder
	gatherIn := func(text *strings.Builder) func(string) error {
		return func(piece string) error { return errorOf(text.WriteString(piece)) }
	}
	if err := errors.Join(a.readText(ctx, client.Stdout, gatherIn(&stdout)), a.readText(ctx, client.Stderr, gatherIn(&stderr))); err != nil {
		return nil, err
	}
	a.view.Stdout, a.view.Stderr = stdout.String(), stderr.String()
	return a.view, nil
}

func errorOf(_ int, err error) error { return err }

// WriteJSON writes what [Answer.Exec] would return, a piece at a time. The texts come first, since only reading them shows
// whether they are whole.
func (a Answer) WriteJSON(ctx context.Context, w io.Writer) error {
	writeEscaped := func(piece string) error {
		quoted, _ := json.Marshal(piece)
		return errorOf(w.Write(quoted[1 : len(quoted)-1]))
	}
	for _, part := range []struct {
		opening string
		stream  client.Stream
	}{{`{"stdout":"`, client.Stdout}, {`","stderr":"`, client.Stderr}} {
		if err := errorOf(io.WriteString(w, part.opening)); err != nil {
			return err
		}
		if err := a.readText(ctx, part.stream, writeEscaped); err != nil {
			return err
		}
	}
	rest, err := json.Marshal(struct {
		*client.Exec
		Stdout struct{} `json:"stdout,omitzero"` // these hide the two that have been written
		Stderr struct{} `json:"stderr,omitzero"`
	}{Exec: a.view})
	if err != nil {
		return err
	}
	return errorOf(w.Write(slices.Concat([]byte(`",`), rest[1:], []byte("\n"))))
}

// readText passes on the start of a stream as valid UTF-8, and notes in the view what that has cut or replaced.
func (a Answer) readText(ctx context.Context, stream client.Stream, each func(string) error) error {
	size := a.view.StdoutBytes
	if stream == client.Stderr {
		size = a.view.StderrBytes
	}
	if size == 0 || !a.withText {
		return nil
	}
	reader, err := a.exec.read(map[client.Stream]int64{stream: 0}, false)
	if err != nil {
		return err
	}
	defer reader.Close()
	text := validText{each: each}
	read, wanted := int64(0), min(size, maxText)
	for read < wanted {
		chunk, err := reader.Next(ctx)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if len(chunk.Data) == 0 { // the rest was not kept
			break
		}
		data := chunk.Data[:min(int64(len(chunk.Data)), wanted-read)]
		read += int64(len(data))
		if err := text.add(data); err != nil {
			return err
		}
	}
	if read == size && a.view.Ended() { // otherwise the rest of a character may be yet to come
		err = text.pass(text.unfinished)
	}
	a.view.Truncated = a.view.Truncated || read < size
	a.view.Replaced = a.view.Replaced || text.replaced
	return err
}

// validText turns bytes into UTF-8 as [strings.ToValidUTF8] would all at once, with one U+FFFD for each run of invalid bytes.
type validText struct {
	each func(string) error
	// unfinished is the start of a character that the last bytes have cut in two.
	unfinished []byte
	// replaced says that there has been an invalid byte, and inRun that the last one was.
	replaced, inRun bool
}

func (t *validText) add(data []byte) error {
	for piece := range slices.Chunk(data, textPiece) {
		piece = append(t.unfinished, piece...)
		whole := wholeRunes(piece)
		t.unfinished = slices.Clone(piece[len(whole):])
		if err := t.pass(whole); err != nil {
			return err
		}
	}
	return nil
}

func (t *validText) pass(piece []byte) error {
	if len(piece) == 0 {
		return nil
	}
	isInvalid := func(r rune, size int) bool { return r == utf8.RuneError && size == 1 }
	text := strings.ToValidUTF8(string(piece), "\uFFFD")
	if t.inRun && isInvalid(utf8.DecodeRune(piece)) {
		text = strings.TrimPrefix(text, "\uFFFD")
	}
	t.replaced = t.replaced || !utf8.Valid(piece)
	t.inRun = isInvalid(utf8.DecodeLastRune(piece))
	return t.each(text)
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
