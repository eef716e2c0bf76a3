package duplex

import (
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"
)

// Fronted is a stream that wraps a socket, and passes writes on to it unchanged. [Splice] may bypass the stream, and
// have the kernel copy from and to the socket.
type Fronted struct {
	io.ReadWriteCloser
	// Socket is of no use unless it is a bare TCP or Unix socket.
	Socket io.ReadWriteCloser
	// Clear reports whether a read of the stream is now the same as a read of the socket, and will stay so. Only the
	// goroutine that reads the stream calls it.
	Clear func() bool
	// Bypassed, if it is set, is told of the bytes that were read from and written to the socket behind the stream's back.
	Bypassed func(read, written int64)
	// Party says whose share of the kernel's pipes a copy from the stream takes.
	Party string
}

func noteBypassed(stream io.Closer, read, written int64) {
	if f, ok := stream.(Fronted); ok && f.Bypassed != nil {
		f.Bypassed(read, written)
	}
}

// CloseWrite ends what is written to the stream.
func (f Fronted) CloseWrite() error { return CloseWrite(f.ReadWriteCloser) }

// kernelCopyAfter is how much a stream must have carried before the kernel is left to move its bytes.
const kernelCopyAfter = 1 << 20

func socketOf(stream io.Closer) net.Conn {
	switch s := stream.(type) {
	case Fronted:
		return socketOf(s.Socket)
	case *net.TCPConn:
		return s
	case *net.UnixConn:
		return s
	}
	return nil
}

// copyInKernel copies between two sockets, on Linux by splice(2), until src slows down. It returns io.EOF once src has
// ended or dst takes no more, and does nothing with other streams.
func copyInKernel(dst, src io.Closer, moved *atomic.Bool) error {
	to := socketOf(dst)
	from := socketOf(src)
	fronted, isFronted := src.(Fronted)
	if to == nil || from == nil || (isFronted && !fronted.Clear()) || !kernelPipes.take(fronted.Party) {
		return nil
	}
	defer kernelPipes.giveBack(fronted.Party)
	defer func() { _ = from.SetReadDeadline(time.Time{}) }()
	for {
		_ = from.SetReadDeadline(time.Now().Add(time.Second))
		n, err := io.Copy(to, from)
		if n > 0 {
			moved.Store(true)
			noteBypassed(src, n, 0)
			noteBypassed(dst, 0, n)
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			// io.Copy does not say which end has failed. An empty write finds out.
			_, writeErr := to.Write(nil)
			if err == nil || writeErr != nil {
				return io.EOF
			}
			return err
		}
		if n < kernelCopyAfter {
			return nil
		}
	}
}
