//go:build linux

package runner

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/remit-exec/remit/devicelink"
)

const terminalEOF = "\x04"

var errStdinClosed = &devicelink.Error{Kind: devicelink.KindClosed, Message: "the command's stdin is closed"}

// input is a command's stdin. It counts what it has written, so that resent bytes are skipped.
type input struct {
	file     *os.File // nil if the command reads /dev/null
	terminal bool

	mu      sync.Mutex // held while a write waits for the command to read
	written int64
	midLine bool
	ended   bool
}

func newInput(file *os.File, command *devicelink.Command) *input {
	in := &input{file: file, terminal: command.Terminal != nil}
	if file != nil {
		in.mu.Lock() // taken here, so that no later input can overtake the first
		go func() {
			defer in.mu.Unlock()
			_ = in.write(0, command.Stdin)
			if !command.OpenStdin {
				in.end()
			}
		}()
	}
	return in
}

// receive writes r, whose first byte is at offset in the stream, or at its end if that is negative.
func (in *input) receive(offset int64, r io.Reader, eof bool) (int64, error) {
	if _, err := io.Copy(&inputWriter{in, offset}, r); err != nil {
		return 0, err
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if offset > in.written {
		return 0, in.gap(offset)
	}
	if eof {
		in.end()
	}
	return in.written, nil
}

type inputWriter struct {
	in     *input
	offset int64
}

func (w *inputWriter) Write(p []byte) (int, error) {
	w.in.mu.Lock()
	defer w.in.mu.Unlock()
	if w.offset < 0 {
		return len(p), w.in.write(w.in.written, p)
	}
	w.offset += int64(len(p))
	return len(p), w.in.write(w.offset-int64(len(p)), p)
}

func (in *input) gap(offset int64) error {
	return fmt.Errorf("stdin at offset %d would leave a gap after the %d bytes given so far", offset, in.written)
}

func (in *input) write(offset int64, p []byte) error {
	if offset > in.written {
		return in.gap(offset)
	}
	p = p[min(in.written-offset, int64(len(p))):]
	if len(p) == 0 {
		return nil
	}
	if in.file == nil || in.ended {
		return errStdinClosed
	}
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
		_, _ = in.file.WriteString(terminalEOF + terminalEOF)
	default:
		_, _ = in.file.WriteString(terminalEOF)
	}
	in.ended = true
}

// abort closes stdin, and fails a write that is waiting.
func (in *input) abort() {
	if in.file != nil {
		_ = in.file.Close()
	}
}

func (in *input) resize(size devicelink.TerminalSize) {
	if !in.terminal {
		return
	}
	if raw, err := in.file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Cols})
		})
	}
}
