package api

import (
	"context"
	"errors"
	"io"
	"net/http"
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
		return handle(ctx, c, in, &requestBody{c, patience})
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

type requestBody struct {
	call
	patience time.Duration
}

func (b *requestBody) Read(p []byte) (int, error) {
	control := http.NewResponseController(b.w)
	_ = control.SetReadDeadline(time.Now().Add(b.patience))
	n, err := b.r.Body.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		return n, fault.Invalid("the request's body was cut short: %v", err)
	}
	_ = control.SetReadDeadline(time.Time{})
	return n, err
}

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
