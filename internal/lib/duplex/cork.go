package duplex

import (
	"bytes"
	"errors"
	"net"
	"sync"
)

// Corked is a connection that can join many small writes into one, as TCP_CORK does.
type Corked struct {
	net.Conn

	mu sync.Mutex
	// held is nil unless writes are being joined.
	held *bytes.Buffer
}

var heldBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// Join calls write, and then sends all that was written meanwhile. Only one goroutine may call it at a time.
func (c *Corked) Join(write func() error) error {
	held, _ := heldBuffers.Get().(*bytes.Buffer)
	defer heldBuffers.Put(held)
	held.Reset()
	c.mu.Lock()
	c.held = held
	c.mu.Unlock()

	err := write()

	c.mu.Lock()
	defer c.mu.Unlock() // or a later write could overtake these
	c.held = nil
	_, unsent := held.WriteTo(c.Conn)
	return errors.Join(err, unsent)
}

func (c *Corked) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held != nil {
		return c.held.Write(p)
	}
	return c.Conn.Write(p)
}

// CloseWrite ends what is written.
func (c *Corked) CloseWrite() error { return CloseWrite(c.Conn) }
