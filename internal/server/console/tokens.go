package console

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/policies"
)

func (c *Console) tokens(v *visit) error {
	found, err := c.Catalog.Tokens(v.ctx(), v.Who, v.scopeFor(policies.TokenList))
	if err != nil {
		return err
	}
	return show(v, "tokens", "Tokens", found.Tokens)
}

// Expired reports whether a time, which may be nil, has passed.
func (*visit) Expired(at *time.Time) bool { return at != nil && time.Now().After(*at) }

func (*Console) tokenForm(v *visit) error {
	v.values.Set("kind", string(client.PrincipalMember))
	v.values.Set("member", v.Who.Member)
	v.prefill("kind", "org", "member")
	return show(v, "token-form", "New token", struct{}{})
}

func (c *Console) createToken(v *visit) (_ outcome, err error) {
	req := client.TokenRequest{Kind: client.PrincipalKind(v.field("kind")), Name: v.field("name")}
	if req.Kind != client.PrincipalAdministrator {
		req.Org = cmp.Or(v.Who.Org, v.field("org"))
	}
	if req.Kind == client.PrincipalMember {
		req.Member = v.field("member")
	}
	req.ExpiresIn, err = v.durationField("expiresIn")
	switch {
	case err != nil:
		return outcome{}, err
	case req.ExpiresIn < 0:
		return outcome{}, inField("expiresIn", fault.Invalid("that is in the past"))
	case len(req.Name) > 128:
		return outcome{}, inField("name", fault.Invalid("a label has up to 128 bytes"))
	case req.Kind != client.PrincipalAdministrator && req.Org == "":
		return outcome{}, inField("org", fault.Invalid("say which org it is for"))
	case req.Kind == client.PrincipalMember && req.Member == "":
		return outcome{}, inField("member", fault.Invalid("say which member it is for"))
	}
	token, err := c.Catalog.CreateToken(v.ctx(), v.Who, req)
	if problem, is := errors.AsType[*client.Problem](err); is {
		problem.Field = map[client.Code]string{client.CodeUnknownOrg: "org", client.CodeNotFound: "member"}[problem.Code]
	}
	return outcome{To: link("token", "receipt", v.receiptID), Token: token, MadeAt: time.Now()}, err
}

func (c *Console) newToken(v *visit) error {
	made, err := c.madeSecret(v)
	if err != nil || made.Token == nil {
		return cmp.Or(err, errSecretGone())
	}
	if _, err := c.findToken(v, made.Token.ID); err != nil {
		return err
	}
	return show(v, "token", "Your new token", struct {
		*client.Token
		SignIn string
	}{made.Token, strings.TrimSuffix(c.URL, "/") + link("sign-in")})
}

func (c *Console) findToken(v *visit, id string) (client.Token, error) {
	found, err := c.Catalog.Tokens(v.ctx(), v.Who, v.scopeFor(policies.TokenList))
	if err != nil {
		return client.Token{}, err
	}
	for _, token := range found.Tokens {
		if token.ID == id {
			return token, nil
		}
	}
	return client.Token{}, fault.New(client.CodeNotFound, "that token has been revoked")
}

func (c *Console) confirmRevokeToken(v *visit) error {
	token, err := c.findToken(v, v.Query("id"))
	if err != nil {
		return err
	}
	asks := confirmation{
		Verb:   "Revoke",
		What:   "the token " + cmp.Or(token.Name, token.ID),
		Effect: "Whoever has it is refused from now on, its open requests are cut, and its sign-ins end.",
		Back:   link("tokens"),
	}
	if token.ID == v.Who.TokenID {
		asks.Warnings = []client.Warning{{Message: "you are signed in with this token, so you need another in order to come back"}}
	}
	return confirm(v, asks)
}

func (c *Console) revokeToken(v *visit) (outcome, error) {
	err := c.Catalog.RevokeToken(v.ctx(), v.Who, v.Query("id"))
	if client.CodeOf(err) == client.CodeNotFound {
		return nothingToDo(link("tokens"), "That token was gone already.")
	}
	if err != nil {
		return outcome{}, err
	}
	return done(link("tokens"), "Revoked the token.")
}
