package store

import (
	"context"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/scope"
)

// Device is how a device stands.
type Device struct {
	ID, Org string
	Scope   scope.Scope
	Name    string
	State   client.DeviceState
	// Epoch counts the times that all its processes had to end.
	Epoch int64
	// RunnerKey is a fingerprint. It is empty until a runner has taken up the invitation.
	RunnerKey string
	// Invitation is the digest of the latest one's secret.
	Invitation   string
	InvitedUntil time.Time
	System       *client.DeviceSystem
	SeenAt       time.Time
}

// Ref names the device's resource.
func (d Device) Ref() client.Ref {
	return client.Ref{Kind: client.KindDevice, Scope: string(d.Scope), Name: d.Name}
}

const deviceColumns = `id, org, scope, name, state, epoch, runner_key, invitation, invited_until, system, seen_at`

func (d *Device) fields() []any {
	return []any{
		&d.ID, &d.Org, &d.Scope, &d.Name, &d.State, &d.Epoch, &d.RunnerKey, &d.Invitation,
		micros{&d.InvitedUntil},
		asJSON(&d.System),
		micros{&d.SeenAt},
	}
}

// Device returns a device by its name.
func (q Queries) Device(ctx context.Context, ref client.Ref) (Device, error) {
	return one[Device](ctx, q, `SELECT `+deviceColumns+` FROM devices WHERE org = $1 AND scope = $2 AND name = $3`,
		scope.Scope(ref.Scope).Org(), ref.Scope, ref.Name)
}

// DeviceByID returns the device with an id.
func (q Queries) DeviceByID(ctx context.Context, id string) (Device, error) {
	return one[Device](ctx, q, `SELECT `+deviceColumns+` FROM devices WHERE id = $1`, id)
}

// DeviceByKey returns the device whose runner has a key.
func (q Queries) DeviceByKey(ctx context.Context, key string) (Device, error) {
	return one[Device](ctx, q, `SELECT `+deviceColumns+` FROM devices WHERE runner_key = $1 AND runner_key <> ''`, key)
}

// DeviceByInvitation returns the device whose latest invitation has a digest.
func (q Queries) DeviceByInvitation(ctx context.Context, digest string) (Device, error) {
	return one[Device](ctx, q, `SELECT `+deviceColumns+` FROM devices WHERE invitation = $1 AND invitation <> ''`, digest)
}

// Devices returns the devices within a scope.
func (q Queries) Devices(ctx context.Context, in scope.Scope) ([]Device, error) {
	return many[Device](ctx, q, `SELECT `+deviceColumns+` FROM devices WHERE `+q.withinByOrg("org", in)+` ORDER BY scope, name`, in)
}

// AddDevice adds a device, unless there is one of its name.
func (tx Tx) AddDevice(ctx context.Context, d Device) error {
	return tx.exec(ctx, `INSERT INTO devices (`+deviceColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)
		ON CONFLICT (org, scope, name) DO NOTHING`, d.fields()...)
}

// UpdateDevice stores what has been decided about a device.
func (tx Tx) UpdateDevice(ctx context.Context, d Device) error {
	return tx.exec(ctx, `UPDATE devices SET state = $2, epoch = $3, runner_key = $4, invitation = $5, invited_until = $6 WHERE id = $1`,
		d.ID, d.State, d.Epoch, d.RunnerKey, d.Invitation, micros{&d.InvitedUntil})
}

// SeeDevice stores what a device's runner has said, if it is still that device's.
func (tx Tx) SeeDevice(ctx context.Context, d Device) error {
	return tx.exec(ctx, `UPDATE devices SET system = $3, seen_at = $4 WHERE id = $1 AND runner_key = $2`, d.ID,
		d.RunnerKey, asJSON(&d.System), micros{&d.SeenAt})
}

// DeleteDevice deletes a device.
func (tx Tx) DeleteDevice(ctx context.Context, ref client.Ref) error {
	return tx.exec(ctx, `DELETE FROM devices WHERE org = $1 AND scope = $2 AND name = $3`, scope.Scope(ref.Scope).Org(),
		ref.Scope, ref.Name)
}

type operated struct{ DevicePin }

func (o *operated) fields() []any { return []any{asJSON(&o.DevicePin)} }

// Operated returns the devices that a session has operated, besides its own. SQLite does not keep them, as a
// broker that starts hears of them from each runner.
func (q Queries) Operated(ctx context.Context, sessionID string) (pins []DevicePin, err error) {
	if q.pg == nil {
		return nil, nil
	}
	rows, err := many[operated](ctx, q, `SELECT pin FROM operated_devices WHERE session_id = $1`, sessionID)
	for _, row := range rows {
		pins = append(pins, row.DevicePin)
	}
	return pins, err
}

// NoteOperated adds one to those.
func (s *Store) NoteOperated(ctx context.Context, sessionID string, pin DevicePin) error {
	if s.pg == nil {
		return nil
	}
	return s.Write(ctx, func(tx Tx) error {
		return tx.exec(ctx, `INSERT INTO operated_devices (session_id, device_id, pin) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`, sessionID, pin.ID, asJSON(&pin))
	})
}
