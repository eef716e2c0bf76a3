package replica

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"slices"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/lib/backoff"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/transport/httplimit"
)

// ErrMoving is the problem of a session that no replica can serve just now.
var ErrMoving error = fault.New(client.CodeUnavailable, "the session is passing to another replica")

// RouteConversation implements [Router].
func (n *Node) RouteConversation(ctx context.Context, in scope.Scope, name string, there Remote) (bool, error) {
	if name == "" { // a session with no conversation is always a new one
		return true, nil
	}
	find := func() (store.SessionLease, error) { return n.store.ConversationLease(ctx, string(in), name) }
	return n.route(ctx, find, there)
}

// Route implements [Router].
func (n *Node) Route(ctx context.Context, id string, there Remote) (bool, error) {
	return n.route(ctx, func() (store.SessionLease, error) { return n.store.LeaseOf(ctx, id) }, there)
}

// route has something done where a session is held. It returns true if that is here, or if find says that no lease
// is needed. Otherwise it calls there, and waits out a change of holder for as long as nothing was sent.
func (n *Node) route(ctx context.Context, find func() (store.SessionLease, error), there Remote) (here bool, _ error) {
	var unreachable error
	for deadline := time.Now().Add(2 * n.lease); time.Now().Before(deadline); backoff.Sleep(ctx, lookEvery) {
		lease, err := find()
		mine := n.store.Mine(lease.Holder)
		switch {
		case errors.Is(err, store.ErrNotFound):
			return true, nil
		case err == nil && mine && !n.isAdopting(lease.SessionID):
			return true, nil
		case err != nil || ctx.Err() != nil:
			return false, cmp.Or(err, context.Cause(ctx))
		case mine || lease.Replica == 0:
			continue // the session is between holders
		}
		unreachable = n.callHolder(ctx, lease.Holder, there)
		if !errors.Is(unreachable, errNotSent) {
			return false, unreachable
		}
	}
	if unreachable != nil {
		n.logger.ErrorContext(ctx, "a replica keeps its lease and cannot be reached; check its address and the network",
			"error", unreachable)
	}
	return false, ErrMoving
}

func (n *Node) isAdopting(sessionID string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.ContainsFunc(n.adopting, func(l store.SessionLease) bool { return l.SessionID == sessionID })
}

func (n *Node) callHolder(ctx context.Context, holder store.Holder, there Remote) error {
	ctx, done := n.whileAlive(ctx, holder.Replica)
	defer done()
	return there(ctx, holder.Address)
}

// Forwarding says how the requests of one front door are sent to the holders of their sessions.
type Forwarding struct {
	// Purpose picks the door at the holder.
	Purpose Purpose
	// About returns the id of the session, turn or exec that a request names, or "".
	About func(*http.Request) string
	// Fail answers a request that could not be passed on.
	Fail func(http.ResponseWriter, *http.Request, error)
}

// Forward implements [Cluster].
func (n *Node) Forward(door http.Handler, how Forwarding) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id := how.About(r)
		if id == "" {
			door.ServeHTTP(w, r)
			return
		}
		here, err := n.Route(r.Context(), id, func(ctx context.Context, address string) error {
			if how.Purpose == AlreadyForwarded {
				return ErrMoving
			}
			return n.pass(w, r.WithContext(ctx), how.Purpose, address)
		})
		if here {
			door.ServeHTTP(w, r)
		} else if err != nil {
			how.Fail(w, r, err)
		}
	})
}

// pass proxies a request to another replica. If it fails, it has written nothing.
func (n *Node) pass(w http.ResponseWriter, r *http.Request, purpose Purpose, address string) (failure error) {
	body := httplimit.NewBody(w, r, httplimit.ReaderStall)
	r.Body = io.NopCloser(body) // it may be needed for another replica
	defer func() {
		if !errors.Is(failure, errNotSent) {
			body.Interrupt()
		}
	}()
	_ = http.NewResponseController(w).EnableFullDuplex() // a refusal may come before the body has gone
	proxy := httputil.ReverseProxy{
		Transport:     n.transports[purpose],
		FlushInterval: -1,
		ErrorLog:      slog.NewLogLogger(n.logger.Handler(), slog.LevelDebug),
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme = "https"
			p.Out.URL.Host = address
			p.Out.URL.RawQuery = p.In.URL.RawQuery
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			failure = err
			if !errors.Is(err, errNotSent) {
				failure = errCutOff()
			}
		},
	}
	proxy.ServeHTTP(&httplimit.Response{ResponseWriter: w}, r)
	return failure
}
