//go:build linux

package integration

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/testengine"
	"github.com/remit-exec/remit/internal/testengine/drive"
)

// The world is what lies beyond the gate: a DNS server, and real servers on made-up addresses in the
// tests' own network namespace.

const dnsAddress = "203.0.113.53:53"

var zone = map[string][]string{
	"web.example.com":       {"203.0.113.10"},
	"other.example.com":     {"203.0.113.10"},
	"git.example.com":       {"203.0.113.10"},
	"packages.example.com":  {"203.0.113.10"},
	"api.example.com":       {"203.0.113.11"},
	"model.example.com":     {"203.0.113.11"},
	"elsewhere.example.com": {"203.0.113.11"},
	"impostor.example.net":  {"203.0.113.11"},
	"ssh.example.com":       {"203.0.113.12"},
	"k8s.example.com":       {"203.0.113.13"},
	"echo.example.com":      {"203.0.113.99"},
	"six.example.com":       {"2001:db8::10"},
	"half.example.com":      {"203.0.113.200", "2001:db8::10"},
	"db.corp.example":       {"10.20.0.7"},
	"wiki.corp.example":     {"10.20.0.8"},
	"leak.corp.example":     {"203.0.113.10"},
	"rebind.example.com":    {"10.20.0.8"},
	"metadata.example.com":  {"169.254.169.254"},
	"mapped.example.com":    {"::ffff:10.20.0.8"},
	"local.example.com":     {"127.0.0.1"},
}

// journal is what a server has seen.
type journal struct{ drive.Journal }

func (j *journal) add(format string, args ...any) {
	j.Add(format, args...)
}

// take returns what was added since the last time.
func (j *journal) take() string {
	return j.Take()
}

type world struct {
	dir string
	// ca signs the certificate in server.pem and server.key, which is for every host but the impostor.
	ca          string
	certificate tls.Certificate
	lookups     journal
	// contacts are connections and datagrams at port 7 of any address.
	contacts journal
	// requests are those at the API server.
	requests journal
}

// script runs shell text in the world's folder.
func (w *world) script(text string) error {
	cmd := exec.CommandContext(context.Background(), "bash", "-euo", "pipefail", "-c", text)
	cmd.Dir = w.dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
}

func (w *world) read(tb testing.TB, name string) string {
	tb.Helper()
	return string(got(os.ReadFile(w.dir + "/" + name))(tb))
}

var makeWorld = sync.OnceValues(func() (w *world, err error) {
	w = &world{}
	w.dir, err = testengine.Dir("world")
	if err != nil {
		return nil, err
	}
	w.ca = w.dir + "/ca.pem"
	if err := w.script(`key="-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
openssl req -x509 $key -subj /CN=world -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign
issue() { openssl req -x509 $key -CA ca.pem -CAkey ca.key -subj "$2" -keyout $1.key -out $1.pem -addext basicConstraints=CA:false -addext "$3"; chmod 644 $1.key; }
issue server /CN=server 'subjectAltName=DNS:*.example.com,DNS:*.corp.example,DNS:localhost,IP:127.0.0.1'
issue client /O=system:masters/CN=by-certificate extendedKeyUsage=clientAuth`); err != nil {
		return nil, err
	}
	w.certificate, err = tls.LoadX509KeyPair(w.dir+"/server.pem", w.dir+"/server.key")
	if err != nil {
		return nil, err
	}
	return w, errors.Join(w.serveDNS(), w.serveEcho(), w.serveAPI())
})

func theWorld(tb testing.TB) *world {
	tb.Helper()
	testengine.Require(tb, "openssl")
	return got(makeWorld())(tb)
}

func (w *world) serveDNS() error {
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.MustParseAddrPort(dnsAddress)))
	go func() {
		for packet := make([]byte, 1500); err == nil; {
			n, from, _ := conn.ReadFromUDPAddrPort(packet)
			var m dnsmessage.Message
			if m.Unpack(packet[:n]) != nil || len(m.Questions) != 1 {
				continue
			}
			q := m.Questions[0]
			name := strings.TrimSuffix(q.Name.String(), ".")
			w.lookups.add("%s", name)
			m.Response = true
			m.Authoritative = true
			m.Additionals = nil
			if zone[name] == nil {
				m.RCode = dnsmessage.RCodeNameError
			}
			for _, text := range zone[name] {
				answer := dnsmessage.Resource{Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}}
				if address := netip.MustParseAddr(text); address.Is4() && q.Type == dnsmessage.TypeA {
					answer.Body = &dnsmessage.AResource{A: address.As4()}
				} else if address.Is6() && q.Type == dnsmessage.TypeAAAA {
					answer.Body = &dnsmessage.AAAAResource{AAAA: address.As16()}
				} else {
					continue
				}
				m.Answers = append(m.Answers, answer)
			}
			reply, _ := m.Pack()
			_, _ = conn.WriteToUDPAddrPort(reply, from)
		}
	}()
	return err
}

// serveEcho greets, and then repeats what it is sent until that ends.
func (w *world) serveEcho() error {
	streams, err := net.ListenTCP("tcp", &net.TCPAddr{Port: 7})
	if err != nil {
		return err
	}
	go func() {
		for conn, err := streams.Accept(); err == nil; conn, err = streams.Accept() {
			w.contacts.add("tcp %s", conn.LocalAddr())
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, io.MultiReader(strings.NewReader("hello\n"), conn))
			}()
		}
	}()
	packets, err := net.ListenUDP("udp", &net.UDPAddr{Port: 7})
	go func() {
		for packet := make([]byte, 1500); err == nil; {
			n, _ := packets.Read(packet)
			w.contacts.add("udp %s", packet[:n])
		}
	}()
	return err
}

// serveWorld starts a broker that looks out on the world. gate has more of its settings.
func serveWorld(tb testing.TB, e engine, gate ...string) (*server, *world) {
	tb.Helper()
	w := theWorld(tb)
	return serve(tb, e, w.settings(gate...)), w
}

func (w *world) settings(more ...string) string {
	return "gate: {" + strings.Join(append(more, "dns: '"+dnsAddress+"'", "caFile: "+w.ca), ", ") + "}"
}

// grant gives the default org connectors, each a name and its other fields, in place of those that it had.
func (s *server) grant(connectors ...string) {
	s.tb.Helper()
	s.asAdmin().Grant(connectors...)
	if s.device != "" {
		var names []string
		for _, fields := range connectors {
			name, _, _ := strings.Cut(fields, ",")
			names = append(names, name)
		}
		s.apply("{kind: Scope, name: default, devices: [" + s.device + "], connectors: [" + strings.Join(names, ", ") + "]}")
	}
}

// fails runs shell text, which must fail.
func (s session) fails(command string) *client.Exec {
	s.Helper()
	return s.steps().Fails(command)
}

// blocked runs shell text, which must fail because the gate refused it, with a decision that is in
// the audit log. It returns what the command printed.
func (s session) blocked(code client.Code, command string) string {
	s.Helper()
	return s.steps().Blocked(code, command)
}

// outage runs shell text, which must fail with an outage and no refusal, and returns its reason.
func (s session) outage(code client.Code, command string) string {
	s.Helper()
	return s.steps().Outage(code, command)
}
