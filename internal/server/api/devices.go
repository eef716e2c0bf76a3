package api

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/coder/websocket"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/target/device"
)

type invitationInput struct {
	Name  string `path:"name" maxLength:"64"`
	Scope string `query:"scope" maxLength:"256" doc:"Its owner."`
	Body  *client.InvitationRequest
}

type choicesInput struct {
	Scope   string `query:"scope" maxLength:"256" doc:"The profile's owner."`
	Profile string `query:"profile" maxLength:"64" doc:"The profile that is being edited, if it exists."`
}

type capabilityInput struct {
	ID   string `path:"id" maxLength:"64"`
	Body client.CapabilityRequest
}

func (d *router) deviceRoutes() {
	largeRoute(d, d.operation("listDevices", "GET /v1/devices", "List devices, and how they stand"),
		func(ctx context.Context, c call, in *withinInput) (*client.DeviceList, error) {
			list, err := d.Catalog.Devices(ctx, c.principal, in.Scope)
			if p := (&pager{PageInput: in.PageInput}); err == nil {
				list.Devices = take(p, list.Devices, func(s client.DeviceStatus) string { return s.Scope + " " + s.Name })
				list.Next = p.next
			}
			return list, err
		})
	route(d, d.operation("describeDevice", "GET /v1/devices/{name}", "Read a device, and the profiles that chose it"),
		func(ctx context.Context, c call, in *ownedInput) (*client.DeviceDetail, error) {
			return d.Catalog.DescribeDevice(ctx, c.principal, in.Scope, in.Name)
		})
	route(d, d.operation("listDeviceChoices", "GET /v1/device-choices", "List the devices that a profile may choose"),
		func(ctx context.Context, c call, in *choicesInput) (*client.DeviceChoices, error) {
			return d.Catalog.DeviceChoices(ctx, c.principal, in.Scope, in.Profile)
		})
	for verb, summary := range map[string]string{
		"invite":      "Invite a computer to be a new device",
		"reassociate": "Cut a device off from its computer, and invite another",
	} {
		route(d, d.operation(verb+"Device", "POST /v1/devices/{name}/"+verb, summary),
			func(ctx context.Context, c call, in *invitationInput) (*client.Invitation, error) {
				if in.Body == nil {
					in.Body = &client.InvitationRequest{}
				}
				return d.Catalog.Invite(ctx, c.principal, in.Scope, in.Name, *in.Body, verb == "reassociate", nil)
			})
	}
	for verb, state := range map[string]client.DeviceState{
		"enable":  client.DeviceEnabled,
		"disable": client.DeviceDisabled,
		"revoke":  client.DeviceRevoked,
	} {
		route(d, d.operation(verb+"Device", "POST /v1/devices/{name}/"+verb, "Mark a device as "+string(state)),
			func(ctx context.Context, c call, in *ownedInput) (*client.DeviceDetail, error) {
				return d.Catalog.SetDeviceState(ctx, c.principal, in.Scope, in.Name, state, nil)
			})
	}

	action(d, d.operation("checkCapability", "POST /v1/sessions/{id}/capabilities/check",
		"Decide one use of a capability"),
		func(ctx context.Context, c call, in *capabilityInput) error {
			_, err := d.Sessions.CheckCapability(ctx, c.principal, in.ID, in.Body)
			return err
		})
	route(d, d.operation("listSessionDevices", "GET /v1/sessions/{id}/devices", "List the devices in a session's scope"),
		func(ctx context.Context, c call, in *idPath) (*client.DeviceList, error) {
			return d.Sessions.DevicesOf(ctx, c.principal, in.ID)
		})
}

// runnerRoutes take no token: a link proves itself by its key, and the runner is no secret.
func (d *router) runnerRoutes() {
	d.mux.HandleFunc("GET "+device.WebSocketPath, func(w http.ResponseWriter, r *http.Request) {
		if socket, err := websocket.Accept(w, r, nil); err == nil {
			d.Devices.ServeWebSocket(socket)
		}
	})
	d.mux.HandleFunc("GET "+device.RunnerPath+device.InstallerName, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		_, _ = io.WriteString(w, d.Devices.Installer())
	})
	d.mux.HandleFunc("GET "+device.RunnerPath+"{platform}", func(w http.ResponseWriter, r *http.Request) {
		runner, found := d.Devices.Runner(r.PathValue("platform"))
		if !found {
			d.fail(w, r, fault.WithHint(fault.NotFound("runner for", r.PathValue("platform")),
				"`make runners` builds them all; they belong beside remit."))
			return
		}
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(15 * time.Minute))
		w.Header().Set("Content-Type", octetStream)
		http.ServeFile(w, r, runner.Path)
	})
}
