package session

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/target"
)

// The methods here reach the runner of a piece of work, whatever its target.

// Kind returns the kind of the work's target.
func (w *Work) Kind() target.Kind { return w.target.Kind() }

// Status returns how the work's target stands now.
func (w *Work) Status() target.Status {
	status := w.target.Status()
	if status.BootID != "" && !w.isReady() {
		status.BootID = ""
		status.WaitingFor = client.CodeSandboxStarting
	}
	return status
}

// Link waits until the work may be sent. Its errors are final, unless they are ctx's.
func (w *Work) Link(ctx context.Context) (*devicelink.Link, error) {
	if !w.isReady() {
		select {
		case <-w.ready:
		case <-w.Stopped.Done():
			return nil, context.Cause(w.Stopped)
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	return w.onTarget.Link(ctx)
}

// Relink waits for a link to the boot of the runner that a command was sent to. confirmed says that the runner is
// known to have got the command.
func (w *Work) Relink(ctx context.Context, bootID string, confirmed bool) (*devicelink.Link, error) {
	link, err := w.onTarget.Relink(ctx, confirmed)
	if err != nil {
		return nil, err
	}
	if link.Hello.BootID != bootID {
		return nil, fault.New(w.Kind().Interrupted, "the runner that had the command has restarted")
	}
	return link, nil
}

// SetUp gives the runner the connectors that the session has now.
func (w *Work) SetUp(ctx context.Context, link *devicelink.Link) error {
	return w.onTarget.SetUp(ctx, link)
}

// AwaitUpload waits until the runner has the memory for one more upload. Call done when the upload is over.
func (w *Work) AwaitUpload(ctx context.Context) (done func(), _ error) {
	return w.onTarget.AwaitUpload(ctx)
}

// Connections returns what has gone wrong at the gate since the work began.
func (w *Work) Connections() client.Connections { return w.onTarget.Connections() }

// Silent reports whether the runner gives no answer within a time.
func (w *Work) Silent(ctx context.Context, within time.Duration) bool {
	return w.onTarget.Silent(ctx, within)
}

// Distrust gives up on a runner that broke the protocol or is silent, and returns the problem that the work ends with.
func (w *Work) Distrust(cause error) *client.Problem {
	problem := fault.New(w.Kind().Interrupted, "the runner misbehaved: %v", cause)
	w.onTarget.Distrust(problem)
	return problem
}

// caller says on whose behalf a call is made. A target with no owner has nobody to tell more than the session's id.
func (r Ref) caller(kind target.Kind, asker store.Asker) devicelink.Caller {
	if !kind.HasOwner {
		return devicelink.Caller{SessionID: r.ID}
	}
	return devicelink.Caller{
		SessionID:    r.ID,
		Scope:        string(r.Scope),
		Conversation: r.chat.name,
		Actor:        asker.Actor,
		Trigger:      string(asker.Trigger),
	}
}

// Attach starts or follows a command, on behalf of whoever asked for it.
func (w *Work) Attach(link *devicelink.Link, call *devicelink.Attach) (*devicelink.Channel, error) {
	// Only the link's end cuts short the wait for a runner that does not answer.
	stop := context.AfterFunc(w.Abandoned, func() { _ = link.Close() })
	defer stop()
	return link.Start(w.caller(w.Kind(), w.asker), call)
}

// Call waits for the link, and then is [Work.CallOn].
func (w *Work) Call(ctx context.Context, call devicelink.Call) (*devicelink.Channel, error) {
	link, err := w.Link(ctx)
	if err != nil {
		return nil, err
	}
	return w.CallOn(ctx, link, call)
}

// CallOn starts a call on behalf of whoever the session works for now. The channel is closed when ctx ends, so the
// caller must end ctx.
func (w *Work) CallOn(ctx context.Context, link *devicelink.Link, call devicelink.Call) (*devicelink.Channel, error) {
	w.session.mu.Lock()
	asker := w.session.lastAsker()
	w.session.mu.Unlock()
	c, err := link.Start(w.caller(w.Kind(), asker), call)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = c.Close() })
	return c, nil
}

// CallError returns what a caller is told of a call that failed with err, which may be nil.
func CallError(ctx context.Context, err error) error {
	switch {
	case err != nil && ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, devicelink.ErrBroken):
		return fault.New(client.CodeUnavailable, "the link to the runner broke")
	}
	return err
}

// answerWithin bounds a question to a runner, which may have to take a snapshot first.
const answerWithin = 90 * time.Second

var answerCodes = map[devicelink.ErrorKind]client.Code{
	devicelink.KindNotFound: client.CodeSnapshotNotFound,
	devicelink.KindConflict: client.CodeUndoConflict,
}

// request makes a call that has only an answer. Unlike [devicelink.Link.Request], giving up leaves the link open for
// the session's other work. Its error is a problem, or [devicelink.ErrBroken].
func (r Ref) request(
	ctx context.Context, link *devicelink.Link, kind target.Kind, asker store.Asker, call devicelink.Call,
) (*devicelink.End, error) {
	late := fault.New(client.CodeUnavailable, "the runner did not answer within %s", answerWithin)
	ctx, cancel := context.WithTimeoutCause(ctx, answerWithin, late)
	defer cancel()

	type answer struct {
		end *devicelink.End
		err error
	}
	answered := make(chan answer, 1)
	go func() {
		// A silent runner holds up even the start of a call.
		c, err := link.Start(r.caller(kind, asker), call)
		if err != nil {
			answered <- answer{nil, err}
			return
		}
		context.AfterFunc(ctx, func() { _ = c.Close() })
		end, err := c.Answer()
		answered <- answer{end, err}
	}()
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case a := <-answered:
		if failure, failed := errors.AsType[*devicelink.Error](a.err); failed {
			code := kind.CodeOf(failure, cmp.Or(answerCodes[failure.Kind], client.CodeFileError))
			return nil, fault.New(code, "%s", plain.Cut(failure.Message, 5000))
		}
		return a.end, a.err
	}
}
