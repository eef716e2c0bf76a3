package session

import (
	"context"
	"errors"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/decide/review"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/target"
	"github.com/remit-exec/remit/policies"
)

// History is what a runner says that a session has changed, with what a review of those files needs.
type History struct {
	Changes *devicelink.Changes
	Origin  review.Origin
}

// History asks a runner what the session has changed, or to undo that. The runner is that of the device with a name,
// or with "" that of the exec side.
//
// A sandbox's snapshots are on its disk, so asking for them is work like any other. A device keeps its snapshots,
// so there the question takes no slot, and can be asked after the session's end.
func (r Ref) History(ctx context.Context, p guard.Principal, device string, call devicelink.History) (History, error) {
	switch {
	case device != "":
		pin, err := r.locateDevice(ctx, device)
		if err != nil {
			return History{}, err
		}
		return r.deviceHistory(ctx, p, pin, client.CanTransferFiles, call)
	case r.placement.Device != nil:
		return r.deviceHistory(ctx, p, *r.placement.Device, "", call)
	}
	w, err := r.Use(ctx, p, Where{Side: client.SideExec}, call.UndoID != "")
	if err != nil {
		return History{}, err
	}
	defer w.Done()
	link, err := w.Link(ctx)
	if err != nil {
		return History{}, err
	}
	return r.historyOn(ctx, p, w.target, link, w.asker, call)
}

func (r Ref) deviceHistory(
	ctx context.Context, p guard.Principal, pin store.DevicePin, capability client.Capability, call devicelink.History,
) (History, error) {
	t := r.deviceTarget(pin)
	t.LocateAfresh()
	b := r.service.audit.Begin()
	defer b.Close(ctx)
	q := question{
		phase:      policies.PhaseRecheck,
		by:         p.String(),
		asker:      r.currentAsker(),
		about:      t,
		capability: capability,
		aboutPast:  true,
	}
	if _, err := r.ask(ctx, b, q); err != nil {
		return History{}, err
	}
	link, online := t.LinkNow()
	if !online {
		return History{}, fault.New(client.CodeDeviceOffline, "device %s, which keeps the snapshots, is offline", pin.Name)
	}
	if err := b.Commit(ctx, nil); err != nil {
		return History{}, err
	}
	return r.historyOn(ctx, p, t, link, q.asker, call)
}

// currentAsker returns on whose behalf a live session last worked, or who opened one that has ended.
func (r Ref) currentAsker() store.Asker {
	ses, found := r.service.held(r.ID)
	if !found {
		return r.placement.OpenedBy
	}
	ses.mu.Lock()
	defer ses.mu.Unlock()
	return ses.lastAsker()
}

func (r Ref) historyOn(
	ctx context.Context, p guard.Principal, t target.Target, link *devicelink.Link, asker store.Asker,
	call devicelink.History,
) (History, error) {
	origin, err := r.origin(ctx, p, t, client.SideExec, asker)
	if err != nil {
		return History{}, err
	}
	end, err := r.request(ctx, link, t.Kind(), asker, &call)
	if err == nil && end.Changes == nil {
		err = errors.New("the runner did not list the changes")
	}
	if err != nil {
		return History{}, CallError(ctx, err)
	}
	return History{Changes: end.Changes, Origin: origin}, nil
}
