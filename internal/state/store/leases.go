package store

import (
	"context"
	"errors"
	"time"

	"github.com/remit-exec/remit/internal/domain/change"
	"github.com/remit-exec/remit/internal/domain/ids"
)

// A lease says which replica holds a session, with the links to its sandboxes, or a device's link. It lasts as
// long as that replica's own. Its token grows each time that it changes hands.

// Holder is who has a lease. Replica is 0 if nobody has.
type Holder struct {
	Replica int64
	Address string
	Token   int64
}

func (h *Holder) fields() []any { return []any{&h.Replica, &h.Address, &h.Token} }

// Mine reports whether this store's replica is the holder.
func (q Queries) Mine(h Holder) bool { return h.Replica == q.pg.me.ID }

const holderColumns = `coalesce(r.id, 0), coalesce(r.address, ''), l.token`

// SessionLease is a session's.
type SessionLease struct {
	SessionID string
	Holder
}

func (l *SessionLease) fields() []any { return append([]any{&l.SessionID}, l.Holder.fields()...) }

// sessionLease returns the lease of the session whose id a query yields. A stopped session has none, so its requests go
// to the replica that [preferredReplica] picks.
func (q Queries) sessionLease(ctx context.Context, which string, args ...any) (SessionLease, error) {
	return one[SessionLease](ctx, q,
		`SELECT s.id, coalesce(r.id, 0), coalesce(r.address, ''), coalesce(l.token, 0) FROM sessions s
		LEFT JOIN session_leases l ON l.session_id = s.id
		LEFT JOIN replicas r ON r.id = CASE WHEN s.ended_at = 0 AND s.run_state = 'stopped'
			THEN (`+preferredReplica(`SELECT site FROM disks WHERE session_id = s.id`, `s.id`)+`) ELSE l.replica END
		WHERE s.id = (`+which+`) AND (r.id IS NOT NULL OR s.ended_at = 0)`, args...)
}

// preferredReplica returns a query for a replica at one of some sites, or else for any. Every replica gets the same
// answer for one key, so the requests that would wake a session all go to one place.
func preferredReplica(sites, key string) string {
	return `SELECT id FROM replicas WHERE address <> '' ORDER BY site IN (` + sites + `) DESC, md5(id || ` + key + `) LIMIT 1`
}

// LeaseOf returns the lease that is needed to serve a session, a turn or an exec. What has ended needs none. For a disk
// it returns a replica at the disk's site, if the disk has one.
func (q Queries) LeaseOf(ctx context.Context, id string) (SessionLease, error) {
	switch ids.PrefixOf(id) {
	case ids.Session:
		return q.sessionLease(ctx, `$1`, id)
	case ids.Turn:
		return q.sessionLease(ctx, `SELECT session_id FROM turns WHERE id = $1`, id)
	case ids.Exec:
		return q.sessionLease(ctx, `SELECT session_id FROM execs WHERE id = $1 AND ended_at = 0`, id)
	case ids.Disk:
		return one[SessionLease](ctx, q, `SELECT '', r.id, r.address, 0 FROM disks d JOIN replicas r ON r.site = d.site
			WHERE d.id = $1 AND r.address <> '' ORDER BY r.id DESC LIMIT 1`, id)
	}
	return SessionLease{}, ErrNotFound
}

// ConversationLease returns that of a conversation's live session.
func (q Queries) ConversationLease(ctx context.Context, in, conversation string) (SessionLease, error) {
	return q.sessionLease(ctx,
		`SELECT id FROM sessions WHERE scope = $1 AND conversation = $2 AND conversation <> '' AND ended_at = 0`, in,
		conversation)
}

func (tx Tx) leaseSession(ctx context.Context, id string) error {
	if tx.pg == nil {
		return nil
	}
	return tx.exec(ctx, `INSERT INTO session_leases (session_id, replica, site) VALUES ($1, $2, $3)
		ON CONFLICT (session_id) DO UPDATE SET replica = $2, site = $3`, id, tx.pg.me.ID, tx.pg.me.Site)
}

// claimable leaves sandboxes and disks at another site to the replicas there, for $2 milliseconds.
const claimable = `replica IS NULL AND (site = $1 OR free_since < now() - $2 * interval '1ms' OR NOT EXISTS (
	SELECT 1 FROM sandboxes s WHERE s.session_id = l.session_id
	UNION ALL SELECT 1 FROM disks d WHERE d.session_id = l.session_id AND d.site <> ''))`

// AnyClaimable reports whether [Tx.ClaimSessions] would find one.
func (q Queries) AnyClaimable(ctx context.Context, siteWait time.Duration) (bool, error) {
	found, err := many[number](ctx, q, `SELECT 1 FROM session_leases l WHERE `+claimable+` LIMIT 1`, q.pg.me.Site,
		siteWait.Milliseconds())
	return len(found) > 0, err
}

// ClaimSessions takes up to limit leases that nobody holds.
func (tx Tx) ClaimSessions(ctx context.Context, siteWait time.Duration, limit int) ([]SessionLease, error) {
	return many[SessionLease](ctx, tx.Queries, `UPDATE session_leases SET replica = $3, site = $1, token = token + 1
		WHERE session_id = ANY (ARRAY (SELECT session_id FROM session_leases l WHERE `+claimable+
		` LIMIT $4 FOR UPDATE SKIP LOCKED))
		RETURNING session_id, replica, '', token`, tx.pg.me.Site, siteWait.Milliseconds(), tx.pg.me.ID, limit)
}

// DropLeases deletes those of the sessions that ended or stopped before a time, and that have no exec left to finish.
func (tx Tx) DropLeases(ctx context.Context, before time.Time) error {
	return tx.exec(ctx, `DELETE FROM session_leases l USING sessions s WHERE s.id = l.session_id 
		AND (s.ended_at BETWEEN 1 AND $1 OR (s.run_state = 'stopped' AND s.paused_at < $1))
		AND NOT EXISTS (SELECT 1 FROM execs e WHERE e.session_id = s.id AND e.ended_at = 0)`, micros{&before})
}

// DeviceLease is that of a device's link, with what its holder says of it.
type DeviceLease struct {
	DeviceID string
	Holder
	BootID string
	// Away is the goodbye of a runner that has said one, and Since when that was.
	Away  string
	Since time.Time
	// OthersSlots is as [Queries.OthersSlots] has it.
	OthersSlots int
}

func (l *DeviceLease) fields() []any {
	return append([]any{&l.DeviceID, &l.BootID, &l.Away, micros{&l.Since}, &l.OthersSlots}, l.Holder.fields()...)
}

const selectDeviceLeases = `SELECT l.device_id, l.boot_id, l.away, l.since,
	(SELECT coalesce(sum(taken), 0) FROM device_places p WHERE p.device_id = l.device_id AND p.replica <> $1), ` +
	holderColumns + `
	FROM device_leases l LEFT JOIN replicas r ON r.id = l.replica`

// DeviceLease returns a device's, which is zero if it has never had a link.
func (q Queries) DeviceLease(ctx context.Context, id string) (DeviceLease, error) {
	leases, err := q.DeviceLeases(ctx, id)
	return append(leases, DeviceLease{})[0], err
}

// DeviceLeases returns that of one device, or with "" of all.
func (q Queries) DeviceLeases(ctx context.Context, id string) ([]DeviceLease, error) {
	if id == "" {
		return many[DeviceLease](ctx, q, selectDeviceLeases, q.pg.me.ID)
	}
	return many[DeviceLease](ctx, q, selectDeviceLeases+` WHERE l.device_id = $2`, q.pg.me.ID, id)
}

// ClaimDevice takes a device's lease from whoever has it, and returns the new token.
func (tx Tx) ClaimDevice(ctx context.Context, id, bootID string) (int64, error) {
	token, err := one[number](ctx, tx.Queries,
		`INSERT INTO device_leases AS l (device_id, replica, boot_id) VALUES ($1, $2, $3)
		ON CONFLICT (device_id) DO UPDATE SET replica = $2, boot_id = $3, away = '', token = l.token + 1 RETURNING token`,
		id, tx.pg.me.ID, bootID)
	return token.N, errors.Join(err, tx.Announce(ctx, change.DeviceLease{DeviceID: id}))
}

// ReportDevice records a goodbye, and unless held is set gives up the lease. With a stale token it does nothing.
func (tx Tx) ReportDevice(ctx context.Context, id string, token int64, away string, held bool) error {
	return errors.Join(tx.Announce(ctx, change.DeviceLease{DeviceID: id}), tx.exec(ctx,
		`UPDATE device_leases SET away = $3, since = $4, replica = CASE WHEN $5 THEN replica END WHERE device_id = $1 AND token = $2`, id, token, away, Now().UnixMicro(), held))
}

// OthersSlots counts the slots on a device that other replicas' sessions have.
func (q Queries) OthersSlots(ctx context.Context, id string) (int, error) {
	sum, err := one[number](ctx, q,
		`SELECT coalesce(sum(taken), 0) FROM device_places WHERE device_id = $1 AND replica <> $2`, id, q.pg.me.ID)
	return int(sum.N), err
}

// SetSlots records how many slots this replica's sessions have.
func (tx Tx) SetSlots(ctx context.Context, id string, taken int) error {
	if taken == 0 {
		return tx.exec(ctx, `DELETE FROM device_places WHERE device_id = $1 AND replica = $2`, id, tx.pg.me.ID)
	}
	return tx.exec(ctx, `INSERT INTO device_places (device_id, replica, taken) VALUES ($1, $2, $3) ON CONFLICT (device_id, replica) DO UPDATE SET taken = $3`, id, tx.pg.me.ID, taken)
}
