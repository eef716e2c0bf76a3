package broker

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"

	"github.com/remit-exec/remit/internal/domain/hostport"
	"github.com/remit-exec/remit/internal/gate"
	"github.com/remit-exec/remit/internal/gate/dial"
	"github.com/remit-exec/remit/internal/lib/cafile"
)

// GateConfig says how the gate reaches the outside.
type GateConfig struct {
	// DNS is the address of the server that resolves names. By default the machine's settings apply.
	DNS string
	// Proxy is the URL of an HTTP proxy, which is asked to CONNECT to each public address.
	Proxy string
	// ProxyResolves has it asked for names instead. It must then refuse private addresses itself.
	ProxyResolves bool
	// CAFile holds certificates in PEM, which the gate and the sandboxes trust besides the usual ones.
	CAFile string
	// Private lists public addresses and ranges that are to count as private, such as those of a cluster's nodes.
	Private []string
}

// outside returns the parts of the gate's configuration that concern the network.
func (c Config) outside() (g gate.Config, err error) {
	g.AskAboutHosts = c.Ephemeral && c.Attended
	g.Dialer = &dial.Dialer{Network: c.Network, ProxyResolves: c.Gate.ProxyResolves}
	if public, err := url.Parse(c.API.PublicURL); err == nil && public.Host != "" {
		g.PublicAPI, _ = hostport.Parse(public.Host, map[string]int{"http": 80, "https": 443}[public.Scheme])
	}
	for _, text := range c.Gate.Private {
		prefix, err := netip.ParsePrefix(text)
		if address, malformed := netip.ParseAddr(text); malformed == nil {
			prefix = netip.PrefixFrom(address.Unmap(), address.Unmap().BitLen())
		} else if err != nil || prefix.Addr().Is4In6() {
			return g, fmt.Errorf("the gate's private range %q is not like 203.0.113.0/24 or 203.0.113.7", text)
		}
		g.Dialer.Private = append(g.Dialer.Private, prefix)
	}
	if c.Gate.DNS != "" {
		server, _ := hostport.Parse(c.Gate.DNS, 53)
		g.Dialer.DNS, err = netip.ParseAddrPort(server.String())
		if err != nil {
			return g, fmt.Errorf("the DNS server %q is not an address such as 10.0.0.2 or 10.0.0.2:53", c.Gate.DNS)
		}
	}
	if c.Gate.Proxy != "" || c.Gate.ProxyResolves {
		proxy, err := url.Parse(c.Gate.Proxy)
		if err != nil || proxy.Hostname() == "" || (proxy.Scheme != "http" && proxy.Scheme != "https") {
			return g, errors.New("the proxy is not a URL such as http://proxy.example.com:3128") // it may hold a password
		}
		g.Dialer.Proxy = proxy
	}
	if c.Gate.CAFile != "" {
		g.Dialer.Roots = cafile.System()
		g.Trust, err = cafile.Add(g.Dialer.Roots, c.Gate.CAFile)
		if err != nil {
			return g, fmt.Errorf("the gate's caFile: %w", err)
		}
	}
	return g, nil
}

// keepOut puts one of the broker's listeners out of every sandbox's reach. Call it before the gate opens.
func (b *Broker) keepOut(listener net.Listener) {
	if address, ok := listener.Addr().(*net.TCPAddr); ok {
		b.outside.Dialer.Listeners = append(b.outside.Dialer.Listeners, address.AddrPort())
	}
}
