// Package guard stands between the services and policy. It establishes who a caller is, asks for
// each decision, records it, and turns a denial into a problem.
//
// A request that ends at once is decided by [Guard.Check] or [Guard.Authorize]. One that stays open, such as a stream,
// is also watched: [Guard.Recheck] decides it again after each change to tokens, roles or policy, and ends its context
// if it is now refused.
package guard

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/policies"
)

// Guard asks policy on behalf of the services.
type Guard struct {
	engine *policies.Engine
	store  *store.Store
	audit  *audit.Log

	mu      sync.Mutex
	watches map[*watch]struct{}
	// known holds the principals of the tokens that were used since knownAt, by their digests.
	known   map[string]Principal
	knownAt time.Time

	allowing   sync.Mutex
	allowances map[string]allowance
	// quotaChanges counts the calls of ForgetQuotas.
	quotaChanges int
}

// New returns a guard.
func New(engine *policies.Engine, state *store.Store, log *audit.Log) *Guard {
	return &Guard{
		engine:     engine,
		store:      state,
		audit:      log,
		watches:    map[*watch]struct{}{},
		allowances: map[string]allowance{},
	}
}

// Request is something that a caller wants to do.
type Request struct {
	Action    policies.Action
	Scope     scope.Scope
	SessionID string
	Side      client.Side
	Device    string
	Resource  *policies.Resource
	Approval  *policies.Approval
	Port      *policies.Port
	Template  *policies.Template
	Link      *policies.Link
	// Target names what it acts on, for the audit log only.
	Target string
}

type decisionDetails[T any] struct {
	policies.Evaluation
	Result T `json:"result"`
}

// Check decides a request, and adds the decision to b.
func (g *Guard) Check(ctx context.Context, b *audit.Batch, p Principal, r Request) error {
	if r.Scope != "" && !p.Reaches(r.Scope) {
		return UnknownOrg(r.Scope.Org())
	}
	decision, how := g.engine.Access(ctx, policies.AccessInput{
		Time:      Minute(),
		Principal: p.Facts(),
		Action:    r.Action,
		Scope:     ScopeFacts(r.Scope),
		Side:      string(r.Side),
		Device:    r.Device,
		Resource:  r.Resource,
		Approval:  r.Approval,
		Port:      r.Port,
		Template:  r.Template,
		Link:      r.Link,
	})
	entry := audit.Entry{
		Kind: "decision.access", Principal: p.String(), Scope: r.Scope, SessionID: r.SessionID,
		Summary: strings.TrimSpace(string(r.Action) + " " + r.Target),
	}
	if r.Resource != nil && r.Resource.Kind == string(client.KindDevice) {
		entry.Device = r.Resource.Name
	}
	if r.Scope == "" {
		entry.Scope = scope.Scope(p.Org)
	}
	how.Overruled = r.Scope == "" && p.Kind != client.PrincipalAdministrator && r.Action != policies.StatusRead
	if decision.Allow && how.Overruled {
		// What concerns the whole broker concerns other orgs, so no policy can allow it.
		decision = policies.Decision{Deny: []policies.Denial{{
			Code:    string(client.CodeForbidden),
			Message: fmt.Sprintf("only the service administrator may %s for the whole broker", r.Action),
		}}}
	}
	if r.Approval != nil && !p.isPerson() {
		// Or an agent could talk its platform into approving. No policy can allow it.
		how.Overruled = true
		decision = policies.Decision{
			Deny: []policies.Denial{{
				Code:    string(client.CodeForbidden),
				Message: "only a person's token answers an approval",
			}},
		}
	}
	if problem := record(b, entry, decision, decisionDetails[policies.Decision]{how, decision}); problem != nil {
		return problem
	}
	return nil
}

// May reports whether policy would allow a request, so that a page offers only what can be done. It
// decides nothing, and so is not audited.
func (g *Guard) May(ctx context.Context, p Principal, r Request) bool {
	return g.Check(ctx, g.audit.Begin(), p, r) == nil
}

// Authorize decides a request, and returns once the decision is in the audit log.
func (g *Guard) Authorize(ctx context.Context, p Principal, r Request) error {
	b := g.audit.Begin()
	defer b.Close(ctx)
	if err := g.Check(ctx, b, p, r); err != nil {
		return err
	}
	return b.Commit(ctx, nil)
}

// Egress decides a connection or a request. The decision counts once the returned function has added
// it to a batch under an entry. A backstop is a denial that stands if policy has none.
func (g *Guard) Egress(
	ctx context.Context, input policies.EgressInput, backstop *policies.Denial,
) (policies.EgressDecision, func(*audit.Batch, audit.Entry) *client.Problem) {
	decision, how := g.evaluateEgress(ctx, input, backstop)
	return decision, func(b *audit.Batch, entry audit.Entry) *client.Problem {
		entry.Kind = "decision.egress"
		verdict := decision.Decision
		if len(verdict.Deny) == 0 { // a question that is recorded here has been put to nobody
			verdict.Deny = decision.Ask
		}
		return record(b, entry, verdict, decisionDetails[policies.EgressDecision]{how, decision})
	}
}

// EgressRuling is Egress for a review, which records the decision itself.
func (g *Guard) EgressRuling(
	ctx context.Context, input policies.EgressInput, backstop *policies.Denial,
) (policies.Ruling, policies.Evaluation) {
	decision, how := g.evaluateEgress(ctx, input, backstop)
	return policies.Ruling{Decision: decision.Decision, Ask: decision.Ask}, how
}

func (g *Guard) evaluateEgress(
	ctx context.Context, input policies.EgressInput, backstop *policies.Denial,
) (policies.EgressDecision, policies.Evaluation) {
	input.Time = Minute()
	decision, how := g.engine.Egress(ctx, input)
	how.Overruled = backstop != nil
	if how.Overruled && len(decision.Deny) == 0 {
		decision.Decision = policies.Decision{Deny: []policies.Denial{*backstop}}
	}
	return decision, how
}

// ReadsSQL reports whether policy has any rule about SQL.
func (g *Guard) ReadsSQL() bool { return g.engine.ReadsSQL() }

// Connector decides whether a session gets a connector, and adds the decision to b.
func (g *Guard) Connector(
	ctx context.Context, b *audit.Batch, entry audit.Entry, input policies.ConnectorInput,
) *client.Problem {
	input.Time = Minute()
	entry.Kind = "decision.connector"
	ruling, how := g.engine.Connector(ctx, input)
	ruling.Deny = append(ruling.Deny, ruling.Ask...) // nobody is asked about a grant
	return record(b, entry, ruling.Decision, decisionDetails[policies.Decision]{how, ruling.Decision})
}

// record adds a decision to b, and returns the problem if it is a refusal.
func record[T any](b *audit.Batch, entry audit.Entry, d policies.Decision, details T) *client.Problem {
	if d.Allow {
		entry.Verdict = client.VerdictAllow
		entry.Summary += d.Warnings()
		audit.Add(b, entry, details)
		return nil
	}
	lead := d.Deny[0]
	messages := make([]string, len(d.Deny))
	for i, denial := range d.Deny {
		messages[i] = denial.Message
		// The broker acts on these, and a caller who may do nothing here needs no other reason.
		if code := client.Code(denial.Code); fault.EndsSession(code) || code == client.CodeForbidden {
			lead = denial
		}
	}
	if client.Code(lead.Code) == client.CodeForbidden {
		messages = []string{lead.Message}
	}
	problem := fault.Refusal(client.Code(lead.Code), strings.Join(messages, "; "))
	if lead.Hint != "" {
		problem.Hint = lead.Hint
	}
	entry.Verdict = client.VerdictDeny
	entry.Summary += fmt.Sprintf(": %s [%s]", problem.Detail, problem.Code)
	problem.DecisionID = audit.Add(b, entry, details)
	return problem
}

// Minute is the time as policy sees it. Anything finer would defeat the cache.
func Minute() string { return time.Now().UTC().Truncate(time.Minute).Format(time.RFC3339) }
