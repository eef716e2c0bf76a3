package api

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"reflect"

	"github.com/danielgtaylor/huma/v2"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/service/exec"
	"github.com/remit-exec/remit/internal/transport/httplimit"
)

type idBody[T any] struct {
	ID   string `path:"id" maxLength:"64"`
	Body T
}

type outputInput struct {
	ID     string        `path:"id" maxLength:"64"`
	Stream client.Stream `query:"stream" enum:"stdout,stderr" default:"stdout"`
	Offset int64         `query:"offset" minimum:"0"`
	Follow bool          `query:"follow" default:"true" doc:"Go on until the exec ends."`
}

type stdinInput struct {
	ID     string `path:"id" maxLength:"64"`
	Offset int64  `query:"offset" default:"-1" doc:"Where in stdin the body starts; bytes that the command has already are skipped. Without it, the body is appended."`
	EOF    bool   `query:"eof" doc:"Close stdin after the body."`
}

// withExec runs use with a handle on an exec.
func (d *router) withExec(ctx context.Context, c call, id string, use func(context.Context, *exec.Handle) error) error {
	ctx, h, err := d.Execs.Open(ctx, c.principal, id)
	if err != nil {
		return err
	}
	defer h.Close()
	return use(ctx, h)
}

// readingExec is withExec for a caller that the broker may have to wait for. If the handle is large, it waits for room first,
// and without the handle.
func (d *router) readingExec(ctx context.Context, c call, id string, use func(context.Context, *exec.Handle) error) error {
	const large = 32 << 10
	size := 0
	err := d.withExec(ctx, c, id, func(ctx context.Context, h *exec.Handle) error {
		size = h.OwnBytes()
		if size > large {
			return nil
		}
		return use(ctx, h)
	})
	if size <= large {
		return err
	}
	if err := httplimit.AwaitStreamRoom(ctx, 3*size); err != nil { // with its JSON
		return err
	}
	return d.withExec(ctx, c, id, use)
}

type sendAnswer = func(context.Context, exec.Answer) error

// execRoute adds a route that answers with an exec's JSON. That can have 12 MiB, so a long one is streamed.
func execRoute[In any](d *router, op huma.Operation, handle func(context.Context, call, *In, sendAnswer) error) {
	schema := d.api.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[client.Exec](), true, "")
	op.Responses["200"] = &huma.Response{Description: "OK", Content: map[string]*huma.MediaType{jsonType: {Schema: schema}}}
	download(d, op, jsonType, func(ctx context.Context, c call, in *In, body *responseBody) error {
		return handle(ctx, c, in, func(ctx context.Context, answer exec.Answer) error {
			if !answer.IsLong() {
				whole, err := answer.Exec(ctx)
				if err != nil {
					return err
				}
				encoder := json.NewEncoder(c.w)
				encoder.SetEscapeHTML(false)
				_ = encoder.Encode(whole) // nobody is left to tell of a failure
				return nil
			}
			buffered := bufio.NewWriter(body) // so that a failure at the start can still be sent as a problem
			body.Stall = httplimit.AnswerStall
			if err := answer.WriteJSON(ctx, buffered); err != nil {
				return err
			}
			return buffered.Flush()
		})
	})
}

func (d *router) execRoutes() {
	execRoute(d, d.operation("startExec", "POST /v1/sessions/{id}/execs", "Run a command"),
		func(ctx context.Context, c call, in *idBody[client.ExecRequest], send sendAnswer) error {
			return d.Execs.Run(ctx, c.principal, in.ID, in.Body, send)
		})
	execRoute(d, d.operation("getExec", "GET /v1/execs/{id}", "Read an exec, or wait for its end"),
		func(ctx context.Context, c call, in *waitInput, send sendAnswer) error {
			return d.readingExec(ctx, c, in.ID, func(ctx context.Context, h *exec.Handle) error {
				answer, err := h.Answer(ctx, in.wait())
				if err != nil {
					return err
				}
				return send(ctx, answer)
			})
		})
	download(d, d.operation("readOutput", "GET /v1/execs/{id}/output", "Stream the exact bytes of stdout or stderr"),
		octetStream,
		func(ctx context.Context, c call, in *outputInput, body *responseBody) error {
			return d.readingExec(ctx, c, in.ID, func(ctx context.Context, h *exec.Handle) error {
				return copyOutput(ctx, h, in, body)
			})
		})
	upload(d, d.operation("writeStdin", "POST /v1/execs/{id}/stdin", "Give a command input"), octetStream,
		httplimit.ReaderStall,
		func(ctx context.Context, c call, in *stdinInput, body io.Reader) (*client.StdinResult, error) {
			var result client.StdinResult
			return &result, d.withExec(ctx, c, in.ID, func(ctx context.Context, h *exec.Handle) (err error) {
				result.Offset, err = h.Write(ctx, in.Offset, body, in.EOF)
				return err
			})
		})
	action(d, d.operation("signalExec", "POST /v1/execs/{id}/signal", "Send a command a signal"),
		func(ctx context.Context, c call, in *idBody[client.SignalRequest]) error {
			return d.withExec(ctx, c, in.ID, func(ctx context.Context, h *exec.Handle) error {
				return h.Signal(ctx, in.Body.Signal)
			})
		})
	action(d, d.operation("resizeExec", "POST /v1/execs/{id}/resize", "Resize a command's terminal"),
		func(ctx context.Context, c call, in *idBody[client.TerminalSize]) error {
			return d.withExec(ctx, c, in.ID, func(ctx context.Context, h *exec.Handle) error {
				return h.Resize(ctx, in.Body)
			})
		})

	op := d.operation("attachExec", "GET /v1/execs/{id}/attach", "Connect to all of a command's streams over a WebSocket")
	op.DefaultStatus = http.StatusSwitchingProtocols
	download(d, op, octetStream, func(ctx context.Context, c call, in *attachInput, _ *responseBody) error {
		return d.readingExec(ctx, c, in.ID, func(ctx context.Context, h *exec.Handle) error { return d.attach(ctx, c, h, in) })
	})
}

func copyOutput(ctx context.Context, h *exec.Handle, in *outputInput, body *responseBody) error {
	reader, err := h.Read(map[client.Stream]int64{in.Stream: in.Offset}, in.Follow)
	if err != nil {
		return err
	}
	defer reader.Close()
	stopWatching := body.cutWhenDone(ctx)
	defer stopWatching()
	body.Header().Set("Trailer", client.TruncatedTrailer)
	for chunk := (exec.Chunk{}); ; {
		if _, err := body.Write(chunk.Data); err != nil {
			return err
		}
		chunk, err = reader.Next(ctx)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if len(chunk.Data) == 0 { // plain bytes cannot show a gap, so they end at one
			body.Header().Set(client.TruncatedTrailer, "true")
			return nil
		}
	}
}
