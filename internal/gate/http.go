package gate

import (
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/gate/sniff"
	"github.com/remit-exec/remit/internal/lib/duplex"
)

// serveRequests serves a connection on which the gate must read every request. It terminates TLS if the client starts
// it.
func serveRequests(c *connection) *client.Problem {
	switch c.sniffProtocol() {
	case sniff.HTTP:
		c.serveHTTP(duplex.ReadDeadlines(c.client), false, nil)
	case sniff.TLS:
		if problem := c.checkServerName(); problem != nil {
			return problem
		}
		config := c.tlsTowardsClient(httpVersionsFor(c.grants)...)
		beneathTLS := &duplex.Corked{Conn: duplex.ReadDeadlines(c.client)}
		c.serveHTTP(tls.Server(beneathTLS, config), true, nil)
	case sniff.Other:
		return c.refuse(client.CodeProtocolNotAllowed,
			"only HTTP passes to %s, which has a connector or a rule on requests", c.to)
	case sniff.Silent:
	}
	return nil
}

// httpVersionsFor returns the versions to offer a client, the preferred one first.
//
// Over HTTP/2, Debian 12's git can hang at the end of a large request: if flow control held back the last bytes, its
// libcurl asks for more after the end.
func httpVersionsFor(grants []grant) []string {
	if hasGit(grants) {
		return []string{"http/1.1", "h2"}
	}
	return []string{"h2", "http/1.1"}
}

// httpConnection is a connection whose HTTP requests the gate reads and forwards one by one.
type httpConnection struct {
	*connection
	// upstreamTLS says whether requests go on to the server over TLS.
	upstreamTLS bool
	upstreams   upstreams
	// beneathTLS is nil unless the client speaks TLS.
	beneathTLS *duplex.Corked
}

// inspected reports whether policy is asked about each request. If not, the gate checks only where a request goes.
func (h *httpConnection) inspected() bool { return h.mode != modePassThrough }

// discardLog takes the complaints of net/http. They could quote a secret, and a sandbox could fill the log with them.
var discardLog = log.New(io.Discard, "", 0)

// serveHTTP serves the requests on conn, and returns when the client has gone. If the gate has dialled the server
// already, dialled is that connection, and the first request uses it.
func (c *connection) serveHTTP(conn net.Conn, clientTLS bool, dialled net.Conn) {
	defer conn.Close()
	h := &httpConnection{connection: c, upstreamTLS: clientTLS, upstreams: upstreams{connection: c, spare: dialled}}
	if c.mode == modeConnector {
		h.upstreamTLS = c.grants[0].Target.TLS // the connector says how its secret travels, not the client
	}
	if secured, is := conn.(*tls.Conn); is {
		h.beneathTLS, _ = secured.NetConn().(*duplex.Corked)
	}
	defer h.upstreams.close()
	server := &http.Server{
		Handler:                      h,
		ErrorLog:                     discardLog,
		Protocols:                    new(http.Protocols),
		DisableGeneralOptionsHandler: true,
		ReadHeaderTimeout:            handshakeTimeout,
		IdleTimeout:                  5 * time.Minute,
		MaxHeaderBytes:               128 << 10,
		BaseContext:                  func(net.Listener) context.Context { return c.ctx },
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				c.cut(nil)
			}
		},
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	server.SetKeepAlivesEnabled(c.proxy != forwardRequested) // the next request to a proxy may be for another host
	listener := duplex.NewListener()
	context.AfterFunc(c.ctx, func() { _ = listener.Close() })
	go listener.Offer(conn)
	_ = server.Serve(listener)
}

func (h *httpConnection) ServeHTTP(rw http.ResponseWriter, r *http.Request) {
	e := &exchange{httpConnection: h, in: r, writeProblem: writeProblemJSON}
	defer func() {
		if e.upgraded { // net/http has handed the connection over, and will not tell of its end
			h.cut(nil)
		}
	}()
	release, problem := e.admitRequest()
	if problem == nil {
		defer release()
		problem = e.forward(h.withLargeWrites(rw, r))
	}
	if problem != nil {
		setProblemHeaders(rw.Header(), problem)
		e.writeProblem(rw, problem)
	}
}

// withLargeWrites returns a response of which each large write is one system call, and not one for each record of TLS. In
// HTTP/2 another goroutine does the writing.
func (h *httpConnection) withLargeWrites(rw http.ResponseWriter, r *http.Request) http.ResponseWriter {
	if h.beneathTLS == nil || r.ProtoMajor != 1 {
		return rw
	}
	return corkedResponse{rw, h.beneathTLS}
}

type corkedResponse struct {
	http.ResponseWriter
	conn *duplex.Corked
}

func (w corkedResponse) Write(p []byte) (written int, _ error) {
	const large = 4 << 10
	if len(p) < large {
		return w.ResponseWriter.Write(p)
	}
	err := w.conn.Join(func() (err error) {
		written, err = w.ResponseWriter.Write(p)
		return cmp.Or(err, http.NewResponseController(w.ResponseWriter).Flush())
	})
	return written, err
}

func (w corkedResponse) Unwrap() http.ResponseWriter { return w.ResponseWriter }
