package exec

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/decide/review"
	"github.com/remit-exec/remit/internal/decide/shell"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/lib/fair"
	"github.com/remit-exec/remit/internal/service/session"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/replica"
	"github.com/remit-exec/remit/internal/state/store"
)

// Store keeps execs and their output.
type Store interface {
	Exec(ctx context.Context, id string) (store.Exec, error)
	ExecByKey(ctx context.Context, org, key string) (store.KeyedExec, error)
	Execs(ctx context.Context, org, sessionID, before string, limit int) (store.Page[store.Exec], error)
	UnfinishedExecs(ctx context.Context, sessionID string) ([]store.Exec, error)
	OutputAt(ctx context.Context, org, execID string, stream int, offset int64) ([]byte, error)
	OutputEnd(ctx context.Context, execID string, stream int) (int64, error)
	StoredOutput(ctx context.Context, execID string) (int64, error)
	SurplusOutput(ctx context.Context, sessionID string, keep int64) ([]store.OutputSize, error)
	Write(ctx context.Context, change func(store.Tx) error) error
	WriteFor(ctx context.Context, org string, change func(store.Tx) error) error
	WriteBulk(ctx context.Context, org string, change func(store.Tx) error) error
	WriteUnsynced(ctx context.Context, change func(store.Tx) error) error
}

// Audit records what the service does.
type Audit interface {
	Begin() *audit.Batch
}

// Guard asks policy what a caller may do.
type Guard interface {
	Check(ctx context.Context, b *audit.Batch, p guard.Principal, r guard.Request) error
	Authorize(ctx context.Context, p guard.Principal, r guard.Request) error
	May(ctx context.Context, p guard.Principal, r guard.Request) bool
	Watch(ctx context.Context, p guard.Principal, r guard.Request) (_ context.Context, stop func())
	Hold(ctx context.Context, p guard.Principal, r guard.Request) (_ context.Context, stop func(), _ error)
	Named(ctx context.Context, name, org string) guard.Principal
	Quotas(ctx context.Context, org string) (client.Quotas, error)
}

// Sessions has the sessions that commands run in.
type Sessions interface {
	Find(ctx context.Context, p guard.Principal, id string) (session.Ref, error)
	TakeUp(ctx context.Context, exec store.Exec) (*session.Work, error)
	StartOf(id string) (_ session.Start, found bool)
	RecheckSession(ctx context.Context, id string) (wait func())
}

// Review decides which commands run.
type Review interface {
	Command(ctx context.Context, at review.Origin, req client.ExecRequest, host review.Host) (review.Case, shell.Facts, error)
	Decide(ctx context.Context, b *audit.Batch, c review.Case) (review.Outcome, error)
	AwaitApproval(ctx context.Context, id string) error
	ExpectNoRetry(ctx context.Context, sessionID string)
}

// Config is what a [Service] works with.
type Config struct {
	Store    Store
	Audit    Audit
	Guard    Guard
	Sessions Sessions
	Review   Review
	// CheckSpace returns a problem if the broker's disk is too full for new work.
	CheckSpace func() error
	Logger     *slog.Logger
}

// Service holds the execs that have not ended.
type Service struct {
	store      Store
	audit      Audit
	guard      Guard
	sessions   Sessions
	review     Review
	checkSpace func() error
	logger     *slog.Logger

	life        context.Context //nolint:containedctx // Execs outlive the requests that start them.
	stop        context.CancelCauseFunc
	supervisors sync.WaitGroup
	inUse       *outputInUse
	trimmer     *trimmer
	// loads puts in line those who read an ended exec from the store.
	loads *fair.Queue

	mu   sync.Mutex
	runs map[string]*run
	// reserved counts, for each org, the requests that are about to be a run.
	reserved map[string]int64
}

// New returns a service with no execs. Those of an earlier broker come through [Service.Resume].
func New(cfg Config) *Service {
	s := &Service{
		store:      cfg.Store,
		audit:      cfg.Audit,
		guard:      cfg.Guard,
		sessions:   cfg.Sessions,
		review:     cfg.Review,
		checkSpace: cfg.CheckSpace,
		logger:     cfg.Logger,
		inUse:      &outputInUse{callers: map[string]int{}},
		loads:      fair.NewQueue(maxLoads, maxLoadsOfParty),
		runs:       map[string]*run{},
		reserved:   map[string]int64{},
	}
	s.trimmer = newTrimmer(cfg.Store, s.inUse)
	s.life, s.stop = context.WithCancelCause(context.Background())
	return s
}

// Close lets go of the execs, which go on under the next broker.
func (s *Service) Close() {
	s.mu.Lock()
	s.stop(fault.Stopping)
	s.mu.Unlock()
	s.supervisors.Wait()
}

func (s *Service) track(r *run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.runs[r.id] = r
}

func (s *Service) untrack(r *run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.runs, r.id)
}

// find returns an exec, whether it has ended or not. Reading the store counts against a party's share.
func (s *Service) find(ctx context.Context, party, id string) (execution, error) {
	s.mu.Lock()
	r, running := s.runs[id]
	s.mu.Unlock()
	if running {
		return r, nil
	}
	row, err := s.load(ctx, party, id)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return nil, fault.NotFound("exec", id)
	case err != nil:
		return nil, err
	case row.EndedAt.IsZero():
		// A request is forwarded to its session's holder before it comes here, so the holder has just changed.
		return nil, replica.ErrMoving
	}
	return s.newEnded(row), nil
}

// Unfinished returns the ids of the execs of a session, or with "" of all, that have not ended. It authorizes nothing.
func (s *Service) Unfinished(sessionID string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var ids []string
	for id, r := range s.runs {
		if (sessionID == "" || r.work.ID == sessionID) && r.currentState().unfinished() {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}
