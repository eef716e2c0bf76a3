//go:build linux || darwin

package daemon

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/coder/websocket"
	"golang.org/x/crypto/ssh"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/lib/cafile"
)

const tcpWithin, webSocketWithin = 5 * time.Second, 20 * time.Second

// dialer reaches the broker in either way. It resolves names afresh each time.
type dialer struct {
	enrolment
	computer Computer
	traits   devicelink.Traits
	// webSocketFirst is set while that is the way that worked last.
	webSocketFirst bool
}

func (d *dialer) connect(ctx context.Context, bootID string, hello *devicelink.Device) (*devicelink.Uplink, error) {
	key, err := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(d.Seed))
	if err != nil {
		return nil, err
	}
	var failures []string
	for _, overWebSocket := range []bool{d.webSocketFirst, !d.webSocketFirst} {
		dial := d.tcp
		where := d.Broker.Address
		if overWebSocket {
			dial = d.webSocket
			where = d.Broker.URL
		}
		if where == "" {
			continue
		}
		var uplink *devicelink.Uplink
		conn, err := dial(ctx)
		if err == nil {
			stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
			uplink, err = devicelink.Connect(conn, devicelink.ConnectConfig{
				Key:       key,
				BrokerKey: d.Broker.Key,
				BootID:    bootID,
				Traits:    d.traits,
				Device:    hello,
			})
			stop()
		}
		if err == nil {
			d.webSocketFirst = overWebSocket
			return uplink, nil
		}
		if changed, ok := errors.AsType[*devicelink.KeyError](err); ok {
			err = fmt.Errorf("%w. Something may be posing as it. If it has been set up anew, run `remit-runner uninstall` and ask for a new invitation", changed)
		}
		failures = append(failures, fmt.Sprintf("at %s: %v", where, err))
	}
	return nil, errors.New("cannot connect to the broker " + strings.Join(failures, "; nor "))
}

func (d *dialer) tcp(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, tcpWithin)
	defer cancel()
	return d.computer.DialContext(ctx, "tcp", d.Broker.Address)
}

// proxyFor returns the proxy that this process's variables give for a URL, or "".
func proxyFor(address string) string {
	if target, err := url.Parse(address); err == nil {
		if proxy, _ := http.ProxyFromEnvironment(&http.Request{URL: target}); proxy != nil {
			return proxy.String()
		}
	}
	return ""
}

func (d *dialer) webSocket(ctx context.Context) (net.Conn, error) {
	transport := &http.Transport{DialContext: d.computer.DialContext}
	defer transport.CloseIdleConnections()
	if proxy, err := url.Parse(cmp.Or(proxyFor(d.Broker.URL), d.Proxy)); err == nil && proxy.Host != "" {
		transport.Proxy = http.ProxyURL(proxy)
	}
	if file := cmp.Or(os.Getenv("REMIT_CA_FILE"), d.CAFile); file != "" {
		roots := cafile.System()
		if _, err := cafile.Add(roots, file); err != nil {
			return nil, err
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
	}
	ctx, cancel := context.WithTimeout(ctx, webSocketWithin)
	defer cancel()
	socket, _, err := websocket.Dial(ctx, strings.TrimRight(d.Broker.URL, "/")+devicelink.WebSocketPath, //nolint:bodyclose // The socket owns it.
		&websocket.DialOptions{HTTPClient: &http.Client{Transport: transport}})
	if _, unknown := errors.AsType[x509.UnknownAuthorityError](err); unknown {
		return nil, errors.New("its certificate is from an unknown authority; set REMIT_CA_FILE to that authority's")
	}
	if cause, ok := errors.AsType[*url.Error](err); ok {
		return nil, cause.Err
	}
	if err != nil {
		return nil, err
	}
	return devicelink.WebSocketConn(socket), nil
}
