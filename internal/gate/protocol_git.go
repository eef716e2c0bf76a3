package gate

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/connector"
	"github.com/remit-exec/remit/internal/gate/githttp"
)

// maxSummaryRefs bounds the refs that a push's summary names. Policy sees them all.
const maxSummaryRefs = 10

// gitUser returns the user to send with a token. Some hosts want a fixed name, which depends on the kind of token.
func gitUser(target connector.Target, token string) string {
	switch {
	case target.User != "":
		return target.User
	case target.Host == "bitbucket.org" && strings.HasPrefix(token, "ATAT"): // the API token of a person's account
		return "x-bitbucket-api-token-auth"
	case target.Host == "bitbucket.org":
		return "x-token-auth"
	case target.Host == "gitlab.com":
		return "oauth2"
	}
	return "x-access-token" // which GitHub wants with an app's token
}

// findGitUse gives the secret to the steps of a fetch or a push. They need no placeholder, as git sends none until it
// has been refused.
func findGitUse(e *exchange, g grant) (*secretUse, error) {
	step := githttp.Recognise(e.in, e.path)
	if step == nil || gitConnectorFor(e.eligible, step.Repository) != g.Ref {
		return nil, nil //nolint:nilnil // The request is not for this connector.
	}
	// A server can hand its client a token for one object. That request needs no secret.
	if login := e.in.Header.Get("Authorization"); step.LFS && login != "" && len(headersHolding(e.in.Header, e.session.placeholder(g))) == 0 {
		return nil, nil //nolint:nilnil // The request is not for this connector.
	}
	e.writeProblem = func(rw http.ResponseWriter, p *client.Problem) {
		step.Refuse(rw, e.in, p.Status, asLine(p).Error())
	}
	if err := step.ReadBody(e.in); err != nil {
		return nil, err
	}
	words := []string{step.Operation, step.Repository}
	if step.LFS {
		words = append(words, "(LFS)")
	}
	for _, ref := range step.Refs[:min(len(step.Refs), maxSummaryRefs)] {
		words = append(words, ref.Name)
	}
	use := &secretUse{}
	use.facts.Git = &step.GitRequest
	use.summary = strings.Join(words, " ")
	use.inject = func(out *http.Request, secret string) {
		user := gitUser(g.Target, secret)
		// The client cannot see this login, and would only ask a person for one.
		rejected := fmt.Errorf("it rejected the token of the connector %s with the user %s. "+
			"If the token is good, name the user that the host wants in the connector's url, as in %s://USER@%s",
			g.Name, user, g.Target.Scheme, g.Target.Host)
		e.onUnauthorized = append(e.onUnauthorized, func() { _ = e.outage(rejected) })
		out.Header.Set("Authorization", e.encodeBasic(user+":"+secret, user+":"+e.session.placeholder(g)))
	}
	return use, nil
}

// gitConnectorFor returns the git connector whose URL has the longest part of a repository's name, or the zero Ref.
func gitConnectorFor(grants []grant, repository string) client.Ref {
	var best client.Ref
	longest := -1
	for _, g := range grants {
		if isGit(g) && hasPathPrefix(repository, githttp.Name(g.Target.Path)) && len(g.Target.Path) > longest {
			best = g.Ref
			longest = len(g.Target.Path)
		}
	}
	return best
}

// reserveGitPaths sees to it that on a host with a git connector, no other connector's secret goes to git's paths.
// Otherwise a push with another connector's placeholder would skip the rules on refs.
func (e *exchange) reserveGitPaths() *client.Problem {
	if i := slices.IndexFunc(e.uses, func(use secretUse) bool { return isGit(use.grant) }); i >= 0 {
		e.uses = e.uses[i : i+1]
		return nil
	}
	if len(e.uses) > 0 && githttp.Resembles(e.path) && hasGit(e.eligible) {
		return e.refuse(client.CodeProtocolNotAllowed,
			"on a host with a git connector, git's own paths get a secret only through that")
	}
	return nil
}

func isGit(g grant) bool { return g.Type == client.ConnectorGit }

func hasGit(grants []grant) bool { return slices.ContainsFunc(grants, isGit) }
