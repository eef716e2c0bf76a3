package api

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/remit-exec/remit/internal/transport/httplimit"
)

const (
	jsonType    = "application/json"
	octetStream = "application/octet-stream"
	tarStream   = "application/x-tar"
)

func binary(contentType string) map[string]*huma.MediaType {
	return map[string]*huma.MediaType{contentType: {Schema: &huma.Schema{Type: huma.TypeString, Format: "binary"}}}
}

// upload adds a route whose handler reads the request's body as a stream.
func upload[In, Out any](
	d *router,
	op huma.Operation,
	contentType string,
	stallLimit time.Duration,
	handle func(context.Context, call, *In, io.Reader) (*Out, error),
) {
	route(d, op, func(ctx context.Context, c call, in *In) (*Out, error) {
		body := httplimit.NewBody(c.w, c.r, stallLimit)
		defer body.Interrupt()
		return handle(ctx, c, in, body)
	})
	// The body is described on a copy of the operation, after it is registered. Otherwise huma would read the body itself.
	item := d.api.OpenAPI().Paths[op.Path]
	withBody := func(registered huma.Operation) *huma.Operation {
		registered.RequestBody = &huma.RequestBody{Content: binary(contentType)}
		return &registered
	}
	if op.Method == http.MethodPost {
		item.Post = withBody(*item.Post)
	} else {
		item.Put = withBody(*item.Put)
	}
}

// download adds a route whose handler writes the response's body. An error before the first byte is
// sent as a problem. A later one breaks the connection, so that nobody takes a part for the whole.
func download[In any](
	d *router, op huma.Operation, contentType string, handle func(context.Context, call, *In, *responseBody) error,
) {
	if op.DefaultStatus == 0 && op.Responses["200"] == nil {
		op.Responses["200"] = &huma.Response{Description: "OK", Content: binary(contentType)}
	}
	register(d, op, func(ctx context.Context, c call, in *In) (*huma.StreamResponse, error) {
		return &huma.StreamResponse{Body: func(huma.Context) {
			c.w.Header().Set("Content-Type", contentType)
			body := &responseBody{httplimit.Response{ResponseWriter: c.w}}
			switch err := handle(ctx, c, in, body); {
			case err == nil:
			case !body.Begun:
				d.fail(c.w, c.r, err)
			default:
				panic(http.ErrAbortHandler)
			}
		}}, nil
	})
}

type responseBody struct{ httplimit.Response }

// cutWhenDone makes a write that is waiting fail when ctx ends, until the returned function is called.
func (b *responseBody) cutWhenDone(ctx context.Context) func() bool {
	return context.AfterFunc(ctx, func() { _ = http.NewResponseController(b.ResponseWriter).SetWriteDeadline(time.Now()) })
}
