package devicelink

import (
	"net"
	"time"
)

// listening is a connection that closes once nothing has arrived for [Silence]. Any byte counts, so
// a ping that is queued behind a large transfer on a slow line cuts nothing.
type listening struct {
	net.Conn
	timer *time.Timer
}

func listen(conn net.Conn) net.Conn {
	return &listening{Conn: conn, timer: time.AfterFunc(Silence, func() { _ = conn.Close() })}
}

func (l *listening) Read(p []byte) (int, error) {
	n, err := l.Conn.Read(p)
	if err != nil {
		l.timer.Stop()
	} else {
		l.timer.Reset(Silence)
	}
	return n, err
}
