package exec

import (
	"cmp"
	"context"
	"errors"
	"maps"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/ids"
	"github.com/remit-exec/remit/internal/service/session"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/transport/telemetry"
	"github.com/remit-exec/remit/policies"
)

// Start runs a command. Unless the request detaches or attaches, it waits for the end.
func (s *Service) Start(ctx context.Context, p guard.Principal, sessionID string, req client.ExecRequest) (started *client.Exec, _ error) {
	err := s.Run(ctx, p, sessionID, req, func(ctx context.Context, answer Answer) (err error) {
		started, err = answer.Exec(ctx)
		return err
	})
	return started, err
}

// Run is [Service.Start] for a caller that sends the answer on. The output is kept until send returns.
func (s *Service) Run(
	ctx context.Context, p guard.Principal, sessionID string, req client.ExecRequest, send func(context.Context, Answer) error,
) error {
	req.Side = cmp.Or(req.Side, client.SideExec)
	if err := check(req); err != nil {
		return err
	}
	ref, err := s.sessions.Find(ctx, p, sessionID)
	if err != nil {
		return err
	}
	if req.User == client.UserRoot {
		if err := ref.CheckRoot(session.Where{Side: req.Side, Device: req.Device}); err != nil {
			return err
		}
	}
	if p.Kind == client.PrincipalAgent {
		if req.Side != client.SideExec {
			return fault.Invalid("the agent side runs commands only on the exec side")
		}
		if req.IdempotencyKey != "" {
			// No caller's key can hold a control character, so the agent can neither take nor probe the platform's.
			req.IdempotencyKey = "\x01" + ref.ID + req.IdempotencyKey
		}
	}
	ctx, stop := s.guard.Watch(ctx, p, accessRequest(ref, policies.ExecStart, req))
	defer stop()
	e, err := s.accept(ctx, p, ref, req)
	if err != nil {
		return err
	}

	id := e.currentRow().ID
	doneWithOutput := s.inUse.add(id)
	defer doneWithOutput()
	if req.Attach {
		s.inUse.expect(id, callerWaitFor(p))
	}
	if !req.Detach && !req.Attach {
		if err := e.awaitEnd(ctx); err != nil {
			return err
		}
	}
	return send(ctx, answerOf(e, !req.Attach))
}

// accessRequest returns what policy is asked about a caller's action on a command.
func accessRequest(ref session.Ref, action policies.Action, req client.ExecRequest) guard.Request {
	request := ref.Request(action)
	request.Side = req.Side
	request.Device = req.Device
	return request
}

// accept stores a new exec and sets it going, or finds the one that the request started before.
func (s *Service) accept(
	ctx context.Context, p guard.Principal, ref session.Ref, req client.ExecRequest,
) (execution, error) {
	row, err := newRow(p, ref, req)
	if err != nil {
		return nil, err
	}
	b := s.audit.Begin()
	defer b.Close(ctx)
	if err := s.guard.Check(ctx, b, p, accessRequest(ref, policies.ExecStart, req)); err != nil {
		return nil, err
	}
	return s.admit(ctx, b, p, row, func() (*session.Work, error) {
		return ref.Join(ctx, b, p, req.TurnID, session.Where{Side: req.Side, Device: req.Device})
	})
}

// admit is accept for an exec that has been authorized. join makes it work of its session.
func (s *Service) admit(
	ctx context.Context, b *audit.Batch, p guard.Principal, row store.Exec, join func() (*session.Work, error),
) (execution, error) {
	if earlier, err := s.findRetried(ctx, b, row); !errors.Is(err, errNotARetry) {
		return earlier, err
	}
	if err := s.checkSpace(); err != nil {
		return nil, err
	}
	quotas, err := s.guard.Quotas(ctx, row.Org)
	if err != nil {
		return nil, err
	}
	release, err := s.reserve(row.Org, quotas.Execs)
	if err != nil {
		return nil, err
	}
	defer release()

	work, err := join()
	if err != nil {
		return nil, err
	}
	r, err := s.newReviewed(ctx, b, p, row, work)
	if err != nil {
		return nil, err
	}
	s.track(r) // before the commit, or a retry could find the exec stored and not running
	release()  // it is counted as a run now
	err = s.storeAndLaunch(ctx, b, r, quotas.Execs)
	if err == nil {
		work.Accepted()
		return r, nil
	}
	s.untrack(r)
	r.work.Done()
	if errors.Is(err, store.ErrDuplicate) { // a retry overtook this request
		return s.findRetried(ctx, b, row)
	}
	return nil, err
}

// newRow returns a request's exec, which has no turn yet.
func newRow(p guard.Principal, ref session.Ref, req client.ExecRequest) (store.Exec, error) {
	idempotency, err := store.Idempotent(req.IdempotencyKey, ref.ID, req)
	if env := maps.Clone(ref.Env()); env != nil && req.Side == client.SideExec && req.Device == "" {
		maps.Copy(env, req.Env)
		req.Env = env
	}
	return store.Exec{
		ID:          ids.New(ids.Exec),
		Org:         ref.Scope.Org(),
		Scope:       ref.Scope,
		SessionID:   ref.ID,
		Principal:   p.String(),
		Request:     req,
		Idempotency: idempotency,
	}, err
}

var errNotARetry = errors.New("no exec has that idempotency key")

// findRetried returns the exec that has row's idempotency key, and commits b. If there is none, it returns errNotARetry.
func (s *Service) findRetried(ctx context.Context, b *audit.Batch, row store.Exec) (execution, error) {
	if row.Idempotency.Key == "" {
		return nil, errNotARetry
	}
	earlier, err := s.store.ExecByKey(ctx, row.Org, row.Idempotency.Key)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return nil, errNotARetry
	case err != nil:
		return nil, err
	case earlier.Idempotency != row.Idempotency:
		return nil, fault.KeyReused(row.Idempotency.Key)
	}
	if err := b.Commit(ctx, nil); err != nil {
		return nil, err
	}
	return s.find(ctx, row.Org, earlier.ID)
}

// newReviewed makes a run of an exec, and reviews it. The decisions are added to b. If it is refused, its work is over.
func (s *Service) newReviewed(
	ctx context.Context, b *audit.Batch, p guard.Principal, row store.Exec, work *session.Work,
) (*run, error) {
	row.Waking = work.Waking
	row.TurnID = work.TurnID
	row.CreatedAt = store.Now()
	r := s.newRun(row, work, p, callerWaitFor(p))

	span := telemetry.Span(ctx, "review")
	defer span.End()
	if err := r.reviewNew(ctx, b); err != nil {
		work.Done()
		return nil, err
	}
	return r, nil
}

// storeAndLaunch stores a new exec in one commit with its decisions. Its supervisor is launched first, so that a runner on
// this machine can get ready during the commit. The supervisor starts nothing until it hears that the commit succeeded.
func (s *Service) storeAndLaunch(ctx context.Context, b *audit.Batch, r *run, quota int64) error {
	row := r.currentRow()
	auditStart(b, row, r.work.Profile)
	r.span = telemetry.Span(ctx, "exec")
	s.launch(r)
	err := b.Commit(ctx, func(tx store.Tx) error {
		if err := guard.ExecQuota(row.Org, quota).Check(ctx, tx); err != nil {
			return err
		}
		return tx.InsertExec(ctx, row)
	})
	r.stored.settle(err)
	return err
}
