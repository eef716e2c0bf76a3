package gate

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/connector"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/policies"
)

// authorizationState says how far an authorization has come.
//
//	undecided -> active | refused | awaitingApproval
//	awaitingApproval -> undecided, once a person has answered
type authorizationState int

const (
	undecided authorizationState = iota
	awaitingApproval
	// active is the only state in which a change has the authorization decided again. In the earlier states, its next
	// decision will see the change anyway.
	active
	refused
)

// authorization is a decision that stays in force while a connection, a request, a login or a command goes on.
type authorization struct {
	connection *connection
	decide     decideFunc

	// mu is held during each decision.
	mu    sync.Mutex
	state authorizationState
	// pendingApproval is the id of the approval that the last decision asked for.
	pendingApproval string
	// answeredApproval is the id of the approval that was last waited for, until a decision has used it.
	answeredApproval string
	// approvedConnectors are the names of the connectors whose use a person has approved.
	approvedConnectors []string
	// approvedQuestions are those of remit.egress that a person has approved for this request.
	approvedQuestions []policies.Question
}

// decideFunc decides an authorization under the given entitlements, and adds its decisions to the batch. It returns nil
// to allow.
type decideFunc func(*authorization, *entitlements, *audit.Batch) *client.Problem

// hangUpDetector calls onHangUp if the client leaves before stop is called. The gate then stops waiting for a person,
// so that the approval is not spent on a client that has gone, and is still there for the client's next try.
type hangUpDetector func(onHangUp func()) (stop func())

// hangUpOnDone returns the detector for a client that is there until ctx ends.
func hangUpOnDone(ctx context.Context) hangUpDetector {
	return func(onHangUp func()) (stop func()) {
		cancel := context.AfterFunc(ctx, onHangUp)
		return func() { cancel() }
	}
}

// authorize decides something, waits for a person if the decision asks for one, and returns once the outcome is in the
// audit log. Until the caller calls release, every change has decide called again.
func (c *connection) authorize(detect hangUpDetector, decide decideFunc) (release func(), _ *client.Problem) {
	a := &authorization{connection: c, decide: decide, state: undecided}
	c.session.addAuthorization(a) // before the decision, so that no change can slip between the two
	release = func() { c.session.removeAuthorization(a) }

	state, refusal := a.attempt()
	if state == awaitingApproval {
		refusal = a.awaitApprovals(detect)
	}
	if refusal != nil {
		release()
		return nil, c.report(refusal)
	}
	return release, nil
}

// authorizeUse authorizes one use of a connector's secret.
func (c *connection) authorizeUse(detect hangUpDetector, use connectorUse) (release func(), _ *client.Problem) {
	if problem := c.throttle(); problem != nil {
		return nil, problem
	}
	return c.authorize(detect, func(a *authorization, ent *entitlements, b *audit.Batch) *client.Problem {
		return a.decideUse(ent, b, use)
	})
}

// attempt decides an authorization that is not active yet, and writes the decision to the audit log. The problem is
// nil only if the authorization has become active.
func (a *authorization) attempt() (authorizationState, *client.Problem) {
	c := a.connection
	a.mu.Lock()
	defer a.mu.Unlock()
	a.state = undecided
	a.answeredApproval = a.pendingApproval
	a.pendingApproval = ""

	refusal, err := a.decideAndCommit()
	switch {
	case err != nil:
		c.gate.logger.ErrorContext(c.ctx, "the gate cannot decide", "session", c.session.id, "error", err)
		a.state = refused
		refusal = fault.From(err)
	case refusal == nil:
		a.state = active
	case a.pendingApproval != "":
		a.state = awaitingApproval
	default:
		a.state = refused
	}
	return a.state, refusal
}

func (a *authorization) decideAndCommit() (refusal *client.Problem, _ error) {
	c := a.connection
	ent, err := c.session.entitlements(c.ctx)
	if err != nil {
		return nil, err
	}
	b := c.gate.audit.Begin()
	refusal = a.decide(a, ent, b)
	c.session.limits.charge(b.Size())
	return refusal, b.Commit(c.ctx, nil)
}

// awaitApprovals waits for a person and decides again, until the authorization is active or refused. A request that
// uses several connectors may need several approvals.
func (a *authorization) awaitApprovals(detect hangUpDetector) *client.Problem {
	c := a.connection
	ctx, hangUp := context.WithCancel(c.ctx)
	defer hangUp()
	stopDetecting := detect(hangUp)
	defer stopDetecting()
	for {
		// Until the authorization is active, only this goroutine touches pendingApproval.
		err := c.gate.review.AwaitApproval(ctx, a.pendingApproval)
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return fault.From(err)
		}
		state, refusal := a.attempt()
		if state != awaitingApproval {
			return refusal
		}
	}
}

// recheck decides an active authorization again after a change.
func (a *authorization) recheck(ent *entitlements, b *audit.Batch) *client.Problem {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.state != active {
		return nil
	}
	return a.decide(a, ent, b)
}

// connectorUse is one use of a connector's secret: a request, a login or a command.
type connectorUse struct {
	grant grant
	// facts are what policy sees of the use.
	facts policies.Use
	// summary describes the use to a person, in the audit log and in an approval.
	summary string
}

// decideUse takes a use through the review. Call it only from a [decideFunc].
func (a *authorization) decideUse(ent *entitlements, b *audit.Batch, use connectorUse) *client.Problem {
	c := a.connection
	g := use.grant
	if problem := c.checkStillGranted(ent, b, g); problem != nil {
		return problem
	}
	entry := c.auditEntry(strings.TrimSpace("use " + g.Name + ": " + plain.Cut(use.summary, 300)))
	question := c.gate.review.Use(c.ctx, entry, connector.Binding(g.Connector), policies.ConnectorInput{
		Phase:     policies.PhaseUse,
		Scope:     guard.ScopeFacts(c.session.scope),
		Session:   c.session.facts(ent.asker, c.side),
		Connector: guard.ConnectorFacts(g.Grant),
		Use:       use.facts,
	})
	question.Granted = slices.Contains(a.approvedConnectors, g.Name)
	granted, refusal := a.consult(b, question)
	if granted {
		a.approvedConnectors = append(a.approvedConnectors, g.Name)
	}
	if refusal == nil {
		c.account.noteConnector(g.Name)
	}
	return refusal
}

// checkStillGranted refuses if the session has lost one of the connectors, or if its destination has changed.
func (c *connection) checkStillGranted(ent *entitlements, b *audit.Batch, grants ...grant) *client.Problem {
	for _, g := range grants {
		if !slices.ContainsFunc(ent.grants, g.sameDestination) {
			return c.recordRefusal(b,
				fault.New(client.CodeConnectorWithdrawn, "the session no longer has the connector %s", g.Name))
		}
	}
	return nil
}

// readSecret returns a connector's secret as it is now, since it may have been rotated after the connection opened.
// The cause of a failure goes to the broker's log, and not to the sandbox.
func (c *connection) readSecret(g grant) (string, *client.Problem) {
	ent, err := c.session.entitlements(c.ctx)
	if err != nil {
		return "", c.report(fault.From(err))
	}
	secret, err := ent.current(g).Open()
	if err != nil {
		c.gate.logger.ErrorContext(c.ctx, "cannot read a connector's secret",
			"connector", g.Name, "scope", g.Scope, "error", err)
		return "", c.report(fault.New(client.CodeSecretUnavailable, "the secret of the connector %s cannot be read",
			g.Name))
	}
	return secret, nil
}
