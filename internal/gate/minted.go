package gate

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/connector"
	"github.com/remit-exec/remit/internal/domain/hostport"
)

// mintToken returns the token for which a connector's secret is exchanged.
func (e *exchange) mintToken(g grant, secret string) (string, *client.Problem) {
	to, err := connector.TokenEndpoint(g.Connector)
	token := ""
	if err == nil {
		token, err = e.gate.mint.Token(e.in.Context(), g.Connector, secret, e.tokenTransport(g, to))
	}
	if err != nil {
		return "", e.outage(fmt.Errorf("the connector %s got no token from %s: %w", g.Name, to, err))
	}
	e.onUnauthorized = append(e.onUnauthorized, func() { e.gate.mint.Rejected(g.Connector, secret, token) })
	return token, nil
}

// tokenTransport reaches the server that gives a connector's tokens. An Owner names that server, so it gets no more reach
// than the org has.
func (c *connection) tokenTransport(g grant, to hostport.Endpoint) http.RoundTripper {
	config := c.tlsTowardsServer(g.CA)
	config.ServerName = to.Host
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		ent, err := c.session.entitlements(ctx)
		if err != nil {
			return nil, err
		}
		address, isAddress := hostport.Address(to.Host)
		addresses := []netip.Addr{address}
		if !isAddress {
			if addresses, err = c.gate.dialer.Resolve(ctx, to.Host); err != nil {
				return nil, err
			}
		}
		allowed := slices.DeleteFunc(slices.Clone(addresses), func(a netip.Addr) bool { return c.backstopAt(ent, a, to.Port) != nil })
		switch {
		case to == c.gate.publicAPI:
			return nil, errors.New(denyBroker.Message)
		case len(allowed) == 0 && len(addresses) > 0:
			return nil, errors.New(c.backstopAt(ent, addresses[0], to.Port).Message)
		}
		return c.gate.dialer.Dial(ctx, to, allowed)
	}
	return &http.Transport{DialContext: dial, TLSClientConfig: config, DisableKeepAlives: true}
}
