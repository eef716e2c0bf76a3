package exec

import (
	"context"
	"errors"
	"runtime"
	"time"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/service/session"
)

const (
	// flushAfter lets a short command's output share the commit of its exit.
	flushAfter = 25 * time.Millisecond
	// reattachAfter keeps a link that fails at once from being tried in a tight loop.
	reattachAfter = 100 * time.Millisecond
)

// supervise sees an exec through to its stored end, or until the broker stops, which ends life.
func (r *run) supervise(life context.Context) {
	defer r.callerGone.Stop()
	err := r.attachUntilEnd(life)
	if r.stored.wait() != nil {
		return // the exec was never stored, so it never started and has no end to store
	}
	brokerStopping := life.Err() != nil || errors.Is(err, fault.Stopping)
	if err != nil && !brokerStopping {
		_ = r.finish(life, lost(fault.From(err))) // it fails only when the broker stops
	}
	if r.currentState() == stateEnded {
		r.trim(life)
	}
}

// attachUntilEnd follows the exec over as many links as it takes. It returns nil once the end is stored.
func (r *run) attachUntilEnd(life context.Context) error {
	ctx, cancel := session.Bind(life, r.work.Abandoned)
	defer cancel()
	go r.watchdog(ctx)
	for {
		err := r.attach(ctx)
		mayPass := errors.Is(err, devicelink.ErrBroken) || errors.Is(err, fault.ErrDatabase)
		if !mayPass || r.stored.wait() != nil {
			return err
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		time.Sleep(reattachAfter)
	}
}

// attach follows the exec over one link. It returns nil once the end is stored.
func (r *run) attach(ctx context.Context) error {
	link, err := r.awaitLink(ctx)
	if err != nil {
		return err
	}
	r.work.RunsExec(r.id)
	c, err := r.sendCommand(ctx, link)
	if err != nil {
		return err
	}
	defer c.Close()
	stop := context.AfterFunc(ctx, func() { _ = c.Close() })
	defer stop()

	exit, err := r.pump(ctx, c)
	if err != nil {
		return err
	}
	if err := r.finish(r.service.life, r.outcomeOf(exit)); err != nil {
		return err
	}
	runtime.Gosched()                             // the caller's answer goes first
	_ = c.Send(devicelink.Message{Release: true}) // if this is lost, the runner just remembers the exec
	return nil
}

// awaitLink waits for a link to the runner that the exec is tied to, and ties it to one first if need be.
func (r *run) awaitLink(ctx context.Context) (*devicelink.Link, error) {
	current := r.currentState()
	if !current.unsent() {
		confirmed := current != stateDispatched
		return r.work.Relink(ctx, r.currentRow().BootID, confirmed)
	}
	if err := r.stored.wait(); err != nil {
		return nil, err
	}
	return r.dispatch(ctx)
}

// sendCommand opens the exec's channel. The runner starts the command if it does not know the exec yet, and never
// before the exec is on disk.
//
// A command is usually sent as held: the runner gets it ready, and starts it when it is told to proceed. So one that
// is sent to a frozen runner cannot start when that thaws, and a near runner gets ready during the commit. Over a long
// way that costs a round trip, which only a command with a time-out pays.
func (r *run) sendCommand(ctx context.Context, link *devicelink.Link) (*devicelink.Channel, error) {
	call := devicelink.Attach{ExecID: r.id, From: r.output.sizes()}
	call.Held = link.Near() || r.request.Timeout > 0 || r.work.Kind().Removable
	if !call.Held {
		if err := r.stored.wait(); err != nil {
			return nil, err
		}
	}
	if r.work.Stopped.Err() == nil { // a stopped exec is only followed, and never started
		if err := r.work.SetUp(ctx, link); err != nil {
			r.service.logger.ErrorContext(ctx, "cannot set up a sandbox yet", "exec", r.id, "error", err)
			return nil, devicelink.ErrBroken // so that it is tried again: the command may be running already
		}
		if call.Held || r.allowStart() {
			call.Command = r.command()
		}
	}
	c, err := r.work.Attach(link, &call)
	if err != nil || !call.Held {
		return c, err
	}
	if err := r.stored.wait(); err != nil {
		_ = c.Close()
		return nil, err
	}
	_ = c.Send(devicelink.Message{Proceed: r.allowStart()}) // pump sees the same failure
	return c, nil
}

// received is how a channel's messages have ended.
type received struct {
	exit *devicelink.Exit
	err  error
}

// pump stores and acknowledges output until the exit has come and the readers have what they need.
func (r *run) pump(ctx context.Context, c *devicelink.Channel) (*devicelink.Exit, error) {
	defer r.update(func() { r.apply(eventChannelClosed) })
	ended := make(chan received, 1)
	go func() {
		exit, err := r.receive(c)
		ended <- received{exit, err}
	}()

	var exit *devicelink.Exit
	var acknowledged devicelink.Offsets
	var flushTimer <-chan time.Time
	flushAll := false
	stopped := r.work.Stopped.Done()
	if r.killed.Err() != nil { // the link may have broken before the runner had read the signal
		_ = c.Send(devicelink.Message{Signal: "KILL"})
	}
	for {
		r.output.flush(ctx, r.work.Stopped, flushAll)
		flushAll = false
		progress := r.output.release(r.work.Stopped.Err() != nil)
		if exit != nil && progress.drained {
			return exit, nil
		}
		if progress.released != acknowledged {
			acknowledged = progress.released
			_ = c.Send(devicelink.Message{Ack: &acknowledged}) // receive sees the same failure
		}
		if flushTimer == nil && progress.needsTimer {
			flushTimer = time.After(flushAfter)
		}

		select {
		case <-r.output.supervisorWake:
		case <-flushTimer:
			flushTimer = nil
			flushAll = true
		case <-stopped:
			stopped = nil
			_ = c.Send(devicelink.Message{Signal: "KILL"})
		case end := <-ended:
			if errors.Is(end.err, devicelink.ErrBroken) {
				return nil, end.err
			}
			if end.err != nil {
				return nil, r.work.Distrust(end.err)
			}
			exit = end.exit
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// receive reads the channel up to the exit.
func (r *run) receive(c *devicelink.Channel) (*devicelink.Exit, error) {
	for {
		m, err := c.Receive()
		switch {
		case err != nil:
			return nil, err
		case m.Exit != nil:
			return m.Exit, r.output.skipTo(m.Exit.Output)
		case m.Started:
			r.update(func() {
				r.apply(eventConfirmed)
				r.channel = c
			})
		case m.Data != nil:
			if err := r.output.add(m.Data); err != nil {
				return nil, err
			}
		default:
			return nil, errors.New("unexpected message")
		}
	}
}
