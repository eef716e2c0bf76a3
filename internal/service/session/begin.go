package session

import (
	"context"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/target"
)

// maxWorks bounds a session's running commands and file transfers.
const maxWorks = 128

// destination is a [Where] whose device has been looked up.
type destination struct {
	side client.Side
	// capability is that by which the work operates device. It is empty for work on the session's own sides.
	capability client.Capability
	device     store.DevicePin
}

func (to destination) operatesDevice() bool { return to.capability != "" }

// prepare does what must precede the session's lock: it finds where the work is to be done. If that is a device that the
// caller names, the work operates it by capability.
func (ses *session) prepare(ctx context.Context, where Where, capability client.Capability) (to destination, err error) {
	to.side = where.Side
	ses.execSide.Locate()
	if where.Device != "" {
		to.capability = capability
		to.device, err = ses.locateDevice(ctx, where.Device)
	}
	return to, err
}

// begin wakes the session if it is paused, and has admit begin work in it with its lock held.
func (r Ref) begin(
	ctx context.Context, b *audit.Batch, p guard.Principal, where Where, capability client.Capability,
	admit func(*session, destination) (*Work, error),
) (w *Work, _ error) {
	if err := where.check(); err != nil {
		return nil, err
	}
	if isSetup(r.chat) {
		return nil, errOnlySetup(r.ID)
	}
	err := r.service.whileAwake(ctx, b, waker{principal: p}, r.ID, func(ses *session) error {
		to, err := ses.prepare(ctx, where, capability)
		if err != nil {
			return err
		}
		ses.mu.Lock()
		defer ses.mu.Unlock()
		if err := ses.checkRoom(); err != nil {
			return err
		}
		w, err = admit(ses, to)
		return err
	})
	return w, err
}

// Join begins a command's work in a turn. With no turn named it joins the open one, or opens one. The decisions are
// added to b, which the caller commits together with the command.
func (r Ref) Join(ctx context.Context, b *audit.Batch, p guard.Principal, turnID string, where Where) (*Work, error) {
	return r.begin(ctx, b, p, where, client.CanUseTerminal, func(ses *session, to destination) (*Work, error) {
		if err := ses.enterTurn(ctx, b, p, turnID, where); err != nil {
			return nil, err
		}
		w, err := ses.admitWork(ctx, b, p, to)
		if err != nil {
			return nil, err
		}
		w.TurnID = w.turn.ID
		w.Waking = ses.untoldWaking
		return w, nil
	})
}

// Accepted says that a command that [Ref.Join] began has been stored, so that its caller hears of it.
func (w *Work) Accepted() {
	if w.Waking != store.NotWoken {
		w.session.mu.Lock()
		defer w.session.mu.Unlock()
		w.session.untoldWaking = store.NotWoken
	}
}

// Use begins work that belongs to no turn, such as a file call. It decides the placement, and does not authorize p.
// writes says that the work may change something. Work on a named device is judged as a transfer of files.
func (r Ref) Use(ctx context.Context, p guard.Principal, where Where, writes bool) (*Work, error) {
	b := r.service.audit.Begin()
	defer b.Close(ctx)
	return r.begin(ctx, b, p, where, client.CanTransferFiles, func(ses *session, to destination) (*Work, error) {
		// A session that policy has come to deny can still be read from, in a sandbox that it has. It is not written to,
		// starts no sandbox and reaches no device.
		readsOwnSandbox := !writes && ses.targetOf(to.side).Status().HasSandbox
		if !to.operatesDevice() && !readsOwnSandbox {
			q := ses.question(p.String())
			q.takeSlot = to.side == client.SideExec
			if err := ses.checkPlacement(ctx, b, q); err != nil {
				return nil, err
			}
		}
		w, err := ses.admitWork(ctx, b, p, to)
		if err != nil {
			return nil, err
		}
		if err := b.Commit(ctx, nil); err != nil {
			ses.endWork(w)
			return nil, err
		}
		return w, nil
	})
}

// TakeUp takes up a command that an earlier broker accepted. If its session has ended or stopped since, the error is a problem
// that says so.
func (s *Service) TakeUp(ctx context.Context, exec store.Exec) (*Work, error) {
	ses, err := s.findLive(ctx, exec.SessionID)
	if err != nil {
		return nil, err
	}
	where := Where{Side: exec.Request.Side, Device: exec.Request.Device}
	to, err := ses.prepare(ctx, where, client.CanUseTerminal)
	if err != nil {
		return nil, err
	}
	isOnStart := exec.TurnID == ""
	turn := store.Turn{Asker: ses.placement.OpenedBy}
	if !isOnStart {
		turn, err = s.store.Turn(ctx, exec.TurnID)
		if err != nil {
			return nil, err
		}
	}
	ses.mu.Lock()
	defer ses.mu.Unlock()
	if err := ses.checkLive(); err != nil {
		return nil, err
	}
	if ses.state == stateStopping {
		return nil, pausedProblem(ses.row)
	}
	t := ses.targetOf(to.side)
	if to.operatesDevice() {
		t = ses.operate(ses.devices.find(ses.Ref, to.device), to.capability)
	}
	w := ses.addWork(t, to, exec.BootID != "")
	w.TurnID = turn.ID
	w.turn = turn
	w.asker = turn.Asker
	if isOnStart {
		w.asOnStart()
	}
	if turn.End.Problem != nil {
		w.Stop(turn.End.Problem)
	}
	return w, nil
}

// checkRoom returns why the session can take no more work, or nil. The lock is held.
func (ses *session) checkRoom() error {
	if err := ses.checkActive(); err != nil {
		return err
	}
	if len(ses.works) >= maxWorks {
		return fault.New(client.CodeTooManyExecs, "session %s has %d commands and transfers running, which is its limit",
			ses.ID, maxWorks)
	}
	return nil
}

// admitWork begins work, after asking policy if it operates a device or the session has no slot. If policy says to wait,
// the work is begun all the same, and waits in [Work.Link]. The lock is held.
func (ses *session) admitWork(ctx context.Context, b *audit.Batch, p guard.Principal, to destination) (*Work, error) {
	q := ses.question(p.String())
	q.takeSlot = true
	if !to.operatesDevice() {
		t := ses.targetOf(to.side)
		if t.Status().NeedsSlot {
			if _, err := ses.ask(ctx, b, q); err != nil {
				return nil, err
			}
		}
		return ses.addWork(t, to, false), nil
	}

	used := ses.devices.find(ses.Ref, to.device)
	q.about = used.target
	q.capability = to.capability
	if _, err := ses.ask(ctx, b, q); err != nil {
		return nil, err
	}
	// A command may leave processes there, which the next broker must be able to end.
	if _, noted := used.operatedBy[client.CanUseTerminal]; !noted && to.capability == client.CanUseTerminal {
		if err := ses.service.store.NoteOperated(ctx, ses.ID, used.pin); err != nil {
			ses.devices[used.pin.ID] = used // so that the next sweep frees the slot
			return nil, err
		}
	}
	return ses.addWork(ses.operate(used, to.capability), to, false), nil
}

// operate notes that the session operates a device by a capability, and returns its target. The lock is held.
func (ses *session) operate(used *usedDevice, capability client.Capability) target.Target {
	used.operatedBy[capability] = struct{}{}
	ses.devices[used.pin.ID] = used
	return used.target
}

// addWork begins work that has been allowed. The lock is held.
func (ses *session) addWork(t target.Target, to destination, alreadySent bool) *Work {
	w := &Work{
		Ref:     ses.Ref,
		session: ses,
		side:    ses.effectiveSide(to.side),
		target:  t,
		asker:   ses.lastAsker(),
		done:    make(chan struct{}),
	}
	w.turn, _ = ses.openTurn()
	if t == ses.execSide && !alreadySent {
		w.ready = ses.ready
	}
	w.Stopped, w.stop = context.WithCancelCause(context.Background())
	w.Abandoned, w.abandon = context.WithCancelCause(context.Background())
	w.onTarget = t.BeginWork(target.WorkOptions{
		AskAgain: func(ctx context.Context) error {
			ses.mu.Lock()
			defer ses.mu.Unlock()
			return ses.askAgain(ctx, t, to.capability)
		},
		StopCause:   func() error { return context.Cause(w.Stopped) },
		AlreadySent: alreadySent,
	})
	ses.works[w] = struct{}{}
	return w
}
