package session

import (
	"context"
	"errors"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/state/replica"
	"github.com/remit-exec/remit/internal/state/store"
)

// A request that names a session has been forwarded to that session's holder before it comes to the service. These
// calls are for the requests that find a session by its conversation, or in a list.
const (
	openCall     replica.Call[forwarded[Request], *client.Session]          = "open-session"
	turnCall     replica.Call[forwarded[client.TurnRequest], *client.Turn]  = "begin-turn"
	templateCall replica.Call[forwarded[TemplateRequest], *client.Template] = "save-template"
	viewCall     replica.Call[[]string, map[string]*client.Session]         = "view-sessions"
)

// forwarded is a request with the principal that the first replica has authenticated.
type forwarded[T any] struct {
	By      guard.Principal
	Request T
}

func (s *Service) servePeers() {
	openCall.Serve(s.cluster, func(ctx context.Context, in forwarded[Request]) (*client.Session, error) {
		return s.OpenWith(ctx, in.By, in.Request)
	})
	turnCall.Serve(s.cluster, func(ctx context.Context, in forwarded[client.TurnRequest]) (*client.Turn, error) {
		return s.BeginTurn(ctx, in.By, in.Request)
	})
	templateCall.Serve(s.cluster, func(ctx context.Context, in forwarded[TemplateRequest]) (*client.Template, error) {
		return s.SaveTemplateWith(ctx, in.By, in.Request)
	})
	viewCall.Serve(s.cluster, func(ctx context.Context, ids []string) (map[string]*client.Session, error) {
		views := map[string]*client.Session{}
		for _, id := range ids {
			if ses, found := s.held(id); found {
				views[id] = ses.view(ctx)
			}
		}
		return views, nil
	})
}

// atHolder has a conversation's request served by the replica that holds its live session, or else by the one that
// has the files that it starts from, or else here. If another request has just taken the conversation or the idempotency key, it looks again.
func atHolder[In, Out any](
	ctx context.Context, s *Service, chat conversation, call replica.Call[In, Out], in In, here func() (Out, error),
) (out Out, err error) {
	there := func(ctx context.Context, address string) (err error) {
		out, err = call.On(ctx, s.cluster, address, in)
		return err
	}
	const attempts = 3
	for range attempts {
		var isHere bool
		isHere, err = s.cluster.RouteConversation(ctx, chat.scope, chat.name, there)
		if isHere {
			out, err = here()
		}
		if elsewhere, moves := errors.AsType[elsewhereError](err); moves {
			isHere, err = s.cluster.Route(ctx, elsewhere.sourceID, there)
			if isHere {
				err = replica.ErrMoving
				continue
			}
		}
		if !errors.Is(err, store.ErrDuplicate) {
			break
		}
	}
	return out, err
}

func isStopped(view client.Session) bool {
	return view.State == client.SessionPaused && view.ProcessesKeptUntil == nil
}

// completeViews replaces the views of other replicas' sessions with what those replicas know, if they answer.
func (s *Service) completeViews(ctx context.Context, views []client.Session) {
	var elsewhere []string
	for _, view := range views {
		if _, isHere := s.held(view.ID); !isHere && view.State != client.SessionEnded && !isStopped(view) {
			elsewhere = append(elsewhere, view.ID)
		}
	}
	if len(elsewhere) == 0 {
		return
	}
	answers, _ := viewCall.OnOthers(ctx, s.cluster, elsewhere)
	for _, answer := range answers {
		for i := range views {
			if view := answer[views[i].ID]; view != nil {
				views[i] = *view
			}
		}
	}
}
