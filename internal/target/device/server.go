package device

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/change"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/state/store"
)

// WebSocketPath is where the API takes links.
const WebSocketPath = devicelink.WebSocketPath

const (
	pingEvery = devicelink.Silence / 4
	// visitWithin bounds a call to a runner that will get no work.
	visitWithin = 5 * time.Second
)

// Registry knows which runner is which device.
type Registry interface {
	// Identify returns the device whose runner has a key, after enrolling it if it brings an invitation. A
	// [*client.Problem] is a refusal for good.
	Identify(ctx context.Context, key string, hello *devicelink.Device) (store.Device, error)
	// See records that a runner has come or gone.
	See(ctx context.Context, d store.Device, kind, summary string) error
}

// Server takes the links that runners bring, and gives them to a hub.
type Server struct {
	hub      *Hub
	registry Registry
	runners  *Runners
	// handshakes is shared out by source address, and updates by org.
	handshakes, updates shares
}

// NewServer returns a server that offers runners as updates. It serves until the hub is closed.
func NewServer(hub *Hub, registry Registry, runners *Runners) *Server {
	return &Server{
		hub:        hub,
		registry:   registry,
		runners:    runners,
		handshakes: shares{each: 128, all: 2048},
		updates:    shares{each: 4, all: 64},
	}
}

// Runner returns the runner that the broker offers for a platform such as linux-amd64.
func (s *Server) Runner(platform string) (Runner, bool) { return s.runners.Find(platform) }

// Installer returns the script that an invitation's command fetches.
func (s *Server) Installer() string {
	script, _ := s.runners.Installer()
	return script
}

// Serve takes links from a listener until that is closed.
func (s *Server) Serve(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(100 * time.Millisecond) // out of descriptors, most likely
		default:
			go s.serveConn(conn)
		}
	}
}

// ServeWebSocket serves one link to its end.
func (s *Server) ServeWebSocket(socket *websocket.Conn) {
	s.serveConn(devicelink.WebSocketConn(socket))
}

func (s *Server) serveConn(conn net.Conn) {
	defer conn.Close()
	leave, ok := s.hub.enter()
	if !ok {
		return
	}
	defer leave()
	ctx := s.hub.life
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stop()

	var identified atomic.Pointer[Device]
	link, row, ok := s.handshake(ctx, conn, func(link *devicelink.Link, goodbye devicelink.Goodbye) bool {
		d := identified.Load()
		return d != nil && d.hearGoodbye(link, goodbye)
	})
	if !ok {
		return
	}
	d := s.hub.device(row.ID)
	identified.Store(d)
	s.serveLink(ctx, d, link, row)
}

// handshake returns a link and the device that it is to serve. If it is to serve none, its runner has been told all
// there is to tell, and tries again unless that was a refusal.
func (s *Server) handshake(
	ctx context.Context, conn net.Conn, hearGoodbye func(*devicelink.Link, devicelink.Goodbye) bool,
) (_ *devicelink.Link, _ store.Device, ok bool) {
	giveBack, ok := s.handshakes.take(source(conn))
	if !ok {
		return nil, store.Device{}, false
	}
	defer giveBack()
	link, err := devicelink.Accept(ctx, conn, devicelink.AcceptConfig{
		HostKey:   s.hub.hostKey,
		PingEvery: pingEvery,
		Device:    true,
		Goodbye:   hearGoodbye,
	})
	if err != nil || link.Hello.Device == nil {
		return nil, store.Device{}, false
	}
	row, ok := s.identify(ctx, link)
	return link, row, ok
}

// source is where a connection comes from: an address, or in IPv6 its network.
func source(conn net.Conn) string {
	from, _ := netip.ParseAddrPort(conn.RemoteAddr().String())
	address := from.Addr().Unmap()
	network, _ := address.Prefix(min(address.BitLen(), 64))
	return network.String()
}

func (s *Server) identify(ctx context.Context, link *devicelink.Link) (_ store.Device, getsWork bool) {
	hello := link.Hello.Device
	tell := func(welcome devicelink.Welcome) { _ = request(ctx, visitWithin, link, "", &welcome) }
	row, err := s.registry.Identify(ctx, link.RunnerKey, hello)
	if refusal, refused := errors.AsType[*client.Problem](err); refused {
		tell(devicelink.Welcome{Refusal: refusal.Detail + ". " + refusal.Hint})
		return row, false
	}
	if err != nil {
		s.hub.logger.ErrorContext(ctx, "cannot identify a runner", "error", err)
		return row, false
	}
	d := s.hub.device(row.ID)
	switch {
	case !d.connects.Allow() || len(hello.Sessions) > devicelink.MaxSessions:
		return row, false
	case hello.Visit:
		tell(s.hub.welcome(row))
		return row, false
	case d.hasTwin(ctx, link):
		// The record has no id, so that the twin does not count as the device having been seen.
		s.see(ctx, store.Device{Scope: row.Scope, Name: row.Name}, "device.twin_refused",
			"a second computer has its key: "+row.System.Hostname)
		tell(devicelink.Welcome{
			Refusal: "another computer is connected as the device " + row.Name + ", with a copy of this one's key. " +
				"Ask for a new invitation for this one; if that copy is not yours, have the device revoked.",
		})
		return row, false
	}
	return row, true
}

// hasTwin reports whether another runner with the link's key is there, as on a cloned computer. If the two took turns,
// each would get some of a session's commands.
func (d *Device) hasTwin(ctx context.Context, link *devicelink.Link) bool {
	lease, _, _ := d.hub.leases.DeviceLease(ctx, d.id)
	if lease.Replica != 0 && lease.BootID != link.Hello.BootID {
		d.locateAfresh()
	}
	other, _ := d.onlineLink()
	_, row := d.latest()
	if other == nil || row.RunnerKey != link.RunnerKey || other.Hello.BootID == link.Hello.BootID {
		return false
	}
	return other.Answers(visitWithin)
}

// serveLink takes a device from catching up to online, and returns when the link has ended.
func (s *Server) serveLink(ctx context.Context, d *Device, link *devicelink.Link, row store.Device) {
	d.connect(link, row)
	s.see(ctx, row, "device.connected", fmt.Sprintf("as %s on %s", row.System.User, row.System.Hostname))
	// A change since the runner was identified found no link to cut, so the device is read again.
	welcome := d.refresh(ctx, link, row)
	welcome()

	token, err := d.catchUp(ctx, link, row)
	if err == nil {
		s.offerUpdate(ctx, link, row)
		<-link.Done()
	}

	goodbye, wasLatest := d.disconnect(link)
	d.reportLease(token, goodbye, false)
	if wasLatest && ctx.Err() == nil {
		s.see(ctx, row, "device.disconnected", cmp.Or(string(goodbye), "the link ended"))
	}
}

// catchUp has a runner do what it has missed, gives it work, and returns the token of its link's lease.
func (d *Device) catchUp(ctx context.Context, link *devicelink.Link, row store.Device) (token int64, _ error) {
	if link.Hello.Version != devicelink.Version {
		return 0, nil // it gets no work, and stays for its update
	}
	sessions := link.Hello.Device.Sessions
	d.hub.reconcileConnected(ctx, row, sessions)
	live, err := d.hub.finishEnded(ctx, link, row.Org, sessions)
	if err != nil {
		return 0, err
	}
	d.takeWork(ctx, link)
	token, err = d.claimLease(ctx, link)
	if err != nil {
		return token, err
	}
	// A replica that ended a session before the lease was claimed found no link to say so on.
	_, err = d.hub.finishEnded(ctx, link, row.Org, live)
	return token, err
}

// finishEnded tells a runner which of its sessions have ended, and returns the others. It fails if the link breaks.
func (h *Hub) finishEnded(
	ctx context.Context, link *devicelink.Link, org string, sessions []string,
) (live []string, _ error) {
	for _, id := range sessions {
		if !h.hasEnded(ctx, id, org) {
			live = append(live, id)
			continue
		}
		err := request(ctx, answerWithin, link, id, devicelink.Finish{})
		if errors.Is(err, devicelink.ErrBroken) {
			return nil, err
		}
	}
	return live, nil
}

// reconcileConnected returns once the device's sessions have been decided again, and the denied ones halted.
func (h *Hub) reconcileConnected(ctx context.Context, row store.Device, sessions []string) {
	finish := h.changes.Publish(ctx, change.DeviceConnected{
		DeviceID: row.ID,
		Device:   row.Ref(),
		Org:      scope.Scope(row.Org),
		Sessions: sessions,
	})
	finish()
}

// hasEnded reports whether a session that a runner names is known to be over. Another org's session counts as over,
// so that a runner learns nothing about it.
func (h *Hub) hasEnded(ctx context.Context, sessionID, org string) bool {
	row, err := h.store.Session(ctx, sessionID)
	if err != nil {
		return errors.Is(err, store.ErrNotFound)
	}
	return row.End.Ended() || row.Scope.Org() != org
}

func (s *Server) see(ctx context.Context, row store.Device, kind, summary string) {
	if err := s.registry.See(ctx, row, kind, summary); err != nil && ctx.Err() == nil {
		s.hub.logger.ErrorContext(ctx, "cannot record a device's link", "device", row.Name, "error", err)
	}
}
