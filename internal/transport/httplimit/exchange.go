package httplimit

import (
	"bufio"
	"context"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/remit-exec/remit/internal/lib/duplex"
)

// AnswerStall is how long a caller may read nothing of an answer that is not a stream.
const AnswerStall = time.Minute

// uncountedBytes is the most that a request can read or write at once without being counted.
const uncountedBytes = 64 << 10

// exchange is the response to one request under [Shares].
type exchange struct {
	http.ResponseWriter
	control *http.ResponseController
	shares  *Shares
	// releaseSlot gives back that of [AwaitAnswerSlot], if the request has one.
	releaseSlot func()

	mu  sync.Mutex
	org string
	// behind is what piles up elsewhere in the broker while a write waits.
	behind int
	// ownDeadline says that the handler has set a deadline for writes, which is then left alone.
	ownDeadline bool
	isCut       bool
	isHijacked  bool
}

type exchangeKey struct{}

// exchangeOf returns a request's, or nil if it is not under [Shares].
func exchangeOf(ctx context.Context) *exchange {
	e, _ := ctx.Value(exchangeKey{}).(*exchange)
	return e
}

func (e *exchange) currentOrg() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.org
}

// countedWrite is a write that is under way. It is zero if the write is too small to be counted.
type countedWrite struct {
	budget *budget
	hold   *hold
}

func (e *exchange) countWrite(bytes int, cut func()) countedWrite {
	defer e.releaseSlot() // once the answer is counted, the next can see whether there is room
	e.mu.Lock()
	org, behind := e.org, e.behind
	e.mu.Unlock()
	budget := e.shares.answers
	switch {
	case behind > 0:
		budget = e.shares.streams
	case bytes <= uncountedBytes:
		return countedWrite{}
	default:
		bytes *= 2 // for what the answer was made from
	}
	return countedWrite{budget, budget.hold(org, behind+bytes, cut)}
}

func (w countedWrite) noteProgress() {
	if w.hold != nil {
		w.budget.noteProgress(w.hold)
	}
}

func (w countedWrite) end() {
	if w.hold != nil {
		w.budget.release(w.hold)
	}
}

func (e *exchange) Write(p []byte) (written int, _ error) {
	if len(p) == 0 {
		return e.ResponseWriter.Write(p)
	}
	counted := e.countWrite(len(p), e.cut)
	defer counted.end()
	defer e.bound(0)
	for piece := range slices.Chunk(p, uncountedBytes) { // so that the deadline is for silence, and not for the whole
		e.bound(AnswerStall)
		n, err := e.ResponseWriter.Write(piece)
		written += n
		if err != nil {
			return written, err
		}
		counted.noteProgress()
	}
	return written, nil
}

// FlushError is what a [http.ResponseController] flushes with.
func (e *exchange) FlushError() error {
	counted := e.countWrite(0, e.cut)
	defer counted.end()
	e.bound(AnswerStall)
	defer e.bound(0)
	return e.control.Flush()
}

// Flush is for a handler that asks for a [http.Flusher].
func (e *exchange) Flush() { _ = e.FlushError() }

// bound gives the next write a deadline, or with 0 lifts that. In HTTP/2 a deadline ends even a stream that is idle.
func (e *exchange) bound(limit time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.ownDeadline || e.isCut || e.isHijacked:
	case limit == 0:
		_ = e.control.SetWriteDeadline(time.Time{})
	default:
		_ = e.control.SetWriteDeadline(time.Now().Add(limit))
	}
}

// SetWriteDeadline is what a [http.ResponseController] sets the deadline with.
func (e *exchange) SetWriteDeadline(at time.Time) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.isCut {
		return os.ErrDeadlineExceeded
	}
	e.ownDeadline = !at.IsZero()
	return e.control.SetWriteDeadline(at)
}

func (e *exchange) cut() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.isCut = true
	_ = e.control.SetWriteDeadline(time.Now())
}

// finish bounds the server's own write of what is still buffered.
func (e *exchange) finish() {
	e.releaseSlot()
	e.bound(AnswerStall)
}

func (e *exchange) Unwrap() http.ResponseWriter { return e.ResponseWriter }

// Hijack returns a connection whose writes are still counted, as for a WebSocket.
func (e *exchange) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffers, err := e.control.Hijack()
	if err != nil {
		return nil, nil, err
	}
	e.mu.Lock()
	e.isHijacked = true
	e.mu.Unlock()
	counted := hijacked{conn, e}
	buffers.Writer.Reset(counted)
	return counted, buffers, nil
}

type hijacked struct {
	net.Conn
	exchange *exchange
}

func (h hijacked) Write(p []byte) (int, error) {
	counted := h.exchange.countWrite(len(p), func() { _ = h.SetDeadline(time.Now()) })
	defer counted.end()
	return h.Conn.Write(p)
}

// CloseWrite lets a proxy pass on the end of one direction.
func (h hijacked) CloseWrite() error { return duplex.CloseWrite(h.Conn) }
