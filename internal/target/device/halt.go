package device

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/remit-exec/remit/devicelink"
)

// answerWithin bounds a call that has only an answer. A runner that misses it loses its link.
const answerWithin = 30 * time.Second

// request makes a call that has only an answer, and sees it through even if ctx ends.
func request(
	ctx context.Context, within time.Duration, link *devicelink.Link, sessionID string, call devicelink.Call,
) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), within)
	defer cancel()
	_, err := link.Request(ctx, devicelink.Caller{SessionID: sessionID}, call)
	return err
}

// halt ends a session's processes, now or when the runner is back.
func (d *Device) halt(ctx context.Context, sessionID string) {
	d.update(func() { d.owedHalts[sessionID] = devicelink.KillAll{} })
	d.locate()
	d.sendHalt(ctx, sessionID)
}

// suspend stops a session's processes where they are.
func (d *Device) suspend(ctx context.Context, link *devicelink.Link, sessionID string) error {
	d.update(func() {
		if d.owedHalts[sessionID] == (devicelink.Continue{}) {
			delete(d.owedHalts, sessionID)
		}
	})
	return request(ctx, answerWithin, link, sessionID, devicelink.Suspend{})
}

// proceed undoes suspend, now or when the runner is back.
func (d *Device) proceed(ctx context.Context, sessionID string) {
	d.update(func() {
		if _, owed := d.owedHalts[sessionID]; !owed { // any other call ends the suspension too
			d.owedHalts[sessionID] = devicelink.Continue{}
		}
	})
	d.locate()
	d.sendHalt(ctx, sessionID)
}

// finish ends the processes of a session that has ended, and cleans up its directory.
func (d *Device) finish(ctx context.Context, sessionID string) {
	d.update(func() { d.owedHalts[sessionID] = devicelink.Finish{} })
	d.releaseSlot(sessionID)
	d.locate()
	if d.sendHalt(ctx, sessionID) {
		return
	}
	// A runner that is away names its sessions when it is back, and is told then which have ended. But if another
	// replica holds its link, then only the relay is away, and the runner must be told over the next one.
	lease, mine, err := d.hub.leases.DeviceLease(d.hub.life, d.id)
	if err == nil && (mine || lease.Replica == 0) {
		d.update(func() { delete(d.owedHalts, sessionID) })
	}
}

// sendHalt tells the runner what it is owed about a session, and reports whether nothing is owed any more.
func (d *Device) sendHalt(ctx context.Context, sessionID string) (settled bool) {
	d.mu.Lock()
	link := d.link
	call, owed := d.owedHalts[sessionID]
	d.mu.Unlock()
	if !owed {
		return true
	}
	if link == nil {
		return false
	}
	err := request(ctx, answerWithin, link, sessionID, call)
	// A runner that does not know Continue has suspended nothing.
	if _, answered := errors.AsType[*devicelink.Error](err); err != nil && (!answered || call != devicelink.Continue{}) {
		return false
	}
	d.update(func() {
		if d.owedHalts[sessionID] == call { // a Finish may have replaced a KillAll meanwhile
			delete(d.owedHalts, sessionID)
		}
	})
	return true
}

func (d *Device) sendOwedHalts(ctx context.Context) {
	d.mu.Lock()
	sessionIDs := slices.Collect(maps.Keys(d.owedHalts))
	d.mu.Unlock()
	for _, id := range sessionIDs {
		d.sendHalt(ctx, id)
	}
}

// forgetFinishes drops what is owed about ended sessions, for a runner that is away and will name them when it is back.
func (d *Device) forgetFinishes() {
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.owedHalts, func(_ string, call devicelink.Call) bool { return call == devicelink.Finish{} })
}
