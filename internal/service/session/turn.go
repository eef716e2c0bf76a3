package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/ids"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/lib/redact"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/policies"
)

var triggers = []client.Trigger{client.TriggerMessage, client.TriggerWebhook, client.TriggerEvent, client.TriggerSchedule}

// BeginTurn begins a turn, in a new session if the conversation has no live one. It wakes one that is paused.
func (s *Service) BeginTurn(ctx context.Context, p guard.Principal, req client.TurnRequest) (*client.Turn, error) {
	chat, err := s.resolveConversation(ctx, p, req.Scope, req.Conversation)
	if err != nil {
		return nil, err
	}
	req.Trigger = cmp.Or(req.Trigger, client.TriggerMessage)
	if !slices.Contains(triggers, req.Trigger) {
		return nil, fault.Invalid("%.80q is not a trigger", req.Trigger)
	}
	if err := checkRequest(sessionFor(req)); err != nil {
		return nil, err
	}
	turn := store.Turn{
		Asker:  store.Asker{Principal: p.Facts(), Actor: req.Actor, Trigger: req.Trigger},
		Intent: req.Intent,
	}
	turn.Idempotency, err = store.Idempotent(req.IdempotencyKey, "", req)
	if err != nil {
		return nil, err
	}
	here := func() (*client.Turn, error) { return s.beginTurnHere(ctx, p, chat, req, turn) }
	return atHolder(ctx, s, chat, turnCall, forwarded[client.TurnRequest]{p, req}, here)
}

func (s *Service) beginTurnHere(
	ctx context.Context, p guard.Principal, chat conversation, req client.TurnRequest, turn store.Turn,
) (*client.Turn, error) {
	unlock, err := s.lockConversation(ctx, chat, turn.Idempotency.Key)
	if err != nil {
		return nil, err
	}
	defer unlock()
	b := s.audit.Begin()
	defer b.Close(ctx)
	if err := s.guard.Check(ctx, b, p, guard.Request{Action: policies.TurnBegin, Scope: chat.scope}); err != nil {
		return nil, err
	}

	switch earlier, err := s.store.TurnByKey(ctx, chat.scope.Org(), turn.Idempotency.Key); {
	case err == nil && earlier.Idempotency == turn.Idempotency:
		return storedTurnView(earlier), b.Commit(ctx, nil)
	case err == nil:
		return nil, fault.KeyReused(turn.Idempotency.Key)
	case !errors.Is(err, store.ErrNotFound):
		return nil, err
	}

	var view *client.Turn
	err = s.inConversation(ctx, b, waker{p, &turn.Asker}, chat, func(ses *session) (err error) {
		view, err = ses.continueWith(ctx, b, p, req, turn)
		return err
	})
	if errors.Is(err, errNeedsNewSession) {
		return s.openWith(ctx, b, p, chat, req, turn)
	}
	return view, err
}

// continueWith begins a turn in a conversation's session.
func (ses *session) continueWith(
	ctx context.Context, b *audit.Batch, p guard.Principal, req client.TurnRequest, turn store.Turn,
) (*client.Turn, error) {
	ses.execSide.Locate()
	ses.mu.Lock()
	defer ses.mu.Unlock()
	if err := ses.checkActive(); err != nil {
		return nil, err
	}
	if !ses.suits(sessionFor(req)) {
		return nil, fault.New(client.CodeSessionDiffers,
			"the conversation's session %s is open already, with another profile, other variables, or from other files", ses.ID)
	}
	if err := ses.makePersistent(ctx, b, p, req.Persistent, turn.Asker); err != nil {
		return nil, err
	}
	if err := ses.nextTurn(ctx, b, p, turn); err != nil {
		return nil, err
	}
	return ses.turnView(*ses.turn), nil
}

// sessionFor returns what a request for a turn asks of its session.
func sessionFor(req client.TurnRequest) client.SessionRequest {
	asked := client.SessionRequest{Persistent: req.Persistent, From: req.From, Profile: req.Profile}
	if req.Env != nil {
		asked.Env = *req.Env
	}
	return asked
}

// openWith opens a session whose first turn is turn.
func (s *Service) openWith(
	ctx context.Context, b *audit.Batch, p guard.Principal, chat conversation, req client.TurnRequest, turn store.Turn,
) (_ *client.Turn, err error) {
	turn.NewSession = true
	if chat.name != "" {
		turn.EarlierSessionID, err = s.store.EarlierSession(ctx, chat.scope, chat.name)
		if err != nil {
			return nil, err
		}
	}
	ses, err := s.open(ctx, b, p, chat, Request{SessionRequest: sessionFor(req)}, &turn)
	if err != nil {
		return nil, err
	}
	ses.mu.Lock()
	defer ses.mu.Unlock()
	return ses.turnView(turn), nil
}

// newTurn gives a turn its id and its session, and adds its beginning to b.
func (r Ref) newTurn(b *audit.Batch, p guard.Principal, turn store.Turn) *store.Turn {
	turn.ID = ids.New(ids.Turn)
	turn.Org = r.Scope.Org()
	turn.SessionID = r.ID
	turn.CreatedAt = store.Now()
	summary := strings.TrimSpace(fmt.Sprintf("%s, by %s %s", turn.ID, turn.Asker.Trigger, turn.Asker.Actor))
	intent := redact.Command(turn.Intent)
	if intent != "" {
		summary += ": " + plain.Cut(intent, 200)
	}
	entry := r.entry(string(client.EventTurnBegun), p.String(), summary)
	entry.Thread = r.threadOf(turn.Asker)
	audit.Add(b, entry, beginDetails{turn.ID, turn.Asker, intent})
	return &turn
}

// openTurn returns the turn that is open, if one is. The lock is held.
func (ses *session) openTurn() (_ store.Turn, open bool) {
	if ses.turn == nil || ses.turn.End.Ended() {
		return store.Turn{}, false
	}
	return *ses.turn, true
}

// nextTurn begins a turn in a live session. It takes the place of an implicit turn. The lock is held.
func (ses *session) nextTurn(ctx context.Context, b *audit.Batch, p guard.Principal, turn store.Turn) error {
	current, open := ses.openTurn()
	if open && !current.Implicit {
		return fault.New(client.CodeTurnInProgress, "session %s has the open turn %s", ses.ID, current.ID)
	}
	if err := ses.service.checkSpace(); err != nil {
		return err
	}
	q := ses.question(p.String())
	q.phase = policies.PhaseTurn
	q.asker = turn.Asker
	if err := ses.checkPlacement(ctx, b, q); err != nil {
		return err
	}
	if open {
		if err := ses.endTurn(ctx, b, p.String(), current.ID, store.Ending{Reason: client.EndRequested}); err != nil {
			return err
		}
	}

	if ses.isFirstSinceWaking() {
		turn.Waking = wakingOf(ses.row)
	}
	next := ses.newTurn(b, p, turn)
	err := b.Commit(ctx, func(tx store.Tx) error {
		return errors.Join(tx.InsertTurn(ctx, *next), tx.TouchSession(ctx, ses.ID, next.CreatedAt))
	})
	if err != nil {
		return err
	}
	ses.turn = next
	ses.row.ActiveAt = next.CreatedAt
	if !next.Implicit {
		ses.execSide.BeginTurn()
		ses.takeSlotForTurn(ctx)
	}
	return nil
}

// isFirstSinceWaking reports whether a new turn's caller is yet to be told that the session was woken. Nobody sees an
// implicit turn begin, so the next one that a caller begins is told too. The lock is held.
func (ses *session) isFirstSinceWaking() bool {
	last := ses.turn
	return last == nil || last.CreatedAt.Before(ses.row.WokenAt) || (last.Implicit && last.Waking != store.NotWoken)
}

// takeSlotForTurn tries at once for the slot of a turn that has just begun. The lock is held.
func (ses *session) takeSlotForTurn(ctx context.Context) {
	if ses.execSide.Status().TurnWaitsFor != "" {
		_ = ses.askAgain(ctx, ses.execSide, "") // the next sweep tries again, and acts on a refusal
	}
}

// implicitAsker returns the asker of work that comes with no turn open, after the last one, which may be nil. It keeps that
// turn's trigger and actor, so that work cannot shed what policy judged, unless the platform itself has closed the turn.
func implicitAsker(p guard.Principal, last *store.Turn, placement store.Placement) store.Asker {
	asker := placement.OpenedBy
	if last != nil {
		asker = last.Asker
	}
	if p.Kind == client.PrincipalAgent {
		return asker
	}
	if last != nil && (last.End.Reason == client.EndRequested || last.End.Reason == client.EndCancelled) {
		asker = store.Asker{Trigger: client.TriggerMessage}
	}
	asker.Principal = p.Facts()
	return asker
}

// enterTurn makes sure that a command has a turn to run in: the one that it names, or else the open one, or else a new
// implicit one. The lock is held.
func (ses *session) enterTurn(ctx context.Context, b *audit.Batch, p guard.Principal, turnID string, where Where) error {
	current, open := ses.openTurn()
	switch {
	case turnID != "" && turnID != current.ID:
		return ses.whyNotOpen(ctx, turnID)
	case !open:
		return ses.nextTurn(ctx, b, p, store.Turn{Implicit: true, Asker: implicitAsker(p, ses.turn, ses.placement)})
	case current.Implicit:
		// Nobody marks where one message ends here, so each command is checked as a turn would be.
		q := ses.question(p.String())
		q.phase = policies.PhaseTurn
		q.asker = implicitAsker(p, ses.turn, ses.placement)
		q.takeSlot = where == Where{Side: client.SideExec}
		return ses.checkPlacement(ctx, b, q)
	}
	return nil
}

func (ses *session) whyNotOpen(ctx context.Context, turnID string) error {
	turn, err := ses.service.store.Turn(ctx, turnID)
	switch {
	case err != nil && !errors.Is(err, store.ErrNotFound):
		return err
	case turn.SessionID != ses.ID:
		return fault.New(client.CodeNotFound, "session %s has no turn %q", ses.ID, turnID)
	}
	// A turn that its device ended says so, since the caller may not have seen it end.
	if problem := turn.End.Problem; problem != nil && strings.HasPrefix(string(problem.Code), "device_") {
		return problem
	}
	return fault.New(client.CodeTurnEnded, "turn %s has ended (%s)", turnID, turn.End.Reason)
}
