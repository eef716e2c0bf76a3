package device

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/target"
)

// gateRelay carries one session's connections from a device to the gate. It does so only on a link whose runner says that its
// owner has chosen that.
type gateRelay struct {
	gate      target.Gate
	sessionID string
	// slots bounds the connections, since the runner is not trusted to.
	slots chan struct{}

	// mu is held over a setup, so that an older one never follows a newer one. Only the session's own work waits for it.
	mu        sync.Mutex
	lastSetup *devicelink.Setup
	// listening is the Listen call on link, or nil.
	listening *devicelink.Channel
	link      *devicelink.Link
	closed    bool
}

// UseGate lets the session's commands on the device use its gate. Call it before the target is used.
func (t *Target) UseGate(gate target.Gate) {
	t.gateRelay = &gateRelay{gate: gate, sessionID: t.sessionID, slots: make(chan struct{}, devicelink.MaxGateConns)}
}

func usesGate(link *devicelink.Link) bool {
	return link != nil && link.Hello.Device != nil && link.Hello.Device.Confinement.UsesGate()
}

// setUpGate gives the runner the connectors that the session has now, and listens for its connections.
func (t *Target) setUpGate(ctx context.Context, link *devicelink.Link) error {
	r := t.gateRelay
	if r == nil || !usesGate(link) {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	setup, err := r.gate.Setup(ctx, client.SideExec, link.Hello.Traits)
	if err != nil || r.closed {
		return err
	}
	if r.link != link || !reflect.DeepEqual(r.lastSetup, setup) {
		err := request(ctx, answerWithin, link, r.sessionID, setup)
		if _, answered := errors.AsType[*devicelink.Error](err); answered {
			return nil // the command is told the same, or runs with the setup that the runner has
		}
		if err != nil {
			return err
		}
		r.lastSetup = setup
	}
	return t.listen(link)
}

// resumeGate listens on a new link, for the processes that the session has left running. It does not wait.
func (t *Target) resumeGate() {
	r := t.gateRelay
	link, _ := t.LinkNow()
	if r == nil || !usesGate(link) || !r.mu.TryLock() {
		return
	}
	if r.link == link && r.listening != nil {
		t.device().markUsed() // or a relayed link would be let go
	}
	// The lock passes to the goroutine, so that no setup can come between this check and its Listen call.
	begun := r.link != link && !r.closed && t.hub.background(func() {
		defer r.mu.Unlock()
		r.lastSetup = nil
		_ = t.listen(link) // the next command tries again
	})
	if !begun {
		r.mu.Unlock()
	}
}

// listen makes the Listen call on a link, unless it is open. The relay's lock is held.
func (t *Target) listen(link *devicelink.Link) error {
	r := t.gateRelay
	if r.link == link && r.listening != nil && !isClosed(r.listening.Done()) {
		return nil
	}
	r.link, r.listening = link, nil
	c, err := link.Start(devicelink.Caller{SessionID: r.sessionID}, devicelink.Listen{})
	if err != nil {
		return err
	}
	late := time.AfterFunc(answerWithin, func() { _ = link.Close() })
	defer late.Stop()
	if _, err := c.Answer(); err != nil {
		_ = c.Close()
		if errors.Is(err, devicelink.ErrBroken) {
			return err
		}
		return nil // the session has no processes there
	}
	r.listening = c
	t.hub.background(func() { r.serve(t.hub.life, link, c) })
	return nil
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// serve takes each connection that a Listen call announces.
func (r *gateRelay) serve(ctx context.Context, link *devicelink.Link, listening *devicelink.Channel) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer listening.Close()
	for {
		m, err := listening.Receive()
		if err != nil || m.Connection == nil {
			return
		}
		select {
		case r.slots <- struct{}{}:
		case <-listening.Done():
			return
		}
		go func() {
			defer func() { <-r.slots }()
			r.take(ctx, link, *m.Connection)
		}()
	}
}

func (r *gateRelay) take(ctx context.Context, link *devicelink.Link, connection devicelink.Connection) {
	c, err := link.Start(devicelink.Caller{SessionID: r.sessionID}, devicelink.Take{ID: connection.ID})
	if err != nil {
		return
	}
	defer c.Close()
	stop := context.AfterFunc(ctx, func() { _ = c.Close() })
	defer stop()
	if _, err := c.Answer(); err == nil {
		r.gate.Serve(ctx, client.SideExec, connection.To, c.Conn())
	}
}

// close stops listening for good. r may be nil.
func (r *gateRelay) close() {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	if r.listening != nil {
		_ = r.listening.Close()
	}
}
