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

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/lib/duplex"
)

// answerStall is how long a caller may read nothing of an answer that is not a stream.
const answerStall = time.Minute

// exchange is the response to one request under [Shares].
type exchange struct {
	http.ResponseWriter
	control *http.ResponseController
	shares  *Shares

	mu  sync.Mutex
	org string
	// behind is what piles up elsewhere in the broker while a write waits.
	behind int
	// ownDeadline says that the handler has set a deadline for writes, which is then left alone.
	ownDeadline bool
	isCut       bool
	isHijacked  bool
	// made gives back the slot of [Making], if the request has one.
	made func()
}

type exchangeKey struct{}

// exchangeOf returns a request's, or nil if it is not under [Shares].
func exchangeOf(ctx context.Context) *exchange {
	e, _ := ctx.Value(exchangeKey{}).(*exchange)
	return e
}

// ForOrg has a request count against an org from now on. Until then it counts with those of all who are not known.
func ForOrg(ctx context.Context, org string) {
	if e := exchangeOf(ctx); e != nil {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.org = org
	}
}

// Buffers says how many bytes wait in the broker, besides those of the write itself, while a write of a response waits.
func Buffers(ctx context.Context, bytes int) {
	if e := exchangeOf(ctx); e != nil {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.behind = bytes
	}
}

// Making waits until a request may make an answer that can be large. The slot is given back when the answer begins, or at done.
// Call it before anything is written.
func Making(ctx context.Context) (done func(), _ error) {
	// A request that takes longer is waiting for a runner, and must not hold up its org's others.
	const longest = 3 * time.Second
	e := exchangeOf(ctx)
	if e == nil {
		return func() {}, nil
	}
	waiting, cancel := context.WithTimeout(ctx, answerStall)
	defer cancel()
	leave, err := e.shares.answers.Enter(waiting, e.party())
	if err != nil {
		return nil, fault.New(client.CodeUnavailable, "too many of the org's requests are being answered at once")
	}
	leave = sync.OnceFunc(leave)
	overdue := time.AfterFunc(longest, leave)
	e.made = func() {
		overdue.Stop()
		leave()
	}
	return e.made, nil
}

func (e *exchange) party() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.org
}

// countWrite counts a write of so many bytes, if it is heavy enough.
func (e *exchange) countWrite(bytes int, cut func()) *write {
	e.made()
	e.mu.Lock()
	org, weight := e.org, 2*bytes+e.behind // what is written was usually made from as much again
	e.mu.Unlock()
	if weight <= light {
		return nil
	}
	w := &write{org: org, weight: weight, since: time.Now(), cut: cut}
	e.shares.count(w)
	return w
}

func (e *exchange) Write(p []byte) (written int, _ error) {
	if len(p) == 0 {
		return e.ResponseWriter.Write(p)
	}
	counted := e.countWrite(len(p), e.cut)
	defer e.shares.uncount(counted)
	defer e.bound(0)
	for piece := range slices.Chunk(p, light) { // so that the deadline is for silence, and not for the whole
		e.bound(answerStall)
		n, err := e.ResponseWriter.Write(piece)
		written += n
		if err != nil {
			return written, err
		}
		e.shares.noteProgress(counted)
	}
	return written, nil
}

// FlushError is what a [http.ResponseController] flushes with.
func (e *exchange) FlushError() error {
	counted := e.countWrite(0, e.cut)
	defer e.shares.uncount(counted)
	e.bound(answerStall)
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
	e.made()
	e.bound(answerStall)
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
	defer h.exchange.shares.uncount(counted)
	return h.Conn.Write(p)
}

// CloseWrite lets a proxy pass on the end of one direction.
func (h hijacked) CloseWrite() error { return duplex.CloseWrite(h.Conn) }
