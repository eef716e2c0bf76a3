package approval

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/ids"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/lib/backoff"
	"github.com/remit-exec/remit/internal/transport/outbound"
)

// maxBacklog bounds the events that are being delivered, and maxAttempts the attempts for each.
const maxBacklog, maxAttempts = 1024, 8

// Webhook tells a service of an org's approvals, in the form of Standard Webhooks.
type Webhook struct {
	Org string `json:"org"`
	outbound.Address
	Key outbound.Key `json:"key"`
	// Approvers may answer by a webhook of their own. The key that it is signed with says who they are.
	Approvers []Approver `json:"approvers"`
}

// Approver is a member with a signing key.
type Approver struct {
	Member string       `json:"member"`
	Key    outbound.Key `json:"key"`
}

// announce tells the org's webhooks of an event, in the background.
func (s *Service) announce(event client.EventType, a client.Approval) {
	s.mu.Lock() // so that Close waits for each delivery that begins
	defer s.mu.Unlock()
	for _, hook := range s.settings().Webhooks {
		if hook.Org != scope.Scope(a.Scope).Org() || s.life.Err() != nil {
			continue
		}
		select {
		case s.backlog <- struct{}{}:
		default:
			s.logger.Error("too many webhooks are waiting, so one is dropped", "approval", a.ID)
			continue
		}
		s.deliveries.Go(func() {
			defer func() { <-s.backlog }()
			s.deliverWithRetries(hook, event, a)
		})
	}
}

func (s *Service) deliverWithRetries(hook Webhook, event client.EventType, a client.Approval) {
	// The id stays the same if the event is sent again, also by a later broker, so a receiver can drop repeats.
	id := a.ID + "_" + strings.TrimPrefix(string(event), "approval.")
	a.Subject = a.Subject.WithoutValues() // a message outlives its question
	body, _ := json.Marshal(client.ApprovalEvent{Type: string(event), Timestamp: time.Now().UTC(), Data: a})
	retry := backoff.New(time.Second, 2*time.Minute)
	for attempt := 1; attempt <= maxAttempts; attempt++ {
		err := s.clients.PostSigned(s.life, hook.Address, hook.Key, id, body)
		if err == nil || s.life.Err() != nil {
			return
		}
		s.logger.Warn("cannot deliver a webhook", "org", hook.Org, "approval", a.ID, "attempt", attempt, "error", err)
		retry.Wait(s.life)
	}
}

// Receive takes an answer that an approver has signed. It answers only an open question, so that
// sending it again does nothing.
func (s *Service) Receive(ctx context.Context, header http.Header, body []byte) (*client.Approval, error) {
	p, err := s.signedBy(ctx, header, body)
	if err != nil {
		return nil, err
	}
	var answer client.WebhookAnswer
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&answer); err != nil ||
		answer.Verdict != client.VerdictAllow && answer.Verdict != client.VerdictDeny || len(answer.Note) > 1000 {
		return nil, fault.Invalid(`the body is like {"id": "apr_…", "verdict": "allow", "for": "1h", "note": "…"}, and the verdict may be deny`)
	}
	if ids.PrefixOf(answer.ID) != ids.Approval { // a decision's id would lift a refusal
		return nil, fault.NotFound("approval", answer.ID)
	}
	return s.Answer(ctx, p, answer.ID, answer.Verdict, answer.Answer)
}

func (s *Service) signedBy(ctx context.Context, header http.Header, body []byte) (guard.Principal, error) {
	for _, hook := range s.settings().Webhooks {
		for _, approver := range hook.Approvers {
			key, err := outbound.Signer(approver.Key)
			if err != nil {
				s.logger.WarnContext(ctx, "cannot read an approver's key", "member", approver.Member, "error", err)
			} else if key.Verify(body, header) == nil {
				return s.guard.WithRole(ctx, guard.Principal{
					Kind:   client.PrincipalMember,
					Org:    hook.Org,
					Member: approver.Member,
				})
			}
		}
	}
	return guard.Principal{}, fault.WithHint(fault.New(client.CodeUnauthenticated,
		"the signature is no approver's, or is more than 5 minutes old"),
		"Sign it as Standard Webhooks does, with the approver's own key from the review settings.")
}
