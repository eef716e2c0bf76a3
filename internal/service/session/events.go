package session

import (
	"context"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/policies"
)

// beginDetails and endDetails are what the audit log holds of a turn's beginning, and of a turn's or a session's end.
type beginDetails struct {
	TurnID string `json:"turnId"`
	store.Asker
	Intent string `json:"intent,omitempty"`
}

type endDetails struct {
	TurnID    string          `json:"turnId,omitempty"`
	EndReason client.Code     `json:"endReason"`
	Problem   *client.Problem `json:"problem,omitempty"`
}

// pauseDetails and expiringDetails are what it holds of a pause, and of the warning before an end.
type pauseDetails struct {
	PauseReason client.Code     `json:"pauseReason"`
	Problem     *client.Problem `json:"problem,omitempty"`
}

type expiringDetails struct {
	EndReason client.Code `json:"endReason"`
	ExpiresAt time.Time   `json:"expiresAt"`
}

func (ses *session) auditTurnEnd(b *audit.Batch, by, turnID string, end store.Ending) {
	audit.Add(b, ses.entry(string(client.EventTurnEnded), by, turnID+": "+string(end.Reason)), endDetails{
		turnID, end.Reason, end.Problem,
	})
}

// Events is [audit.Log.Events] for a caller, who must be allowed to read the sessions. An event holds only ids.
func (s *Service) Events(
	ctx context.Context, p guard.Principal, q client.EventQuery, each func([]client.Event) error,
) error {
	in, err := s.catalog.Resolve(ctx, p, q.Scope)
	if q.SessionID != "" && err == nil {
		var ref Ref
		ref, err = s.Find(ctx, p, q.SessionID)
		in = ref.Scope
	}
	if err != nil {
		return err
	}
	ctx, stop, err := s.guard.Hold(ctx, p, guard.Request{
		Action:    policies.SessionRead,
		Scope:     in,
		SessionID: q.SessionID,
		Target:    "events",
	})
	if err != nil {
		return err
	}
	defer stop()
	return s.audit.Events(ctx, in, q, each)
}
