package guard

import (
	"context"
	"errors"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/state/store"
)

// Through returns p as it acts through a link. What it then holds is cut when the link expires or is revoked.
func (p Principal) Through(link store.Link) Principal {
	p.LinkID = link.ID
	if p.ExpiresAt.IsZero() || link.ExpiresAt.Before(p.ExpiresAt) {
		p.ExpiresAt = link.ExpiresAt
	}
	return p
}

// MakerOf returns who made a link, as they are now. A link dies with its maker's token.
func (g *Guard) MakerOf(ctx context.Context, link store.Link) (Principal, error) {
	p := g.Named(ctx, link.CreatedBy, link.Scope.Org())
	if p.Kind == client.PrincipalAgent {
		return Agent(link.SessionID, link.Scope), nil
	}
	p, err := g.refresh(ctx, p)
	if client.CodeOf(err) == client.CodeUnauthenticated {
		return Principal{}, fault.New(client.CodeLinkNotValid, "the token that made this link has expired, or was revoked")
	}
	return p, err
}

// UnknownLink turns the store's error for a link that it lacks into what a visitor is told.
func UnknownLink(err error) error {
	if errors.Is(err, store.ErrNotFound) {
		return fault.New(client.CodeLinkNotValid, "this link is not known, or was revoked")
	}
	return err
}
