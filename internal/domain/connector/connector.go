// Package connector says what a connector's fields mean, for the catalog that keeps connectors and
// the gate that uses them. All that differs between the types of connector is in one table, in protocol.go.
package connector

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/hostport"
)

// Reach is what the catalog gives a scope now.
type Reach struct {
	PrivateRanges []netip.Prefix
	// Grants start with those of the narrowest scope. They include the ones that [Narrowest] would drop.
	Grants []Grant
	// Ceiling is the widest profile that the org's Owner lets members have, or nil.
	Ceiling *client.Profile
}

// Grant is a connector that a scope has. Its Secret field holds no value.
type Grant struct {
	client.Connector
	Target    Target
	GrantedAt string
	// Open returns the secret as it is now.
	Open func() (string, error)
}

// Verified reports whether the server must prove itself before it gets the secret.
func (g Grant) Verified() bool {
	p, err := ProtocolOf(g.Type)
	return err == nil && (g.Target.TLS || p.ServerProof == ByHostKey)
}

// View returns the grant as the API shows it.
func (g Grant) View() client.ConnectorGrant {
	return client.ConnectorGrant{Name: g.Name, Type: g.Type, URL: g.URL, GrantedAt: g.GrantedAt}
}

// Target is a connector's URL, taken apart.
type Target struct {
	hostport.Endpoint
	Scheme, User string
	// Path has no slash at either end. For a database it is its name.
	Path string
	TLS  bool
	// AnyName says that the server's certificate need not name the host, if the connector's own ca has signed it.
	AnyName bool
}

// Parse takes apart a connector's URL. Its errors never quote a password.
func Parse(c client.Connector) (Target, error) {
	p, err := ProtocolOf(c.Type)
	if err != nil {
		return Target{}, err
	}
	malformed := fmt.Errorf("for the type %s, write it like %s", c.Type, p.exampleURL())
	u, err := url.Parse(c.URL)
	if err != nil || u.Host == "" || u.Fragment != "" {
		return Target{}, malformed
	}
	i := slices.IndexFunc(p.Schemes, func(s Scheme) bool { return s.Name == u.Scheme })
	if i < 0 {
		return Target{}, malformed
	}
	scheme := p.Schemes[i]
	t := Target{Scheme: scheme.Name, User: u.User.Username(), Path: strings.Trim(u.Path, "/"), TLS: scheme.TLS}
	t.Endpoint, err = hostport.Parse(u.Host, scheme.Port)
	if err != nil {
		return Target{}, err
	}
	_, hasPassword := u.User.Password()
	switch {
	case hasPassword:
		return Target{}, errors.New("it holds a password, which belongs in secret")
	case t.User == "" && p.User == RequiredUser:
		return Target{}, fmt.Errorf("it needs the user to log in as, like %s", p.exampleURL())
	case t.User != "" && p.User == NoUser:
		return Target{}, fmt.Errorf("the type %s takes no user", c.Type)
	case strings.ContainsFunc(t.User+t.Path, func(r rune) bool { return r < ' ' || strings.ContainsRune(`"\%`, r) }):
		return Target{}, errors.New("its user or path holds a quote, a backslash, a percent sign or a control character")
	case p.SSLMode:
		t.TLS, err = sslMode(u.RawQuery, t.Host)
		// With the broker's roots, anybody who has a certificate for any name could pass for the server.
		t.AnyName = u.RawQuery == "sslmode=verify-ca" && c.CA != ""
	case u.RawQuery != "":
		err = errors.New("it takes no query")
	}
	return t, err
}

func (p Protocol) exampleURL() string {
	if p.User == RequiredUser {
		return p.Schemes[0].Name + "://user@host.example.com"
	}
	return p.Schemes[0].Name + "://host.example.com"
}

// sslMode reports whether a URL's query asks for TLS. With no query, every host but the loopback gets TLS.
func sslMode(query, host string) (bool, error) {
	_, local := hostport.Loopback(host)
	switch query {
	case "":
		return !local, nil
	case "sslmode=disable":
		return false, nil
	case "sslmode=verify-full", "sslmode=verify-ca", "sslmode=require":
		return true, nil
	}
	return false, errors.New("its only parameter is sslmode, which is verify-ca, verify-full or disable")
}

// Binding returns all that decides where a connector's secret is sent. A stored secret is sealed to its binding, so
// nobody can redirect the secret by editing the connector.
func Binding(c client.Connector) string {
	parts := []string{c.Scope, c.Name, string(c.Type), c.URL, c.Query, c.CA, c.HostKey}
	// These are added only if one is set, so that what was sealed without them still opens.
	if logins := LoginsOf(c); len(logins) > 0 || c.FormField != "" || c.PathPrefix != "" {
		parts = append(parts, c.FormField, c.PathPrefix, fmt.Sprint(logins), TokenURL(c))
	}
	text, _ := json.Marshal(parts)
	return string(text)
}

// Env returns the names of a connector's variables.
func Env(c client.Connector) client.ConnectorEnv {
	prefix := strings.ToUpper(strings.NewReplacer("-", "_", ".", "_").Replace(c.Name))
	if prefix[0] <= '9' {
		prefix = "_" + prefix
	}
	return client.ConnectorEnv{
		Placeholder: cmp.Or(c.Env.Placeholder, prefix+"_TOKEN"),
		URL:         cmp.Or(c.Env.URL, prefix+"_URL"),
	}
}

// Narrowest drops each grant for whose type and endpoint a narrower scope has a grant too. The grants must start with
// those of the narrowest scope.
func Narrowest(grants []Grant) []Grant {
	type service struct {
		client.ConnectorType
		hostport.Endpoint
	}
	grantedAt := map[service]string{}
	var kept []Grant
	for _, g := range grants {
		key := service{g.Type, g.Target.Endpoint}
		grantedAt[key] = cmp.Or(grantedAt[key], g.GrantedAt)
		if grantedAt[key] == g.GrantedAt {
			kept = append(kept, g)
		}
	}
	return kept
}
