package api

import (
	"context"
	"io"
	"net"
	"net/http"
	"sync"

	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/lib/duplex"
)

// AgentDoor is the front door for processes on an agent side. It has only the routes of execs, files and its own
// session, and that which makes a URL. It has no tokens: who a caller is follows from the link that its connection came over.
type AgentDoor struct {
	*duplex.Listener
}

// NewAgentDoor returns a door whose connections wait until a server accepts them.
func NewAgentDoor() AgentDoor { return AgentDoor{duplex.NewListener()} }

type agentConn struct {
	net.Conn
	principal guard.Principal
}

// ServeConn serves one connection on behalf of p, and returns when it has ended.
func (a AgentDoor) ServeConn(p guard.Principal, stream io.ReadWriteCloser) {
	near, far := net.Pipe() // for its deadlines
	a.Offer(agentConn{near, p})
	duplex.Join(far, stream)
}

type agentKey struct{}

// Configure makes server serve the door's connections.
func (AgentDoor) Configure(server *http.Server, services Services) {
	// Most brokers that live for one command never need the routes.
	routes := sync.OnceValue(func() *router {
		d := newRouter(services, "")
		d.execRoutes()
		d.fileRoutes()
		d.sessionInfoRoutes()
		d.createLinkRoute()
		return d
	})
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		agent, _ := conn.(agentConn) // the zero principal reaches nothing
		return context.WithValue(ctx, agentKey{}, agent.principal)
	}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p, _ := r.Context().Value(agentKey{}).(guard.Principal)
		routes().serve(w, r, p)
	})
}
