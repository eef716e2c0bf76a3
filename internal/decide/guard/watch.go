package guard

import (
	"context"
	"maps"
	"slices"
	"time"
)

// watch is a request that stays open, and that must stop if it would no longer be allowed.
type watch struct {
	principal Principal
	request   Request
	cancel    context.CancelCauseFunc
}

// Watch returns a context that ends, with the problem as its cause, when p's token expires or
// [Guard.Recheck] finds that r is no longer allowed. It decides nothing by itself.
func (g *Guard) Watch(ctx context.Context, p Principal, r Request) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	w := &watch{p, r, cancel}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.watches[w] = struct{}{}
	var expiry *time.Timer
	if !p.ExpiresAt.IsZero() {
		expiry = time.AfterFunc(time.Until(p.ExpiresAt), func() { cancel(expired(p.ExpiresAt)) })
	}
	return ctx, func() {
		if expiry != nil {
			expiry.Stop()
		}
		cancel(nil)
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.watches, w)
	}
}

// Hold authorizes a request and then watches it.
func (g *Guard) Hold(ctx context.Context, p Principal, r Request) (_ context.Context, stop func(), _ error) {
	ctx, stop = g.Watch(ctx, p, r) // first, so that no change slips in between
	var err error
	if p.LinkID != "" { // which may have been revoked while the request waited its turn
		_, err = g.refresh(ctx, p)
	}
	if err == nil {
		err = g.Authorize(ctx, p, r)
	}
	if err != nil {
		stop()
		return nil, nil, err
	}
	return ctx, stop, nil
}

// Recheck decides every open request again, after a change to tokens, roles or policy.
func (g *Guard) Recheck(ctx context.Context) {
	g.mu.Lock()
	g.known = nil
	watches := slices.Collect(maps.Keys(g.watches))
	g.mu.Unlock()

	b := g.audit.Begin()
	refusals := map[*watch]error{}
	for _, w := range watches {
		p, err := g.refresh(ctx, w.principal)
		if err == nil {
			err = g.Check(ctx, b, p, w.request)
		}
		if err != nil {
			refusals[w] = err
		}
	}
	b.Close(ctx)
	for w, err := range refusals {
		w.cancel(err)
	}
}

// CutAll ends every open request, for a broker that can no longer tell which are allowed.
func (g *Guard) CutAll(why error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for w := range g.watches {
		w.cancel(why)
	}
}
