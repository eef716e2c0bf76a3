package device

import (
	"cmp"
	"context"
	"path"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/state/store"
)

// updateWithin is how long a runner that has gone to update counts as updating.
const updateWithin = 2 * time.Minute

// Device is one device, as this broker sees it.
type Device struct {
	hub *Hub
	id  string
	// connects bounds how often its runner may connect, since each time is in the audit log.
	connects *rate.Limiter
	// follower brings the device into line with its lease, and slotSharer tells the other replicas of freed slots.
	follower, slotSharer *job
	// reports has an entry for each report that is on its way to the owner.
	reports chan struct{}
	// lookedUpAt is when the hub last handed the device out. Hub.mu guards it.
	lookedUpAt time.Time

	// welcoming guards the last welcome that a runner took, and the link on which it did.
	welcoming   sync.Mutex
	lastWelcome devicelink.Welcome
	welcomedOn  *devicelink.Link

	mu      sync.Mutex
	changed chan struct{} // closed and replaced at each change
	state   state
	// offlineSince is when the device last stopped being online.
	offlineSince time.Time
	// row is the device as its latest runner was identified.
	row store.Device
	// link is nil in stateOffline and stateGone.
	link *devicelink.Link
	// token is that of the link's lease, or 0 before it is claimed. relayed says that another replica holds it.
	token   int64
	relayed bool
	// goodbye is what the latest runner said as it left, and whyLeft what its commands are told.
	goodbye devicelink.Goodbye
	whyLeft *client.Problem
	// usedAt is when a session of this broker last had to do with the device.
	usedAt time.Time
	// slots has an entry for each session of this broker that has or is taking a slot.
	slots map[string]slotState
	// works counts the commands and transfers under way. While there are any, the runner may not update.
	works int
	// owedHalts holds the sessions whose processes must end, until the runner has said that they have.
	owedHalts map[string]devicelink.Call
}

func newDevice(h *Hub, id string) *Device {
	d := &Device{
		hub:          h,
		id:           id,
		connects:     rate.NewLimiter(rate.Every(5*time.Second), 200),
		reports:      make(chan struct{}, maxReports),
		changed:      make(chan struct{}),
		state:        stateOffline,
		offlineSince: h.startedAt,
		slots:        map[string]slotState{},
		owedHalts:    map[string]devicelink.Call{},
	}
	d.follower = &job{hub: h, do: d.followLease}
	d.slotSharer = &job{hub: h, do: d.shareSlots}
	return d
}

// update makes a change under the lock, and wakes whoever waits for one.
func (d *Device) update(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change()
	close(d.changed)
	d.changed = make(chan struct{})
}

// apply moves the device to its next state. It is called within update.
func (d *Device) apply(e event) {
	next := transitions.Next(d.state, e)
	if d.state == stateOnline && next != stateOnline {
		d.offlineSince = time.Now()
	}
	d.state = next
}

// latest returns the link, in whatever state, and the device that its runner was identified as.
func (d *Device) latest() (*devicelink.Link, store.Device) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.link, d.row
}

// onlineLink returns the link if it takes work, or else nil. The channel is closed at the next change.
func (d *Device) onlineLink() (*devicelink.Link, <-chan struct{}) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.state != stateOnline || d.link.Ended() {
		return nil, d.changed
	}
	return d.link, d.changed
}

// home returns the home directory of the runner's user, or "" if there is no link.
func (d *Device) home() string {
	d.locate()
	link, _ := d.latest()
	if link == nil || link.Hello.Device == nil {
		return ""
	}
	return path.Clean("/" + plain.Cut(link.Hello.Device.Home, 4096))
}

// connect takes the link that a runner has brought to this broker, in the place of any other.
func (d *Device) connect(link *devicelink.Link, row store.Device) {
	d.update(func() {
		if d.link != nil {
			go d.link.Close()
		}
		d.apply(eventConnected)
		d.link = link
		d.row = row
		d.token = 0
		d.relayed = false
		// A runner that is back from its update counts as updating until it takes work.
		if d.goodbye != devicelink.Updating {
			d.goodbye = ""
		}
	})
}

// takeWork sends a runner the halts that it is owed, and then gives it work.
func (d *Device) takeWork(ctx context.Context, link *devicelink.Link) {
	d.sendOwedHalts(ctx)
	d.update(func() {
		if d.link == link {
			d.apply(eventCaughtUp)
		}
	})
}

// disconnect notes that a link has ended. wasLatest is false if another had taken its place.
func (d *Device) disconnect(link *devicelink.Link) (goodbye devicelink.Goodbye, wasLatest bool) {
	d.update(func() {
		wasLatest = d.link == link
		if !wasLatest {
			return
		}
		if !d.state.hasLeft() {
			d.goodbye = ""
		}
		d.apply(eventDisconnected)
		d.link = nil
		goodbye = d.goodbye
	})
	return goodbye, wasLatest
}

// dismiss gives no more work to the runner that was identified as was.
func (d *Device) dismiss(was store.Device) {
	d.update(func() {
		if d.row.RunnerKey != was.RunnerKey {
			return
		}
		d.apply(eventDismissed)
		d.row.RunnerKey = ""
		d.goodbye = ""
		d.whyLeft = fault.New(client.CodeDeviceInterrupted,
			"device %s has been revoked, deleted or given to another computer", was.Name)
	})
}

// hearGoodbye reports whether a runner may go. It may not go to update while it has work.
func (d *Device) hearGoodbye(link *devicelink.Link, goodbye devicelink.Goodbye) (accepted bool) {
	if goodbye != devicelink.Paused && goodbye != devicelink.Updating {
		goodbye = devicelink.Stopped
	}
	d.mu.Lock()
	hasLeft := d.state.hasLeft()
	token := d.token
	d.mu.Unlock()
	if hasLeft {
		return true
	}
	if goodbye == devicelink.Updating && d.busyElsewhere() {
		return false
	}
	d.update(func() {
		accepted = d.link == link && (goodbye != devicelink.Updating || d.works == 0)
		if accepted {
			d.leave(goodbye)
		}
	})
	if accepted {
		d.reportLease(token, goodbye, true)
	}
	return accepted
}

// leave notes a runner's goodbye, unless it has left already. It is called within update.
func (d *Device) leave(goodbye devicelink.Goodbye) {
	if !transitions.Allows(d.state, eventGoodbye) {
		return
	}
	d.apply(eventGoodbye)
	d.goodbye = goodbye
	d.whyLeft = fault.New(client.CodeDeviceInterrupted, "the runner of device %s is %s", cmp.Or(d.row.Name, d.id), goodbye)
}

func (d *Device) presence() client.Presence {
	d.mu.Lock()
	defer d.mu.Unlock()
	return presenceOf(d.state == stateOnline, d.goodbye, d.offlineSince)
}

func presenceOf(online bool, goodbye devicelink.Goodbye, since time.Time) client.Presence {
	switch {
	case online:
		return client.PresenceOnline
	case goodbye == devicelink.Paused:
		return client.PresencePaused
	case goodbye == devicelink.Updating && time.Since(since) < updateWithin:
		return client.PresenceUpdating
	}
	return client.PresenceOffline
}

// countWork counts work that begins or ends.
func (d *Device) countWork(by int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.works += by
}

// relink waits for a link on behalf of a command that has been sent, for the rest of its grace.
func (d *Device) relink(ctx context.Context) (*devicelink.Link, error) {
	for {
		link, changed := d.onlineLink()
		if link != nil {
			return link, nil
		}
		left, err := d.graceLeft()
		if err != nil {
			return nil, err
		}
		select {
		case <-changed:
		case <-time.After(left):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// graceLeft returns how much longer the runner's commands live without a link, or why waiting is of no use.
func (d *Device) graceLeft() (time.Duration, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	left := d.hub.grace
	if d.state != stateOnline {
		left -= time.Since(d.offlineSince)
	}
	switch {
	case d.hub.life.Err() != nil:
		return 0, fault.Stopping
	case d.state.hasLeft():
		return 0, d.whyLeft
	case left <= 0:
		return 0, fault.New(client.CodeDeviceLinkLost,
			"the device had no link for %s, after which its runner ends the command", d.hub.grace)
	}
	return left, nil
}

// cut closes the link. The runner may come back.
func (d *Device) cut() {
	if link, _ := d.latest(); link != nil {
		_ = link.Close()
	}
}
