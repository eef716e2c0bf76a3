package console

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/transport/outbound"
)

// Provider is an OpenID Connect identity provider. People are matched to members by their email address.
type Provider struct {
	Issuer       outbound.Address
	ClientID     string
	ClientSecret outbound.Key
	// TrustEmail takes an address of which the provider does not say whether it is verified.
	TrustEmail bool
	outbound.Clients

	mu         sync.Mutex
	discovered *oidc.Provider
}

// connect finds the provider's endpoints at the first sign-in, so that its outage keeps no broker from starting.
func (p *Provider) connect(
	ctx context.Context, console string,
) (_ context.Context, _ *oidc.Provider, _ *oauth2.Config, err error) {
	web := *p.For(p.Issuer)
	web.Timeout = 10 * time.Second
	ctx = oidc.ClientContext(ctx, &web)
	p.mu.Lock()
	found := p.discovered
	p.mu.Unlock()
	if found == nil {
		found, err = oidc.NewProvider(ctx, p.Issuer.URL)
		if err != nil {
			return nil, nil, nil, err
		}
		p.mu.Lock()
		p.discovered = found
		p.mu.Unlock()
	}
	secret, err := p.ClientSecret.Read()
	return ctx, found, &oauth2.Config{
		ClientID: p.ClientID, ClientSecret: secret, Endpoint: found.Endpoint(), Scopes: []string{oidc.ScopeOpenID, "email"},
		RedirectURL: strings.TrimSuffix(console, "/") + link("oidc/callback"),
	}, err
}

// errProvider logs the cause of a provider's failure and does not show it, as the visitor has not signed in yet.
func (c *Console) errProvider(v *visit, cause error) error {
	c.Logger.WarnContext(v.ctx(), "a sign-in through the identity provider failed", "error", cause)
	return fault.WithHint(fault.New(client.CodeUnauthenticated, "the identity provider did not sign you in"),
		"Try again. The broker's log has the cause.")
}

func (c *Console) leaveForProvider(v *visit) error {
	if c.Provider == nil {
		return errNoPage()
	}
	_, _, config, err := c.Provider.connect(v.ctx(), c.URL)
	if err != nil {
		v.fail(c.errProvider(v, err))
		return c.signInPage(v)
	}
	flow := url.Values{
		"state":    {rand.Text()},
		"nonce":    {rand.Text()},
		"verifier": {oauth2.GenerateVerifier()},
		"next":     {v.Query("next")},
		"org":      {v.Query("org")},
	}
	c.setCookie(v, flowCookie, flow.Encode(), 10*time.Minute)
	http.Redirect(v.w, v.r,
		config.AuthCodeURL(flow.Get("state"), oidc.Nonce(flow.Get("nonce")),
			oauth2.S256ChallengeOption(flow.Get("verifier"))), http.StatusFound)
	return nil
}

// identify returns the address that the provider vouches for.
func (c *Console) identify(v *visit, flow url.Values) (string, error) {
	if state := flow.Get("state"); state == "" || state != v.Query("state") {
		return "", errors.New("this browser did not begin it, or began it over 10 minutes ago")
	}
	if refusal := v.Query("error"); refusal != "" {
		return "", fmt.Errorf("the provider says %.100q", refusal)
	}
	ctx, provider, config, err := c.Provider.connect(v.ctx(), c.URL)
	if err != nil {
		return "", err
	}
	tokens, err := config.Exchange(ctx, v.Query("code"), oauth2.VerifierOption(flow.Get("verifier")))
	if err != nil {
		return "", err
	}
	raw, _ := tokens.Extra("id_token").(string)
	token, err := provider.Verifier(&oidc.Config{ClientID: config.ClientID}).Verify(ctx, raw)
	if err != nil {
		return "", err
	}
	if token.Nonce != flow.Get("nonce") {
		return "", errors.New("the ID token is from another sign-in")
	}
	return c.Provider.verifiedEmail(ctx, provider, token, tokens)
}

func (c *Console) backFromProvider(v *visit) error {
	if c.Provider == nil {
		return errNoPage()
	}
	flow, _ := url.ParseQuery(c.cookie(v, flowCookie))
	c.setCookie(v, flowCookie, "", 0)
	data := signInData{Provider: true, Next: flow.Get("next")}
	email, err := c.identify(v, flow)
	if err != nil {
		v.fail(c.errProvider(v, err))
		return show(v, "sign-in", "Sign in", data)
	}
	switch p, members, err := c.Catalog.Vouch(v.ctx(), email, flow.Get("org")); {
	case err != nil:
		return err
	case len(members) == 1:
		if err := c.enter(v, p); err != nil {
			return err
		}
		return v.redirect(pageAt(data.Next))
	case len(members) == 0:
		v.fail(fault.WithHint(fault.New(client.CodeForbidden, "no member has the address %s", email),
			"An Owner sets it on your Member."))
	default:
		for _, m := range members {
			data.Orgs = append(data.Orgs, m.Scope)
		}
	}
	return show(v, "sign-in", "Sign in", data)
}
