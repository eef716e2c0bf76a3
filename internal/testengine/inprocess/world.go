//go:build linux || darwin

package inprocess

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/remit-exec/remit/broker"
	"github.com/remit-exec/remit/internal/testengine/drive"
	"github.com/remit-exec/remit/internal/testengine/expect"
)

// World is what lies beyond a broker's gate. Every address answers with [drive.CarelessAPI] on the ports 80, 443 and
// 8080, and with [Echo] on port 7.
type World struct {
	// CA, in PEM, has signed the servers' certificate, which is for *.example.com and *.corp.example.
	CA string
	// TLS has that certificate, for a server of the test's own.
	TLS *tls.Config
	// Requests has a line for each HTTP request that has arrived.
	Requests drive.Journal
	// Proceed lets one of the API's quiet streams go on.
	Proceed chan struct{}

	tb   testing.TB
	host *Host
}

// zone holds the world's names.
var zone = map[string][]string{
	"web.example.com":       {"203.0.113.10"},
	"other.example.com":     {"203.0.113.10"},
	"api.example.com":       {"203.0.113.11"},
	"model.example.com":     {"203.0.113.11"},
	"elsewhere.example.com": {"203.0.113.11"},
	"impostor.example.net":  {"203.0.113.11"},
	"ssh.example.com":       {"203.0.113.12"},
	"echo.example.com":      {"203.0.113.99"},
	"db.corp.example":       {"10.20.0.7"},
	"wiki.corp.example":     {"10.20.0.8"},
	"leak.corp.example":     {"203.0.113.10"},
}

// ServeWorld is [Serve] for a broker that looks out on a world, and trusts its authority.
func ServeWorld(t *testing.T, changes ...func(*broker.Config)) (*Broker, *World) {
	t.Helper()
	ca, certificate := issueCertificates(t)
	trust := func(cfg *broker.Config) { cfg.Gate.CAFile = drive.Write(t, t.TempDir()+"/ca.pem", ca) }
	b := Serve(t, append([]func(*broker.Config){trust}, changes...)...)
	for name, addresses := range zone {
		b.Network.Name(name, addresses...)
	}
	w := &World{CA: ca, Proceed: make(chan struct{}), tb: t, host: b.Network.Host()}
	t.Cleanup(w.host.Close)

	api := drive.CarelessAPI(w.Proceed)
	server := &http.Server{
		ErrorLog: log.New(io.Discard, "", 0),
		Handler: http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
			w.Requests.AddRequest(r)
			api(rw, r)
		}),
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{certificate}, NextProtos: []string{"h2", "http/1.1"}},
	}
	w.TLS = server.TLSConfig.Clone()
	secure := tls.NewListener(w.Listen("0.0.0.0:443"), server.TLSConfig.Clone())
	for _, listener := range []net.Listener{w.Listen("0.0.0.0:80"), w.Listen("0.0.0.0:8080"), secure} {
		go func() { _ = server.Serve(listener) }() // until the host is closed
	}
	go Echo(w.Listen("0.0.0.0:7"))
	return b, w
}

// Listen takes an address in the world, for a server of the test's own. The listener is closed when the test ends.
func (w *World) Listen(address string) net.Listener {
	w.tb.Helper()
	return expect.Got(w.host.Listen(context.Background(), "tcp", address))(w.tb)
}

func issueCertificates(tb testing.TB) (caPEM string, server tls.Certificate) {
	tb.Helper()
	key := expect.Got(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(tb)
	expiry := time.Now().Add(24 * time.Hour)
	authority := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "world"},
		NotAfter:              expiry,
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
	}
	leaf := &x509.Certificate{DNSNames: []string{"*.example.com", "*.corp.example"}, NotAfter: expiry}
	authorityDER := expect.Got(x509.CreateCertificate(rand.Reader, authority, authority, key.Public(), key))(tb)
	leafDER := expect.Got(x509.CreateCertificate(rand.Reader, leaf, authority, key.Public(), key))(tb)
	caPEM = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: authorityDER}))
	return caPEM, tls.Certificate{Certificate: [][]byte{leafDER}, PrivateKey: key}
}
