package catalog

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/decide/guard"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/lib/plain"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/store"
)

func turnAway(hint, format string, args ...any) error {
	return fault.WithHint(fault.New(client.CodeUnauthenticated, format, args...), hint)
}

const askAgain = "Ask for a new invitation, from `remit device invite` or `remit device reassociate`."

// Identify returns the device whose runner has a key, with what that runner says of its computer.
// A new key must bring an invitation.
func (c *Catalog) Identify(ctx context.Context, key string, hello *devicelink.Device) (store.Device, error) {
	text := func(said string) string { return plain.Cut(plain.Line(plain.Cut(said, 256)), 256) }
	system := &client.DeviceSystem{
		OS:          text(hello.OS),
		Arch:        text(hello.Arch),
		Hostname:    text(hello.Hostname),
		User:        text(hello.User),
		Root:        hello.Root,
		Home:        text(hello.Home),
		Runner:      text(hello.Runner),
		Confinement: reportedConfinement(hello.Confinement),
	}
	if hello.Ask == "irreversible" || hello.Ask == "always" {
		system.OwnerAsks = hello.Ask
	}
	row, err := c.store.DeviceByKey(ctx, key)
	switch {
	case errors.Is(err, store.ErrNotFound) && hello.Secret != "":
		return c.enrol(ctx, key, hello.Secret, system)
	case errors.Is(err, store.ErrNotFound):
		return row, turnAway(askAgain,
			"the broker does not know this computer: its device has been deleted, or given to another")
	case row.State == client.DeviceRevoked:
		return row, turnAway(askAgain, "the device %s has been revoked", row.Name)
	}
	row.System = system
	return row, err
}

func (c *Catalog) invited(ctx context.Context, secret string) (store.Device, error) {
	row, err := c.store.DeviceByInvitation(ctx, guard.Digest(secret))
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
	row.RunnerKey = key
	row.System = system
	row.SeenAt = store.Now()
	d.Row = row
	// A computer that could never be chosen does not spend the token.
	decision := c.guard.Placement(ctx,
		c.choosing(ctx, guard.Principal{Kind: client.PrincipalAdministrator}, row.Scope, d))
	b := c.audit.Begin()
	defer b.Close(ctx)
	for _, denial := range slices.Backward(decision.Deny) {
		if denial.Code == string(client.CodeDeviceUnsupported) {
			_ = decision.Record(b, "device:"+row.Name, "")
			return row, turnAway(denial.Hint+" The token is still good.", "%s", denial.Message)
		}
	}
	audit.Add(b, deviceEntry(row, "device.enrolled", "with the key "+key), system)
	return row, b.Commit(ctx, func(tx store.Tx) error {
		return errors.Join(tx.UpdateDevice(ctx, row), tx.SeeDevice(ctx, row))
	})
}

func deviceEntry(d store.Device, kind, summary string) audit.Entry {
	return audit.Entry{
		Kind:      kind,
		Principal: "device:" + d.Name,
		Scope:     d.Scope,
		Device:    d.Name,
		Summary:   label(d.Ref()) + ": " + summary,
	}
}

// See records that a device's runner has come or gone.
func (c *Catalog) See(ctx context.Context, d store.Device, kind, summary string) error {
	d.SeenAt = store.Now()
	b := c.audit.Begin()
	b.Note(deviceEntry(d, kind, summary))
	return b.Commit(ctx, func(tx store.Tx) error { return tx.SeeDevice(ctx, d) })
}
