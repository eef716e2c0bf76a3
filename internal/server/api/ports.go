package api

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/coder/websocket"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/lib/duplex"
	"github.com/remit-exec/remit/internal/transport/httplimit"
)

type portInput struct {
	ID   string      `path:"id" maxLength:"64"`
	Port int         `path:"port" minimum:"1" maximum:"65535"`
	Side client.Side `query:"side" enum:"exec,agent" default:"exec"`
}

func (d *router) portRoutes() {
	op := d.operation("connectPort", "GET /v1/sessions/{id}/ports/{port}",
		"Connect to a TCP port in a session over a WebSocket")
	op.DefaultStatus = http.StatusSwitchingProtocols
	download(d, op, octetStream, func(ctx context.Context, c call, in *portInput, _ *responseBody) error {
		if !strings.EqualFold(c.r.Header.Get("Upgrade"), "websocket") {
			return fault.Invalid("this route is a WebSocket; `remit port-forward` makes a local port of it")
		}
		if err := httplimit.AwaitStreamRoom(ctx, httplimit.LinkWindow); err != nil {
			return err
		}
		return d.Sessions.Dial(ctx, c.principal, in.ID, in.Side, uint16(in.Port),
			func(ctx context.Context, port io.ReadWriteCloser) {
				if socket, err := websocket.Accept(c.w, c.r, nil); err == nil { // else Accept has answered
					duplex.Splice(port, portSocket(ctx, socket))
				}
			})
	})
}

type halfClosing struct {
	duplex.Stream
	closeWrite func() error
}

func (h halfClosing) CloseWrite() error { return h.closeWrite() }

// portSocket returns a WebSocket as a stream, in which an empty message ends a direction.
func portSocket(ctx context.Context, socket *websocket.Conn) io.ReadWriteCloser {
	writer := websocket.NetConn(ctx, socket, websocket.MessageBinary)
	socket.SetReadLimit(client.MaxPortData) // only now, as NetConn lifts it
	from, into := io.Pipe()
	go func() {
		for {
			_, data, err := socket.Read(ctx)
			if err == nil && len(data) == 0 {
				_ = into.Close()
			} else if err == nil {
				_, err = into.Write(data)
			}
			if err != nil {
				into.CloseWithError(errors.New("the caller has gone"))
				return
			}
		}
	}()
	return halfClosing{
		duplex.Stream{Reader: from, Writer: writer, OnClose: func() {
			_ = from.Close()
			_ = socket.CloseNow()
		}},
		func() error { return socket.Write(ctx, websocket.MessageBinary, nil) },
	}
}
