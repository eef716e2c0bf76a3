package session

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/ids"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/target/disk"
	"github.com/remit-exec/remit/internal/transport/telemetry"
	"github.com/remit-exec/remit/policies"
)

// How long [Service.Open] waits for the exec side to start.
const defaultWait, maxWait = 10 * time.Second, time.Minute

// Open opens a session, or returns the live one of the request's conversation, which it wakes if that is paused.
func (s *Service) Open(ctx context.Context, p guard.Principal, req client.SessionRequest) (*client.Session, error) {
	return s.OpenWith(ctx, p, Request{SessionRequest: req})
}

// OpenWith is [Service.Open] for a front door that asks for more than the API can.
func (s *Service) OpenWith(ctx context.Context, p guard.Principal, req Request) (*client.Session, error) {
	chat, err := s.resolveConversation(ctx, p, req.Scope, req.Conversation)
	if err != nil {
		return nil, err
	}
	here := func() (*client.Session, error) { return s.openHere(ctx, p, chat, req) }
	return atHolder(ctx, s, chat, openCall, forwarded[Request]{p, req}, here)
}

func (s *Service) openHere(
	ctx context.Context, p guard.Principal, chat conversation, req Request,
) (*client.Session, error) {
	if err := checkRequest(req.SessionRequest); err != nil {
		return nil, err
	}
	ses, err := s.findOrOpen(ctx, p, chat, req)
	if err != nil {
		return nil, err
	}
	wait := defaultWait
	if req.Wait != nil {
		wait = min(time.Duration(*req.Wait), maxWait)
	}
	return ses.viewOnceStarted(ctx, wait)
}

// viewOnceStarted waits up to wait for the session to start, and returns it, or why it did not.
func (ses *session) viewOnceStarted(ctx context.Context, wait time.Duration) (*client.Session, error) {
	span := telemetry.Span(ctx, "sandbox start")
	defer span.End()
	ses.awaitStart(ctx, wait)
	view := ses.view(ctx)
	if view.Error != nil {
		return nil, view.Error
	}
	return view, nil
}

func (s *Service) findOrOpen(
	ctx context.Context, p guard.Principal, chat conversation, req Request,
) (*session, error) {
	unlock, err := s.lockConversation(ctx, chat, "")
	if err != nil {
		return nil, err
	}
	defer unlock()
	b := s.audit.Begin()
	defer b.Close(ctx)
	if err := s.guard.Check(ctx, b, p, guard.Request{Action: policies.SessionOpen, Scope: chat.scope}); err != nil {
		return nil, err
	}
	var found *session
	err = s.inConversation(ctx, b, waker{principal: p}, chat, func(ses *session) error {
		found = ses
		ses.mu.Lock()
		defer ses.mu.Unlock()
		if err := ses.checkActive(); err != nil {
			return err
		}
		if !ses.suits(req.SessionRequest) {
			return fault.New(client.CodeSessionDiffers, "the conversation's session is open already, "+
				"with another profile, other variables or labels, from other files, or not narrowed like this")
		}
		return ses.makePersistent(ctx, b, p, req.Persistent, ses.lastAsker())
	})
	switch {
	case errors.Is(err, errNeedsNewSession):
		return s.open(ctx, b, p, chat, req, nil)
	case err != nil:
		return nil, err
	}
	return found, b.Commit(ctx, nil)
}

var errNeedsNewSession = errors.New("the conversation has no live session")

// inConversation is [Service.whileAwake] for a conversation's live session. If it has none, or that has just ended of
// its own accord, the error is errNeedsNewSession. The conversation's lock is held.
func (s *Service) inConversation(
	ctx context.Context, b *audit.Batch, w waker, chat conversation, use func(*session) error,
) error {
	id, err := s.liveSessionOf(ctx, chat)
	if err != nil {
		return err
	}
	err = s.whileAwake(ctx, b, w, id, use)
	if err == nil || client.CodeOf(err) == client.CodeRunModeDisabled { // its caller must learn that the mode has changed
		return err
	}
	if _, stillLive := s.liveSessionOf(ctx, chat); errors.Is(stillLive, errNeedsNewSession) {
		return errNeedsNewSession
	}
	return err
}

func (s *Service) liveSessionOf(ctx context.Context, chat conversation) (id string, _ error) {
	if chat.name == "" {
		return "", errNeedsNewSession
	}
	if ses, found := s.sessionOf(chat); found {
		return ses.ID, nil
	}
	row, err := s.store.SessionOf(ctx, chat.scope, chat.name)
	if errors.Is(err, store.ErrNotFound) {
		return "", errNeedsNewSession
	}
	if _, isHere := s.held(row.ID); err == nil && row.RunState != store.Stopped && !isHere {
		return "", store.ErrDuplicate // another replica has just taken the conversation
	}
	return row.ID, err
}

// makePersistent makes the session persistent if that is wanted, and policy allows it. The lock is held.
func (ses *session) makePersistent(
	ctx context.Context, b *audit.Batch, p guard.Principal, wanted *bool, asker store.Asker,
) error {
	if wanted == nil || !*wanted || ses.isPersistent() || !ses.hasDisks() {
		return nil
	}
	row := ses.row
	row.Placement.Profile.Persistent = true
	row.Placement.Asked = new(*row.Placement.Asked)
	row.Placement.Asked.Persistent = wanted
	q := ses.question(p.String())
	q.asker = asker
	if _, err := ses.service.refOf(row).ask(ctx, b, q); err != nil {
		return err
	}
	b.Note(ses.entry("session.made_persistent", p.String(), "it pauses from now on, and does not end"))
	if err := b.Commit(ctx, func(tx store.Tx) error { return tx.UpdateSession(ctx, row, row.RunState) }); err != nil {
		return err
	}
	ses.row = row
	return nil
}

// lockConversation keeps out other requests that could mean the same session. Where the conversation has no name,
// those are only the retries of this request, which have its idempotency key.
func (s *Service) lockConversation(ctx context.Context, chat conversation, idempotencyKey string) (unlock func(), _ error) {
	switch {
	case chat.name != "":
		return s.conversationLocks.Lock(ctx, fmt.Sprintf("conversation %q %q", chat.scope, chat.name))
	case idempotencyKey != "":
		return s.conversationLocks.Lock(ctx, fmt.Sprintf("retry %q %q", chat.scope, idempotencyKey))
	}
	return func() {}, nil
}

// open opens a new session, whose first turn is turn unless that is nil. It fills that in.
func (s *Service) open(
	ctx context.Context, b *audit.Batch, p guard.Principal, chat conversation, req Request, turn *store.Turn,
) (_ *session, err error) {
	wanted := placing{
		by:    p,
		asker: store.Asker{Principal: p.Facts(), Trigger: client.TriggerMessage},
		asked: store.Asked{Profile: req.Profile, Narrow: req.Narrow, Persistent: req.Persistent},
		sdk:   req.SDK,
	}
	if turn != nil {
		wanted.asker = turn.Asker
	}
	wanted.source, err = s.sourceFor(ctx, b, p, chat, req)
	if err != nil {
		return nil, err
	}
	blank := seed{row: newRow(chat, req.SessionRequest)}
	if wanted.source != nil {
		wanted.asked.From = wanted.source.facts.Name
		if req.From != "" && req.SDK.UserAlias == "" { // a request through E2B's door has said all this itself
			wanted.sdk = wanted.source.sdk
		}
		blank.copies, err = s.copyIfAllowed(ctx, wanted, blank)
		if err != nil {
			return nil, err
		}
		defer closeAll(ctx, blank.copies)
	}
	demand := disk.Demand{Org: chat.scope.Org(), Copies: blank.copies}
	ses, err := s.startPlaced(ctx, b, chat, func() (seed, error) {
		from, err := s.place(ctx, b, wanted, blank)
		if err != nil {
			return seed{}, err
		}
		if err := s.admitDisks(ctx, &demand); err != nil {
			return seed{}, err
		}
		if ref := s.refOf(from.row); ref.startsFromEnvironment() {
			from.environment, err = s.environmentHere(ctx, ref.Profile.Ref)
			if err != nil {
				return seed{}, err
			}
			from.row.Placement.Warnings = append(from.row.Placement.Warnings, s.outdatedWarnings(ctx, ref.Profile.Ref)...)
		}
		for _, c := range from.copies {
			from.disks = append(from.disks, c.Row)
		}
		from.row.Placement.Warnings = append(from.row.Placement.Warnings, rollBackWarnings(from.disks)...)
		ref := s.refOf(from.row)
		ref.auditPlacement(b, client.EventSessionOpened, p)
		if turn != nil {
			from.turn = ref.newTurn(b, p, *turn)
			*turn = *from.turn
		}
		return from, nil
	})
	if err == nil && s.disks != nil {
		s.disks.EvictFor(ctx, demand)
	}
	return ses, err
}

func newRow(chat conversation, req client.SessionRequest) store.Session {
	now := store.Now()
	row := store.Session{
		ID:           ids.New(ids.Session),
		Scope:        chat.scope,
		Conversation: chat.name,
		CreatedAt:    now,
		ActiveAt:     now,
		Labels:       req.Labels,
		Env:          req.Env,
		RunState:     store.Running,
	}
	if req.Timeout > 0 {
		row.Deadline = now.Add(time.Duration(req.Timeout))
	}
	return row
}

// admitDisks fills in a demand's quota, and returns why that has no room for it, or nil.
func (s *Service) admitDisks(ctx context.Context, demand *disk.Demand) error {
	quotas, err := s.guard.Quotas(ctx, demand.Org)
	if err != nil || s.disks == nil {
		return err
	}
	demand.Quota = int64(quotas.Storage)
	return s.disks.Admit(ctx, *demand)
}

// startPlaced starts the session that place returns, so that no recheck can miss it. If there is no room for it, a
// suspended session makes way, and place is called again.
func (s *Service) startPlaced(
	ctx context.Context, b *audit.Batch, chat conversation, place func() (seed, error),
) (*session, error) {
	attempt := func() (*session, error) {
		placed := s.beginPlacing(chat)
		defer placed()
		from, err := place()
		if err != nil {
			return nil, err
		}
		return s.start(ctx, b, from)
	}
	ses, err := attempt()
	if _, noSlot := errors.AsType[noSlotError](err); noSlot && s.makeRoom(ctx, chat.scope.Org()) {
		b.Close(ctx) // which keeps the decisions, and drops the record of a start that never was
		return attempt()
	}
	return ses, err
}

// noSlotError wraps the refusal of a broker or an org that has as many sessions as it may.
type noSlotError struct{ error }

func (e noSlotError) Unwrap() error { return e.error }

// start stores a new or woken session, with a new one's first turn if it has one, and starts its exec side.
func (s *Service) start(ctx context.Context, b *audit.Batch, from seed) (*session, error) {
	ses := s.newSession(from)
	defer ses.mu.Unlock()
	if err := ses.store(ctx, b, from.copies); err != nil {
		ses.apply(eventNotStored)
		s.forget(ses)
		return nil, err
	}
	ses.untoldWaking = wakingOf(ses.row)
	ses.activate()
	ses.takeSlotForTurn(ctx)
	return ses, nil
}

// store stores the session as running, if the broker and the org have room for it. The lock is held.
func (ses *session) store(ctx context.Context, b *audit.Batch, copies []*disk.Copy) error {
	org := ses.Scope.Org()
	quotas, err := ses.service.guard.Quotas(ctx, org)
	if err != nil {
		return err
	}
	if err := ses.service.reserve(ses, quotas.Sessions); err != nil {
		return noSlotError{err}
	}
	return b.Commit(ctx, func(tx store.Tx) error {
		if err := guard.SessionQuota(org, quotas.Sessions).Check(ctx, tx); err != nil {
			return noSlotError{err}
		}
		if !ses.row.WokenAt.IsZero() {
			return storeResumed(ctx, tx, ses.row, store.Stopped)
		}
		if err := tx.InsertSession(ctx, ses.row); err != nil {
			return err
		}
		for _, c := range copies {
			if err := c.Insert(ctx, tx, int64(quotas.Storage)); err != nil {
				return err
			}
		}
		if ses.turn == nil {
			return nil
		}
		return tx.InsertTurn(ctx, *ses.turn)
	})
}
