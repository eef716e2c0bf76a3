package gate

import (
	"cmp"
	"context"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/connector"
	"github.com/remit-exec/remit/internal/domain/hostport"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/gate/kube"
	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/policies"
)

// Setup returns the variables, files and forwarded ports with which unmodified clients in a side's sandbox use the gate.
func (s *Session) Setup(ctx context.Context, side client.Side, traits devicelink.Traits) (*devicelink.Setup, error) {
	ent, err := s.entitlements(ctx)
	if err != nil {
		return nil, err
	}
	b := &setupBuilder{traits: traits}
	for _, g := range ent.grants {
		if s.sideHolds(side, g) {
			b.addConnector(g, s.placeholder(g))
		} else if side == client.SideExec {
			b.forwardIfLoopback(g.Target.Endpoint) // the model's address stays reachable, without its secret
		}
	}
	if side == client.SideExec {
		for _, route := range s.profile().Routes {
			for _, port := range route.Ports {
				b.forwardIfLoopback(hostport.Endpoint{Host: routeHost(route), Port: port})
			}
		}
	}
	hasWayOut := len(ent.grants) > 0 || len(s.profile().Routes) > 0 || s.profile().Egress.Level != string(client.EgressNone)
	if hasWayOut { // a JVM says on stderr that it has been given a store, so a closed sandbox is spared that
		b.setup.OwnStores, err = s.ownStores(side)
	}
	return s.gate.finishSetup(b), err
}

// ownStores returns the setup of the programs that keep trusted certificates in a store of their own.
func (s *Session) ownStores(side client.Side) (*devicelink.OwnStores, error) {
	// In a mounted home, the database would outlive the sandbox, and a person's own browser would trust the gate.
	homeIsMounted := side == client.SideExec && slices.ContainsFunc(s.profile().Mounts, func(m policies.Mount) bool {
		return tree.Within(m.Target, path.Join(layout.Home, layout.NSSDatabase))
	})
	if homeIsMounted {
		return &devicelink.OwnStores{}, nil
	}
	database, err := s.gate.nssDatabase()
	return &devicelink.OwnStores{NSS: database}, err
}

// BlankSetup returns what every sandbox needs. It belongs to no session, and all of it is public.
func (g *Gate) BlankSetup(traits devicelink.Traits) *devicelink.Setup {
	return g.finishSetup(&setupBuilder{traits: traits})
}

func (g *Gate) finishSetup(b *setupBuilder) *devicelink.Setup {
	b.setup.Trust = g.authority.PEM() + g.extraTrust
	if b.traits.NeedsRoots { // otherwise the variables that name the gate's authority would hide the usual roots
		b.setup.Roots = g.systemRoots()
	}
	b.addKubeconfig()
	b.addSSHFiles(g.hostKey.PublicKey())
	return &b.setup
}

// Variables describes a side's connectors for the review of a command. It returns the variables that hold placeholders,
// and the connectors' URLs by the names of their variables.
func (s *Session) Variables(
	ctx context.Context, side client.Side,
) (placeholders []policies.Placeholder, urls map[string]string, _ error) {
	ent, err := s.entitlements(ctx)
	if err != nil {
		return nil, nil, err
	}
	urls = map[string]string{}
	for _, g := range ent.grants {
		if !s.sideHolds(side, g) {
			continue
		}
		names := connector.Env(g.Connector)
		placeholders = append(placeholders, policies.Placeholder{Variable: names.Placeholder, Host: g.Target.Host})
		urls[names.URL] = cmp.Or(urls[names.URL], g.URL)
	}
	return placeholders, urls, nil
}

// Placeholders returns the values of the session's placeholders.
func (s *Session) Placeholders(ctx context.Context) (values []string, _ error) {
	ent, err := s.entitlements(ctx)
	if err != nil {
		return nil, err
	}
	for _, g := range ent.grants {
		values = append(values, s.placeholder(g))
	}
	return values, nil
}

// routeHost returns the one host of a route that could be on the broker's loopback, or "".
func routeHost(route policies.Route) string {
	prefix, _ := netip.ParsePrefix(route.CIDR)
	loopback := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	switch {
	case route.Host != "":
		return route.Host
	case prefix.IsSingleIP():
		return prefix.Addr().String()
	case prefix.Contains(loopback):
		return loopback.String()
	}
	return ""
}

// setupBuilder gathers one sandbox's setup. Connectors are added narrowest first.
type setupBuilder struct {
	traits devicelink.Traits
	setup  devicelink.Setup
	// seenTypes are the types of the connectors so far.
	seenTypes []client.ConnectorType

	// These go into files that several connectors share.
	clusters   []kube.Cluster
	sshConfig  string
	sshServers []hostport.Endpoint
}

// clientSettings is one connector as the clients in a sandbox see it. A handler's configure may change url and
// placeholder, which then go into the connector's two variables.
type clientSettings struct {
	grant grant
	// endpoint is where clients connect to.
	endpoint    hostport.Endpoint
	url         *url.URL
	placeholder string
	// isDefault says that it is the narrowest connector of its type, and so the one for a client that is told of none.
	isDefault bool
}

func (b *setupBuilder) addConnector(g grant, placeholder string) {
	s := &clientSettings{grant: g, placeholder: placeholder, isDefault: !slices.Contains(b.seenTypes, g.Type)}
	b.seenTypes = append(b.seenTypes, g.Type)
	if b.traits.Captures || g.protocol.OverHTTP {
		s.endpoint = b.forwardIfLoopback(g.Target.Endpoint)
	} else {
		s.endpoint = b.forward(g.Target.Endpoint) // nothing captures the connection, and its client knows of no proxy
	}
	s.url, _ = url.Parse(g.URL) // the catalog has checked it
	s.url.User = nil
	s.url.RawQuery = ""
	if s.endpoint != g.Target.Endpoint {
		s.url.Host = s.endpoint.String()
	}
	if g.handler.configure != nil {
		g.handler.configure(b, s)
	}
	names := connector.Env(g.Connector)
	b.setVariable(names.Placeholder, s.placeholder)
	b.setVariable(names.URL, s.url.String())
}

// setVariable sets a variable, unless the value is empty or a narrower connector has set the variable.
func (b *setupBuilder) setVariable(name, value string) {
	isSet := slices.ContainsFunc(b.setup.Env, func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
	if value != "" && !isSet {
		b.setup.Env = append(b.setup.Env, name+"="+value)
	}
}

func (b *setupBuilder) addFile(path, text string) {
	b.setup.Files = append(b.setup.Files, devicelink.SetupFile{Path: path, Text: text})
}

// forwardIfLoopback returns where the sandbox finds an endpoint. One on the broker's loopback needs a forwarded port,
// because the sandbox has a loopback of its own.
func (b *setupBuilder) forwardIfLoopback(to hostport.Endpoint) hostport.Endpoint {
	if _, isLoopback := hostport.Loopback(to.Host); isLoopback {
		return b.forward(to)
	}
	return to
}

// forward has a port on the sandbox's loopback lead to an endpoint, and returns where that port is. A loopback host
// keeps its name. Any other host gets an address of its own in 127.77.0.0/16.
func (b *setupBuilder) forward(to hostport.Endpoint) hostport.Endpoint {
	inSandbox := to
	if inSandbox.Port < 1024 { // the runner may not bind such a port
		inSandbox.Port += 10000
	}
	destination := devicelink.Destination{Host: to.Host, Port: uint16(to.Port)}
	address, isLoopback := hostport.Loopback(to.Host)
	i := slices.IndexFunc(b.setup.Forwards, func(f devicelink.Forward) bool { return f.To == destination })
	if i < 0 {
		i = len(b.setup.Forwards)
		if !isLoopback {
			address = netip.AddrFrom4([4]byte{127, 77, byte(i / 250), byte(1 + i%250)})
		}
		from := netip.AddrPortFrom(address, uint16(inSandbox.Port))
		b.setup.Forwards = append(b.setup.Forwards, devicelink.Forward{From: from, To: destination})
	}
	if !isLoopback {
		inSandbox.Host = b.setup.Forwards[i].From.Addr().String()
	}
	return inSandbox
}

// ListensAt reports whether a port on the exec side's loopback leads to the gate, or may.
func (s *Session) ListensAt(ctx context.Context, port uint16, traits devicelink.Traits) bool {
	setup, err := s.Setup(ctx, client.SideExec, traits)
	if err != nil || layout.IsRunnerPort(port) {
		return true
	}
	return slices.ContainsFunc(setup.Forwards, func(f devicelink.Forward) bool { return f.From.Port() == port })
}
