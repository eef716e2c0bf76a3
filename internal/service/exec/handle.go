package exec

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/policies"
)

var signals = []string{
	"HUP", "INT", "QUIT", "ABRT", "KILL", "USR1", "USR2", "PIPE", "ALRM", "TERM", "CONT", "STOP", "TSTP", "WINCH",
}

// Handle is one caller's hold on an exec. Each kind of use is authorized once, when it is first made.
type Handle struct {
	service        *Service
	id             string
	exec           execution
	principal      guard.Principal
	request        guard.Request
	life           context.Context //nolint:containedctx // It ends when a use is no longer allowed.
	end            context.CancelCauseFunc
	doneWithOutput func()

	mu      sync.Mutex
	allowed map[policies.Action]bool
}

// Open returns a handle, and a context for its methods that ends if the caller loses a permission that it has used.
// The caller must Close the handle.
func (s *Service) Open(ctx context.Context, p guard.Principal, id string) (context.Context, *Handle, error) {
	e, err := s.find(ctx, p.Party(), id)
	if err != nil {
		return nil, nil, err
	}
	row := e.currentRow()
	hiddenFromAgent := p.Kind == client.PrincipalAgent && row.Request.Side != client.SideExec
	if !p.ReachesSession(row.SessionID, row.Scope) || hiddenFromAgent {
		return nil, nil, fault.NotFound("exec", id)
	}
	h := &Handle{
		service:   s,
		id:        id,
		exec:      e,
		principal: p,
		request: guard.Request{
			Scope:     row.Scope,
			SessionID: row.SessionID,
			Side:      row.Request.Side,
			Device:    row.Request.Device,
			Target:    id,
		},
		doneWithOutput: s.inUse.add(id),
		allowed:        map[policies.Action]bool{},
	}
	h.life, h.end = context.WithCancelCause(ctx)
	return h.life, h, nil
}

// Close releases the handle.
func (h *Handle) Close() {
	h.end(nil)
	h.doneWithOutput()
}

func (h *Handle) allow(action policies.Action) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.allowed[action] {
		return context.Cause(h.life)
	}
	request := h.request
	request.Action = action
	permission, stop, err := h.service.guard.Hold(h.life, h.principal, request)
	if err != nil {
		return err
	}
	context.AfterFunc(permission, func() {
		h.end(context.Cause(permission))
		stop()
	})
	h.allowed[action] = true
	return nil
}

// OwnBytes returns the size of the command, if the handle has a copy of its own. Those of a running exec share one.
func (h *Handle) OwnBytes() (bytes int) {
	e, hasEnded := h.exec.(*ended)
	if !hasEnded {
		return 0
	}
	for _, arg := range e.row.Request.Argv {
		bytes += len(arg)
	}
	return bytes + len(e.row.Request.Command)
}

// Status returns the exec without the text of its output, after waiting up to wait for its end.
func (h *Handle) Status(ctx context.Context, wait time.Duration) (*client.Exec, error) {
	answer, err := h.Answer(ctx, wait)
	return answer.view, err
}

// Answer is [Handle.Status] with the text, which can be read for as long as the handle is open.
func (h *Handle) Answer(ctx context.Context, wait time.Duration) (Answer, error) {
	if err := h.allow(policies.ExecRead); err != nil {
		return Answer{}, err
	}
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	if err := h.exec.awaitEnd(waiting); err != nil && !errors.Is(err, context.DeadlineExceeded) {
		return Answer{}, err
	}
	return answerOf(h.exec, true), nil
}

// Read returns a reader of the streams in from, at those offsets. The caller must Close it.
func (h *Handle) Read(from map[client.Stream]int64, follow bool) (*Reader, error) {
	if err := h.allow(policies.ExecRead); err != nil {
		return nil, err
	}
	return h.exec.read(from, follow)
}

// Write gives the command input, as [client.Client.WriteStdin] describes, and returns how much it has had in all.
func (h *Handle) Write(ctx context.Context, offset int64, input io.Reader, eof bool) (int64, error) {
	if err := h.allow(policies.ExecWrite); err != nil {
		return 0, err
	}
	return h.exec.write(ctx, devicelink.Stdin{ExecID: h.id, Offset: offset, EOF: eof}, input)
}

// Signal sends the command a signal, named with or without SIG. A command that has not been sent to its runner yet is
// cancelled instead.
func (h *Handle) Signal(ctx context.Context, name string) error {
	name = strings.TrimPrefix(strings.ToUpper(name), "SIG")
	if !slices.Contains(signals, name) {
		return fault.Invalid("%.20q is not a signal; use one of %s", name, strings.Join(signals, ", "))
	}
	if err := h.allow(policies.ExecWrite); err != nil {
		return err
	}
	if err := h.exec.signal(ctx, name); err != nil {
		return err
	}
	entry := entryOf(h.exec.currentRow(), "exec.signalled", name)
	entry.Principal = h.principal.String()
	b := h.service.audit.Begin()
	b.Note(entry)
	return b.Commit(ctx, nil)
}

// Resize changes the size of the command's terminal.
func (h *Handle) Resize(ctx context.Context, size client.TerminalSize) error {
	if err := h.allow(policies.ExecWrite); err != nil {
		return err
	}
	return h.exec.resize(ctx, devicelink.TerminalSize(size))
}
