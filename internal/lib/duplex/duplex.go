// Package duplex joins and adapts two-way byte streams.
package duplex

import (
	"errors"
	"io"
	"net"
	"sync"
)

// Join copies between a and b until either ends, and then closes both.
func Join(a, b io.ReadWriteCloser) {
	var copies sync.WaitGroup
	for _, pair := range [][2]io.ReadWriteCloser{{a, b}, {b, a}} {
		copies.Go(func() {
			_, _ = io.Copy(pair[0], pair[1])
			_ = a.Close()
			_ = b.Close()
		})
	}
	copies.Wait()
}

// Conn turns a stream into a connection with working deadlines.
func Conn(stream io.ReadWriteCloser) net.Conn {
	near, far := net.Pipe()
	go Join(far, stream)
	return near
}

// ReadDeadlines turns a stream into a connection whose reads honour deadlines. Unlike with [Conn],
// a write has reached the stream when it returns, and each direction ends by itself.
func ReadDeadlines(stream io.ReadWriteCloser) net.Conn {
	near, far := net.Pipe()
	go func() {
		_, _ = io.Copy(far, stream)
		_ = far.Close()
	}()
	return &timedReads{near, stream}
}

type timedReads struct {
	net.Conn
	stream io.ReadWriteCloser
}

func (c *timedReads) Write(p []byte) (int, error) { return c.stream.Write(p) }

func (c *timedReads) CloseWrite() error { return CloseWrite(c.stream) }

func (c *timedReads) Close() error { return errors.Join(c.Conn.Close(), c.stream.Close()) }

// Stream is made of a reader, a writer and a way to close them.
type Stream struct {
	io.Reader
	io.Writer
	OnClose func()
}

// Close calls OnClose, which must be safe to call twice.
func (s Stream) Close() error {
	s.OnClose()
	return nil
}

// Listener yields the connections that are handed to it.
type Listener struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

// NewListener returns an open Listener.
func NewListener() *Listener {
	return &Listener{conns: make(chan net.Conn), closed: make(chan struct{})}
}

// Offer waits until conn is accepted, or closes it if the listener is closed.
func (l *Listener) Offer(conn net.Conn) {
	select {
	case l.conns <- conn:
	case <-l.closed:
		_ = conn.Close()
	}
}

// Accept implements [net.Listener].
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// Close implements [net.Listener].
func (l *Listener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

// Addr implements [net.Listener].
func (*Listener) Addr() net.Addr { return &net.UnixAddr{Net: "pipe", Name: "pipe"} }

// Piped returns a reader of what write writes. Closing it makes write fail, and waits until that has returned.
func Piped(write func(io.Writer) error) io.ReadCloser {
	r, w := io.Pipe()
	returned := make(chan struct{})
	go func() {
		defer close(returned)
		w.CloseWithError(write(w))
	}()
	return piped{r, returned}
}

type piped struct {
	*io.PipeReader
	returned <-chan struct{}
}

func (p piped) Close() error {
	err := p.PipeReader.Close()
	<-p.returned
	return err
}

// Pipe has read read what write writes, and returns read's error once both have returned.
func Pipe(write func(io.Writer) error, read func(io.Reader) error) error {
	r := Piped(write)
	defer r.Close()
	return read(r)
}
