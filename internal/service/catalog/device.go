package catalog

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/lib/suggest"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/target/device"
	"github.com/remit-exec/remit/policies"
)

func deviceRef(owner scope.Scope, name string) client.Ref {
	return client.Ref{Kind: client.KindDevice, Scope: string(owner), Name: name}
}

func (c checker) device(d *client.Device) client.Ref {
	between(c, "maxTurns", int64(d.MaxTurns), 1, 256)
	between(c, "wait", d.Wait, client.Duration(time.Second), client.Duration(time.Hour))
	return c.ref(d.Ref)
}

// Device is a device as one scope has it, or lacks it.
type Device struct {
	// Device has its defaults filled in.
	client.Device
	// Row is zero for a device that does not exist.
	Row       store.Device
	GrantedAt scope.Scope
}

// Facts returns the device as policy sees it, but for what only the hub knows.
func (d Device) Facts() *policies.Device {
	facts := &policies.Device{
		Name:      d.Name,
		Scope:     d.Scope,
		State:     cmp.Or(string(d.Row.State), "missing"),
		Presence:  string(client.PresenceOffline),
		GrantedAt: string(d.GrantedAt),
		MaxTurns:  d.MaxTurns,
	}
	addSystemFacts(facts, d.Row.System)
	return facts
}

// named returns the device that a name means in a scope. A direct chat's own hides the org's.
func (v *view) named(in scope.Scope, name string) client.Ref {
	if own := deviceRef(in, name); in.Kind() == scope.Direct && v.row(own) != nil {
		return own
	}
	return deviceRef(scope.Scope(in.Org()), name)
}

// deviceOf returns the device that a profile chooses, or the zero Ref.
func (v *view) deviceOf(p *client.Profile) client.Ref {
	if p == nil || p.RunMode != client.ModeDevice {
		return client.Ref{}
	}
	return v.named(scope.Scope(p.Scope), p.Device)
}

// grantedAt returns the nearest scope that gives a device to in, or "".
func (v *view) grantedAt(in scope.Scope, ref client.Ref) scope.Scope {
	if owner := ownerOf(ref); owner.Kind() == scope.Direct && owner == in {
		return in
	}
	for _, at := range grantors(in) {
		if ref.Scope == in.Org() && slices.Contains(v.granted(at, client.KindDevice), ref.Name) {
			return at
		}
	}
	return ""
}

func (v *view) device(in scope.Scope, ref client.Ref) Device {
	d := Device{Device: client.Device{Ref: ref}}
	if declared := get[client.Device](v, ref); declared != nil {
		row, err := v.store.Device(v.ctx, ref)
		if errors.Is(err, store.ErrNotFound) { // it is being declared now
			row = newDevice(ref)
			err = nil
		}
		d = Device{*declared, row, v.grantedAt(in, ref)}
		v.err = cmp.Or(v.err, err)
	}
	return d.withDefaults()
}

func (d Device) withDefaults() Device {
	d.MaxTurns = cmp.Or(d.MaxTurns, 8)
	d.Wait = cmp.Or(d.Wait, client.Duration(time.Minute))
	return d
}

// inScope returns the devices that a scope has.
func (v *view) inScope(in scope.Scope) []Device {
	var refs []client.Ref
	if in.Kind() == scope.Direct {
		refs = v.owned(in, client.KindDevice)
	}
	for _, at := range grantors(in) {
		for _, name := range v.granted(at, client.KindDevice) {
			if !slices.ContainsFunc(refs, func(ref client.Ref) bool { return ref.Name == name }) {
				refs = append(refs, deviceRef(scope.Scope(in.Org()), name))
			}
		}
	}
	devices := make([]Device, len(refs))
	for i, ref := range refs {
		devices[i] = v.device(in, ref)
	}
	return devices
}

func (v *view) owned(owner scope.Scope, kind client.Kind) (refs []client.Ref) {
	rows, err := v.store.ResourcesOf(v.ctx, owner, kind)
	v.err = cmp.Or(v.err, err)
	for _, row := range rows {
		refs = append(refs, row.Ref)
	}
	return refs
}

// DeviceNamed returns the device that a name means in a chat's scope. Its id is empty if there is no such device.
func (c *Catalog) DeviceNamed(ctx context.Context, in scope.Scope, name string) (store.DevicePin, error) {
	v, done := c.steadyView(ctx)
	defer done()
	d := v.device(in, v.named(in, name))
	return store.DevicePin{Ref: d.Ref, ID: d.Row.ID}, v.err
}

// DeviceTerms returns how a device stands for a session in a scope, and whether the session's profile, as it is now,
// still chooses it. A device that has been deleted stays chosen until a namesake takes its place.
func (c *Catalog) DeviceTerms(
	ctx context.Context, in scope.Scope, pin store.DevicePin, profile client.Ref,
) (device.Terms, error) {
	v, done := c.steadyView(ctx)
	defer done()
	d := v.device(in, pin.Ref)
	chosen := v.deviceOf(v.profile(profile))
	selected := chosen == pin.Ref
	if d.Row.ID != pin.ID {
		d.Row = store.Device{}
		d.GrantedAt = ""
		selected = chosen.Name == pin.Name && v.row(chosen) == nil
	}
	facts := d.Facts()
	facts.Selected = selected
	var confinement *client.Confinement
	if d.Row.System != nil {
		confinement = d.Row.System.Confinement
	}
	return device.Terms{Confinement: confinement, Facts: facts, WaitLimit: d.Wait}, v.err
}

// DevicesIn lists the devices that a chat's scope has. It authorizes nothing.
func (c *Catalog) DevicesIn(ctx context.Context, in scope.Scope) (*client.DeviceList, error) {
	v := c.view(ctx)
	list := &client.DeviceList{Devices: []client.DeviceStatus{}}
	for _, d := range v.inScope(in) {
		list.Devices = append(list.Devices, c.status(ctx, d))
	}
	return list, v.err
}

// status takes a device for offline if the other replicas cannot be asked.
func (c *Catalog) status(ctx context.Context, d Device) client.DeviceStatus {
	census, _ := c.devices.Census(ctx, cmp.Or(d.Row.ID, "none"))
	return d.status(census)
}

func (d Device) status(census device.Census) client.DeviceStatus {
	status := client.DeviceStatus{
		Device:   d.Device,
		State:    d.Row.State,
		Presence: client.PresenceOffline,
		System:   d.Row.System,
		Key:      d.Row.RunnerKey,
	}
	if d.Row.ID != "" {
		status.Presence, status.Turns = census(d.Row.ID)
	}
	if !d.Row.SeenAt.IsZero() {
		status.SeenAt = &d.Row.SeenAt
	}
	if d.Row.RunnerKey == "" && time.Now().Before(d.Row.InvitedUntil) {
		status.InvitedUntil = &d.Row.InvitedUntil
	}
	return status
}

// checkChoice decides a profile's new choice of device. One that it had already stays, whatever has become of it.
func (c *Catalog) checkChoice(
	ctx context.Context, b *audit.Batch, p guard.Principal, r declared, before, after *view,
) error {
	ref := after.deviceOf(after.profile(r.Ref))
	owner := ownerOf(r.Ref)
	if ref.Name == "" || ref == before.deviceOf(before.profile(r.Ref)) {
		return nil
	}
	if after.row(ref) == nil {
		hint := "`remit device invite` makes one"
		if others := names(after, client.KindDevice, owner); len(others) > 0 {
			hint = suggest.For(ref.Name, others)
		}
		r.doc.Complain("device", "%s has no device %q; %s", owner, ref.Name, hint)
		return nil
	}
	input := c.choosing(ctx, p, owner, after.device(owner, ref))
	input.Profile.Name = r.Name
	input.Configured.Name = r.Name
	if refusal := c.guard.Placement(ctx, input).Record(b, p.String(), ""); refusal != nil {
		return refusal
	}
	return nil
}

// choosing returns the question whether p may choose a device for a profile of owner's.
func (c *Catalog) choosing(ctx context.Context, p guard.Principal, owner scope.Scope, d Device) policies.PlacementInput {
	profile := guard.EffectiveFacts(withDefaults(client.Profile{
		Ref:     profileRef(owner, ""),
		RunMode: client.ModeDevice,
		Device:  d.Name,
	}, c.defaultImage))
	facts := d.Facts()
	facts.Selected = true
	facts.Presence = string(c.status(ctx, d).Presence)
	return policies.PlacementInput{
		Phase:      policies.PhaseChoose,
		Principal:  p.Facts(),
		Scope:      guard.ScopeFacts(owner),
		Trigger:    string(client.TriggerMessage),
		Profile:    *profile,
		Configured: *profile,
		Org:        policies.Org{Images: []string{}},
		Settings:   policies.Settings{RunModes: true},
		Runtime:    policies.Runtime{Unenforced: []string{}},
		Device:     facts,
	}
}
