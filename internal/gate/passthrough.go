package gate

import (
	"errors"
	"io"
	"net"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/gate/sniff"
	"github.com/remit-exec/remit/internal/lib/duplex"
)

// passThrough carries a connection that the gate need not open. Many hosts can share an address, so it still checks
// which host the client names in TLS or in HTTP.
func (c *connection) passThrough() *client.Problem {
	dialled, err := c.dial(c.ctx)
	if err != nil {
		return c.outage(err)
	}
	c.answerConnect()
	server := sniff.Watch(dialled)
	if c.clientSpeaksFirst(server) && c.sniffProtocol() == sniff.HTTP {
		// Each request has a Host header of its own to check.
		c.serveHTTP(duplex.ReadDeadlines(c.client), false, sniffedConn{dialled, server})
		return nil
	}
	serverSocket := dialled
	if u, ok := dialled.(*upstreamConn); ok {
		serverSocket = u.Conn
	}
	checked := &hostChecker{Stream: c.client, connection: c}
	org := c.session.scope.Org()
	duplex.Splice(
		duplex.Fronted{ReadWriteCloser: checked, Socket: c.socket, Clear: checked.canBeBypassed, Party: org},
		duplex.Fronted{ReadWriteCloser: server, Socket: serverSocket, Clear: server.Clear, Bypassed: c.countBypassed, Party: org},
	)
	return nil
}

// clientSpeaksFirst waits until either end has sent something. For mail and some databases, the server speaks first.
func (c *connection) clientSpeaksFirst(server *sniff.Stream) bool {
	select {
	case <-server.Spoke():
	case <-c.client.Spoke():
	}
	select {
	case <-c.client.Spoke():
		return true
	default:
		return false
	}
}

// sniffedConn is a connection that must be read through the stream that is watching for its first bytes.
type sniffedConn struct {
	net.Conn
	stream *sniff.Stream
}

func (s sniffedConn) Read(p []byte) (int, error) { return s.stream.Read(p) }

// hostCheckState says what is known of the bytes that a client sends.
type hostCheckState int

const (
	hostUnchecked hostCheckState = iota
	// hostCheckedTLS is TLS whose server name is the destination. Nothing is left to check.
	hostCheckedTLS
	// hostOpaque is some other protocol, which is watched in case it turns out to be HTTP.
	hostOpaque
)

// hostChecker reads a client, and lets none of its bytes pass until they are known to name no other host.
type hostChecker struct {
	*sniff.Stream
	connection *connection
	state      hostCheckState
	source     io.Reader
}

func (h *hostChecker) Read(p []byte) (int, error) {
	if h.state == hostUnchecked {
		if problem := h.checkFirstBytes(); problem != nil {
			return 0, problem
		}
	}
	n, err := h.source.Read(p)
	if errors.Is(err, sniff.ErrHiddenRequest) {
		err = h.connection.refuse(client.CodeProtocolNotAllowed, "%v", err)
	}
	return n, err
}

func (h *hostChecker) checkFirstBytes() *client.Problem {
	if h.Protocol() != sniff.TLS {
		h.state = hostOpaque
		h.source = sniff.NotHTTP(h.Stream)
		return nil
	}
	if problem := h.connection.checkServerName(); problem != nil {
		_, _ = h.Write(tlsAlert(problem))
		return problem
	}
	h.state = hostCheckedTLS
	h.source = h.Stream
	return nil
}

// canBeBypassed reports whether the kernel may move the rest of the bytes, as nothing is left to check and nothing is
// buffered. After a CONNECT, the outer stream has a buffer too. A limit on uploads needs each write to pass the gate.
func (h *hostChecker) canBeBypassed() bool {
	return h.connection.session.limits.uploadBudget == 0 && h.state == hostCheckedTLS && h.Clear() && h.connection.outer.Clear()
}
