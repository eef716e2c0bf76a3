package exec

import (
	"context"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/service/session"
	"github.com/remit-exec/remit/internal/state/store"
)

// How long an attached command waits for its caller to come, or to come back, before it is killed.
const (
	callerWait = 30 * time.Second
	// callerWaitForAgent is short, because an agent ends a command by killing the shim that waits for it.
	callerWaitForAgent     = 5 * time.Second
	callerWaitAfterRestart = time.Minute
)

// readerWaitWhenDetached is how long a detached command's output past the cap waits for a reader that may never come.
const readerWaitWhenDetached = 2 * time.Second

func callerWaitFor(p guard.Principal) time.Duration {
	if p.Kind == client.PrincipalAgent {
		return callerWaitForAgent
	}
	return callerWait
}

// run is an exec that has not ended, or has only just. It is an [execution].
type run struct {
	service   *Service
	id        string
	request   client.ExecRequest
	principal guard.Principal
	work      *session.Work
	output    *output
	// stored says how the commit that stores the exec has gone.
	stored *commit
	// callerWait is how long an attached command lives with no reader.
	callerWait time.Duration
	// killed ends when a caller sends KILL.
	killed     context.Context //nolint:containedctx // It is a signal, not a request's.
	noteKilled context.CancelFunc

	// Once the supervisor has been launched, only the supervisor uses these. watch is what the runner is to keep for undo, and
	// answeredApproval the approval that the exec has waited for.
	span             trace.Span
	watch            *devicelink.Watch
	answeredApproval string
	// reversible says that the review found nothing in the command that cannot be undone.
	reversible bool

	mu      sync.Mutex
	changed chan struct{} // closed and replaced at each change
	state   state
	row     store.Exec
	// approvalID is what the exec waits for in stateAwaitingApproval.
	approvalID string
	// channel leads to the runner in stateRunning.
	channel *devicelink.Channel
	// letStart says that a runner may have been told to start the command. neverStart says that none will be.
	letStart, neverStart bool
	// countsFrom is when the time-out began to run, as far as the broker can tell.
	countsFrom time.Time
	// followers counts the readers that follow the output.
	followers int
	// callerGone stops an attached command when it fires. It runs only while there are no followers.
	callerGone *time.Timer
}

func (s *Service) newRun(row store.Exec, work *session.Work, p guard.Principal, callerWait time.Duration) *run {
	var readerWait time.Duration
	switch {
	case row.Request.Attach:
		readerWait = callerWait
	case row.Request.Detach:
		readerWait = readerWaitWhenDetached
	}
	r := &run{
		service:    s,
		id:         row.ID,
		request:    row.Request,
		principal:  p,
		work:       work,
		output:     s.newOutput(row, int64(work.Profile.Limits.Output), readerWait),
		stored:     &commit{done: make(chan struct{})},
		callerWait: callerWait,
		span:       noop.Span{},
		changed:    make(chan struct{}),
		state:      firstState(row),
		row:        row,
		letStart:   row.BootID != "", // by an earlier broker
		countsFrom: time.Now(),
	}
	r.killed, r.noteKilled = context.WithCancel(context.Background())
	r.callerGone = time.AfterFunc(callerWait, func() {
		work.Stop(fault.New(client.EndCallerGone, "the caller went away, so the command was killed"))
	})
	r.callerGone.Stop() // until it is launched
	return r
}

// launch starts the run's supervisor, and the waits for its caller.
func (s *Service) launch(r *run) {
	r.countFollowers(0)
	r.output.beginWaitingForReaders()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() == nil {
		s.supervisors.Go(func() { r.supervise(s.life) })
	}
}

// countFollowers counts readers that come or go. An attached command is killed when it has had none for a while.
func (r *run) countFollowers(by int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.followers += by
	if r.request.Attach && r.followers == 0 && r.state.unfinished() {
		r.callerGone.Reset(r.callerWait)
	} else {
		r.callerGone.Stop()
	}
}

// update makes a change under the lock, and wakes whoever waits for one.
func (r *run) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	close(r.changed)
	r.changed = make(chan struct{})
}

// await waits until ready, which is called with the lock held, returns true.
func (r *run) await(ctx context.Context, ready func() bool) error {
	for {
		r.mu.Lock()
		isReady := ready()
		changed := r.changed
		r.mu.Unlock()
		if isReady {
			return nil
		}
		if err := r.service.awaitChange(ctx, changed); err != nil {
			return err
		}
	}
}

// awaitChange waits until changed is closed, ctx ends or the broker stops.
func (s *Service) awaitChange(ctx context.Context, changed <-chan struct{}) error {
	select {
	case <-changed:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-s.life.Done():
		return context.Cause(s.life)
	}
}

func (r *run) currentState() state {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state
}

func (r *run) currentRow() store.Exec {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.row
}

func (r *run) awaitEnd(ctx context.Context) error {
	return r.await(ctx, func() bool { return r.state == stateEnded })
}

func (r *run) read(from map[client.Stream]int64, follow bool) (*Reader, error) {
	if !follow {
		return r.output.snapshot(from), nil
	}
	reader, err := r.output.follow(from, func() {
		r.countFollowers(-1)
		if r.request.Attach { // what was sent to the reader may not have arrived
			r.service.inUse.expect(r.id, r.callerWait)
		}
	})
	if err != nil {
		return nil, err
	}
	r.countFollowers(1)
	return reader, nil
}

// commit is the outcome of a commit that may still be under way.
type commit struct {
	done chan struct{}
	err  error
}

func (c *commit) settle(err error) {
	c.err = err
	close(c.done)
}

// wait returns nil once the commit is on disk.
func (c *commit) wait() error {
	<-c.done
	return c.err
}
