//go:build linux || darwin

package runner

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/remit-exec/remit/devicelink"
)

const terminalEOF = "\x04"

var errStdinClosed = &devicelink.Error{Kind: devicelink.KindClosed, Message: "the command's stdin is closed"}

// handOver is how long a call may go on once another is waiting, or the command has exited.
const handOver = 500 * time.Millisecond

var errSuperseded = errors.New("a later write to stdin took this one's place")

// input is a command's stdin. It counts what it has written, so that resent bytes are skipped.
//
// A call that is stuck on a command that does not read cannot see that its caller has gone. So each
// call retires the one before it, or retries would pile up.
type input struct {
	file     Input // nil if the command reads /dev/null
	terminal bool
	// seen is given each byte that the command is.
	seen io.Writer

	mu     sync.Mutex
	latest context.CancelCauseFunc

	writing chan struct{} // full while a call writes; it guards the rest
	written int64
	midLine bool
	ended   bool
}

func newInput(file Input, command *devicelink.Command, seen io.Writer) *input {
	in := &input{file: file, terminal: command.Terminal != nil, seen: seen, writing: make(chan struct{}, 1)}
	if file != nil {
		in.writing <- struct{}{} // taken here, so that no later input can overtake the first
		go func() {
			defer func() { <-in.writing }()
			_ = in.write(0, command.Stdin)
			if !command.OpenStdin {
				in.end()
			}
		}()
	}
	return in
}

// retire ends the latest call soon, and makes next the latest.
func (in *input) retire(why error, next context.CancelCauseFunc) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if old := in.latest; old != nil {
		time.AfterFunc(handOver, func() { old(why) })
	}
	in.latest = next
}

// receive writes r, whose first byte is at offset in the stream, or at its end if that is negative.
// It may return while r is still being read, so the caller must then close r's source.
func (in *input) receive(offset int64, r io.Reader, eof bool) (int64, error) {
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	in.retire(errSuperseded, cancel)
	select {
	case in.writing <- struct{}{}:
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}

	var total int64
	copied := make(chan error, 1)
	interrupted := make(chan struct{})
	disarm := context.AfterFunc(ctx, func() {
		in.setWriteDeadline(time.Unix(1, 0))
		close(interrupted)
	})
	go func() {
		defer func() { <-in.writing }()
		err := in.copy(offset, r, eof)
		total = in.written
		if !disarm() {
			<-interrupted
			in.setWriteDeadline(time.Time{})
		}
		copied <- err
	}()
	select {
	case err := <-copied:
		return total, cmp.Or(context.Cause(ctx), err)
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
}

func (in *input) setWriteDeadline(at time.Time) {
	if in.file != nil {
		_ = in.file.SetWriteDeadline(at)
	}
}

func (in *input) copy(offset int64, r io.Reader, eof bool) error {
	if offset < 0 {
		offset = in.written
	}
	if offset > in.written {
		return fmt.Errorf("stdin at offset %d would leave a gap after the %d bytes given so far", offset, in.written)
	}
	_, err := io.Copy(&inputWriter{in, offset}, r)
	if err == nil && eof {
		in.end()
	}
	return err
}

type inputWriter struct {
	in     *input
	offset int64
}

func (w *inputWriter) Write(p []byte) (int, error) {
	err := w.in.write(w.offset, p)
	w.offset += int64(len(p))
	return len(p), err
}

// write skips what the command has had of p, which starts at offset.
func (in *input) write(offset int64, p []byte) error {
	p = p[min(in.written-offset, int64(len(p))):]
	if len(p) == 0 {
		return nil
	}
	if in.file == nil || in.ended {
		return errStdinClosed
	}
	_, _ = in.seen.Write(p) // first, since the command may end as soon as it has them
	n, err := in.file.Write(p)
	in.written += int64(n)
	in.midLine = !bytes.HasSuffix(p, []byte("\n"))
	if err != nil {
		return errors.Join(errStdinClosed, err)
	}
	return nil
}

func (in *input) end() {
	switch {
	case in.file == nil || in.ended:
	case !in.terminal:
		_ = in.file.Close()
	case in.midLine: // the first one only hands over the unfinished line
		_, _ = io.WriteString(in.file, terminalEOF+terminalEOF)
	default:
		_, _ = io.WriteString(in.file, terminalEOF)
	}
	in.ended = true
}

// abort closes stdin, and fails a write that is waiting.
func (in *input) abort() {
	if in.file != nil {
		_ = in.file.Close()
	}
	in.retire(errStdinClosed, nil)
}

func (in *input) resize(size devicelink.TerminalSize) {
	if in.terminal && in.file != nil {
		in.file.Resize(size)
	}
}
