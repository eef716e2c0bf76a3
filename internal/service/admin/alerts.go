package admin

import (
	"cmp"
	"context"
	"time"

	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/scope"
)

// Webhook is one that gets alerts. Its address is left out, since that may be a secret.
type Webhook struct {
	Name, Scope, Format string
	On                  []string
	// WaitingSince is the time of the oldest record that it has yet to be told about, or zero.
	WaitingSince time.Time
}

// Webhooks lists those that are told of decisions within a scope.
func (s *Service) Webhooks(ctx context.Context, p guard.Principal, within string) ([]Webhook, error) {
	in, err := s.readAudit(ctx, p, within)
	if err != nil {
		return nil, err
	}
	var hooks []Webhook
	for _, hook := range s.webhooks {
		told := scope.Scope(hook.Scope)
		if !told.Contains(in) && !in.Contains(told) {
			continue
		}
		since, err := s.audit.WaitingSince(ctx, hook.Follower())
		if err != nil {
			return nil, err
		}
		hooks = append(hooks, Webhook{hook.Name, hook.Scope, cmp.Or(hook.Format, "json"), hook.On, since})
	}
	return hooks, nil
}
