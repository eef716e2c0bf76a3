//go:build linux || darwin

package gate_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/remit-exec/remit/broker"
	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine/drive"
	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/internal/testengine/inprocess"
)

// namelessCertificate returns a new authority in PEM, and a certificate of it that names no host, like the one that
// MySQL makes for itself.
func namelessCertificate(t *testing.T, lifetime time.Duration) (string, tls.Certificate) {
	t.Helper()
	public, private, _ := ed25519.GenerateKey(nil) // the system's source does not fail
	authority := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "generated authority"},
		NotAfter:              time.Now().Add(time.Hour),
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	leaf := &x509.Certificate{Subject: pkix.Name{CommonName: "generated server"}, NotAfter: time.Now().Add(lifetime)}
	authorityDER := expect.Got(x509.CreateCertificate(rand.Reader, authority, authority, public, private))(t)
	leafDER := expect.Got(x509.CreateCertificate(rand.Reader, leaf, authority, public, private))(t)
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: authorityDER})
	return string(ca), tls.Certificate{Certificate: [][]byte{leafDER}, PrivateKey: private}
}

// listenAsPostgresWithTLS serves logins over TLS at an address of the world.
func listenAsPostgresWithTLS(w *inprocess.World, address string, certificate tls.Certificate, logins *drive.Journal) {
	listener := w.Listen(address)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			const sslRequestSize = 8
			_, _ = io.CopyN(io.Discard, conn, sslRequestSize) // the handshake sees any failure
			_, _ = io.WriteString(conn, "S")
			go servePostgres(tls.Server(conn, &tls.Config{Certificates: []tls.Certificate{certificate}}), logins)
		}
	}()
}

func TestOnlyVerifyCAWithItsOwnAuthorityChecksTheChainAlone(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		ca, certificate := namelessCertificate(t, time.Hour)
		otherCA, expired := namelessCertificate(t, -time.Hour)
		s, w := inprocess.ServeWorld(t, func(cfg *broker.Config) {
			cfg.Gate.CAFile = drive.Write(t, t.TempDir()+"/ca.pem", ca) // which must not be enough
		})
		var logins drive.Journal
		listenAsPostgresWithTLS(w, "10.20.0.7:5432", certificate, &logins)
		listenAsPostgresWithTLS(w, "10.20.0.8:5432", expired, &logins)
		s.Declare("{kind: Org, name: default, privateRanges: [10.20.0.0/16]}")
		s.Profile("routes: [{host: routed.corp.example, address: 10.20.0.7}]")
		s.Engine.Install("login", postgresClient)
		ses := drive.Open(t, s.Client, "default")
		grant := func(url, ca string) {
			s.Grant(fmt.Sprintf("pg, type: postgres, url: 'postgres://app@%s', ca: %q, secret: {value: sesame}", url, ca))
		}

		const remedy = "?sslmode=verify-ca"
		for _, c := range []struct{ url, ca, want string }{
			{"db.corp.example/shop", ca, remedy},
			{"db.corp.example/shop?sslmode=verify-full", ca, remedy},
			{"db.corp.example/shop?sslmode=require", ca, remedy},
			{"db.corp.example/shop?sslmode=verify-ca", "", remedy},
			{"db.corp.example/shop?sslmode=verify-ca", otherCA, "in the connector's ca"},
			{"10.20.0.8/shop?sslmode=verify-ca", otherCA, "expired"},
			{"routed.corp.example/shop?sslmode=verify-ca", ca, "a route chose the server"},
		} {
			grant(c.url, c.ca)
			expect.Contains(t, ses.Outage(client.CodeUpstreamFailed, "login"), c.want)
			expect.Equal(t, "logins at "+c.url, logins.Take(), "")
		}
		for _, host := range []string{"db.corp.example", "10.20.0.7"} {
			grant(host+"/shop?sslmode=verify-ca", ca)
			ses.Sh("login")
			expect.Equal(t, "logins at "+host, logins.Take(), "app shop")
		}
	})
}

// directPostgresClient starts with the TLS handshake, and prints the protocol agreed in it, on which libpq insists.
func directPostgresClient(p *inprocess.Process) error {
	cfg, err := pgconn.ParseConfig(fmt.Sprintf("host=%s user=%s password=%s sslmode=require sslnegotiation=direct",
		p.Env["PGHOST"], p.Env["PGUSER"], p.Env["PGPASSWORD"]))
	if err != nil {
		return err
	}
	cfg.TLSConfig.VerifyConnection = func(state tls.ConnectionState) error {
		fmt.Fprint(p.Stdout, state.NegotiatedProtocol)
		return nil
	}
	return logInToPostgres(p, cfg)
}

func TestAPostgresClientMayStartWithTLS(t *testing.T) {
	inprocess.Bubble(t, func(t *testing.T) {
		s, logins := serveWithPostgres(t)
		s.Engine.Install("login", directPostgresClient)
		ses := drive.Open(t, s.Client, "default")
		expect.Equal(t, "the protocol agreed in the handshake", ses.Sh("login"), "postgresql")
		expect.Equal(t, "logins", logins.Take(), "app shop")
		ses.Blocked(client.CodeWrongLogin, "PGPASSWORD=guess login")
	})
}
