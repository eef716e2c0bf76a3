package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"time"
)

// EventType says what has happened. Later releases may add more.
type EventType string

// The types of event.
const (
	EventSessionOpened EventType = "session.opened"
	// EventSessionPaused is followed by EventSessionResumed if its processes go on, and otherwise by EventSessionWoken.
	EventSessionPaused  EventType = "session.paused"
	EventSessionResumed EventType = "session.resumed"
	EventSessionWoken   EventType = "session.woken"
	// EventSessionExpiring warns that a session ends at [Event.ExpiresAt] if nothing more happens.
	EventSessionExpiring   EventType = "session.expiring"
	EventSessionEnded      EventType = "session.ended"
	EventTurnBegun         EventType = "turn.begun"
	EventTurnEnded         EventType = "turn.ended"
	EventApprovalRequested EventType = "approval.requested"
	EventApprovalApproved  EventType = "approval.approved"
	EventApprovalDenied    EventType = "approval.denied"
	EventApprovalUsed      EventType = "approval.used"
	EventApprovalRevoked   EventType = "approval.revoked"
	EventApprovalWithdrawn EventType = "approval.withdrawn"
	EventApprovalExpired   EventType = "approval.expired"
	// EventApprovalOutdated says that a request which had waited for an approval was refused all the same.
	EventApprovalOutdated EventType = "approval.outdated"
)

// Event is a change to a session, a turn or an approval. Its id is that of its audit record.
type Event struct {
	ID          string     `json:"id"`
	Type        EventType  `json:"type"`
	Time        time.Time  `json:"time"`
	Scope       string     `json:"scope"`
	SessionID   string     `json:"sessionId,omitempty"`
	TurnID      string     `json:"turnId,omitempty"`
	ApprovalID  string     `json:"approvalId,omitempty"`
	EndReason   Code       `json:"endReason,omitempty"`
	PauseReason Code       `json:"pauseReason,omitempty"`
	ExpiresAt   *time.Time `json:"expiresAt,omitempty" doc:"When an expiring session ends."`
}

// EventQuery selects events.
type EventQuery struct {
	// Scope selects the events of this scope, and of the scopes beneath it.
	Scope     string
	SessionID string
	// After is the id of the last event that the caller has received. If it is empty, the stream begins with the next
	// event.
	After string
}

// Events calls each for every event, in order. It returns when ctx ends, each returns an error, or the stream breaks.
// After [ErrUnreachable], call Events again with the last event's id as [EventQuery.After], and you miss no event.
func (c *Client) Events(ctx context.Context, q EventQuery, each func(Event) error) error {
	query := url.Values{"scope": {q.Scope}, "session": {q.SessionID}, "after": {q.After}}
	return follow(ctx, c, request{method: http.MethodGet, path: "/v1/events", query: query}, each)
}

// follow reads server-sent events, each of which is a line of JSON. An event named problem ends the stream.
func follow[T any](ctx context.Context, c *Client, r request, each func(T) error) error {
	resp, err := c.do(ctx, r)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	const maxEvent = 16 << 20 // an audit record can hold a long command
	lines := bufio.NewScanner(resp.Body)
	lines.Buffer(nil, maxEvent)
	failed := false
	for lines.Scan() {
		data, isData := bytes.CutPrefix(lines.Bytes(), []byte("data: "))
		failed = failed || lines.Text() == "event: problem"
		if !isData {
			continue
		}
		var item T
		if problem := new(Problem); failed && json.Unmarshal(data, problem) == nil {
			return problem
		}
		if err := json.Unmarshal(data, &item); err != nil {
			return c.unreachable(ctx, err) // it was cut short
		}
		if err := each(item); err != nil {
			return err
		}
	}
	return c.unreachable(ctx, cmp.Or(lines.Err(), io.ErrUnexpectedEOF))
}
