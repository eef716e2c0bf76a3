package gate

import (
	"cmp"
	"encoding/base64"
	"net/http"
	"slices"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/connector"
	"github.com/remit-exec/remit/internal/gate/scrub"
	"github.com/remit-exec/remit/policies"
)

// credentials are the connectors' part in one HTTP request.
type credentials struct {
	// eligible are the connectors that the request could use. All their secrets are scrubbed from the response.
	eligible []grant
	// uses are the secrets that the request asks for.
	uses    []secretUse
	secrets scrub.Set
	// clientCertificate is a secret in PEM that goes into the TLS handshake, and not into the request.
	clientCertificate string
	// onUnauthorized is called if the server answers 401.
	onUnauthorized []func()
	// bodyStart is set if the request might have a placeholder in its body.
	bodyStart *bodyStart
}

// secretUse is one secret that an HTTP request asks for.
type secretUse struct {
	connectorUse
	// inject puts the secret into the outgoing request. It is called only once the use is authorized.
	inject func(out *http.Request, secret string)
}

// findCredentials finds which of the eligible connectors a request asks for. If it asks for none, it goes on as it is,
// with any placeholder still in it.
func (e *exchange) findCredentials(eligible []grant, request *policies.HTTPRequest) *client.Problem {
	e.eligible = eligible
	for _, g := range eligible {
		// An inspected connection can outlast the granting of a connector that it does not suit.
		if !g.protocol.OverHTTP || (g.Target.TLS && !e.upstreamTLS) {
			continue
		}
		use, err := g.handler.findUse(e, g)
		if err != nil {
			return e.refuse(client.CodeProtocolNotAllowed, "the request cannot be checked: %v", err)
		}
		if use == nil {
			continue
		}
		if len(e.uses) > 0 && e.uses[0].grant.CA != g.CA {
			continue // two secrets travel together only if their connectors trust the same server
		}
		use.grant = g
		use.facts.HTTP = request
		use.summary = cmp.Or(use.summary, request.Method+" "+request.Path)
		e.uses = append(e.uses, *use)
	}
	return e.reserveGitPaths()
}

// injectSecrets puts the secrets into the outgoing request, and notes what to scrub from the response.
func (e *exchange) injectSecrets(out *http.Request) *client.Problem {
	for _, g := range e.eligible {
		secret, problem := e.readSecret(g)
		if problem != nil {
			return problem
		}
		// A key that only signs is never sent, so no server can echo it.
		if !g.protocol.IsCertificate(secret) && !g.ClientCertificate && g.GitHubApp == nil && g.AWS == nil {
			e.secrets.Add(secret, e.session.placeholder(g))
		}
		i := slices.IndexFunc(e.uses, func(use secretUse) bool { return use.grant.Ref == g.Ref })
		if connector.TokenURL(g.Connector) != "" {
			// The server may echo a token that it got earlier, also to a request that has none.
			for _, token := range e.gate.mint.Recent(g.Connector, secret) {
				e.secrets.Add(token, e.session.placeholder(g))
			}
			if i >= 0 {
				if secret, problem = e.mintToken(g, secret); problem != nil {
					return problem
				}
				e.secrets.Add(secret, e.session.placeholder(g))
			}
		}
		if i >= 0 {
			e.uses[i].inject(out, secret)
		}
	}
	return nil
}

// serverCA returns the certificates that verify the server, or "" for the broker's own roots.
func (e *exchange) serverCA() string {
	if len(e.uses) > 0 {
		return e.uses[0].grant.CA
	}
	if len(e.eligible) > 0 {
		return e.eligible[0].CA
	}
	return ""
}

// decodeBasic returns the "user:password" in a header's value, if the value is a Basic login.
func decodeBasic(value string) (login string, ok bool) {
	scheme, encoded, _ := strings.Cut(value, " ")
	decoded, err := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded))
	return string(decoded), err == nil && strings.EqualFold(scheme, "basic")
}

// encodeBasic returns the header's value for a login with a secret in it. If the server echoes that value, the client
// sees the one for placeholderLogin.
func (e *exchange) encodeBasic(login, placeholderLogin string) string {
	encoded := base64.StdEncoding.EncodeToString([]byte(login))
	e.secrets.AddExact(encoded, base64.StdEncoding.EncodeToString([]byte(placeholderLogin)))
	return "Basic " + encoded
}

// hasPathPrefix reports whether path is prefix or lies beneath it. Neither has a slash at either end.
func hasPathPrefix(path, prefix string) bool {
	return prefix == "" || strings.HasPrefix(path+"/", prefix+"/")
}
