package e2b

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/transport/httplimit"
	"github.com/remit-exec/remit/internal/transport/telemetry"
)

const keepAliveEvery = 20 * time.Second

// plainJSON lets Connect carry Go structs that are shaped as protobuf's JSON is.
type plainJSON string

func (c plainJSON) Name() string                      { return string(c) }
func (plainJSON) Marshal(message any) ([]byte, error) { return json.Marshal(message) }
func (plainJSON) Unmarshal(data []byte, message any) error {
	return httplimit.UnmarshalJSON(data, message)
}

var (
	rpcOptions = connect.WithHandlerOptions(
		connect.WithCodec(plainJSON("json")), connect.WithCodec(plainJSON("json; charset=utf-8")),
		connect.WithReadMaxBytes(maxMessage), connect.WithCompressMinBytes(1<<30),
	)
	rpcErrors = connect.NewErrorWriter(rpcOptions)
	rpcCodes  = map[int]connect.Code{
		http.StatusBadRequest:            connect.CodeInvalidArgument,
		http.StatusRequestEntityTooLarge: connect.CodeInvalidArgument,
		http.StatusUnauthorized:          connect.CodeUnauthenticated,
		http.StatusForbidden:             connect.CodePermissionDenied,
		http.StatusNotFound:              connect.CodeNotFound,
		http.StatusConflict:              connect.CodeFailedPrecondition,
		http.StatusTooManyRequests:       connect.CodeResourceExhausted,
		http.StatusNotImplemented:        connect.CodeUnimplemented,
		http.StatusServiceUnavailable:    connect.CodeUnavailable,
	}
	rpcCodesOf = map[client.Code]connect.Code{
		client.CodeFileExists: connect.CodeAlreadyExists,
		client.CodeExecEnded:  connect.CodeNotFound,
		client.EndTimeout:     connect.CodeDeadlineExceeded,
	}
)

func isRPC(r *http.Request) bool {
	return strings.HasPrefix(r.URL.Path, "/process.") || strings.HasPrefix(r.URL.Path, "/filesystem.")
}

func rpcError(p *client.Problem) error {
	code := cmp.Or(rpcCodesOf[p.Code], rpcCodes[p.Status], connect.CodeInternal)
	if notRunning(p) {
		code = connect.CodeUnavailable
	}
	return connect.NewError(code, errors.New(sdkMessage(p)))
}

func (d *Door) rpcFailure(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(ctx.Err(), context.Canceled) && d.cfg.Draining.Err() != nil:
		err = fault.WithHint(fault.New(client.CodeUnavailable, "the broker is stopping"),
			"A command goes on: connect to its pid, and do not run it again.")
	case ctx.Err() != nil:
		return ctx.Err() // which Connect words by itself
	}
	return rpcError(telemetry.Problem(ctx, d.cfg.Logger, err))
}

type nothing struct{}

func unary[In, Out any](d *Door, name string, serve func(context.Context, call, *In) (Out, error)) {
	d.inner.Handle("POST "+name,
		connect.NewUnaryHandler(name, func(ctx context.Context, in *connect.Request[In]) (*connect.Response[Out], error) {
			out, err := serve(ctx, callOf(ctx), in.Msg)
			if err != nil {
				return nil, d.rpcFailure(ctx, err)
			}
			return connect.NewResponse(&out), nil
		}, rpcOptions))
}

// streaming adds a call with many answers. From the first on, keepAlive is sent now and then.
func streaming[In, Out any](
	d *Door, name string, keepAlive Out, serve func(_ context.Context, _ call, _ *In, send func(Out) error) error,
) {
	d.inner.Handle("POST "+name,
		connect.NewServerStreamHandler(name,
			func(ctx context.Context, in *connect.Request[In], stream *connect.ServerStream[Out]) error {
				var mu sync.Mutex
				var quiet *time.Timer
				var send func(Out) error
				over := false
				send = func(out Out) error {
					mu.Lock()
					defer mu.Unlock()
					if over {
						return nil
					}
					if quiet == nil {
						quiet = time.AfterFunc(keepAliveEvery, func() { _ = send(keepAlive) })
					}
					quiet.Reset(keepAliveEvery)
					return stream.Send(&out)
				}
				err := serve(ctx, callOf(ctx), in.Msg, send)
				mu.Lock()
				defer mu.Unlock()
				over = true
				if quiet != nil {
					quiet.Stop()
				}
				return d.rpcFailure(ctx, err)
			}, rpcOptions))
}
