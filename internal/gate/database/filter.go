package database

import (
	"bufio"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/remit-exec/remit/internal/gate/sqlfacts"
	"github.com/remit-exec/remit/internal/lib/duplex"
)

// Judge decides what a client sends after its login.
type Judge interface {
	// Decide returns a request's refusal, whose text the client is shown. It may wait for a person.
	Decide(Request) error
	// CheckPrepared is called before a prepared statement runs. An error ends the connection.
	CheckPrepared() error
}

// Request is a message that has the server do something.
type Request struct {
	// SQL is empty if the message is none, or is too long to read. Opaque then describes it.
	SQL, Opaque string
	// IsPrepared says that the server keeps it, to run it later.
	IsPrepared bool
	// BackslashesEscape says that a MySQL server took \' for a quote at the login.
	BackslashesEscape bool
	// DetectHangUp calls onHangUp if the client leaves before stop is called.
	DetectHangUp func(onHangUp func()) (stop func())
}

var tooLong = Request{Opaque: "a statement of over 1 MiB"}

// maxRead is the longest message that a filter holds.
const maxRead = sqlfacts.MaxText

// filter reads one end of a connection message by message, and can put another message in the place of one. A refused
// statement is replaced by one that fails. The server then keeps the answers in order, and ends the transaction or skips
// the rest of a pipeline, as for any error.
type filter struct {
	net.Conn
	in *bufio.Reader
	// next looks at the next message, and sets one or both of the fields below.
	next func() error
	// replacement is read first. Then unread bytes pass from in.
	replacement []byte
	unread      int
	failure     error
}

func newFilter(conn net.Conn) *filter { return &filter{Conn: conn, in: bufio.NewReader(conn)} }

func (f *filter) CloseWrite() error { return duplex.CloseWrite(f.Conn) }

// Read returns all the messages that have arrived, so that what was sent together goes on together.
func (f *filter) Read(p []byte) (n int, _ error) {
	for n < len(p) && f.failure == nil && (n == 0 || len(f.replacement) > 0 || f.in.Buffered() > 0) {
		var count int
		switch {
		case len(f.replacement) > 0:
			count = copy(p[n:], f.replacement)
			f.replacement = f.replacement[count:]
		case f.unread > 0:
			count, f.failure = f.in.Read(p[n:min(len(p), n+f.unread)])
			f.unread -= count
		default:
			f.failure = f.next()
		}
		n += count
	}
	if n > 0 {
		return n, nil
	}
	return 0, f.failure
}

// hold reads a whole message, which then goes on unless it is replaced.
func (f *filter) hold(size int) ([]byte, error) {
	message := make([]byte, size)
	if _, err := io.ReadFull(f.in, message); err != nil {
		return nil, err
	}
	f.replacement = message
	return message, nil
}

// replace puts a message in the place of the one that is held, or that is about to pass unread.
func (f *filter) replace(message []byte) error {
	_, err := f.in.Discard(f.unread)
	f.replacement, f.unread = message, 0
	return err
}

// detectHangUp reads ahead as far as the buffer goes, since a client's end comes after all that it has sent.
func (f *filter) detectHangUp(onHangUp func()) (stop func()) {
	var reading sync.WaitGroup
	reading.Go(func() {
		if _, err := f.in.Peek(f.in.Size()); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			onHangUp()
		}
	})
	return func() {
		_ = f.SetReadDeadline(time.Now())
		reading.Wait()
		_ = f.SetReadDeadline(time.Time{})
	}
}
