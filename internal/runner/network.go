//go:build linux

package runner

import (
	"net"
	"net/netip"
	"sync"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/runner/capture"
)

// proxyPort is where programs find the gate when their connections cannot be captured.
const proxyPort = 61080

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// network carries a sandbox's connections to the gate.
type network struct {
	// carry takes a connection to the gate.
	carry    func(net.Conn, devicelink.Destination)
	captured bool
	names    capture.Names

	mu       sync.Mutex
	forwards map[devicelink.Forward]net.Listener
}

// variables returns those that lead programs to the gate. Captured programs need none.
func (n *network) variables() []string {
	if n.captured {
		return nil
	}
	proxy := "http://" + netip.AddrPortFrom(loopback, proxyPort).String()
	direct := "localhost,127.0.0.1,::1"
	return []string{
		"HTTP_PROXY=" + proxy, "HTTPS_PROXY=" + proxy, "http_proxy=" + proxy, "https_proxy=" + proxy,
		"NO_PROXY=" + direct, "no_proxy=" + direct, "NODE_USE_ENV_PROXY=1",
	}
}

// start listens for the connections of commands.
func (n *network) start() error {
	if !n.captured {
		address := netip.AddrPortFrom(loopback, proxyPort)
		_, err := listenTCP(address, func(conn net.Conn) { n.carry(conn, devicelink.Destination{Proxy: true}) })
		return err
	}
	_ = n.listen(netip.IPv6Loopback()) // many sandboxes have no IPv6
	return n.listen(loopback)
}

func (n *network) listen(on netip.Addr) error {
	dns := netip.AddrPortFrom(on, capture.DNSPort)
	packets, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(dns))
	if err != nil {
		return err
	}
	go n.names.ServePackets(packets)
	if _, err := listenTCP(dns, n.names.ServeStream); err != nil {
		return err
	}
	_, err = listenTCP(netip.AddrPortFrom(on, capture.TCPPort), func(conn net.Conn) {
		if tcp, ok := conn.(*net.TCPConn); ok {
			if to, err := capture.Original(tcp); err == nil {
				n.carry(conn, devicelink.Destination{Host: n.names.Host(to.Addr()), Port: to.Port()})
			}
		}
	})
	return err
}

// forward makes wanted the ports that lead to the gate. One that a command holds is left to it.
func (n *network) forward(wanted []devicelink.Forward) {
	n.mu.Lock()
	defer n.mu.Unlock()
	kept := map[devicelink.Forward]net.Listener{}
	for _, f := range wanted {
		if listener := n.forwards[f]; listener != nil {
			kept[f] = listener
			delete(n.forwards, f)
		}
	}
	for _, listener := range n.forwards {
		_ = listener.Close()
	}
	for _, f := range wanted {
		if kept[f] != nil {
			continue
		}
		if listener, err := listenTCP(f.From, func(conn net.Conn) { n.carry(conn, f.To) }); err == nil {
			kept[f] = listener
		}
	}
	n.forwards = kept
}
