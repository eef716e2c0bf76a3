package guard

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/policies"
)

const (
	// SignInLasts is how long a browser stays signed in, if its token does.
	SignInLasts = 12 * time.Hour
	// MaxSignIns bounds the browsers of one token, or of one member through an identity provider.
	MaxSignIns = 20
)

func (p Principal) own() scope.Scope {
	if p.Kind == client.PrincipalMember {
		return scope.DirectChat(p.Org, p.Member)
	}
	return scope.Scope(p.Org)
}

// SignIn returns a secret for a person's browser. It stands for their token there, and is no token itself.
func (g *Guard) SignIn(ctx context.Context, p Principal) (string, error) {
	if !p.isPerson() {
		return "", fault.WithHint(fault.New(client.CodeForbidden,
			"the console is for people, and that is a platform's token"),
			"`remit token create --member NAME` makes a person's.")
	}
	b := g.audit.Begin()
	defer b.Close(ctx)
	if err := g.Check(ctx, b, p, Request{Action: policies.ConsoleSignIn, Scope: p.own()}); err != nil {
		return "", err
	}
	secret := rand.Text() + rand.Text()
	b.Note(audit.Entry{
		Kind:      "console.signed_in",
		Principal: p.String(),
		Scope:     p.own(),
		Summary:   "with the token " + p.TokenID,
	})
	return secret, b.Commit(ctx, func(tx store.Tx) error {
		return tx.InsertSignIn(ctx,
			store.SignIn{Digest: Digest(secret), TokenID: p.TokenID, ExpiresAt: store.Now().Add(SignInLasts)}, MaxSignIns)
	})
}

// SignedIn returns who a browser's secret stands for now.
func (g *Guard) SignedIn(ctx context.Context, secret string) (Principal, error) {
	return g.SignedInAs(ctx, Digest(secret))
}

// SignedInAs is [Guard.SignedIn] for the secret's digest, once a front door has other proof that the browser has it.
func (g *Guard) SignedInAs(ctx context.Context, digest string) (Principal, error) {
	signIn, err := g.store.SignIn(ctx, digest, store.Now())
	if err != nil {
		return Principal{}, unknownToken(err)
	}
	return g.refresh(ctx, Principal{TokenID: signIn.TokenID})
}

// SignOut ends a browser's sign-in.
func (g *Guard) SignOut(ctx context.Context, p Principal, secret string) error {
	b := g.audit.Begin()
	b.Note(audit.Entry{
		Kind:      "console.signed_out",
		Principal: p.String(),
		Scope:     p.own(),
		Summary:   "with the token " + p.TokenID,
	})
	return b.Commit(ctx, func(tx store.Tx) error { return tx.DeleteSignIn(ctx, Digest(secret)) })
}
