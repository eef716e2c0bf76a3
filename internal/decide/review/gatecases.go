package review

import (
	"context"
	"encoding/json"
	"strconv"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/policies"
)

// Use returns the case of one use of a connector. destination stands for where its secret goes.
func (s *Service) Use(ctx context.Context, entry audit.Entry, destination string, input policies.ConnectorInput) Case {
	use := boundUse(input.Use)
	entry.Kind = "decision.connector"
	input.Time = guard.Minute()
	return Case{
		entry:   entry,
		began:   time.Now(),
		subject: client.Subject{Kind: client.SubjectConnector, Action: entry.Summary},
		bound:   []string{destination, use},
		rules: func(granted bool) (policies.Ruling, policies.Evaluation) {
			input.Granted = granted
			return s.engine.Connector(ctx, input)
		},
	}
}

// SQL returns the case of one thing that some SQL does. A person is shown all that it does, without its literals, and their
// approval covers only the exact text.
func (s *Service) SQL(ctx context.Context, entry audit.Entry, destination, exact, shown string, input policies.SQLInput) Case {
	entry.Kind = "decision.sql"
	input.Time = guard.Minute()
	return Case{
		entry:   entry,
		began:   time.Now(),
		subject: client.Subject{Kind: client.SubjectSQL, Action: "on " + input.Connector.Name + ":\n" + shown},
		bound:   []string{destination, input.Database.Name, exact},
		rules: func(granted bool) (policies.Ruling, policies.Evaluation) {
			input.Granted = granted
			return s.engine.SQL(ctx, input)
		},
	}
}

// boundUse returns what makes two uses the same to a grant. A request's size does not, or a grant for an hour would cover
// hardly a second request.
func boundUse(use policies.Use) string {
	type request struct {
		Method string `json:"method"`
		Path   string `json:"path"`
	}
	bound := struct {
		HTTP *request `json:"http,omitempty"`
		policies.Use
	}{Use: use}
	if use.HTTP != nil {
		bound.HTTP = &request{use.HTTP.Method, use.HTTP.Path}
	}
	text, _ := json.Marshal(bound)
	return string(text)
}

// Egress returns the case of a connection, or of a request on one, about which the rules have a question.
func (*Service) Egress(
	entry audit.Entry, input policies.EgressInput, rules func(granted bool) (policies.Ruling, policies.Evaluation),
) Case {
	request, _ := json.Marshal(input.HTTP)
	entry.Kind = "decision.egress"
	return Case{
		entry:        entry,
		began:        time.Now(),
		subject:      client.Subject{Kind: client.SubjectEgress, Action: entry.Summary},
		bound:        []string{entry.SessionID, input.Destination.Host, strconv.Itoa(input.Destination.Port), string(request)},
		rules:        rules,
		sharesAnswer: input.HTTP == nil,
	}
}
