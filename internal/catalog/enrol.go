package catalog

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/audit"
	"github.com/remit-exec/remit/internal/fault"
	"github.com/remit-exec/remit/internal/guard"
	"github.com/remit-exec/remit/internal/ids"
	"github.com/remit-exec/remit/internal/plain"
	"github.com/remit-exec/remit/internal/scope"
	"github.com/remit-exec/remit/internal/store"
	"github.com/remit-exec/remit/policies"
)

const usualInvitation, longestInvitation = time.Hour, 7 * 24 * time.Hour

func newDevice(ref client.Ref) store.Device {
	return store.Device{ID: ids.New(ids.Device), Org: ownerOf(ref).Org(), Scope: ownerOf(ref), Name: ref.Name, State: client.DeviceEnabled}
}

func (c *Catalog) deviceOwner(ctx context.Context, p guard.Principal, in string) (scope.Scope, error) {
	owner, err := c.Resolve(ctx, p, in)
	if owner = cmp.Or(owner, DefaultName); err == nil && owner.Kind() != scope.Org && owner.Kind() != scope.Direct {
		err = fault.Invalid("a device belongs to an org or a direct chat; give it to %q, and grant it in the Scope %q", owner.Org(), owner)
	}
	return owner, err
}

// changeDevice authorizes an action on a device, stores what change makes of it, and puts that into effect.
func (c *Catalog) changeDevice(ctx context.Context, p guard.Principal, action policies.Action, in, name string, change func(*store.Device) error) (client.Ref, error) {
	owner, err := c.deviceOwner(ctx, p, in)
	ref := deviceRef(owner, name)
	if err != nil {
		return ref, err
	} else if err := scope.CheckName(name); err != nil {
		return ref, fault.Invalid("%v", err)
	}
	done, err := c.edit(ctx)
	if err != nil {
		return ref, err
	}
	defer done()
	b := c.Audit.Begin()
	defer b.Close(ctx)
	if err := c.Guard.Check(ctx, b, p, guard.Request{Action: action, Scope: owner, Target: label(ref), Resource: &policies.Resource{Kind: string(ref.Kind), Name: name}}); err != nil {
		return ref, err
	}
	v := c.view(ctx)
	v.org(owner.Org())
	if v.row(ref) == nil && action == policies.DeviceInvite {
		v.changed = map[client.Ref]*store.Resource{ref: new(encode(ref, client.Device{Ref: ref}))}
		v.err = cmp.Or(v.err, checkRoom(v, p, nil))
	}
	row := v.device(owner, ref).Row
	if v.err != nil || row.ID == "" {
		return ref, cmp.Or(v.err, missing(ref))
	} else if err := change(&row); err != nil {
		return ref, err
	}
	b.Note(audit.Entry{Kind: strings.TrimSuffix(string(action), "e") + "ed", Principal: p.String(), Scope: owner, Device: ref.Name, Summary: label(ref)})
	c.changing.Lock()
	err = b.Commit(ctx, func(tx store.Tx) error {
		return errors.Join(tx.PutResource(ctx, *v.row(ref)), tx.AddDevice(ctx, row), tx.UpdateDevice(ctx, row),
			tx.Announce(ctx, store.Notice{Topic: store.DevicesChanged, Subject: owner.Org()}))
	})
	c.changing.Unlock()
	if err == nil {
		c.devicesChanged(context.WithoutCancel(ctx), scope.Scope(owner.Org()))
	}
	return ref, err
}

// SetDeviceState disables, enables or revokes a device.
func (c *Catalog) SetDeviceState(ctx context.Context, p guard.Principal, in, name string, state client.DeviceState) (*client.DeviceDetail, error) {
	action := map[client.DeviceState]policies.Action{
		client.DeviceEnabled: policies.DeviceEnable, client.DeviceDisabled: policies.DeviceDisable, client.DeviceRevoked: policies.DeviceRevoke,
	}[state]
	ref, err := c.changeDevice(ctx, p, action, in, name, func(d *store.Device) error {
		switch {
		case d.State == client.DeviceRevoked && state != d.State:
			return fault.WithHint(fault.Invalid("device %s has been revoked", name), "`remit device reassociate` gives it a computer again.")
		case state == client.DeviceRevoked:
			d.Invitation, d.InvitedUntil = "", time.Time{}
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
func (c *Catalog) Invite(ctx context.Context, p guard.Principal, in, name string, req client.InvitationRequest, reassociate bool) (*client.Invitation, error) {
	life, action := cmp.Or(time.Duration(req.ExpiresIn), usualInvitation), policies.DeviceInvite
	if life < 0 || life > longestInvitation {
		return nil, fault.Invalid("an invitation lasts up to %s", client.Duration(longestInvitation))
	} else if reassociate {
		action = policies.DeviceReassociate
	}
	secret, until := rand.Text(), store.Now().Add(life)
	if !p.ExpiresAt.IsZero() && p.ExpiresAt.Before(until) {
		until = p.ExpiresAt
	}
	ref, err := c.changeDevice(ctx, p, action, in, name, func(d *store.Device) error {
		if !reassociate && (d.System != nil || d.State == client.DeviceRevoked) {
			return fault.WithHint(fault.New(client.CodeInUse, "device %s has had a computer already", name), "`remit device reassociate` gives it another, or choose another name.")
		} else if d.State == client.DeviceRevoked {
			d.State = client.DeviceEnabled
		}
		d.RunnerKey, d.Invitation, d.InvitedUntil = "", guard.Digest(secret), until
		return nil
	})
	if err != nil {
		return nil, err
	}
	invitation := &client.Invitation{Name: name, Scope: ref.Scope, ExpiresAt: until, Steps: []string{}}
	if !reassociate {
		invitation.Steps = remainingSteps(ref)
	}
	c.Address(invitation, secret)
	return invitation, nil
}

func remainingSteps(ref client.Ref) []string {
	choose := fmt.Sprintf("Choose it in a profile: {kind: Profile, name: %s, scope: %s, runMode: device, device: %[1]s}", ref.Name, ref.Scope)
	if ownerOf(ref).Kind() == scope.Direct {
		return []string{choose, fmt.Sprintf("Use that profile; a member's own device needs no grant: {kind: Scope, name: %s, profile: %s}", ref.Scope, ref.Name)}
	}
	return []string{choose, fmt.Sprintf("Use that profile in a chat's scope, and grant it the device, as choosing grants nothing: {kind: Scope, name: %s/WORKSPACE, profile: %s, devices: [%[2]s]}", ref.Scope, ref.Name)}
}

func turnAway(hint, format string, args ...any) error {
	return fault.WithHint(fault.New(client.CodeUnauthenticated, format, args...), hint)
}

const askAgain = "Ask for a new invitation, from `remit device invite` or `remit device reassociate`."

// Identify returns the device whose runner has a key, with what that runner says of its computer.
// A new key must bring an invitation.
func (c *Catalog) Identify(ctx context.Context, key string, hello *devicelink.Device) (store.Device, error) {
	text := func(said string) string { return plain.Cut(plain.Line(plain.Cut(said, 256)), 256) }
	system := &client.DeviceSystem{
		OS: text(hello.OS), Arch: text(hello.Arch), Hostname: text(hello.Hostname), User: text(hello.User), Root: hello.Root, Home: text(hello.Home), Runner: text(hello.Runner),
	}
	row, err := c.Store.DeviceByKey(ctx, key)
	switch {
	case errors.Is(err, store.ErrNotFound) && hello.Secret != "":
		return c.enrol(ctx, key, hello.Secret, system)
	case errors.Is(err, store.ErrNotFound):
		return row, turnAway(askAgain, "the broker does not know this computer: its device has been deleted, or given to another")
	case row.State == client.DeviceRevoked:
		return row, turnAway(askAgain, "the device %s has been revoked", row.Name)
	}
	row.System = system
	return row, err
}

func (c *Catalog) invited(ctx context.Context, secret string) (store.Device, error) {
	row, err := c.Store.DeviceByInvitation(ctx, guard.Digest(secret))
	switch {
	case errors.Is(err, store.ErrNotFound):
		return row, turnAway(askAgain, "the broker does not know this token, or a later one has replaced it")
	case err != nil:
		return row, err
	case row.RunnerKey != "":
		return row, turnAway(askAgain+" If that was not you, have the device revoked.", "this token has been used already")
	case time.Now().After(row.InvitedUntil):
		return row, turnAway(askAgain, "this token expired at %s", row.InvitedUntil.Format(time.RFC3339))
	}
	return row, nil
}

func (c *Catalog) enrol(ctx context.Context, key, secret string, system *client.DeviceSystem) (store.Device, error) {
	if row, err := c.invited(ctx, secret); err != nil { // so that strangers never hold the lock
		return row, err
	}
	done, err := c.edit(ctx)
	if err != nil {
		return store.Device{}, err
	}
	defer done()
	row, err := c.invited(ctx, secret)
	v := c.view(ctx)
	d := v.device(row.Scope, row.Ref())
	if err := cmp.Or(err, v.err); err != nil {
		return row, err
	}
	row.RunnerKey, row.System, row.SeenAt = key, system, store.Now()
	d.Row = row
	// A computer that could never be chosen does not spend the token.
	decision, _ := c.Guard.Placement(ctx, c.choosing(ctx, guard.Principal{Kind: client.PrincipalAdministrator}, row.Scope, d))
	if i := slices.IndexFunc(decision.Deny, func(d policies.Denial) bool { return d.Code == string(client.CodeDeviceUnsupported) }); i >= 0 {
		reasons := slices.DeleteFunc(decision.Deny, func(d policies.Denial) bool { return d.Code != string(client.CodeDeviceUnsupported) })
		last := reasons[len(reasons)-1]
		return row, turnAway(last.Hint+" The token is still good.", "%s", last.Message)
	}
	b := c.Audit.Begin()
	audit.Add(b, deviceEntry(row, "device.enrolled", "with the key "+key), system)
	return row, b.Commit(ctx, func(tx store.Tx) error { return errors.Join(tx.UpdateDevice(ctx, row), tx.SeeDevice(ctx, row)) })
}

func deviceEntry(d store.Device, kind, summary string) audit.Entry {
	return audit.Entry{Kind: kind, Principal: "device:" + d.Name, Scope: d.Scope, Device: d.Name, Summary: label(d.Ref()) + ": " + summary}
}

// See records that a device's runner has come or gone.
func (c *Catalog) See(ctx context.Context, d store.Device, kind, summary string) error {
	d.SeenAt = store.Now()
	b := c.Audit.Begin()
	b.Note(deviceEntry(d, kind, summary))
	return b.Commit(ctx, func(tx store.Tx) error { return tx.SeeDevice(ctx, d) })
}
