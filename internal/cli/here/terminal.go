package here

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/remit-exec/remit/internal/lib/plain"
)

// Terminal is the person's. It stands between them and the command, and takes the terminal back for each question.
//
// A command can have a terminal type things, by sending it a query. So nothing counts as an answer that comes with an escape
// or in the first moment, and an answer ends with Enter, which no reply to a query holds.
type Terminal struct {
	tty *os.File
	// turn is held by each write of the command's, and for the whole of a question.
	turn sync.Mutex
	// reading is held by whoever waits for keys.
	reading sync.Mutex
}

// settleFor is how long keys are ignored after a question appears. The person was typing for the command until then.
const settleFor = 500 * time.Millisecond

const (
	// takeOver ends any sequence that the command has left open, and undoes the modes that could hide a question or change
	// what the keys send: a held screen, colours, character sets, a hidden cursor, no wrapping, and the kitty protocol.
	takeOver = "\x18\x1b\\\x1b[?2026l\x1b[0m\x1b(B\x0f\x1b[?25h\x1b[?7h\x1b[>0u\r\n\x1b[J"
	handBack = "\x1b[<u"
)

// OpenTerminal returns this process's, or nil if it has none.
func OpenTerminal() *Terminal {
	tty, err := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	if err != nil {
		return nil
	}
	return &Terminal{tty: tty}
}

// Read returns what the person types for the command.
func (t *Terminal) Read(p []byte) (int, error) {
	for {
		t.turn.Lock()
		t.reading.Lock()
		t.turn.Unlock()
		n, err := t.tty.Read(p)
		t.reading.Unlock()
		if !errors.Is(err, os.ErrDeadlineExceeded) { // which is how a question interrupts
			return n, err
		}
	}
}

// Pausing returns a writer for the command's output, which waits while there is a question.
func (t *Terminal) Pausing(w io.Writer) io.Writer { return pausingWriter{t, w} }

type pausingWriter struct {
	terminal *Terminal
	to       io.Writer
}

func (w pausingWriter) Write(p []byte) (int, error) {
	w.terminal.turn.Lock()
	defer w.terminal.turn.Unlock()
	return w.to.Write(p)
}

// Ask shows some lines, and returns the index of the person's choice. The last choice must be no, which Ctrl-C chooses too.
func (t *Terminal) Ask(ctx context.Context, lines, choices []string) (int, error) {
	t.turn.Lock()
	defer t.turn.Unlock()
	_ = t.tty.SetReadDeadline(time.Unix(1, 0))
	t.reading.Lock()
	defer t.reading.Unlock()
	_ = t.tty.SetReadDeadline(time.Time{})
	restore, err := t.makeRaw()
	if err != nil {
		return 0, err
	}
	defer restore()

	var shown strings.Builder
	shown.WriteString(takeOver)
	for _, line := range lines {
		shown.WriteString(plain.Line(line) + "\r\n")
	}
	for i, choice := range choices {
		fmt.Fprintf(&shown, "  %d %s", i+1, choice)
	}
	fmt.Fprint(t.tty, shown.String()+"\r\n")
	defer fmt.Fprint(t.tty, "\r\n"+handBack)
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = t.tty.SetReadDeadline(time.Unix(1, 0))
		close(interrupted)
	})
	defer func() {
		if !stop() {
			<-interrupted
			_ = t.tty.SetReadDeadline(time.Time{})
		}
	}()
	return t.readChoice(len(choices))
}

func (t *Terminal) readChoice(choices int) (int, error) {
	answer := answerLine{from: time.Now().Add(settleFor), choices: choices}
	for keys := make([]byte, 4<<10); ; {
		fmt.Fprint(t.tty, "\r\x1b[KType a number, then Enter: "+answer.typed)
		n, err := t.tty.Read(keys)
		if err != nil {
			return 0, err
		}
		if choice, isMade := answer.take(keys[:n], time.Now()); isMade {
			fmt.Fprint(t.tty, "\r\x1b[KType a number, then Enter: ", choice+1)
			return choice, nil
		}
	}
}

// answerLine is an answer as far as it has been typed.
type answerLine struct {
	// from is when keys begin to count.
	from    time.Time
	choices int
	typed   string
}

// take takes the keys that have arrived together.
func (a *answerLine) take(keys []byte, now time.Time) (choice int, isMade bool) {
	const ctrlC, backspace, maxTyped = 0x03, 0x7f, 20
	const escapes = "\x1b\x90\x9b\x9d\x9f"
	hasEscape := slices.ContainsFunc(keys, func(key byte) bool { return strings.IndexByte(escapes, key) >= 0 })
	if now.Before(a.from) || hasEscape {
		return 0, false
	}
	for _, key := range keys {
		switch {
		case key == ctrlC:
			return a.choices - 1, true
		case key == '\r' || key == '\n':
			number, _ := strconv.Atoi(a.typed)
			a.typed = ""
			if number >= 1 && number <= a.choices {
				return number - 1, true
			}
		case key == backspace || key == '\b':
			a.typed = a.typed[:max(len(a.typed)-1, 0)]
		case key >= ' ' && key < backspace && len(a.typed) < maxTyped:
			a.typed += string(key)
		}
	}
	return 0, false
}

// makeRaw goes by SyscallConn, since Fd would stop the terminal's reads from being interrupted.
func (t *Terminal) makeRaw() (restore func(), err error) {
	raw, err := t.tty.SyscallConn()
	if err != nil {
		return nil, err
	}
	var before *term.State
	if err := raw.Control(func(fd uintptr) { before, err = term.MakeRaw(int(fd)) }); err != nil {
		return nil, err
	}
	return func() { _ = raw.Control(func(fd uintptr) { _ = term.Restore(int(fd), before) }) }, err
}
