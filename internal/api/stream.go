package api

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/remit-exec/remit/internal/fault"
)

const (
	octetStream = "application/octet-stream"
	tarStream   = "application/x-tar"
	// stallAfter is how long a caller may send nothing in the middle of a body.
	stallAfter = time.Minute
	// readerStallAfter is how long it may take nothing, as a pager does.
	readerStallAfter = time.Hour
)

func binary(contentType string) map[string]*huma.MediaType {
	return map[string]*huma.MediaType{contentType: {Schema: &huma.Schema{Type: huma.TypeString, Format: "binary"}}}
}

// upload adds a route whose handler reads the request's body as a stream.
func upload[In, Out any](d *door, op huma.Operation, contentType string, patience time.Duration, handle func(context.Context, call, *In, io.Reader) (*Out, error)) {
	route(d, op, func(ctx context.Context, c call, in *In) (*Out, error) {
		body := &requestBody{control: http.NewResponseController(c.w), body: c.r.Body, patience: patience}
		defer body.Interrupt()
		return handle(ctx, c, in, body)
	})
	// Only now, or huma would read the body itself.
	item := d.api.OpenAPI().Paths[op.Path]
	documented := map[string]*huma.Operation{http.MethodPost: item.Post, http.MethodPut: item.Put}[op.Method]
	described := *documented
	described.RequestBody = &huma.RequestBody{Content: binary(contentType)}
	if op.Method == http.MethodPost {
		item.Post = &described
	} else {
		item.Put = &described
	}
}

// requestBody reads a body, with a bound on each wait.
type requestBody struct {
	control  *http.ResponseController
	body     io.Reader
	patience time.Duration

	mu sync.Mutex
	// over says that the connection's deadline is no longer this body's to set.
	over bool
}

func (b *requestBody) setDeadline(deadline time.Time, last bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.over {
		b.over = last
		_ = b.control.SetReadDeadline(deadline)
	}
}

func (b *requestBody) Read(p []byte) (int, error) {
	b.setDeadline(time.Now().Add(b.patience), false)
	n, err := b.body.Read(p)
	if errors.Is(err, io.EOF) {
		b.setDeadline(time.Time{}, true)
	} else if err != nil {
		return n, fault.Invalid("the request's body was cut short: %v", err)
	}
	return n, err
}

// Interrupt ends the reading soon. The moment that it leaves lets a fast sender's bytes drain, so
// that the answer is not lost to a reset.
func (b *requestBody) Interrupt() { b.setDeadline(time.Now().Add(time.Second), true) }

// download adds a route whose handler writes the response's body. An error before the first byte is
// sent as a problem. A later one breaks the connection, so that nobody takes a part for the whole.
func download[In any](d *door, op huma.Operation, contentType string, handle func(context.Context, call, *In, *responseBody) error) {
	if op.DefaultStatus == 0 {
		op.Responses["200"] = &huma.Response{Description: "OK", Content: binary(contentType)}
	}
	register(d, op, func(ctx context.Context, c call, in *In) (*huma.StreamResponse, error) {
		return &huma.StreamResponse{Body: func(huma.Context) {
			c.w.Header().Set("Content-Type", contentType)
			body := &responseBody{call: c}
			switch err := handle(ctx, c, in, body); {
			case err == nil:
			case !body.begun:
				d.fail(c.w, c.r, err)
			default:
				panic(http.ErrAbortHandler)
			}
		}}, nil
	})
}

type responseBody struct {
	call
	begun bool
}

// Write sends p at once. An empty p sends the header.
func (b *responseBody) Write(p []byte) (int, error) {
	b.begun = true
	control := http.NewResponseController(b.w)
	_ = control.SetWriteDeadline(time.Now().Add(readerStallAfter))
	defer func() { _ = control.SetWriteDeadline(time.Time{}) }()
	n, err := b.w.Write(p)
	if err == nil {
		err = control.Flush()
	}
	return n, err
}

// cutWhenDone makes a write that is waiting fail when ctx ends, until the returned function is called.
func (b *responseBody) cutWhenDone(ctx context.Context) func() bool {
	return context.AfterFunc(ctx, func() { _ = http.NewResponseController(b.w).SetWriteDeadline(time.Now()) })
}
