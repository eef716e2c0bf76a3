package httplimit

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/lib/fair"
)

const (
	// How much memory may wait for the readers of streams, and for those of other answers.
	streamBudget, answerBudget = 64 << 20, 32 << 20
	// slotsOfOrg is how many large answers an org can make at once, and how many large bodies it can send.
	slotsOfOrg = 3
	// bodySlots is how many large bodies all orgs together can send at once.
	bodySlots = 12
	// waitLimit bounds a request's wait for a slot or for room.
	waitLimit = time.Minute

	// LinkWindow is how much of a runner's stream piles up in the broker while its reader waits.
	LinkWindow = 2 << 20
)

// Shares bounds the memory that callers can make the broker hold, and divides it between their orgs. A request that could add
// much to it waits for room first, which costs nothing.
type Shares struct {
	pacer            *fair.Pacer
	streams, answers *budget
	largeBodies      *fair.Queue
}

// NewShares returns shares of which nothing is taken.
func NewShares(pacer *fair.Pacer, logger *slog.Logger) *Shares {
	return &Shares{
		pacer:       pacer,
		streams:     newBudget(streamBudget, 1, logger),
		answers:     newBudget(answerBudget, slotsOfOrg, logger),
		largeBodies: fair.NewQueue(bodySlots, slotsOfOrg),
	}
}

// Wrap gives each write of a handler a deadline, and counts what it holds.
func (s *Shares) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		e := &exchange{ResponseWriter: w, control: http.NewResponseController(w), shares: s, releaseSlot: func() {}}
		defer e.finish()
		next.ServeHTTP(e, r.WithContext(context.WithValue(r.Context(), exchangeKey{}, e)))
	})
}

// ForOrg has a request count against an org from now on. Until then it counts with those of all who are not known.
func ForOrg(ctx context.Context, org string) {
	if e := exchangeOf(ctx); e != nil {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.org = org
	}
}

// AwaitAnswerSlot waits until a request may make an answer that can be large. The slot is given back when the answer begins,
// or at release. Call it before anything is written.
func AwaitAnswerSlot(ctx context.Context) (release func(), _ error) {
	// A request that takes longer is waiting for a runner, and must not hold up its org's others.
	const longest = 3 * time.Second
	e := exchangeOf(ctx)
	if e == nil {
		return func() {}, nil
	}
	leave, err := e.shares.answers.awaitRoom(ctx, e.currentOrg())
	if err != nil {
		return nil, err
	}
	e.releaseSlot = endingWithin(longest, leave)
	return e.releaseSlot, nil
}

// AwaitStreamRoom waits until there is room for a stream behind which so many bytes pile up while its reader waits. Call it
// before anything is written.
func AwaitStreamRoom(ctx context.Context, bytes int) error {
	// After this long, a stream counts only while one of its writes waits.
	const reservedFor = time.Second
	e := exchangeOf(ctx)
	if e == nil {
		return nil
	}
	streams, org := e.shares.streams, e.currentOrg()
	leave, err := streams.awaitRoom(ctx, org)
	if err != nil {
		return err
	}
	defer leave()
	reservation := streams.hold(org, bytes, func() {})
	release := endingWithin(reservedFor, func() { streams.release(reservation) })
	context.AfterFunc(ctx, release)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.behind = bytes
	return nil
}

// endingWithin returns a function that calls end, which also happens by itself after a time. Either way it is called once.
func endingWithin(limit time.Duration, end func()) func() {
	end = sync.OnceFunc(end)
	overdue := time.AfterFunc(limit, end)
	return func() {
		overdue.Stop()
		end()
	}
}

func errNoRoom() error {
	problem := fault.New(client.CodeUnavailable, "too many of the org's large requests and answers are under way")
	return fault.WithHint(problem, "Read or close those that are open, and try again.")
}
