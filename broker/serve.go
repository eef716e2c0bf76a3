package broker

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/ids"
	"github.com/remit-exec/remit/internal/lib/duplex"
	"github.com/remit-exec/remit/internal/server/api"
	"github.com/remit-exec/remit/internal/server/e2b"
	"github.com/remit-exec/remit/internal/service/links"
	"github.com/remit-exec/remit/internal/state/replica"
	"github.com/remit-exec/remit/internal/transport/telemetry"
)

// frontDoors are the handlers that callers reach.
type frontDoors struct {
	// forTokens serves the API, the console and E2B's routes to callers who authenticate. It is made on first use,
	// since a broker that lives for one command has no such callers.
	forTokens func() http.Handler
	// forAdministrator serves the API to [Broker.Client].
	forAdministrator http.Handler
}

// serve opens the front doors: to the agent sides, to this process, to the network and to the other replicas.
func (b *Broker) serve(l listeners) error {
	draining, beginDrain := context.WithCancel(context.Background())
	services := b.apiServices(draining)
	routes := api.New(services, b.cfg.API.PublicURL)
	sdkKeys := e2b.NewKeys(b.vault().Derive("e2b access token 1"), b.sessions)
	doors := frontDoors{
		forAdministrator: routes.ForAdministrator(),
		forTokens: sync.OnceValue(func() http.Handler {
			return b.observer().Wrap(b.withOtherDoors(draining, routes.ForTokens(), sdkKeys))
		}),
	}
	if l.links != nil {
		go b.deviceServer.Serve(l.links)
	}
	if l.metrics != nil {
		b.serveMetrics(l.metrics)
	}
	b.whenClosing(b.startServer(b.agentDoor, 0, func(s *http.Server) {
		b.agentDoor.Configure(s, services)
		s.Handler = b.observer().Wrap(s.Handler)
	}))
	inProcess := duplex.NewListener()
	b.whenClosing(b.startServer(inProcess, 0, func(s *http.Server) {
		s.Handler = b.forwarding(doors.forAdministrator, replica.ForAdministrator)
	}))

	drainAPI := func() {}
	if l.api != nil {
		drainAPI = b.startServer(l.api, b.cfg.API.ShutdownGrace, func(s *http.Server) {
			s.Handler = b.withSignedURLs(sdkKeys, b.forwarding(doors.forTokens(), replica.ForCaller))
		})
	}
	drainPeers := b.deployment.servePeers(doors)
	// This comes first as the broker closes, so that everything else still works while the open requests drain.
	b.whenClosing(func() {
		beginDrain()
		var drains sync.WaitGroup
		drains.Go(drainAPI)
		drains.Go(drainPeers)
		drains.Wait()
	})
	return b.connectClient(inProcess)
}

// apiServices returns what the API serves. draining ends when the broker begins to stop.
func (b *Broker) apiServices(draining context.Context) api.Services {
	return api.Services{
		Guard:     b.guard,
		Catalog:   b.catalog,
		Sessions:  b.sessions,
		Execs:     b.execs,
		Files:     b.files,
		Links:     b.links,
		Review:    b.review,
		Approvals: b.approvals,
		Admin:     b.admin,
		Workbench: b.workbench,
		Devices:   b.deviceServer,
		Metrics:   b.metrics.Handler(),
		Ready:     b.ready,
		Draining:  draining,
		Logger:    b.cfg.Logger,
	}
}

func (b *Broker) observer() telemetry.Observer {
	return telemetry.Observer{
		Logger:  b.cfg.Logger,
		Metrics: b.metrics,
		Tracer:  b.cfg.Telemetry.Traces.Tracer(telemetry.TracerName),
	}
}

// connectClient makes [Broker.Client], whose connections are pipes to a listener in this process.
func (b *Broker) connectClient(listener *duplex.Listener) (err error) {
	transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		listener.Offer(far)
		return near, nil
	}}
	b.whenClosing(transport.CloseIdleConnections)
	b.client, err = client.New("http://in-process", "", client.WithHTTPClient(&http.Client{Transport: transport}))
	return err
}

// withSignedURLs finds the sessions of E2B's signed URLs. At a link's origin, every path is the session's own.
func (b *Broker) withSignedURLs(keys *e2b.Keys, next http.Handler) http.Handler {
	identified := keys.Identify(next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if b.links.LabelIn(r.Host) != "" {
			next.ServeHTTP(w, r)
			return
		}
		identified.ServeHTTP(w, r)
	})
}

// forwarding returns a handler that serves each request with door, here or at the holder of its session.
func (b *Broker) forwarding(door http.Handler, purpose replica.Purpose) http.Handler {
	observer := b.observer()
	return b.cluster.Forward(door, replica.Forwarding{
		Purpose: purpose,
		About:   b.subjectOf,
		Fail: func(w http.ResponseWriter, r *http.Request, err error) {
			fail := func(w http.ResponseWriter, r *http.Request) { api.Fail(w, r, b.cfg.Logger, err) }
			observer.Wrap(http.HandlerFunc(fail)).ServeHTTP(w, r)
		},
	})
}

// subjectOf returns the session, turn or exec that a request to any door names, or "".
func (b *Broker) subjectOf(r *http.Request) string {
	if label := b.links.LabelIn(r.Host); label != "" {
		return links.SessionOf(label)
	}
	if id := r.Header.Get(e2b.SandboxHeader); id != "" {
		return id
	}
	for part := range strings.SplitSeq(r.URL.Path, "/") {
		if prefix := ids.PrefixOf(part); prefix == ids.Session || prefix == ids.Turn || prefix == ids.Exec {
			return part
		}
	}
	return ""
}

// startServer serves HTTP on a listener. stop lets the open requests go on for grace.
func (b *Broker) startServer(listener net.Listener, grace time.Duration, configure func(*http.Server)) (stop func()) {
	requests, cutRequests := context.WithCancel(b.hurried)
	server := &http.Server{
		ReadHeaderTimeout: 20 * time.Second,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		BaseContext:       func(net.Listener) context.Context { return requests },
		ErrorLog:          slog.NewLogLogger(b.cfg.Logger.Handler(), slog.LevelWarn),
	}
	configure(server)
	server.Handler = b.shares.Wrap(server.Handler)
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			b.cfg.Logger.Error("a listener failed", "error", err)
		}
	}()
	return func() {
		// After the grace, whoever is waiting is told to try again, and whatever is being stored gets a moment.
		defer cutRequests()
		graceOver := time.AfterFunc(grace, cutRequests)
		defer graceOver.Stop()
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		context.AfterFunc(requests, func() { time.AfterFunc(2*time.Second, cancel) })
		_ = server.Shutdown(ctx)
		_ = server.Close()
	}
}
