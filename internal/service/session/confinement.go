package session

import (
	"cmp"
	"context"
	"slices"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/target/device"
	"github.com/remit-exec/remit/policies"
)

// A device's owner can change its confinement at any time, which ends all processes there. So a session pins the egress and
// the routes of its profile, and they apply whenever the device's commands have no network of their own.

// withoutOwnNetwork returns a session's profile as it applies to a device that has no network of its own.
func withoutOwnNetwork(placement store.Placement) client.Profile {
	profile := placement.Profile
	reach := cmp.Or(placement.DeviceReach, &store.DeviceReach{Egress: client.Egress{Level: client.EgressNone}})
	profile.Egress = reach.Egress
	profile.Routes = reach.Routes
	return profile
}

func lacksOwnNetwork(d *policies.Device) bool {
	return d != nil && d.Confinement != nil && d.Confinement.Network != string(client.NetworkOwn)
}

// showReach has policy see the egress and the routes that a session has on its confined device. configured is the profile
// in force if the session is being placed, and otherwise nil.
func (r Ref) showReach(input *policies.PlacementInput, configured *client.Profile) {
	if r.placement.Device == nil || !lacksOwnNetwork(input.Device) {
		return
	}
	pinned := withoutOwnNetwork(r.placement)
	input.Profile = *guard.ProfileFacts(&pinned)
	bound := guard.ProfileFacts(cmp.Or(configured, &pinned))
	input.Configured.Egress = bound.Egress
	input.Configured.Routes = bound.Routes
}

// pinDecision narrows a new placement as policy has decided.
func pinDecision(placement *store.Placement, decision policies.Placement, home *usedDevice) {
	narrowing := narrowingOf(decision)
	if home != nil {
		if narrowing.Egress.Level != client.EgressUnrestricted {
			placement.DeviceReach.Egress = *narrowing.Egress
		}
		narrowing.Egress = nil
		placement.Confinement, _ = home.target.Confinement()
	}
	placement.Profile = narrowed(placement.Profile, narrowing)
}

// followConfinement opens or shuts the gate to the session's device, as policy has last seen the device.
func (ses *session) followConfinement(ctx context.Context) {
	home, isDevice := ses.execSide.(*device.Target)
	if !isDevice {
		return
	}
	confinement, _ := home.Confinement()
	if confinement != nil && confinement.Network == client.NetworkGate {
		ses.gate.ServeDevice(ctx, withoutOwnNetwork(ses.placement), true)
	} else {
		ses.gate.ServeDevice(ctx, ses.Profile, false)
	}
}

// confinement returns that of the session's device, or nil.
func (ses *session) confinement() *client.Confinement {
	if home, isDevice := ses.execSide.(*device.Target); isDevice {
		if confinement, isKnown := home.Confinement(); isKnown {
			return confinement
		}
	}
	return ses.placement.Confinement
}

// showConfinement adds the confinement of a session's device, which may be nil, to the session's view.
func showConfinement(view *client.Session, placement store.Placement, confinement *client.Confinement) {
	view.Confinement = confinement
	if placement.Device == nil {
		return
	}
	view.Warnings = slices.DeleteFunc(view.Warnings, func(w client.Warning) bool { return w.Code == codeNotOnDevice })
	warning := client.Warning{Code: codeNotOnDevice}
	view.Egress = client.SessionEgress(placement.Profile.Egress)
	switch {
	case confinement == nil:
		warning.Message = ownNetworkAndFiles
	case confinement.Network == client.NetworkGate:
		view.Egress = client.SessionEgress(withoutOwnNetwork(placement).Egress)
		return
	case confinement.Network == client.NetworkNone:
		view.Egress = client.SessionEgress{Level: client.EgressNone}
		warning.Message = "egress, routes and mounts do not apply: the device's owner gives commands no network"
	default:
		warning.Message = "egress, routes and mounts do not apply: commands have the device's own network"
	}
	view.Warnings = append(view.Warnings, warning)
}

const (
	codeNotOnDevice    client.Code = "not_on_device"
	ownNetworkAndFiles string      = "egress, routes and mounts do not apply: commands have the device's own network and files"
)

// TellOwner tells a device's owner of a command that has been refused or held. In a sandbox it does nothing.
func (w *Work) TellOwner(report devicelink.Report) {
	if t, isDevice := w.target.(*device.Target); isDevice {
		t.Report(w.caller(t.Kind(), w.asker), report)
	}
}
