package database

import (
	"bytes"
	"cmp"
	"context"
	"crypto/subtle"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/remit-exec/remit/internal/lib/duplex"
)

// Codes that take the place of a protocol version in a first message.
const (
	cancelRequest = 80877102
	sslRequest    = 80877103
	gssRequest    = 80877104
)

// Postgres carries out a login. If it returns nil, the client has been told why.
func Postgres(ctx context.Context, client net.Conn, cfg Config) *Streams {
	_ = client.SetReadDeadline(time.Now().Add(loginTimeout))
	p := &postgres{client: client, Config: cfg}
	server, err := p.login(ctx)
	if err != nil {
		refusal := &pgproto3.ErrorResponse{
			Severity:            "FATAL",
			SeverityUnlocalized: "FATAL",
			Code:                "28000",
			Message:             err.Error(),
		}
		_ = p.send(refusal)
	}
	if server == nil {
		return nil
	}
	_ = client.SetReadDeadline(time.Time{})
	if p.judge != nil {
		return filterPostgres(p.client, server, p.judge)
	}
	return &Streams{p.client, server}
}

type postgres struct {
	Config
	client net.Conn
	judge  Judge
}

// read returns the body of a message that starts with its length. pgproto3 would read ahead.
func (p *postgres) read() ([]byte, error) {
	var size uint32
	if err := binary.Read(p.client, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	if size < 5 || size > 10_000 {
		return nil, errors.New("remit: this is a PostgreSQL connector, and that was not its protocol")
	}
	body := make([]byte, size-4)
	_, err := io.ReadFull(p.client, body)
	return body, err
}

func (p *postgres) send(messages ...pgproto3.BackendMessage) (err error) {
	var out []byte
	for _, m := range messages {
		out, err = m.Encode(out)
		if err != nil {
			return err
		}
	}
	_, err = p.client.Write(out)
	return err
}

// acceptDirectTLS reports whether the client starts TLS without asking first, and if so speaks TLS from now on.
func (p *postgres) acceptDirectTLS() (bool, error) {
	const tlsHandshake = 0x16 // a message of PostgreSQL's that started so would be hundreds of megabytes long
	first := make([]byte, 1)
	if _, err := io.ReadFull(p.client, first); err != nil {
		return false, err
	}
	p.client = &rewoundConn{Conn: p.client, unread: first}
	if first[0] != tlsHandshake {
		return false, nil
	}
	config := p.TLS.Clone()
	config.NextProtos = []string{"postgresql"} // libpq hangs up on a server that does not confirm this
	p.client = tls.Server(p.client, config)
	return true, nil
}

// rewoundConn is a connection whose first bytes are read a second time.
type rewoundConn struct {
	net.Conn
	unread []byte
}

func (c *rewoundConn) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

func (c *rewoundConn) CloseWrite() error { return duplex.CloseWrite(c.Conn) }

// startup returns the client's first message after any talk of encryption.
func (p *postgres) startup() ([]byte, error) {
	secure, err := p.acceptDirectTLS()
	if err != nil {
		return nil, err
	}
	for turn := 0; ; turn++ {
		body, err := p.read()
		if err != nil || len(body) != 4 || turn == 2 {
			return body, err
		}
		switch code := binary.BigEndian.Uint32(body); {
		case code == sslRequest && !secure:
			_, err = p.client.Write([]byte("S"))
			p.client = tls.Server(p.client, p.TLS)
			secure = true
		case code == gssRequest:
			_, err = p.client.Write([]byte("N"))
		}
		if err != nil {
			return nil, err
		}
	}
}

func (p *postgres) login(ctx context.Context) (net.Conn, error) {
	body, err := p.startup()
	if err != nil {
		return nil, err
	}
	if len(body) >= 12 && binary.BigEndian.Uint32(body) == cancelRequest {
		return nil, p.cancel(ctx, body)
	}
	var startup pgproto3.StartupMessage
	if err := startup.Decode(body); err != nil {
		return nil, err
	}
	if startup.ProtocolVersion != pgproto3.ProtocolVersion30 {
		if err := p.send(&pgproto3.NegotiateProtocolVersion{NewestMinorProtocol: pgproto3.ProtocolVersion30}); err != nil {
			return nil, err
		}
	}
	// The client's password may come in the clear: it is only a placeholder, and it travels only on the link.
	if err := p.send(&pgproto3.AuthenticationCleartextPassword{}); err != nil {
		return nil, err
	}
	if _, err := io.ReadFull(p.client, make([]byte, 1)); err != nil {
		return nil, err
	}
	given, err := p.read()
	if err != nil {
		return nil, err
	}
	asked := startup.Parameters
	credential, err := p.Admit(Login{User: asked["user"], Database: asked["database"], Knows: func(password string) bool {
		return subtle.ConstantTimeCompare(bytes.TrimSuffix(given, []byte{0}), []byte(password)) == 1
	}})
	if err != nil {
		return nil, err
	}
	p.judge = credential.Judge
	server, err := p.connect(ctx, credential, asked)
	if err != nil {
		return nil, p.Failed(err)
	}
	greeting := []pgproto3.BackendMessage{&pgproto3.AuthenticationOk{}}
	for name, value := range server.ParameterStatuses {
		greeting = append(greeting, &pgproto3.ParameterStatus{Name: name, Value: value})
	}
	greeting = append(greeting, &pgproto3.BackendKeyData{ProcessID: server.PID, SecretKey: server.SecretKey},
		&pgproto3.ReadyForQuery{TxStatus: server.TxStatus})
	if err := p.send(greeting...); err != nil {
		return nil, errors.Join(err, server.Conn.Close())
	}
	return server.Conn, nil
}

// cancel passes on a request to cancel a query. The request holds the query's own key, so it needs no login.
func (p *postgres) cancel(ctx context.Context, body []byte) error {
	server, err := p.Dial(ctx)
	if err != nil {
		return p.Failed(err)
	}
	defer server.Close()
	_ = server.SetDeadline(time.Now().Add(loginTimeout))
	length := binary.BigEndian.AppendUint32(nil, uint32(len(body)+4))
	if _, err := server.Write(append(length, body...)); err != nil {
		return err
	}
	_, _ = server.Read(make([]byte, 1)) // wait for the server to close, as the client takes the close to mean "done"
	return nil
}

func (p *postgres) connect(ctx context.Context, c Credential, asked map[string]string) (*pgconn.HijackedConn, error) {
	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	config, err := pgconn.ParseConfig("host=gate sslmode=disable password=none " +
		"target_session_attrs=any sslnegotiation=postgres max_protocol_version=3.0")
	if err != nil {
		return nil, err
	}
	config.User = c.User
	config.Password = c.Password
	config.Database = cmp.Or(c.Database, c.User)
	config.TLSConfig = c.TLS
	config.Fallbacks = nil
	config.RuntimeParams = maps.Clone(asked)
	delete(config.RuntimeParams, "user")
	delete(config.RuntimeParams, "database")
	if c.ReadOnly {
		const setting = "default_transaction_read_only"
		maps.DeleteFunc(config.RuntimeParams, func(name, _ string) bool { return strings.EqualFold(name, setting) })
		config.RuntimeParams[setting] = "on"
	}
	config.LookupFunc = func(_ context.Context, host string) ([]string, error) { return []string{host}, nil }
	config.DialFunc = func(ctx context.Context, _, _ string) (net.Conn, error) { return p.Dial(ctx) }
	conn, err := pgconn.ConnectConfig(ctx, config)
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return nil, refusal
	}
	if unverified, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return nil, unverified
	}
	if err != nil {
		// The library names the host that it was given above.
		return nil, errors.New(strings.ReplaceAll(cmp.Or(errors.Unwrap(err), err).Error(),
			fmt.Sprintf("gate:%d (gate): ", config.Port), ""))
	}
	if err := conn.SyncConn(ctx); err != nil {
		return nil, errors.Join(err, conn.Close(ctx))
	}
	return conn.Hijack()
}
