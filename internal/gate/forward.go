package gate

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/gate/scrub"
)

// forward sends an admitted request on, and its response back. It follows no redirect. It returns a
// problem only if the client has been sent nothing.
func (e *exchange) forward(rw http.ResponseWriter) (problem *client.Problem) {
	out := e.in.Clone(e.in.Context())
	if problem := e.injectSecrets(out); problem != nil {
		return problem
	}
	e.keepBodyStart(out)
	key := transportKey{
		ca:          e.serverCA(),
		certificate: e.clientCertificate,
		tls:         e.upstreamTLS,
		http1:       out.Header.Get("Upgrade") != "" || (!e.upstreamTLS && out.ProtoMajor == 1),
	}
	rw.Header()["Content-Type"] = nil // otherwise net/http would guess one for a response that has none
	_ = http.NewResponseController(rw).EnableFullDuplex()
	proxy := &httputil.ReverseProxy{
		Rewrite:    e.rewrite,
		ErrorLog:   discardLog,
		BufferPool: &buffers,
		// The proxy's own context would pass on 1xx answers, with headers that nothing has scrubbed.
		Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
			return e.upstreams.get(key).RoundTrip(r.WithContext(out.Context()))
		}),
		ModifyResponse: func(res *http.Response) (err error) {
			e.explainFailedLogin(res.StatusCode)
			if !e.secrets.Empty() {
				err = e.secrets.Response(res)
			}
			e.upgraded = err == nil && res.StatusCode == http.StatusSwitchingProtocols
			return err
		},
		ErrorHandler: func(_ http.ResponseWriter, r *http.Request, err error) {
			switch {
			case e.upgraded: // the client has had its answer
			case r.Context().Err() != nil:
				panic(http.ErrAbortHandler) // otherwise a cut would look like an empty answer
			default:
				problem = e.outage(e.withoutSecrets(err))
			}
		},
	}
	proxy.ServeHTTP(rw, out)
	return problem
}

// withoutSecrets drops what an error quotes of a server's answer, which could be a part of a secret.
func (e *exchange) withoutSecrets(err error) error {
	if e.secrets.Empty() {
		return err
	}
	text := e.secrets.String(err.Error())
	if start, _, quotes := strings.Cut(text, `"`); quotes {
		text = strings.TrimRight(start, ": ")
	}
	return errors.New(text)
}

// rewrite directs a request at the destination, with its path and query as they came.
func (e *exchange) rewrite(r *httputil.ProxyRequest) {
	to := r.Out.URL
	to.Scheme = "http"
	to.Host = e.to.String()
	to.RawQuery = r.In.URL.RawQuery
	to.User = nil
	if e.upstreamTLS {
		to.Scheme = "https"
	}
	if e.inspected() {
		r.Out.Host = e.hostHeader()
	}
	if raw, _, _ := strings.Cut(r.In.RequestURI, "?"); strings.HasPrefix(raw, "/") && !strings.HasPrefix(raw, "//") {
		to.Opaque = raw
	}
	if !e.secrets.Empty() {
		scrub.Request(r.Out.Header)
	}
}

// hostHeader is that of an inspected request as the server gets it.
func (e *exchange) hostHeader() string {
	if e.upstreamTLS {
		return strings.TrimSuffix(e.to.String(), ":443")
	}
	return strings.TrimSuffix(e.to.String(), ":80")
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// transportKey is what two requests must have in common to share a connection to the server.
type transportKey struct {
	ca, certificate string
	tls, http1      bool
}

// upstreams are the connections to the server that serve one client's connection. Two clients never share one.
type upstreams struct {
	connection *connection

	mu sync.Mutex
	// spare is a connection that was dialled before the first request, until a request takes it.
	spare      net.Conn
	transports map[transportKey]*http.Transport
}

func (u *upstreams) get(key transportKey) *http.Transport {
	u.mu.Lock()
	defer u.mu.Unlock()
	if t := u.transports[key]; t != nil {
		return t
	}
	t := &http.Transport{
		DialContext:            u.dial,
		TLSClientConfig:        u.connection.tlsTowardsServer(key.ca),
		Protocols:              new(http.Protocols),
		DisableCompression:     true,
		TLSHandshakeTimeout:    handshakeTimeout,
		IdleConnTimeout:        90 * time.Second,
		ExpectContinueTimeout:  time.Second,
		MaxResponseHeaderBytes: 1 << 20,
		HTTP2:                  &http.HTTP2Config{MaxReceiveBufferPerStream: 1 << 20},
	}
	if pair, err := tls.X509KeyPair([]byte(key.certificate), []byte(key.certificate)); err == nil {
		t.TLSClientConfig.Certificates = []tls.Certificate{pair}
	}
	t.Protocols.SetHTTP1(key.http1 || key.tls)
	t.Protocols.SetHTTP2(!key.http1 && key.tls)
	t.Protocols.SetUnencryptedHTTP2(!key.http1 && !key.tls)
	if u.transports == nil {
		u.transports = map[transportKey]*http.Transport{}
	}
	u.transports[key] = t
	return t
}

func (u *upstreams) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	u.mu.Lock()
	spare := u.spare
	u.spare = nil
	u.mu.Unlock()
	if spare != nil {
		return spare, nil
	}
	return u.connection.dial(ctx)
}

func (u *upstreams) close() {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, t := range u.transports {
		t.CloseIdleConnections()
	}
}

// bufferPool lends the reverse proxy larger buffers than its own, which make bulk transfers faster.
type bufferPool struct{ pool sync.Pool }

var buffers bufferPool

func (p *bufferPool) Get() []byte {
	if buffer, ok := p.pool.Get().(*[128 << 10]byte); ok {
		return buffer[:]
	}
	return make([]byte, 128<<10)
}

func (p *bufferPool) Put(buffer []byte) { p.pool.Put((*[128 << 10]byte)(buffer)) }
