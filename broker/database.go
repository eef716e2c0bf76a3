package broker

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/version"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/backup"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/state/vault"
)

// What the replicas agree on in their database.
const (
	keysSetting         = "keys"
	installationSetting = "installation"
	// historySetting changes when the database goes back in time, and the audit log's writers with it.
	historySetting = "history"
)

// keys are an installation's. None is ever in its database.
type keys struct{ audit, link, vault ed25519.PrivateKey }

func loadKeys(dir string, load func(path string) (ed25519.PrivateKey, error)) (k keys, err error) {
	for name, key := range map[string]*ed25519.PrivateKey{
		auditKeyFile: &k.audit,
		linkKeyFile:  &k.link,
		vaultKeyFile: &k.vault,
	} {
		*key, err = load(filepath.Join(dir, name))
		if err != nil {
			break
		}
	}
	return k, err
}

func (k keys) fingerprint() string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, k.audit.Public(), k.link.Public(), k.vault.Public())))
}

// sharedKeys returns the keys of a database. It makes them only for a new one.
func sharedKeys(ctx context.Context, db *store.Store, dir string) (keys, error) {
	unlock, err := db.Lock(ctx, keysSetting)
	if err != nil {
		return keys{}, err
	}
	defer unlock()
	load := readKey
	if _, err := db.Setting(ctx, keysSetting); errors.Is(err, store.ErrNotFound) {
		load = loadKey
		_ = os.MkdirAll(dir, 0o700) // if it fails, so does the load
	}
	k, err := loadKeys(dir, load)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return k, err
	}
	if err == nil {
		if agreed, err := db.Agree(ctx, keysSetting, k.fingerprint()); err != nil || agreed == k.fingerprint() {
			return k, err
		}
	}
	return k, fmt.Errorf("%s does not have this database's keys; copy %s, %s and %s there from another replica, or name their folder as keysDir", dir, auditKeyFile, linkKeyFile, vaultKeyFile)
}

// replicaLog returns the audit log of the replica in a slot. Each slot is a writer, so that none waits for
// another, and any can sign for one that died.
func replicaLog(
	ctx context.Context, db *store.Store, k keys, slot int, dir string, logger *slog.Logger, options ...audit.Option,
) (*audit.Log, error) {
	history, err := db.Agree(ctx, historySetting, "1")
	if err != nil {
		return nil, err
	}
	deriver := (*vault.Vault)(k.audit.Seed())
	writers := []ed25519.PrivateKey{k.audit} // this one wrote what was imported
	for slot := 1; slot <= store.MaxReplicas; slot++ {
		seed := deriver.Derive(fmt.Sprintf("audit writer %s %d", history, slot))
		writers = append(writers, ed25519.NewKeyFromSeed(seed))
	}
	options = append(options, audit.WithOtherWriters(writers...))
	return audit.New(db, db, writers[slot], filepath.Join(dir, auditAnchorFile), logger, options...), nil
}

// Imported says what [ImportDatabase] has done.
type Imported struct {
	// Rows counts them by table.
	Rows map[string]int64
	// Audit is the report on the audit log as it is in PostgreSQL.
	Audit *client.AuditReport
}

// ImportDatabase moves the installation in a data folder, whose broker is stopped, into a new PostgreSQL database.
// Live sessions go on if a broker starts on that folder and database within their lease.
func ImportDatabase(ctx context.Context, cfg Config) (*Imported, error) {
	cfg, err := cfg.complete()
	if err != nil {
		return nil, err
	}
	path := filepath.Join(cfg.DataDir, databaseFile)
	if _, err := os.Stat(path); err != nil {
		return nil, fmt.Errorf("%s has no SQLite database: %w", cfg.DataDir, err)
	}
	held, err := lock(ctx, cfg.DataDir, time.Second)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; stop it first", cfg.DataDir, err)
	}
	defer held.Close()
	k, err := loadKeys(cfg.DataDir, readKey)
	if err != nil {
		return nil, err
	}
	to, err := store.OpenShared(ctx, cfg.Database)
	if err != nil {
		return nil, err
	}
	defer to.Close()
	site, err := siteID(cfg.DataDir)
	if err != nil {
		return nil, err
	}
	done := &Imported{}
	settings := map[string]string{keysSetting: k.fingerprint(), installationSetting: installationID(cfg.DataDir, k.link)}
	if token, err := os.ReadFile(filepath.Join(cfg.DataDir, adminTokenFile)); err == nil { // it may have been revoked
		settings[takenSetting(strings.TrimSpace(string(token)))] = "taken"
	}
	if err := withLog(ctx, cfg.DataDir, func(from *store.Store, log *audit.Log) (err error) {
		err = log.Checkpoint(ctx)
		if err == nil {
			done.Rows, err = to.Import(ctx, from, site, settings)
		}
		return err
	}); err != nil {
		return nil, err
	}
	// A broker that went on with it would run the same commands, and sign another history.
	if err := os.Rename(path, filepath.Join(cfg.DataDir, importedFile)); err != nil {
		return nil, err
	}
	err = asReplica(ctx, to, k, cfg, func(log *audit.Log) (err error) {
		done.Audit, err = log.Verify(ctx, "", nil)
		return err
	})
	return done, err
}

// asReplica gives a job a place among the replicas, in which it holds nothing.
func asReplica(ctx context.Context, db *store.Store, k keys, cfg Config, job func(*audit.Log) error) error {
	me, err := db.Join(ctx, store.Replica{Version: version.String()}, 10*time.Minute, 0)
	if err != nil {
		return err
	}
	log, err := replicaLog(ctx, db, k, me.Slot, cfg.DataDir, cfg.Logger)
	if err == nil {
		err = job(log)
	}
	return errors.Join(err, db.Write(ctx, func(tx store.Tx) error { return tx.Leave(ctx) }))
}

// SettleDatabase does for a PostgreSQL database that has gone back in time what [Restore] does for a backup.
// No replica may be running.
func SettleDatabase(ctx context.Context, cfg Config) (*Restored, error) {
	cfg, err := cfg.complete()
	if err != nil {
		return nil, err
	}
	db, err := store.OpenShared(ctx, cfg.Database)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	last, err := db.AuditRecords(ctx, "", client.AuditQuery{Limit: 1}, 0)
	if err != nil || len(last.Rows) == 0 {
		return nil, cmp.Or(err, errors.New("no broker has used that database"))
	}
	if all, expired, err := db.Replicas(ctx); err != nil || int64(len(all)) > expired {
		return nil, cmp.Or(err, errors.New("replicas are using that database; stop them, and let their leases run out"))
	}
	k, err := sharedKeys(ctx, db, cfg.KeysDir)
	if err != nil {
		return nil, err
	}
	// This machine's anchors are of the history that was lost.
	cfg.DataDir, err = os.MkdirTemp("", "remit-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(cfg.DataDir)
	if err := asReplica(ctx, db, k, cfg, func(log *audit.Log) error {
		return errors.Join(log.Checkpoint(ctx), db.Write(ctx, func(tx store.Tx) error {
			return errors.Join(tx.ExpelExpired(ctx), tx.PruneNotices(ctx, 0),
				tx.PutSetting(ctx, historySetting, strconv.FormatInt(time.Now().UnixMicro(), 10)))
		}))
	}); err != nil {
		return nil, err
	}
	restored := &Restored{TakenAt: last.Last().Time}
	return restored, asReplica(ctx, db, k, cfg, func(log *audit.Log) error {
		done, err := backup.Settle(ctx, db, log, restored.TakenAt, backup.Anywhere)
		restored.Sessions = done.Sessions
		restored.Execs = done.Execs
		restored.Approvals = done.Approvals
		if err == nil {
			restored.Audit, err = log.Verify(ctx, "", nil)
		}
		return err
	})
}
