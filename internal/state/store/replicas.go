package store

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// MaxReplicas bounds those that hold a lease at once, dead or alive.
const MaxReplicas = 64

// Replica is one run of one broker on a shared store. Its id is never used again.
type Replica struct {
	ID int64
	// Slot, from 1, is the lowest that was free when it joined.
	Slot int
	// Address is where the others reach it.
	Address string
	// Site names its data folder, from which alone some sandboxes can be reached.
	Site    string
	Version string
}

const replicaColumns = `id, slot, address, site, version`

func (r *Replica) fields() []any { return []any{&r.ID, &r.Slot, &r.Address, &r.Site, &r.Version} }

// Join makes the store a replica's, whose lease must then be renewed. predecessor, unless it is 0, is known to be dead.
func (s *Store) Join(ctx context.Context, me Replica, lease time.Duration, predecessor int64) (Replica, error) {
	q, done, err := s.pg.begin(ctx, s.pg.writer, "BEGIN")
	if err != nil {
		return me, err
	}
	defer done()
	tx := Tx{q}
	// Those that are long gone go at once, or a loop of crashes would use up the slots.
	if err := errors.Join(tx.Exclude(ctx, "join"),
		tx.expel(ctx, `id = $1 OR expires_at < now() - interval '10min'`, predecessor)); err != nil {
		return me, err
	}
	me, err = one[Replica](ctx, q, `INSERT INTO replicas (slot, address, site, version, expires_at)
		SELECT slot, $1, $2, $3, now() + $4 * interval '1ms' FROM generate_series(1, $5::int) AS slot WHERE slot NOT IN (SELECT slot FROM replicas) ORDER BY slot LIMIT 1
		RETURNING `+replicaColumns, me.Address, me.Site, me.Version, lease.Milliseconds(), MaxReplicas)
	if errors.Is(err, ErrNotFound) {
		return me, fmt.Errorf("the database has %d replicas, which is the limit", MaxReplicas)
	}
	if err != nil {
		return me, err
	}
	if err := q.exec(ctx, `INSERT INTO replica_commits (replica) VALUES ($1)`, me.ID); err != nil {
		return me, err
	}
	s.pg.me = me
	return me, q.exec(ctx, "COMMIT")
}

// Renew extends the replica's lease, by the database's clock.
func (s *Store) Renew(ctx context.Context, lease time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, lease/2)
	defer cancel()
	return s.pg.fence(s.pg.on(s.pg.pulse).db.change(ctx,
		`UPDATE replicas SET expires_at = clock_timestamp() + $2 * interval '1ms' WHERE id = $1`, []any{
			s.pg.me.ID, lease.Milliseconds(),
		}))
}

// Fenced is closed when the store takes no more writes, for the reason [ErrFenced]. For SQLite it is nil.
func (s *Store) Fenced() <-chan struct{} {
	if s.pg == nil {
		return nil
	}
	return s.pg.life.Done()
}

// Outages counts the statements that the database has failed.
func (s *Store) Outages() int64 { return s.pg.outages.Load() }

// Replicas returns them all, oldest first, and how many of them have let their lease run out.
func (q Queries) Replicas(ctx context.Context) (all []Replica, expired int64, err error) {
	all, err = many[Replica](ctx, q, `SELECT `+replicaColumns+` FROM replicas ORDER BY id`)
	if err != nil {
		return nil, 0, err
	}
	count, err := one[number](ctx, q, `SELECT count(*) FROM replicas WHERE expires_at < now()`)
	return all, count.N, err
}

// ExpelExpired removes the other replicas whose leases have run out, and frees all that they held.
func (tx Tx) ExpelExpired(ctx context.Context) error {
	return tx.expel(ctx, `id <> $1 AND expires_at < now()`, tx.pg.me.ID)
}

// Leave does the same for this one.
func (tx Tx) Leave(ctx context.Context) error { return tx.expel(ctx, `id = $1`, tx.pg.me.ID) }

// expel passes over a replica that is in the middle of a write.
func (tx Tx) expel(ctx context.Context, condition string, id int64) error {
	found, err := many[number](ctx, tx.Queries,
		`SELECT id FROM replicas JOIN replica_commits ON replica = id WHERE `+condition+` FOR UPDATE SKIP LOCKED`, id)
	for _, gone := range found {
		err = errors.Join(err,
			tx.exec(ctx, `UPDATE session_leases SET replica = NULL, free_since = now() WHERE replica = $1`, gone.N),
			tx.exec(ctx, `DELETE FROM replicas WHERE id = $1`, gone.N),
			tx.exec(ctx, `SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = $1 AND datname = current_database() AND usename = current_user`, lockHolder(gone.N)))
	}
	return err
}

// Setting returns what the replicas have agreed on under a name, or [ErrNotFound].
func (q Queries) Setting(ctx context.Context, name string) (string, error) {
	found, err := one[word](ctx, q, `SELECT value FROM settings WHERE name = $1`, name)
	return found.Text, err
}

// Agree stores a value unless the name has one, and returns the one that it then has. It needs no replica.
func (s *Store) Agree(ctx context.Context, name, value string) (string, error) {
	err := s.exec(ctx, `INSERT INTO settings (name, value) VALUES ($1, $2) ON CONFLICT DO NOTHING`, name,
		value)
	if err != nil {
		return "", err
	}
	return s.Setting(ctx, name)
}

// PutSetting stores a value.
func (tx Tx) PutSetting(ctx context.Context, name, value string) error {
	return tx.exec(ctx, `INSERT INTO settings (name, value) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = excluded.value`, name, value)
}
