package gate

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/policies"
)

// Asker says on whose behalf a session works.
type Asker struct {
	Conversation string
	Actor        string
	Trigger      client.Trigger
}

// sessionState says whether a session's connections are served.
type sessionState int

const (
	// sessionOpen has policy decide each connection.
	sessionOpen sessionState = iota
	// sessionShut refuses every connection. [Session.Resume] opens it again.
	sessionShut
	// sessionClosed refuses every connection for good.
	sessionClosed
)

// Session is the gate's part of one session: its connections, its limits and what it is entitled to.
type Session struct {
	gate  *Gate
	id    string
	scope scope.Scope
	// pinned is replaced only by a narrowing, or when a device's confinement changes.
	pinned atomic.Pointer[policies.Profile]
	limits *limits
	// changes counts the times that all had to be decided again.
	changes atomic.Int64

	// loading is held while entitlements are loaded, so that older ones never replace newer ones.
	loading       sync.Mutex
	knowsUploaded bool

	mu    sync.Mutex
	state sessionState
	// refusal is the answer to every connection while the session is not open.
	refusal *client.Problem
	asker   Asker
	// cached holds the entitlements that were last loaded, or nil if something has changed since.
	cached *entitlements
	// epoch goes up whenever the broker loses track of changes. A load that began in an earlier epoch is void.
	epoch          int
	connections    map[*connection]struct{}
	authorizations map[*authorization]struct{}
	reports        map[*Report]struct{}
	execs          map[client.Side]sideExecs
}

// Open gives a session its way out, with the profile that it pinned. The caller must Close it.
func (g *Gate) Open(id string, in scope.Scope, profile client.Profile, asker Asker) *Session {
	s := &Session{
		gate:           g,
		id:             id,
		scope:          in,
		limits:         newLimits(profile.Limits),
		state:          sessionOpen,
		asker:          asker,
		connections:    map[*connection]struct{}{},
		authorizations: map[*authorization]struct{}{},
		reports:        map[*Report]struct{}{},
		execs:          map[client.Side]sideExecs{},
	}
	s.pinned.Store(guard.ProfileFacts(&profile))
	g.mu.Lock()
	defer g.mu.Unlock()
	g.sessions[s] = struct{}{}
	return s
}

func (s *Session) profile() *policies.Profile { return s.pinned.Load() }

// Narrow gives the session a narrower profile, and cuts the connections that are no longer allowed.
func (s *Session) Narrow(ctx context.Context, profile client.Profile) {
	s.pinned.Store(guard.ProfileFacts(&profile))
	s.recheck(ctx)
}

// ServeDevice says whether the commands on the session's device connect through the gate, and gives the profile that applies.
func (s *Session) ServeDevice(ctx context.Context, profile client.Profile, throughGate bool) {
	if s.isClosedToDevice() == throughGate {
		s.Narrow(ctx, profile)
	}
}

// isClosedToDevice reports whether the session's commands run on a device that does not use the gate.
func (s *Session) isClosedToDevice() bool {
	return s.profile().Egress.Level == string(client.EgressUnrestricted)
}

// Close cuts the session's connections, and refuses any more.
func (s *Session) Close() {
	s.stopServing(sessionClosed, fault.New(client.CodeSessionEnded, "the session has ended"))
	s.gate.mu.Lock()
	defer s.gate.mu.Unlock()
	delete(s.gate.sessions, s)
}

// Shut cuts the session's connections, and refuses any more until the next Resume.
func (s *Session) Shut(why *client.Problem) { s.stopServing(sessionShut, why) }

func (s *Session) stopServing(next sessionState, why *client.Problem) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state == sessionClosed {
		return
	}
	s.state = next
	s.refusal = why
	for c := range s.connections {
		c.cut(why)
	}
}

// Resume says that policy allows the session, and for whom it works now. A closed session stays closed.
func (s *Session) Resume(ctx context.Context, asker Asker) {
	s.mu.Lock()
	if s.state == sessionShut {
		s.state = sessionOpen
		s.refusal = nil
	}
	changed := s.asker != asker
	s.asker = asker
	s.mu.Unlock()
	if changed {
		s.recheck(ctx)
	}
}

// Connectors returns the connectors that policy gives the session. The warnings say where the session's reach is not
// what its profile suggests.
func (s *Session) Connectors(ctx context.Context) (grants []client.ConnectorGrant, warnings []client.Warning) {
	ent, err := s.entitlements(ctx)
	if err != nil {
		return nil, nil // whatever needs the connectors will report the error
	}
	for _, g := range ent.grants {
		grants = append(grants, g.View())
	}
	return grants, ent.warnings
}

// addConnection registers a connection, or returns why the session takes none.
func (s *Session) addConnection(c *connection) *client.Problem {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.connections[c] = struct{}{}
	c.thread = audit.Thread{Conversation: s.asker.Conversation, Actor: s.asker.Actor}
	if s.state != sessionOpen {
		return s.refusal
	}
	return nil
}

func (s *Session) removeConnection(c *connection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.connections, c)
}

func (s *Session) addAuthorization(a *authorization) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.authorizations[a] = struct{}{}
}

func (s *Session) removeAuthorization(a *authorization) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.authorizations, a)
}

// recheck decides every authorization again, and cuts the connections of those that are now refused.
//
// It drops the entitlements before it lists the authorizations. So a decision that is being made meanwhile either sees
// the new entitlements, or is on the list.
func (s *Session) recheck(ctx context.Context) {
	s.loading.Lock()
	s.mu.Lock()
	s.cached = nil
	s.changes.Add(1)
	authorizations := slices.Collect(maps.Keys(s.authorizations))
	s.mu.Unlock()
	s.loading.Unlock()
	if len(authorizations) == 0 {
		return
	}
	ent, err := s.entitlements(ctx)
	if err != nil {
		for _, a := range authorizations {
			a.connection.cut(fault.From(err))
		}
		return
	}
	b := s.gate.audit.Begin()
	defer b.Close(ctx)
	for _, a := range authorizations {
		c := a.connection
		if c.ended() {
			continue
		}
		if refusal := a.recheck(ent, b); refusal != nil {
			c.cut(c.report(refusal))
		}
	}
}

// expire cuts the connections whose connector policy has come to withhold, as a rule on the time of day can.
func (s *Session) expire(ctx context.Context) {
	s.mu.Lock()
	authorizations := slices.Collect(maps.Keys(s.authorizations))
	s.mu.Unlock()
	for _, a := range authorizations {
		c := a.connection
		if c.mode != modeConnector || c.ended() {
			continue
		}
		ent, err := s.entitlements(ctx)
		if err != nil {
			return // nothing is known to have changed, and the next call tries again
		}
		b := s.gate.audit.Begin()
		if refusal := c.checkStillGranted(ent, b, c.grants...); refusal != nil {
			c.cut(c.report(refusal))
		}
		b.Close(ctx)
	}
}

// loseTrack cuts all that has been authorized, and voids the entitlements, even those that are being loaded.
func (s *Session) loseTrack(why *client.Problem) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cached = nil
	s.epoch++
	for a := range s.authorizations {
		a.connection.cut(why)
	}
}

// sideHolds reports whether a side holds a connector's placeholder. Where the sides are apart, the connector's protocol
// says which one does. No policy changes that.
func (s *Session) sideHolds(side client.Side, g grant) bool {
	return s.profile().RunMode == string(client.ModeSandbox) || side == g.protocol.Side
}

// placeholder returns what the sandbox holds in place of a connector's secret. It is worth something only on this
// session's link to the side that holds the connector.
func (s *Session) placeholder(g grant) string {
	return fmt.Sprintf("remit_placeholder_%.16x", s.gate.keys.Derive("placeholder 1 "+s.id+" "+g.Scope+" "+g.Name))
}

// facts describes the session to policy.
func (s *Session) facts(asker Asker, side client.Side) policies.Session {
	return policies.Session{
		RunMode: s.profile().RunMode,
		Side:    string(side),
		Profile: s.profile().Name,
		Actor:   asker.Actor,
		Trigger: string(asker.Trigger),
	}
}

func (s *Session) auditEntry(principal, summary string) audit.Entry {
	return audit.Entry{Principal: principal, Scope: s.scope, SessionID: s.id, Summary: summary}
}
