//go:build linux || darwin

package daemon

import (
	"net"
	"sync"
	"time"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/lib/duplex"
	"github.com/remit-exec/remit/internal/runner"
)

// takenWithin is how long a command's connection waits for the broker, which may be reconnecting.
const takenWithin = 20 * time.Second

// gateConnections hands one session's connections to the broker.
type gateConnections struct {
	// announcements is read by whichever Listen call is being served.
	announcements chan devicelink.Connection

	mu     sync.Mutex
	lastID uint64
	// waiting holds, for each connection that has not been taken, where to send the call that takes it.
	waiting map[uint64]chan<- taking
	// replaced is closed to end the latest Listen call.
	replaced chan struct{}
}

// taking is a call that is to carry a connection. done is closed when that has ended.
type taking struct {
	call *devicelink.Channel
	done chan struct{}
}

func newGateConnections() *gateConnections {
	return &gateConnections{
		announcements: make(chan devicelink.Connection),
		waiting:       map[uint64]chan<- taking{},
		replaced:      make(chan struct{}),
	}
}

// offer announces a connection, and carries it if the broker takes it in time.
func (g *gateConnections) offer(conn net.Conn, to devicelink.Destination) {
	taken := make(chan taking, 1)
	g.mu.Lock()
	g.lastID++
	id := g.lastID
	g.waiting[id] = taken
	g.mu.Unlock()

	late := time.AfterFunc(takenWithin, func() {
		if g.claim(id) != nil {
			close(taken)
		}
	})
	defer late.Stop()
	select {
	case g.announcements <- devicelink.Connection{ID: id, To: to}:
	case <-time.After(takenWithin):
	}
	if t, isTaken := <-taken; isTaken {
		defer close(t.done)
		runner.Answer(t.call, devicelink.End{})
		duplex.Splice(conn, t.call.Conn())
	}
}

// claim returns where to send the call that takes a connection, to the first that asks.
func (g *gateConnections) claim(id uint64) chan<- taking {
	g.mu.Lock()
	defer g.mu.Unlock()
	taken := g.waiting[id]
	delete(g.waiting, id)
	return taken
}

// take serves a Take call.
func (g *gateConnections) take(id uint64, c *devicelink.Channel) {
	taken := g.claim(id)
	if taken == nil {
		runner.Answer(c, devicelink.End{Error: &devicelink.Error{Kind: devicelink.KindNotFound, Message: "that connection has gone"}})
		return
	}
	done := make(chan struct{})
	taken <- taking{c, done}
	<-done
}

// listen serves a Listen call.
func (g *gateConnections) listen(c *devicelink.Channel) {
	replaced := g.endListening()
	runner.Answer(c, devicelink.End{})
	for {
		select {
		case connection := <-g.announcements:
			_ = c.Send(devicelink.Message{Connection: &connection}) // if the link has broken, so has the connection
		case <-replaced:
			return
		case <-c.Done():
			return
		}
	}
}

// endListening ends the Listen call that is being served, and returns what will end the next.
func (g *gateConnections) endListening() <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	close(g.replaced)
	g.replaced = make(chan struct{})
	return g.replaced
}
