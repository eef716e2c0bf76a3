package session

import (
	"context"
	"errors"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/policies"
)

// Obstacles returns why a platform's turn in a scope would be refused now, if it would. That decides nothing, so it is not audited.
func (s *Service) Obstacles(ctx context.Context, p guard.Principal, in string) ([]client.Obstacle, error) {
	chat, err := s.resolveConversation(ctx, p, in, "")
	if err != nil {
		return nil, err
	}
	if !s.guard.May(ctx, p, guard.Request{Action: policies.SessionRead, Scope: chat.scope}) {
		return nil, nil
	}
	platform := guard.Principal{Kind: client.PrincipalPlatform, Org: chat.scope.Org()}
	wanted := placing{by: platform, asker: store.Asker{Principal: platform.Facts(), Trigger: client.TriggerMessage}}
	unwritten := s.audit.Begin()
	wanted.source, err = s.sourceFor(ctx, unwritten, platform, chat, Request{})
	if err == nil {
		_, err = s.place(ctx, unwritten, wanted, seed{row: newRow(chat, client.SessionRequest{})})
	}
	if problem, refused := errors.AsType[*client.Problem](err); refused {
		return []client.Obstacle{{Code: problem.Code, Reason: problem.Detail, Hint: problem.Hint}}, nil
	}
	return nil, err
}
