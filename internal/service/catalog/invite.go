package catalog

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/change"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/ids"
	"github.com/remit-exec/remit/internal/domain/scope"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/policies"
)

const usualInvitation, longestInvitation = time.Hour, 7 * 24 * time.Hour

func newDevice(ref client.Ref) store.Device {
	return store.Device{
		ID:    ids.New(ids.Device),
		Org:   ownerOf(ref).Org(),
		Scope: ownerOf(ref),
		Name:  ref.Name,
		State: client.DeviceEnabled,
	}
}

func (c *Catalog) deviceOwner(ctx context.Context, p guard.Principal, in string) (scope.Scope, error) {
	owner, err := c.Resolve(ctx, p, in)
	owner = cmp.Or(owner, DefaultName)
	if err == nil && owner.Kind() != scope.Org && owner.Kind() != scope.Direct {
		err = fault.Invalid("a device belongs to an org or a direct chat; give it to %q, and grant it in the Scope %q",
			owner.Org(), owner)
	}
	return owner, err
}

// changeDevice authorizes an action on a device, stores what modify makes of it, and puts that into effect.
func (c *Catalog) changeDevice(
	ctx context.Context, p guard.Principal, action policies.Action, in, name string, form *Form,
	modify func(*store.Device) error,
) (_ client.Ref, cautions []client.Warning, _ error) {
	owner, err := c.deviceOwner(ctx, p, in)
	ref := deviceRef(owner, name)
	if err != nil {
		return ref, nil, err
	}
	if err := scope.CheckName(name); err != nil {
		return ref, nil, fault.Invalid("%v", err)
	}
	done, err := c.edit(ctx)
	if err != nil {
		return ref, nil, err
	}
	defer done()
	b := c.audit.Begin()
	defer b.Close(ctx)
	if err := c.guard.Check(ctx, b, p, guard.Request{
		Action:   action,
		Scope:    owner,
		Target:   label(ref),
		Resource: &policies.Resource{Kind: string(ref.Kind), Name: name},
	}); err != nil {
		return ref, nil, err
	}
	v := c.view(ctx)
	v.org(owner.Org())
	declared := v.row(ref)
	if err := form.checkUnchanged(v, ref); err != nil {
		return ref, nil, err
	}
	if declared == nil && action == policies.DeviceInvite {
		cautions = cautionsOfNew(v, p, ref)
		declared = new(encode(ref, client.Device{Ref: ref}))
		v.changed = map[client.Ref]*store.Resource{ref: declared}
		v.err = cmp.Or(v.err, checkRoom(v, p, nil))
	}
	row := v.device(owner, ref).Row
	if v.err != nil || declared == nil {
		return ref, nil, cmp.Or(v.err, missing(ref))
	}
	if err := cmp.Or(modify(&row), form.confirm(cautions)); err != nil {
		return ref, nil, err
	}
	b.Note(audit.Entry{
		Kind:      strings.TrimSuffix(string(action), "e") + "ed",
		Principal: p.String(),
		Scope:     owner,
		Device:    ref.Name,
		Summary:   label(ref),
	})
	changes := []change.Change{change.Devices{Org: scope.Scope(owner.Org())}}
	return ref, cautions, c.storeAndPublish(ctx, b, changes, func(tx store.Tx) error {
		return errors.Join(tx.PutResource(ctx, *declared), tx.AddDevice(ctx, row), tx.UpdateDevice(ctx, row))
	})
}

// SetDeviceState disables, enables or revokes a device.
func (c *Catalog) SetDeviceState(
	ctx context.Context, p guard.Principal, in, name string, state client.DeviceState, form *Form,
) (*client.DeviceDetail, error) {
	action := map[client.DeviceState]policies.Action{
		client.DeviceEnabled:  policies.DeviceEnable,
		client.DeviceDisabled: policies.DeviceDisable,
		client.DeviceRevoked:  policies.DeviceRevoke,
	}[state]
	ref, _, err := c.changeDevice(ctx, p, action, in, name, form, func(d *store.Device) error {
		switch {
		case d.State == client.DeviceRevoked && state != d.State:
			return fault.WithHint(fault.Invalid("device %s has been revoked", name),
				"`remit device reassociate` gives it a computer again.")
		case state == client.DeviceRevoked:
			d.Invitation = ""
			d.InvitedUntil = time.Time{}
		case state == client.DeviceDisabled:
			d.Epoch++
		}
		d.State = state
		return nil
	})
	if err != nil {
		return nil, err
	}
	return c.deviceDetail(ctx, p, ref)
}

// Invite invites a computer to be a device. With reassociate, that takes the place of the one it has.
func (c *Catalog) Invite(
	ctx context.Context, p guard.Principal, in, name string, req client.InvitationRequest, reassociate bool, form *Form,
) (*client.Invitation, error) {
	life := cmp.Or(time.Duration(req.ExpiresIn), usualInvitation)
	action := policies.DeviceInvite
	if life < 0 || life > longestInvitation {
		return nil, fault.Invalid("an invitation lasts up to %s", client.Duration(longestInvitation))
	}
	if reassociate {
		action = policies.DeviceReassociate
	}
	secret := rand.Text()
	until := store.Now().Add(life)
	if !p.ExpiresAt.IsZero() && p.ExpiresAt.Before(until) {
		until = p.ExpiresAt
	}
	var voids bool
	ref, cautions, err := c.changeDevice(ctx, p, action, in, name, form, func(d *store.Device) error {
		voids = d.RunnerKey == "" && time.Now().Before(d.InvitedUntil)
		// A device that has been re-associated has no key, and can be invited again until a computer takes it.
		if !reassociate && (d.RunnerKey != "" || d.State == client.DeviceRevoked) {
			return fault.WithHint(fault.New(client.CodeInUse, "device %s has had a computer already", name),
				"`remit device reassociate` gives it another, or choose another name.")
		}
		if d.State == client.DeviceRevoked {
			d.State = client.DeviceEnabled
		}
		d.RunnerKey = ""
		d.Invitation = guard.Digest(secret)
		d.InvitedUntil = until
		return nil
	})
	if err != nil {
		return nil, err
	}
	invitation := &client.Invitation{Name: name, Scope: ref.Scope, ExpiresAt: until, Steps: []string{}}
	if !reassociate {
		invitation.Steps = remainingSteps(ref)
	}
	c.inviter.Address(invitation, secret)
	invitation.Warnings = append(invitation.Warnings, cautions...)
	if voids {
		invitation.Warnings = append(invitation.Warnings,
			client.Warning{Code: "voids_invitation", Message: "The device's earlier invitation no longer works."})
	}
	return invitation, nil
}

// IsOpen reports whether a computer can still take an invitation. Holding the invitation is all the right that this needs.
func (c *Catalog) IsOpen(ctx context.Context, invitation *client.Invitation) (bool, error) {
	token, err := devicelink.ParseToken(invitation.Token)
	if err != nil {
		return false, err
	}
	owner := scope.Scope(invitation.Scope)
	v := c.view(ctx)
	device := v.device(owner, deviceRef(owner, invitation.Name)).Row
	isLatest := device.Invitation == guard.Digest(token.Secret)
	return isLatest && device.RunnerKey == "" && time.Now().Before(device.InvitedUntil), v.err
}

func remainingSteps(ref client.Ref) []string {
	choose := fmt.Sprintf("Choose it in a profile: {kind: Profile, name: %s, scope: %s, runMode: device, device: %[1]s}",
		ref.Name, ref.Scope)
	if ownerOf(ref).Kind() == scope.Direct {
		document := fmt.Sprintf("{kind: Scope, name: %s, profile: %s}", ref.Scope, ref.Name)
		return []string{choose, "Use that profile; a member's own device needs no grant: " + document}
	}
	document := fmt.Sprintf("{kind: Scope, name: %s/WORKSPACE, profile: %s, devices: [%[2]s]}", ref.Scope, ref.Name)
	return []string{
		choose,
		"Use that profile in a chat's scope, and grant it the device, as choosing grants nothing: " + document,
	}
}
