// Package httplimit bounds what the other end of an HTTP request can cost the broker: each wait for it (and not the
// request as a whole, which may be a long stream), the memory that waits for it, and the number of values in its JSON.
package httplimit

import (
	"cmp"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/remit-exec/remit/internal/domain/fault"
)

const (
	// SenderStall is how long a caller may send nothing in the middle of a body.
	SenderStall = time.Minute
	// ReaderStall is how long a caller may read nothing of a response, as when its output goes to a pager.
	ReaderStall = time.Hour
)

// Body reads a request's body.
type Body struct {
	io.Closer
	control    *http.ResponseController
	body       io.Reader
	stallLimit time.Duration

	mu sync.Mutex
	// deadlineFinal says that the connection's deadline is no longer this body's to set.
	deadlineFinal bool
}

// NewBody returns a request's body, each read of which waits no longer than stallLimit.
func NewBody(w http.ResponseWriter, r *http.Request, stallLimit time.Duration) *Body {
	return &Body{Closer: r.Body, control: http.NewResponseController(w), body: r.Body, stallLimit: stallLimit}
}

func (b *Body) setDeadline(deadline time.Time, final bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.deadlineFinal {
		b.deadlineFinal = final
		_ = b.control.SetReadDeadline(deadline)
	}
}

func (b *Body) Read(p []byte) (int, error) {
	b.setDeadline(time.Now().Add(b.stallLimit), false)
	n, err := b.body.Read(p)
	if errors.Is(err, io.EOF) {
		b.setDeadline(time.Time{}, true)
	} else if err != nil {
		return n, fault.Invalid("the request's body was cut short: %v", err)
	}
	return n, err
}

// Interrupt ends the reading in a second. That second lets a fast sender's bytes drain, so that the answer is not
// lost to a reset.
func (b *Body) Interrupt() { b.setDeadline(time.Now().Add(time.Second), true) }

// Response sends what is written to it at once.
type Response struct {
	http.ResponseWriter
	// Begun says that it is too late for another status.
	Begun bool
	// Stall is how long a write waits. By default it is [ReaderStall].
	Stall time.Duration
}

// Write sends p. An empty p sends the header.
func (r *Response) Write(p []byte) (int, error) {
	r.Begun = true
	control := http.NewResponseController(r.ResponseWriter)
	_ = control.SetWriteDeadline(time.Now().Add(cmp.Or(r.Stall, ReaderStall)))
	defer func() { _ = control.SetWriteDeadline(time.Time{}) }()
	n, err := r.ResponseWriter.Write(p)
	if err == nil {
		err = control.Flush()
	}
	return n, err
}

// Flush sends the header.
func (r *Response) Flush() { _, _ = r.Write(nil) }

// Unwrap lets a controller reach the connection.
func (r *Response) Unwrap() http.ResponseWriter { return r.ResponseWriter }
