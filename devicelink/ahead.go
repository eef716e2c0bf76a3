package devicelink

import (
	"bytes"
	"net"
	"sync"
	"time"
)

const (
	stalledAfter = 10 * time.Millisecond
	// maxAhead is far above what a broker writes before it gets to answer: a packet for each of its channels.
	maxAhead = 32 << 20
)

// eager is a connection that goes on being read while its reader is stalled. SSH's reader itself answers the closing of
// a channel, so when a link is full both ways, each end can wait to write until the other reads. Only the runner's
// end gives way, because the broker keeps no more than it must of what a runner sends.
type eager struct {
	net.Conn
	timer *time.Timer

	mu      sync.Mutex
	arrived sync.Cond
	// stalled lasts until the next Read, and fetching until fetch's last read has returned.
	stalled, fetching bool
	ahead             net.Buffers
	size              int
	err               error
}

func readAhead(conn net.Conn) net.Conn {
	e := &eager{Conn: conn}
	e.arrived.L, e.timer = &e.mu, time.AfterFunc(time.Hour, e.fetch)
	e.timer.Stop()
	return e
}

func (e *eager) Read(p []byte) (n int, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.timer.Stop()
	for e.stalled = false; e.size == 0 && e.fetching; {
		e.arrived.Wait()
	}
	switch {
	case e.size > 0:
		n, _ = e.ahead.Read(p) // its EOF only says that it is empty
		e.size -= n
	case e.err != nil:
		return 0, e.err
	default:
		n, e.err = e.Conn.Read(p)
		err = e.err
	}
	e.timer.Reset(stalledAfter)
	return n, err
}

func (e *eager) fetch() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.stalled = true; e.fetching {
		return
	}
	e.fetching = true
	for piece := make([]byte, 32<<10); e.stalled && e.err == nil && e.size < maxAhead; {
		e.mu.Unlock()
		n, err := e.Conn.Read(piece)
		e.mu.Lock()
		e.ahead, e.size, e.err = append(e.ahead, bytes.Clone(piece[:n])), e.size+n, err
		e.arrived.Signal()
	}
	e.fetching = false
}
