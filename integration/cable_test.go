//go:build linux

package integration

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/remit-exec/remit/internal/testengine"
)

// cable carries TCP from devices to one of a broker's listeners, and can be made to fail.
type cable struct {
	address string
	to      func() string
	// lossy swallows bytes. unplugged refuses connections.
	lossy, unplugged atomic.Bool
	connections      atomic.Int64
	// sent counts the reads from the ends that have connected.
	sent atomic.Int64

	mu    sync.Mutex
	conns [][2]net.Conn
}

func newCable(tb testing.TB, to func() string) *cable {
	tb.Helper()
	return cableAt(tb, testengine.HostAddress+":0", to)
}

func cableAt(tb testing.TB, address string, to func() string) *cable {
	tb.Helper()
	listener := got(new(net.ListenConfig).Listen(tb.Context(), "tcp", address))(tb)
	c := &cable{address: listener.Addr().String(), to: to}
	tb.Cleanup(func() {
		_ = listener.Close()
		c.cut()
	})
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			far, err := net.Dial("tcp", to()) //nolint:noctx // It is loopback.
			if err != nil || c.unplugged.Load() {
				closeAll(near, far)
				continue
			}
			c.connections.Add(1)
			c.mu.Lock()
			c.conns = append(c.conns, [2]net.Conn{near, far})
			c.mu.Unlock()
			go c.carry(near, far, new(atomic.Int64))
			go c.carry(far, near, &c.sent)
		}
	}()
	return c
}

func closeAll(conns ...net.Conn) {
	for _, conn := range conns {
		if conn != nil {
			_ = conn.Close()
		}
	}
}

func (c *cable) carry(to, from net.Conn, reads *atomic.Int64) {
	lost := false // a stream with a hole in it stays dead, and its end is not passed on
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		reads.Add(1)
		lost = lost || (n > 0 && c.lossy.Load())
		if err == nil && !lost {
			_, err = to.Write(buffer[:n])
		}
		if err != nil {
			break
		}
	}
	if !lost && !c.lossy.Load() {
		closeAll(to, from)
	}
}

// take returns the connections so far, each as the device's end and the broker's.
func (c *cable) take() (conns [][2]net.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	conns = c.conns
	c.conns = nil
	return conns
}

func (c *cable) cut() {
	for _, pair := range c.take() {
		closeAll(pair[:]...)
	}
}
