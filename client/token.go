package client

import (
	"context"
	"net/http"
	"net/url"
	"time"
)

// PrincipalKind is the kind of a caller.
type PrincipalKind string

// The kinds of caller.
const (
	// PrincipalAdministrator is the service administrator, who runs the broker.
	PrincipalAdministrator PrincipalKind = "administrator"
	// PrincipalPlatform opens sessions and runs commands for one org.
	PrincipalPlatform PrincipalKind = "platform"
	// PrincipalMember is a person, with the role that their Member resource gives.
	PrincipalMember PrincipalKind = "member"
	// PrincipalAgent is a process on a session's agent side. It has no token.
	PrincipalAgent PrincipalKind = "agent"
	// PrincipalVisitor has a link, and has not signed in.
	PrincipalVisitor PrincipalKind = "visitor"
)

// TokenRequest asks for a new token.
type TokenRequest struct {
	Kind      PrincipalKind `json:"kind" enum:"administrator,platform,member"`
	Org       string        `json:"org,omitempty" maxLength:"64"`
	Member    string        `json:"member,omitempty" maxLength:"64"`
	Name      string        `json:"name,omitempty" maxLength:"128" doc:"A label for listings."`
	ExpiresIn Duration      `json:"expiresIn,omitempty"`
}

// Token is a credential for the API.
type Token struct {
	ID        string        `json:"id"`
	Kind      PrincipalKind `json:"kind"`
	Org       string        `json:"org,omitempty"`
	Member    string        `json:"member,omitempty"`
	Name      string        `json:"name,omitempty"`
	CreatedBy string        `json:"createdBy" doc:"Who made it, and so has seen its secret."`
	CreatedAt time.Time     `json:"createdAt"`
	ExpiresAt *time.Time    `json:"expiresAt,omitempty"`
	Secret    string        `json:"token,omitempty" doc:"Shown once, when the token is made."`
}

// TokenList is a list of tokens, without their secrets.
type TokenList struct {
	Tokens []Token `json:"tokens"`
	Next   string  `json:"next,omitempty" doc:"The cursor of the next page."`
}

// CreateToken makes a token. The broker keeps only a digest of its secret.
func (c *Client) CreateToken(ctx context.Context, req TokenRequest) (*Token, error) {
	return send[Token](ctx, c, "/v1/tokens", req)
}

// Tokens lists the tokens in a scope. If scope is empty, it lists every token that the caller may see.
func (c *Client) Tokens(ctx context.Context, scope string) (*TokenList, error) {
	all := &TokenList{Tokens: []Token{}}
	return all, eachPage(ctx, c,
		request{method: http.MethodGet, path: "/v1/tokens", query: url.Values{"scope": {scope}}},
		func(page *TokenList) string {
			all.Tokens = append(all.Tokens, page.Tokens...)
			return page.Next
		})
}

// RevokeToken revokes a token, and cuts the requests that it has open.
func (c *Client) RevokeToken(ctx context.Context, id string) error {
	_, err := call[struct{}](ctx, c, request{method: http.MethodDelete, path: pathOf("tokens", id)})
	return err
}
