package session

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/policies"
)

// PortRequest returns what policy is asked about a connection to a port.
func (r Ref) PortRequest(side client.Side, port uint16) guard.Request {
	request := r.Request(policies.PortConnect)
	request.Side = side
	request.Target = fmt.Sprint(port)
	request.Port = &policies.Port{
		Number:   int(port),
		OnDevice: side == client.SideExec && r.Profile.RunMode == client.ModeDevice,
	}
	return request
}

// Dial connects to a port on a side's loopback, and passes the connection to use, which has a CloseWrite
// method. It is cut, and use's context ends, when the session ends or the caller may no longer have it.
func (s *Service) Dial(
	ctx context.Context,
	p guard.Principal,
	id string,
	side client.Side,
	port uint16,
	use func(context.Context, io.ReadWriteCloser),
) error {
	ref, err := s.Find(ctx, p, id)
	if err != nil {
		return err
	}
	ctx, stop, err := s.guard.Hold(ctx, p, ref.PortRequest(side, port))
	if err != nil {
		return err
	}
	defer stop()
	const mayWrite = true // whatever listens there may change anything
	work, err := ref.Use(ctx, p, Where{Side: side}, mayWrite)
	if err != nil {
		return err
	}
	defer work.Done()
	traits := devicelink.Traits{Captures: !work.Status().Proxied}
	confinement := work.session.confinement()
	hasGate := !work.Kind().HasOwner || (confinement != nil && confinement.Network == client.NetworkGate)
	if p.LinkID != "" && hasGate && work.session.gate.ListensAt(ctx, port, traits) {
		return fault.New(client.CodeForbidden, "port %d leads to the gate, so no link can lead to it", port)
	}
	ctx, cancel := Bind(ctx, work.Stopped)
	defer cancel()
	c, err := work.Call(ctx, devicelink.Dial{Port: port})
	if err == nil {
		_, err = c.Answer()
	}
	if failure, refused := errors.AsType[*devicelink.Error](err); refused {
		return fault.New(work.Kind().CodeOf(failure, client.CodePortClosed), "%s", plain.Cut(failure.Message, 1000))
	}
	if err != nil {
		return CallError(ctx, err)
	}
	use(ctx, c.Conn())
	return nil
}
