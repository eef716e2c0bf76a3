package guard

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/policies"
)

// Principal is a caller whose identity has been established.
type Principal struct {
	Kind        client.PrincipalKind
	Org, Member string
	Role        client.Role
	// TokenID and ExpiresAt are its token's, if it has one.
	TokenID   string
	ExpiresAt time.Time
	// SessionID is an agent's own session.
	SessionID string
	// LinkID is set while it acts through a link, and ExpiresAt is then no later than the link's.
	LinkID string
}

// Agent returns the principal of the processes on a session's agent side.
func Agent(sessionID string, in scope.Scope) Principal {
	return Principal{Kind: client.PrincipalAgent, Org: in.Org(), SessionID: sessionID}
}

// String names p in the audit log.
func (p Principal) String() string {
	return strings.Join(slices.DeleteFunc([]string{string(p.Kind), p.Member, p.TokenID}, func(part string) bool {
		return part == ""
	}), ":")
}

// Person words a name from [Principal.String] for a sentence: a member's own name, or "the platform".
func Person(name string) string {
	kind, rest, _ := strings.Cut(name, ":")
	if member, _, _ := strings.Cut(rest, ":"); kind == string(client.PrincipalMember) {
		return member
	}
	return "the " + kind
}

// Named returns the principal that [Principal.String] has named, for work that it began in an org.
func (g *Guard) Named(ctx context.Context, name, org string) Principal {
	parts := strings.Split(name, ":")
	p := Principal{Kind: client.PrincipalKind(parts[0]), Org: org}
	parts = parts[1:]
	if p.Kind == client.PrincipalMember && len(parts) > 0 {
		p.Member = parts[0]
		parts = parts[1:]
		if withRole, err := g.WithRole(ctx, p); err == nil {
			p = withRole
		}
	} else if p.Kind == client.PrincipalAdministrator {
		p.Org = ""
	}
	p.TokenID = strings.Join(parts, "")
	return p
}

// Facts returns p as policy sees it.
func (p Principal) Facts() policies.Principal {
	return policies.Principal{Kind: string(p.Kind), Org: p.Org, Member: p.Member, Role: string(p.Role)}
}

// Reaches reports whether a scope is in p's org. No policy can lift this.
func (p Principal) Reaches(s scope.Scope) bool {
	return p.Kind == client.PrincipalAdministrator || (p.Org != "" && p.Org == s.Org())
}

// ReachesSession reports whether p may know that a session exists.
func (p Principal) ReachesSession(id string, in scope.Scope) bool {
	return p.Reaches(in) && (p.Kind != client.PrincipalAgent || p.SessionID == id)
}

// Resolve parses a scope that p named. With none, it is the widest that p's role views.
func (p Principal) Resolve(text string) (scope.Scope, error) {
	switch {
	case text == "" && p.Role == client.RoleMember:
		return scope.DirectChat(p.Org, p.Member), nil
	case text == "":
		return scope.Scope(p.Org), nil
	}
	s, err := scope.Parse(text)
	if err != nil {
		return "", fault.Invalid("%v", err)
	}
	if !p.Reaches(s) {
		return "", UnknownOrg(s.Org())
	}
	return s, nil
}

// Home returns the scope in which p works unless it names another.
func (p Principal) Home() scope.Scope {
	if p.Kind == client.PrincipalMember && p.Role != client.RoleOwner {
		return scope.DirectChat(p.Org, p.Member)
	}
	return scope.Scope(cmp.Or(p.Org, scope.DefaultOrg))
}

// UnknownOrg is the problem of an org that does not exist, or is not the caller's.
func UnknownOrg(name string) *client.Problem {
	return fault.New(client.CodeUnknownOrg, "there is no org %q", name)
}

// Party returns whose share of the broker a principal's requests take: its org's, or the service administrator's own.
func (p Principal) Party() string { return cmp.Or(p.Org, "("+string(p.Kind)+")") }

// Digest returns what is stored of a token's secret. The secret is random, so it needs no salt.
func Digest(secret string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(secret))) }

// Authenticate returns who a token's secret stands for.
func (g *Guard) Authenticate(ctx context.Context, secret string) (Principal, error) {
	if secret == "" {
		return Principal{}, fault.New(client.CodeUnauthenticated, "the request has no token")
	}
	digest := Digest(secret)
	g.mu.Lock()
	if g.known == nil || time.Since(g.knownAt) > knownFor {
		g.known = map[string]Principal{}
		g.knownAt = time.Now()
	}
	// What is read from here on goes into this map, which a change drops.
	known := g.known
	p, ok := known[digest]
	g.mu.Unlock()
	if ok && (p.ExpiresAt.IsZero() || time.Now().Before(p.ExpiresAt)) {
		return p, nil
	}
	token, err := g.store.TokenByDigest(ctx, digest)
	if err != nil {
		return Principal{}, unknownToken(err)
	}
	p, err = g.principalOf(ctx, token)
	if err == nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		known[digest] = p
	}
	return p, err
}

// knownFor bounds how long, and so how many, tokens are remembered. [Guard.Recheck] forgets them at once.
const knownFor = 500 * time.Millisecond

// refresh returns p as it is now, which may be with another role or not at all.
func (g *Guard) refresh(ctx context.Context, p Principal) (Principal, error) {
	if p.LinkID != "" {
		if _, err := g.store.Link(ctx, p.LinkID); err != nil {
			return Principal{}, UnknownLink(err)
		}
	}
	if p.TokenID == "" {
		return p, nil
	}
	token, err := g.store.Token(ctx, p.TokenID)
	if err != nil {
		return Principal{}, unknownToken(err)
	}
	return g.principalOf(ctx, token)
}

// ByToken returns who the token with an id stands for, once a front door has other proof that the caller has had it.
func (g *Guard) ByToken(ctx context.Context, id string) (Principal, error) {
	return g.refresh(ctx, Principal{TokenID: cmp.Or(id, "none")})
}

func unknownToken(err error) error {
	if errors.Is(err, store.ErrNotFound) {
		return fault.New(client.CodeUnauthenticated, "the token is not known, or was revoked")
	}
	return err
}

func expired(at time.Time) error {
	return fault.New(client.CodeUnauthenticated, "the token expired at %s", at.Format(time.RFC3339))
}

func (g *Guard) principalOf(ctx context.Context, token store.Token) (Principal, error) {
	if !token.ExpiresAt.IsZero() && time.Now().After(token.ExpiresAt) {
		return Principal{}, expired(token.ExpiresAt)
	}
	p := Principal{Kind: token.Kind, Org: token.Org, Member: token.Member, TokenID: token.ID, ExpiresAt: token.ExpiresAt}
	if token.Kind != client.PrincipalMember {
		return p, nil
	}
	return g.WithRole(ctx, p)
}

// WithRole returns a member whose identity has been established, with the role that they have now.
func (g *Guard) WithRole(ctx context.Context, p Principal) (Principal, error) {
	row, err := g.store.Resource(ctx, p.Org, client.Ref{Kind: client.KindMember, Scope: p.Org, Name: p.Member})
	if err != nil {
		return Principal{}, unknownToken(err)
	}
	var member client.Member
	err = json.Unmarshal([]byte(row.Body), &member)
	p.Role = member.Role
	return p, err
}

func (p Principal) isPerson() bool {
	return p.Kind == client.PrincipalMember || p.Kind == client.PrincipalAdministrator
}

// Bearer returns the token in the value of an Authorization header, or "".
func Bearer(header string) string {
	if scheme, secret, _ := strings.Cut(header, " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(secret)
	}
	return ""
}
