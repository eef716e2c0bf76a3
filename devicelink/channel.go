package devicelink

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"
)

// A frame is a kind (1 byte), a length (4), an offset (8) and a body. The kind is a Stream for raw
// data, or kindJSON.
const (
	headerSize = 13
	kindJSON   = 0xff
	maxJSON    = 8 << 20
)

// ErrBroken wraps the failure of a channel or its link. The same call may work on the next link.
var ErrBroken = errors.New("the link to the runner broke")

// Channel carries the messages of one call. Any goroutine may send; one receives.
type Channel struct {
	stream  io.ReadWriteCloser
	closing func()
	closed  <-chan struct{}
	in      []byte

	sending sync.Mutex
	out     []byte
}

// newChannel calls stuck if the other end does not close a channel that this end has. Until it does,
// reads and writes go on waiting.
func newChannel(stream ssh.Channel, requests <-chan *ssh.Request, stuck func()) *Channel {
	closed := make(chan struct{})
	go func() {
		ssh.DiscardRequests(requests) // an unread queue would stall the whole connection
		close(closed)
	}()
	return &Channel{stream: stream, closed: closed, closing: sync.OnceFunc(func() {
		go func() {
			defer time.AfterFunc(closeWithin, stuck).Stop()
			_ = stream.Close() // which waits on a link that takes nothing
			<-closed
		}()
	})}
}

// LocalChannel returns a channel between two processes of one runner. Its Done method returns closed.
func LocalChannel(stream io.ReadWriteCloser, closed <-chan struct{}) *Channel {
	return &Channel{stream: stream, closed: closed, closing: func() { _ = stream.Close() }}
}

// SendCall makes a call on a [LocalChannel].
func (c *Channel) SendCall(call Call) error { return c.Send(call.message()) }

// Close ends the call, without waiting.
func (c *Channel) Close() error {
	c.closing()
	return nil
}

// Done is closed when the other end has closed the call, or the link has ended.
func (c *Channel) Done() <-chan struct{} { return c.closed }

// Send sends one message.
func (c *Channel) Send(m Message) error {
	if m.Data != nil {
		return c.send(byte(m.Data.Stream), m.Data.Offset, m.Data.Bytes)
	}
	body, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return c.send(kindJSON, 0, body)
}

func (c *Channel) send(kind byte, offset int64, body []byte) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	c.out = append(c.out[:0], kind)
	c.out = binary.BigEndian.AppendUint32(c.out, uint32(len(body)))
	c.out = binary.BigEndian.AppendUint64(c.out, uint64(offset))
	c.out = append(c.out, body...)
	if _, err := c.stream.Write(c.out); err != nil {
		return broken(err)
	}
	return nil
}

// Receive returns the next message. The bytes of a [Data] are valid until the next call.
func (c *Channel) Receive() (Message, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(c.stream, header[:]); err != nil {
		return Message{}, broken(err)
	}
	kind := header[0]
	size := binary.BigEndian.Uint32(header[1:])
	offset := int64(binary.BigEndian.Uint64(header[5:]))
	isData := Stream(kind) <= Stderr && size <= MaxData && offset >= 0
	if !isData && (kind != kindJSON || size > maxJSON) {
		return Message{}, fmt.Errorf("malformed frame of kind %d and %d bytes", kind, size)
	}
	c.in = slices.Grow(c.in[:0], int(size))[:size]
	if _, err := io.ReadFull(c.stream, c.in); err != nil {
		return Message{}, broken(err)
	}
	if isData {
		return Message{Data: &Data{Stream: Stream(kind), Offset: offset, Bytes: c.in}}, nil
	}
	var m Message
	if err := json.Unmarshal(c.in, &m); err != nil {
		return Message{}, fmt.Errorf("malformed message: %w", err)
	}
	return m, nil
}

// broken hides the cause from errors.Is, so that a cut channel is never taken for end of file.
func broken(cause error) error { return fmt.Errorf("%w: %s", ErrBroken, cause.Error()) }

// Write sends p as [Data].
func (c *Channel) Write(p []byte) (int, error) {
	sent := 0
	for chunk := range slices.Chunk(p, MaxData) {
		if err := c.send(0, 0, chunk); err != nil {
			return sent, err
		}
		sent += len(chunk)
	}
	return sent, nil
}

// Body reads a run of [Data] up to its [End].
type Body struct {
	channel *Channel
	rest    []byte
	end     *End
}

// Body returns a reader of the data that comes next.
func (c *Channel) Body() *Body { return &Body{channel: c} }

// Read returns [io.EOF] only after an End without an error.
func (b *Body) Read(p []byte) (int, error) {
	if err := b.fill(); err != nil {
		return 0, err
	}
	n := copy(p, b.rest)
	b.rest = b.rest[n:]
	return n, nil
}

// End returns the End that followed the data, or nil if the reader has not come to it.
func (b *Body) End() *End { return b.end }

// WriteTo spares [io.Copy] its buffer.
func (b *Body) WriteTo(w io.Writer) (total int64, err error) {
	for err = b.fill(); err == nil; err = b.fill() {
		n, err := w.Write(b.rest)
		total += int64(n)
		b.rest = b.rest[n:]
		if err != nil {
			return total, err
		}
	}
	if b.end != nil && b.end.Error == nil {
		return total, nil
	}
	return total, err
}

// fill waits until there is data.
func (b *Body) fill() error {
	for len(b.rest) == 0 {
		if b.end != nil && b.end.Error != nil {
			return b.end.Error
		}
		if b.end != nil {
			return io.EOF
		}
		m, err := b.channel.Receive()
		switch {
		case err != nil:
			return err
		case m.Data != nil:
			b.rest = m.Data.Bytes
		case m.End == nil:
			return errors.New("unexpected message in a run of data")
		}
		b.end = m.End
	}
	return nil
}

// Conn returns the rest of a call as a stream both ways, with a CloseWrite method.
func (c *Channel) Conn() io.ReadWriteCloser { return conn{c, c.Body()} }

type conn struct {
	*Channel
	io.Reader
}

func (c conn) CloseWrite() error { return c.Send(Message{End: &End{}}) }

// Answer waits for the End that answers a call, and returns its Error if it has one.
func (c *Channel) Answer() (*End, error) {
	m, err := c.Receive()
	switch {
	case err != nil:
		return nil, err
	case m.End == nil:
		return nil, errors.New("unexpected message in place of an answer")
	case m.End.Error != nil:
		return nil, m.End.Error
	}
	return m.End, nil
}

// Upload sends r as data and returns the answer, which may come early if it is a refusal. If r
// fails, the other end discards what it got, and Upload waits a while for it to have done so. If r has an Interrupt
// method, that is called once the rest of r is not wanted, and must make a waiting Read return.
func (c *Channel) Upload(r io.Reader) (*End, error) {
	type answer struct {
		end *End
		err error
	}
	answered := make(chan answer, 1)
	go func() {
		end, err := c.Answer()
		answered <- answer{end, err}
		_ = c.Close() // stops the copy below
		if source, ok := r.(interface{ Interrupt() }); ok {
			source.Interrupt()
		}
	}()
	_, err := io.CopyBuffer(c, r, make([]byte, MaxData))
	if err == nil {
		err = c.Send(Message{End: &End{}})
	}
	if err != nil && !errors.Is(err, ErrBroken) && len(answered) == 0 {
		defer c.Close()
		// The send can wait behind data that the other end does not read. Closing the channel ends it.
		go func() {
			_ = c.Send(Message{End: &End{Error: &Error{Kind: KindFailed, Message: "the upload was given up"}}})
		}()
		select {
		case <-answered:
		case <-time.After(answerWithin):
		}
		return nil, err
	}
	a := <-answered
	return a.end, a.err
}
