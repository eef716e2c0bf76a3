// Package database logs a sandbox's client in to PostgreSQL or MySQL. The client shows the gate its
// placeholder, and the gate shows the server the secret. If the gate wants that, it is then asked about each
// statement (filter.go).
package database

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"time"
)

// loginTimeout bounds each half of a login. Between the client's half and the server's, it may wait for a person.
const loginTimeout = 30 * time.Second

// Config is what a login needs of the gate. The text of the errors that its functions return is shown to the client.
type Config struct {
	// TLS is for a client that asks for it.
	TLS *tls.Config
	// Dial connects to the server.
	Dial func(context.Context) (net.Conn, error)
	// Admit decides a login, which may wait for a person, and returns how to log in to the server.
	Admit func(Login) (Credential, error)
	// Failed is told why the server did not take an admitted login, and returns what to show.
	Failed func(error) error
	// Refuse is told why a connection is cut after its login.
	Refuse func(why string) error
}

// Login is what a client asks for.
type Login struct {
	User, Database string
	// Knows reports whether the client has proved that it knows a password.
	Knows func(password string) bool
}

// Credential is how to log in to the server.
type Credential struct {
	User, Database, Password string
	// TLS is nil for a connection in the clear.
	TLS *tls.Config
	// ReadOnly has the server refuse writes too, as it sees those in views and triggers.
	ReadOnly bool
	// Judge is nil if the bytes are to pass unread.
	Judge Judge
}

// Streams are the two ends of a login that succeeded, for the caller to join.
type Streams struct{ Client, Server io.ReadWriteCloser }
