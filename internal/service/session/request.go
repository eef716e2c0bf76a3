package session

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"reflect"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/service/catalog"
	"github.com/remit-exec/remit/internal/state/store"
)

// Bounds on a session's labels and variables, in bytes.
const maxLabels, maxEnv = 16 << 10, 120 << 10

// Request is a request to open a session, with what only E2B's SDK can ask for.
type Request struct {
	client.SessionRequest
	SDK store.SDK `json:"sdk,omitzero"`
}

// resolveConversation checks where a request wants to work.
func (s *Service) resolveConversation(ctx context.Context, p guard.Principal, in, name string) (conversation, error) {
	if in == "" {
		return conversation{}, fault.Invalid("the scope is empty")
	}
	if strings.HasPrefix(name, setupConversation) {
		return conversation{}, fault.Invalid("the conversations whose names begin with %s are the broker's own", setupConversation)
	}
	resolved, err := s.catalog.Resolve(ctx, p, in)
	if err != nil {
		return conversation{}, err
	}
	if resolved.Kind() == scope.Members {
		return conversation{}, fault.Invalid("no chat lives in %s; name one member", resolved)
	}
	return conversation{resolved, name}, nil
}

func checkRequest(req client.SessionRequest) error {
	if err := catalog.CheckEnv(req.Env); err != nil {
		return fault.Invalid("%v", err)
	}
	if sizeOf(req.Labels) > maxLabels || sizeOf(req.Env) > maxEnv {
		problem := fault.New(client.CodeTooLarge, "a session's labels can be up to 16 KiB, and its variables up to 120 KiB")
		return fault.WithHint(problem, "Put large data in a file.")
	}
	if n := req.Narrow; n != nil {
		egress := cmp.Or(n.Egress, &client.Egress{})
		if err := errors.Join(catalog.CheckImage(n.Image), catalog.CheckEgress(egress)); err != nil {
			return fault.Invalid("%v", err)
		}
	}
	return nil
}

func sizeOf(pairs map[string]string) (bytes int) {
	for name, value := range pairs {
		bytes += len(name) + len(value) + 2
	}
	return bytes
}

// narrowed returns a profile with a narrowing, which may be nil, put over it. Policy checks that it is no wider.
func narrowed(p client.Profile, n *client.Narrowing) client.Profile {
	if n == nil {
		return p
	}
	p.RunMode = cmp.Or(n.RunMode, p.RunMode)
	p.Image = cmp.Or(n.Image, p.Image)
	p.Timeouts.Idle = min(cmp.Or(n.Idle, p.Timeouts.Idle), p.Timeouts.Idle)
	if n.Egress != nil {
		// An empty list becomes nil, as it is after a round trip through the store, so that profiles can be compared.
		p.Egress = client.Egress{
			Level: cmp.Or(n.Egress.Level, client.EgressNone),
			Hosts: append([]string(nil), n.Egress.Hosts...),
			Rules: append([]client.EgressRule(nil), n.Egress.Rules...),
		}
	}
	return p
}

// suits reports whether the session has all that a request to open one names. The lock is held.
func (ses *session) suits(req client.SessionRequest) bool {
	sameProfile := req.Profile == "" || req.Profile == ses.Profile.Name
	asNarrow := reflect.DeepEqual(narrowed(ses.Profile, req.Narrow), ses.Profile)
	sameEnv := req.Env == nil || maps.Equal(req.Env, ses.env)
	sameLabels := req.Labels == nil || maps.Equal(req.Labels, ses.row.Labels)
	return sameProfile && asNarrow && sameEnv && sameLabels && ses.startedFrom(req.From)
}

// startedFrom reports whether the session has the files that a request names, if that names any.
func (r Ref) startedFrom(from string) bool {
	return from == "" || from == r.ID || (r.placement.Asked != nil && from == r.placement.Asked.From)
}
