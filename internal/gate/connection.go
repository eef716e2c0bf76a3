package gate

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/hostport"
	"github.com/remit-exec/remit/internal/gate/sniff"
	"github.com/remit-exec/remit/internal/lib/duplex"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/policies"
)

// handshakeTimeout is how long a peer has for a handshake that it has begun, or that the gate awaits.
const handshakeTimeout = 30 * time.Second

// mode says how a connection is served. It is settled once, when the connection is admitted.
type mode int

const (
	modeUnsettled mode = iota
	// modePassThrough carries the bytes unchanged.
	modePassThrough
	// modeInspect terminates TLS, and asks policy about each HTTP request.
	modeInspect
	// modeConnector has the handler of a connector's type speak the protocol. The connection has at least one grant.
	modeConnector
)

// proxyState says whether the client takes the gate for an HTTP proxy, and what it expects of that proxy.
type proxyState int

const (
	// notProxied is a client that believes that it has dialled its destination.
	notProxied proxyState = iota
	// connectRequested is a client that has sent CONNECT, and awaits the answer.
	connectRequested
	// connectEstablished is a client that now speaks to its destination through the tunnel.
	connectEstablished
	// forwardRequested is a client that has sent a request for a whole http:// URL.
	forwardRequested
)

// connection is one connection from a sandbox.
type connection struct {
	// approvedQuestions are those of remit.egress that a person has approved for it. The session's mu guards them.
	approvedQuestions []policies.Question

	gate    *Gate
	session *Session
	side    client.Side
	// thread is whose work the session was doing when the connection was made.
	thread  audit.Thread
	account account

	// ctx ends when the connection does, and that closes all that the connection has open. cut ends it early.
	ctx context.Context //nolint:containedctx // It is the connection's lifetime, not a request's.
	cut context.CancelCauseFunc

	// socket is the stream as it came from the link, and outer reads it.
	socket io.ReadWriteCloser
	outer  *sniff.Stream
	// client is the stream to speak on: outer, or the tunnel within outer once a CONNECT has been answered.
	client *sniff.Stream
	proxy  proxyState

	// The fields below are settled before the connection is authorized, after which other goroutines read them.
	to        hostport.Endpoint
	addresses []netip.Addr
	// leftToProxy says that the name has no addresses here, and that the broker's own proxy will resolve it.
	leftToProxy bool
	// routed says that a route gave the name its addresses.
	routed bool
	// ignoredRoute says why the profile's route to the name does not apply. It is empty if no route is ignored.
	ignoredRoute string
	mode         mode
	// grants are the connectors whose secrets the connection could get, narrowest first.
	grants []grant
}

// Serve serves one connection from a side's sandbox, and returns when the connection has ended.
func (s *Session) Serve(ctx context.Context, side client.Side, to devicelink.Destination, stream io.ReadWriteCloser) {
	c := &connection{gate: s.gate, session: s, side: side, socket: stream, proxy: notProxied, mode: modeUnsettled}
	c.ctx, c.cut = context.WithCancelCause(ctx)
	defer func() {
		c.cut(nil)
		c.account.close()
	}()
	c.openAccount()
	c.outer = sniff.Watch(muteAfterCut{stream, c})
	c.client = c.outer
	context.AfterFunc(c.ctx, func() { _ = stream.Close() })

	problem := s.addConnection(c)
	defer s.removeConnection(c)
	if problem == nil {
		problem = c.serve(to)
	}
	if problem != nil {
		c.reject(problem)
	}
}

// ended reports whether the connection is over, by a cut or otherwise.
func (c *connection) ended() bool { return c.ctx.Err() != nil }

// muteAfterCut sends the client nothing once its connection is cut. Some clients would take an orderly goodbye for the
// end of a complete answer.
type muteAfterCut struct {
	io.ReadWriteCloser
	connection *connection
}

func (s muteAfterCut) Write(p []byte) (int, error) {
	if err := s.connection.ctx.Err(); err != nil {
		return 0, err
	}
	return s.ReadWriteCloser.Write(p)
}

func (s muteAfterCut) CloseWrite() error { return duplex.CloseWrite(s.ReadWriteCloser) }

// serve returns a problem only if the client has been sent nothing yet, apart from the answer to its CONNECT.
func (c *connection) serve(to devicelink.Destination) *client.Problem {
	// The destination is not checked yet, so this form is only fit to be shown in a refusal.
	c.to = hostport.Endpoint{Host: plain.Line(plain.Cut(to.Host, 255)), Port: int(to.Port)}
	freeSlot, problem := c.takeSlot(c.session.limits.connections, "connections")
	if problem != nil {
		return problem
	}
	defer freeSlot()
	if err := c.readDestination(to); err != nil {
		return c.refuse(client.CodeInvalidRequest, "%v", err)
	}
	release, problem := c.admit()
	if problem != nil {
		return problem
	}
	defer release()
	recorded := c.gate.countServing()
	c.account.close = func() {
		c.recordTraffic()
		recorded()
	}

	switch c.mode {
	case modePassThrough:
		return c.passThrough() // which answers a CONNECT only once its dial has succeeded
	case modeInspect:
		c.answerConnect()
		return serveRequests(c)
	case modeConnector:
		c.answerConnect()
		return c.grants[0].handler.serve(c)
	default:
		return c.refuse(client.CodeProtocolNotAllowed, "the gate has no way to serve this connection")
	}
}

// readDestination checks the destination that the runner gave, or reads it from the client's request to the proxy.
func (c *connection) readDestination(to devicelink.Destination) error {
	if !to.Proxy {
		host, err := hostport.Host(to.Host)
		if err != nil {
			return err
		}
		c.to.Host = host
		return nil
	}
	timeout := c.startHandshakeTimeout()
	defer timeout.Stop()
	request, err := c.client.Request()
	switch {
	case err == nil && request.Method == http.MethodConnect:
		c.proxy = connectRequested
	case err == nil && request.URL.Scheme == "http":
		c.proxy = forwardRequested
	default:
		return errors.New("a proxy takes CONNECT, or a request for a whole http:// URL")
	}
	named, err := hostport.Parse(request.URL.Host, 80)
	if err != nil {
		return err
	}
	c.to = named
	return nil
}

// answerConnect tells a client that sent CONNECT that its tunnel is open. It does nothing for any other client.
func (c *connection) answerConnect() {
	if c.proxy != connectRequested {
		return
	}
	c.proxy = connectEstablished
	_, _ = io.WriteString(c.client, "HTTP/1.1 200 Connection established\r\n\r\n")
	c.client = sniff.Watch(c.client)
}

// startHandshakeTimeout cuts the connection unless the caller stops the timer in time.
func (c *connection) startHandshakeTimeout() *time.Timer {
	return time.AfterFunc(handshakeTimeout, func() { c.cut(context.DeadlineExceeded) })
}

// sniffProtocol waits for the client's first bytes, and returns what it speaks.
func (c *connection) sniffProtocol() sniff.Protocol {
	timeout := c.startHandshakeTimeout()
	defer timeout.Stop()
	return c.client.Protocol()
}

func (c *connection) auditEntry(summary string) audit.Entry {
	return c.session.auditEntry("sandbox:"+string(c.side), summary)
}

// dial connects to the addresses that policy was asked about. The end of the connection closes what it returns.
func (c *connection) dial(ctx context.Context) (net.Conn, error) {
	conn, err := c.gate.dialer.Dial(ctx, c.to, c.addresses)
	if err != nil {
		return nil, err
	}
	return &upstreamConn{conn, c, context.AfterFunc(c.ctx, func() { _ = conn.Close() })}, nil
}

// isDestination reports whether a Host header or a TLS server name names the connection's destination. A port in it is
// ignored, as the connection's own port is the one that is dialled.
func (c *connection) isDestination(host string) bool {
	named, err := hostport.Parse(host, 0)
	if err != nil {
		return false
	}
	_, namesLoopback := hostport.Loopback(named.Host)
	_, toLoopback := hostport.Loopback(c.to.Host)
	return named.Host == c.to.Host || (namesLoopback && toLoopback)
}

// checkServerName refuses a TLS client that names another host than its destination. Many hosts can share an address.
func (c *connection) checkServerName() *client.Problem {
	timeout := c.startHandshakeTimeout()
	defer timeout.Stop()
	name, err := c.client.ServerName()
	if err != nil {
		return c.refuse(client.CodeProtocolNotAllowed, "%v", err)
	}
	if name != "" && !c.isDestination(name) {
		return c.refuse(client.CodeHostMismatch,
			"the connection is to %s, and its TLS server name is %.255q", c.to.Host, name)
	}
	return nil
}

// tlsTowardsClient returns the TLS with which the gate stands in for the destination.
func (c *connection) tlsTowardsClient(protocols ...string) *tls.Config {
	return &tls.Config{
		MinVersion:             tls.VersionTLS12,
		NextProtos:             protocols,
		SessionTicketsDisabled: true,
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			if named, err := hostport.Host(hello.ServerName); err == nil && c.isDestination(named) {
				return c.gate.authority.For(named)
			}
			return c.gate.authority.For(c.to.Host)
		},
	}
}

// tlsTowardsServer returns the TLS with which the gate verifies the destination. ca holds a connector's certificates in
// PEM. If it is empty, the broker's own roots apply.
func (c *connection) tlsTowardsServer(ca string) *tls.Config {
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: c.to.Host, RootCAs: c.gate.dialer.Roots}
	if ca != "" {
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM([]byte(ca))
	}
	return config
}
