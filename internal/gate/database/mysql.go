package database

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"
)

// The server is dialled before the client has logged in. Together, these time-outs are shorter than a server waits for
// a login before it counts an error against the gate's host.
const (
	clientTimeout = 5 * time.Second
	admitTimeout  = 2 * time.Second
)

// MySQL carries out a login. If it returns nil, the client has been told why.
//
// What the two ends agree on shapes every later packet, so the client is offered the server's own
// capabilities, and the server is told the client's own choice of them.
func MySQL(ctx context.Context, client net.Conn, cfg Config) *Streams {
	m := &mysql{Config: cfg, client: packets{Conn: client}}
	if err := m.login(ctx); err != nil {
		const accessDenied = "\xff\x15\x04#28000"
		_ = m.client.write([]byte(accessDenied + err.Error()))
		if m.server.Conn != nil {
			_ = m.server.Close()
		}
		return nil
	}
	_ = client.SetReadDeadline(time.Time{})
	_ = m.server.SetDeadline(time.Time{})
	m.commands.filter = newFilter(m.client.Conn)
	m.commands.next = m.commands.fromClient
	m.commands.refuse = cfg.Refuse
	return &Streams{Client: m.commands.filter, Server: m.server.Conn}
}

type mysql struct {
	Config
	client, server packets
	commands       mysqlFilter
}

// greeting connects to the server, and returns its first packet.
func (m *mysql) greeting(ctx context.Context) (hello greeting, err error) {
	conn, err := m.Dial(ctx)
	m.server = packets{Conn: conn}
	if err == nil {
		_ = conn.SetDeadline(time.Now().Add(loginTimeout))
		hello, err = m.server.readGreeting()
	}
	if err != nil {
		return hello, m.Failed(err)
	}
	return hello, nil
}

// abandonServer ends a login with a failure, as a server blocks a host that hangs up on it too often.
func (m *mysql) abandonServer() {
	_ = m.server.write(response{capabilities: required, user: "remit-refused", plugin: nativePassword}.bytes())
	_, _ = m.server.read()
	_ = m.server.Close()
}

func (m *mysql) login(ctx context.Context) error {
	hello, err := m.greeting(ctx)
	if err != nil {
		return err
	}
	abandonServer := sync.OnceFunc(m.abandonServer)
	_ = m.client.SetReadDeadline(time.Now().Add(clientTimeout))
	asked, login, err := m.greetClient(hello)
	// A person takes longer than the server waits. The server is then dialled again, after the approval.
	abandonTimer := time.AfterFunc(admitTimeout, abandonServer)
	var credential Credential
	if err == nil {
		credential, err = m.Admit(login)
	}
	abandoned := !abandonTimer.Stop()
	if err != nil {
		abandonServer()
		return err
	}
	if abandoned {
		abandonServer() // waits for the timer's call to finish
		hello, err = m.greeting(ctx)
		if err != nil {
			return err
		}
		if asked.capabilities&^(hello.capabilities|capSSL) != 0 {
			m.abandonServer()
			return m.Failed(errors.New("the server has changed during the login"))
		}
	}
	if credential.Judge != nil {
		// The packets of a client's file could not be told from commands.
		asked.capabilities &^= capLocalFiles
	}
	m.commands = mysqlFilter{
		judge:             credential.Judge,
		hasAttributes:     asked.capabilities&capQueryAttributes != 0,
		backslashesEscape: binary.LittleEndian.Uint16(hello.state[1:])&statusNoBackslashEscapes == 0,
		isMariaDB:         strings.Contains(hello.version, "MariaDB"),
	}
	ok, err := m.logInToServer(ctx, hello, asked, credential)
	if err == nil {
		err = m.settleSession(credential)
	}
	if err != nil {
		return m.Failed(err)
	}
	if asked.plugin == cachingSHA2 {
		if err := m.client.write([]byte{moreData, fastAuthOK}); err != nil {
			return err
		}
	}
	return m.client.write(ok)
}

// settleSession makes the session read-only if it is to be.
func (m *mysql) settleSession(c Credential) error {
	if !c.ReadOnly {
		return nil
	}
	m.server.sequence = 0
	answer, err := m.server.exchange(m.commands.query("SET SESSION TRANSACTION READ ONLY"))
	if err != nil {
		return err
	}
	return serverError(answer)
}

// greetClient greets the client in the server's name, and returns its answer.
func (m *mysql) greetClient(hello greeting) (response, Login, error) {
	hello.capabilities = hello.capabilities&^unsupported | capSSL
	hello.challenge = []byte(rand.Text()[:20])
	hello.plugin = nativePassword
	packet, err := m.client.exchange(hello.bytes())
	if err == nil && len(packet) == responseHeader {
		m.client.Conn = tls.Server(m.client.Conn, m.TLS)
		packet, err = m.client.read()
	}
	if err != nil {
		return response{}, Login{}, err
	}
	asked, err := parseResponse(packet)
	if err == nil && asked.plugin != nativePassword {
		if asked.plugin != cachingSHA2 {
			asked.plugin = nativePassword
		}
		asked.proof, err = m.client.exchange(fmt.Appendf([]byte{switchPlugin}, "%s\x00%s\x00", asked.plugin,
			hello.challenge))
	}
	asked.capabilities &= hello.capabilities
	return asked, Login{User: asked.user, Database: asked.database, Knows: func(password string) bool {
		return subtle.ConstantTimeCompare(asked.proof, prove(asked.plugin, password, hello.challenge)) == 1
	}}, err
}

// logInToServer returns the server's OK packet.
func (m *mysql) logInToServer(ctx context.Context, hello greeting, r response, c Credential) ([]byte, error) {
	r.user = c.User
	r.database = c.Database
	r.capabilities = r.capabilities&^(capSSL|capDatabase|capAttributes|capLongProof) | required
	r.plugin = nativePassword
	if hello.plugin == cachingSHA2 {
		r.plugin = cachingSHA2
	}
	if c.Database != "" {
		r.capabilities |= capDatabase
	}
	if c.TLS != nil {
		if hello.capabilities&capSSL == 0 {
			return nil, errors.New("the server offers no TLS; add ?sslmode=disable to the connector's url to do without")
		}
		r.capabilities |= capSSL
		secured := tls.Client(m.server.Conn, c.TLS)
		if err := errors.Join(m.server.write(r.bytes()[:responseHeader]), secured.HandshakeContext(ctx)); err != nil {
			return nil, err
		}
		m.server.Conn = secured
	}
	challenge := hello.challenge
	r.proof = prove(r.plugin, c.Password, challenge)
	packet, err := m.server.exchange(r.bytes())
	for turn := 0; err == nil && turn < 5; turn++ {
		switch {
		case packet[0] == okPacket:
			return packet, nil
		case packet[0] == errorPacket:
			return nil, cmp.Or(serverError(packet), errNotMySQL)
		case packet[0] == switchPlugin:
			plugin, data, _ := bytes.Cut(packet[1:], []byte{0})
			challenge = bytes.TrimSuffix(data, []byte{0})
			proof := prove(string(plugin), c.Password, challenge)
			if string(plugin) == clearPassword && c.TLS != nil {
				proof = []byte(c.Password + "\x00")
			} else if proof == nil {
				return nil, fmt.Errorf("the server wants the login method %.60q, which the gate does not use here", plugin)
			}
			packet, err = m.server.exchange(proof)
		case bytes.Equal(packet, []byte{moreData, fastAuthOK}):
			packet, err = m.server.read()
		case bytes.Equal(packet, []byte{moreData, fullAuth}) && c.TLS != nil:
			packet, err = m.server.exchange([]byte(c.Password + "\x00"))
		case bytes.Equal(packet, []byte{moreData, fullAuth}):
			packet, err = m.server.exchange([]byte{askForKey})
		default:
			packet, err = encrypt(c.Password, challenge, packet[1:])
			if err == nil {
				packet, err = m.server.exchange(packet)
			}
		}
	}
	if err == nil {
		err = errors.New("the server's login did not end")
	}
	return nil, err
}
