package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coder/websocket"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/service/exec"
	"github.com/remit-exec/remit/internal/transport/httplimit"
)

// finalMessageTimeout bounds the sending of the message that ends a conversation.
const finalMessageTimeout = 5 * time.Second

type attachInput struct {
	ID     string `path:"id" maxLength:"64"`
	Stdin  int64  `query:"stdin" default:"-1" doc:"The offset of the first stdin message. Without it, input is appended."`
	Stdout int64  `query:"stdout" minimum:"0"`
	Stderr int64  `query:"stderr" minimum:"0"`
	Ack    bool   `query:"ack" doc:"The caller acknowledges output, so that none past the cap is lost with the connection."`
}

// attachment is one WebSocket. Its messages are described at [client.AttachMessage].
type attachment struct {
	conn   *websocket.Conn
	handle *exec.Handle
	reader *exec.Reader
	// inputs lets a signal overtake stdin that the command is not reading. A nil entry is end of file.
	inputs chan []byte
}

func (d *router) attach(ctx context.Context, c call, h *exec.Handle, in *attachInput) error {
	if !strings.EqualFold(c.r.Header.Get("Upgrade"), "websocket") {
		return fault.Invalid("this route is a WebSocket; for plain HTTP, use the output and stdin routes")
	}
	reader, err := h.Read(map[client.Stream]int64{client.Stdout: in.Stdout, client.Stderr: in.Stderr}, true)
	if err != nil {
		return err
	}
	defer reader.Close()
	if in.Ack {
		reader.AwaitAcks()
	}
	conn, err := websocket.Accept(c.w, c.r, nil)
	if err != nil {
		return nil // Accept has answered
	}
	conn.SetReadLimit(client.MaxAttachData + 1)
	a := &attachment{conn: conn, handle: h, reader: reader, inputs: make(chan []byte, 2)}

	ctx, cancel := context.WithCancelCause(ctx)
	// The library closes a connection whose context ends, so the socket gets a longer one.
	socketCtx, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	stopWatching := context.AfterFunc(ctx, func() { time.AfterFunc(finalMessageTimeout, hangUp) })
	defer stopWatching()
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer hangUp()
	defer cancel(nil)
	helpers.Go(func() { cancel(a.receive(ctx, socketCtx)) })
	helpers.Go(func() {
		if err := a.feed(ctx, socketCtx, in.Stdin); err != nil {
			cancel(err)
		}
	})

	var last client.AttachMessage
	err = a.sendOutput(ctx, socketCtx)
	if err == nil {
		last.Exit, err = h.Status(ctx, 0)
	}
	if err != nil {
		last.Error = d.problem(ctx, err)
	}
	a.send(socketCtx, last)
	_ = conn.Close(websocket.StatusNormalClosure, "")
	return nil
}

// send drops errors, since receive sees the same broken connection.
func (a *attachment) send(socketCtx context.Context, m client.AttachMessage) {
	if data, err := json.Marshal(m); err == nil {
		ctx, cancel := context.WithTimeout(socketCtx, httplimit.ReaderStall)
		defer cancel()
		_ = a.conn.Write(ctx, websocket.MessageText, data)
	}
}

func (a *attachment) sendOutput(ctx, socketCtx context.Context) error {
	var message []byte
	for {
		chunk, err := a.reader.Next(ctx)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if len(chunk.Data) == 0 {
			a.send(socketCtx, client.AttachMessage{Gap: &client.Gap{Stream: chunk.Stream, Offset: chunk.Offset}})
			continue
		}
		kind := client.AttachStdout
		if chunk.Stream == client.Stderr {
			kind = client.AttachStderr
		}
		message = append(append(message[:0], kind), chunk.Data...)
		writing, cancel := context.WithTimeout(socketCtx, httplimit.ReaderStall)
		err = a.conn.Write(writing, websocket.MessageBinary, message)
		cancel()
		if err != nil {
			return context.Canceled
		}
	}
}

// receive acts on the caller's messages, and returns why it stopped.
func (a *attachment) receive(ctx, socketCtx context.Context) error {
	for {
		kind, data, err := a.conn.Read(socketCtx)
		if err != nil {
			return context.Canceled
		}
		var m client.AttachMessage
		switch {
		case kind == websocket.MessageBinary && len(data) > 0 && data[0] == client.AttachStdin:
			a.queue(ctx, data[1:])
		case kind == websocket.MessageBinary || json.Unmarshal(data, &m) != nil:
			return fault.Invalid("a message is stdin, as binary that starts with a 0 byte, or else JSON text")
		case m.Ack != nil:
			a.reader.Ack(*m.Ack)
		case m.EOF:
			a.queue(ctx, nil)
		case m.Signal != "":
			err = a.handle.Signal(ctx, m.Signal)
		case m.Resize != nil:
			err = a.handle.Resize(ctx, *m.Resize)
		default:
			return fault.Invalid("a text message has one of ack, eof, signal and resize")
		}
		if err != nil && !tooLate(err) {
			return err
		}
	}
}

// tooLate reports whether err only says that the command has stopped listening, which its exit
// message will explain.
func tooLate(err error) bool {
	return slices.Contains([]client.Code{
		client.CodeExecEnded, client.CodeStdinClosed, client.CodeSessionEnded, client.CodeSessionPaused,
		client.CodeSandboxInterrupted,
	}, client.CodeOf(err))
}

func (a *attachment) queue(ctx context.Context, input []byte) {
	select {
	case a.inputs <- input:
	case <-ctx.Done():
	}
}

// feed gives the command its input, and acknowledges each message.
func (a *attachment) feed(ctx, socketCtx context.Context, offset int64) error {
	for {
		var input []byte
		select {
		case input = <-a.inputs:
		case <-ctx.Done():
			return nil
		}
		total, err := a.handle.Write(ctx, offset, bytes.NewReader(input), input == nil)
		switch {
		case tooLate(err):
			a.send(socketCtx, client.AttachMessage{StdinClosed: true})
		case err != nil:
			return err
		case input != nil:
			a.send(socketCtx, client.AttachMessage{Stdin: &client.StdinResult{Offset: total}})
		}
		if offset >= 0 {
			offset += int64(len(input))
		}
	}
}
