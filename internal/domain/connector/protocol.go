package connector

import (
	"fmt"
	"slices"

	"github.com/remit-exec/remit/client"
)

// Protocol is what the broker knows about one type of connector, apart from how to speak it.
type Protocol struct {
	Type client.ConnectorType
	// Schemes are those that the connector's URL may have. Error messages suggest the first.
	Schemes []Scheme
	// User says whether the URL names a user to log in as.
	User UserRule
	// Secret is the form of the connector's secret.
	Secret SecretForm
	// ServerProof is how the server proves who it is.
	ServerProof ServerProof
	// Side holds the placeholder when a session's two sides are apart.
	Side client.Side
	// OverHTTP says that clients send HTTP requests, and so know how to use a proxy.
	OverHTTP bool
	// RequestFields says that the connector takes the fields that choose requests, and places in them.
	RequestFields bool
	// Logins are those that it can have in place of a fixed token.
	Logins []Login
	// SpeaksSQL says that the connector takes the field readOnly.
	SpeaksSQL bool
	// SSLMode says that the URL's sslmode parameter, and not its scheme, decides whether TLS is used.
	SSLMode bool
}

// protocols has one row for each type of connector. A type without a row is refused everywhere.
//
// To add a protocol:
//
//  1. Add a constant of [client.ConnectorType], and add its value to the enum tags of client.Connector and
//     policies.Connector. Then `go test ./policies -update` rewrites the schemas in rego/schemas.
//  2. Add a row here.
//  3. Add a row to the handlers in internal/gate/protocols.go, with the code that speaks the protocol.
//  4. Add the type to the form in internal/server/console/pages/connectors.html.
//
// Tests fail until all four agree. docs/internals/adding-a-connector.md has the details.
var protocols = []Protocol{
	{
		Type: client.ConnectorHTTP, Schemes: []Scheme{https, http}, User: NoUser,
		Secret: Token, ServerProof: ByCertificate, Side: client.SideExec, OverHTTP: true, RequestFields: true,
		Logins: []Login{OAuth, GitHubApp, AWS, Certificate},
	},
	{
		Type: client.ConnectorModel, Schemes: []Scheme{https, http}, User: NoUser,
		Secret: Token, ServerProof: ByCertificate, Side: client.SideAgent, OverHTTP: true, RequestFields: true,
		Logins: []Login{OAuth, AWS, Certificate},
	},
	{
		Type: client.ConnectorGit, Schemes: []Scheme{https, http}, User: OptionalUser,
		Secret: Token, ServerProof: ByCertificate, Side: client.SideExec, OverHTTP: true, Logins: []Login{OAuth, GitHubApp},
	},
	{
		Type: client.ConnectorSSH, Schemes: []Scheme{{Name: "ssh", Port: 22}}, User: RequiredUser,
		Secret: PrivateKey, ServerProof: ByHostKey, Side: client.SideExec,
	},
	{
		Type: client.ConnectorPostgres, User: RequiredUser,
		Schemes: []Scheme{{Name: "postgres", Port: 5432}, {Name: "postgresql", Port: 5432}},
		Secret:  Token, ServerProof: ByCertificate, Side: client.SideExec, SSLMode: true, SpeaksSQL: true,
	},
	{
		Type: client.ConnectorMySQL, User: RequiredUser,
		Schemes: []Scheme{{Name: "mysql", Port: 3306}, {Name: "mariadb", Port: 3306}},
		Secret:  Token, ServerProof: ByCertificate, Side: client.SideExec, SSLMode: true, SpeaksSQL: true,
	},
	{
		Type: client.ConnectorKubernetes, Schemes: []Scheme{https}, User: NoUser,
		Secret: TokenOrCertificate, ServerProof: ByCertificate, Side: client.SideExec, OverHTTP: true,
	},
}

// Protocols returns the row of every type of connector.
func Protocols() []Protocol { return slices.Clone(protocols) }

// ProtocolOf returns the row of a type of connector, or an error if the type has none.
func ProtocolOf(t client.ConnectorType) (Protocol, error) {
	for _, p := range protocols {
		if p.Type == t {
			return p, nil
		}
	}
	return Protocol{}, fmt.Errorf("this broker knows no connector of the type %.80q", t)
}

// Scheme is a scheme of URLs.
type Scheme struct {
	Name string
	// Port applies when the URL names none.
	Port int
	TLS  bool
}

var (
	https = Scheme{Name: "https", Port: 443, TLS: true}
	http  = Scheme{Name: "http", Port: 80}
)

// UserRule says whether a connector's URL names a user.
type UserRule int

// The rules. Like the other enums of a row they start at 1, so that a row that leaves one out fails its test.
const (
	NoUser UserRule = iota + 1
	OptionalUser
	RequiredUser
)

// SecretForm is what a connector's secret must look like.
type SecretForm int

// The forms.
const (
	// Token is one line of text, such as an API key or a password.
	Token SecretForm = iota + 1
	// PrivateKey is an SSH private key without a passphrase.
	PrivateKey
	// TokenOrCertificate is a token, or a client certificate with its key in PEM.
	TokenOrCertificate
)

// ServerProof is how a connector's server proves who it is.
type ServerProof int

// The proofs.
const (
	// ByCertificate is a TLS certificate, checked against the connector's ca if it has one. Without TLS the server
	// proves nothing.
	ByCertificate ServerProof = iota + 1
	// ByHostKey is the SSH key in the connector's hostKey.
	ByHostKey
)
