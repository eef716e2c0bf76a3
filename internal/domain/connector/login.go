package connector

import (
	"cmp"
	"crypto/rsa"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/hostport"
)

// Login is a way to log in with something other than a fixed token. Its value is the name of its field.
type Login string

// The logins.
const (
	OAuth       Login = "oauth"
	GitHubApp   Login = "githubApp"
	AWS         Login = "aws"
	Certificate Login = "clientCertificate"
)

// LoginsOf returns those that a connector has set. A valid one has at most one.
func LoginsOf(c client.Connector) (logins []Login) {
	add := func(isSet bool, login Login) {
		if isSet {
			logins = append(logins, login)
		}
	}
	add(c.OAuth != nil, OAuth)
	add(c.GitHubApp != nil, GitHubApp)
	add(c.AWS != nil, AWS)
	add(c.ClientCertificate, Certificate)
	return logins
}

// TokenURL returns where the broker fetches a connector's tokens, or "" if it does not.
func TokenURL(c client.Connector) string {
	switch {
	case c.OAuth != nil:
		return c.OAuth.TokenURL
	case c.GitHubApp != nil:
		api := strings.TrimRight(cmp.Or(c.GitHubApp.APIURL, "https://api.github.com"), "/")
		return fmt.Sprintf("%s/app/installations/%d/access_tokens", api, c.GitHubApp.InstallationID)
	}
	return ""
}

// TokenEndpoint returns the host and port of [TokenURL].
func TokenEndpoint(c client.Connector) (hostport.Endpoint, error) {
	malformed := errors.New("its URL is like https://login.example.com/token; plain http is only for the broker's own loopback")
	u, err := url.Parse(TokenURL(c))
	if err != nil || u.User != nil || u.Fragment != "" || (u.Scheme != https.Name && u.Scheme != http.Name) {
		return hostport.Endpoint{}, malformed
	}
	if u.Scheme == https.Name {
		return hostport.Parse(u.Host, https.Port)
	}
	if _, isLoopback := hostport.Loopback(u.Hostname()); !isLoopback {
		return hostport.Endpoint{}, malformed
	}
	return hostport.Parse(u.Host, http.Port)
}

// AppKey reads a GitHub App's private key.
func AppKey(secret string) (*rsa.PrivateKey, error) {
	parsed, _ := ssh.ParseRawPrivateKey([]byte(secret)) // which takes PKCS #1, as GitHub gives it, and PKCS #8
	key, isRSA := parsed.(*rsa.PrivateKey)
	if !isRSA {
		return nil, errors.New("the secret is not the app's RSA private key in PEM")
	}
	return key, nil
}
