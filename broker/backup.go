package broker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/version"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/backup"
	"github.com/remit-exec/remit/internal/state/store"
)

// backedUp leaves out the audit log's key. A restored broker writes new chains under a new one, as going on
// with the old would give two histories one signature.
var backedUp = []string{linkKeyFile, vaultKeyFile, databaseFile}

// Backup writes a backup of a data folder, which a broker may be using. It holds every stored secret with its
// key, and no disk or template. The report is that of the audit log in it. The folder needs room for a copy of the database.
func Backup(ctx context.Context, dataDir string, to io.Writer) (*client.AuditReport, error) {
	if checkSQLite(dataDir) != nil {
		return nil, fmt.Errorf("the broker of %s keeps its state in PostgreSQL; back that up with pg_dump, and keep a copy of the three .key files", dataDir)
	}
	if _, err := os.Stat(filepath.Join(dataDir, auditKeyFile)); err != nil {
		return nil, fmt.Errorf("%s is not a broker's data folder: %w", dataDir, err)
	}
	dir := filepath.Join(dataDir, "backup")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	held, err := lock(ctx, dir, 0)
	if errors.Is(err, errLocked) {
		return nil, errors.New("another backup of that folder is under way")
	}
	if err != nil {
		return nil, err
	}
	defer held.Close()
	dir = filepath.Join(dir, "copy")
	defer os.RemoveAll(dir)
	if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700)); err != nil { // a killed backup leaves one
		return nil, err
	}
	// First, so that the anchors are not ahead of the database.
	for _, name := range []string{auditAnchorFile, auditKeyFile, linkKeyFile, vaultKeyFile} {
		text, err := os.ReadFile(filepath.Join(dataDir, name))
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, name), text, 0o600)
		}
		if err != nil && (name != auditAnchorFile || !errors.Is(err, fs.ErrNotExist)) {
			return nil, err
		}
	}
	manifest := backup.Manifest{Format: backup.Format, Version: version.String(), TakenAt: store.Now(), Files: backedUp}
	if err := store.Snapshot(ctx, filepath.Join(dataDir, databaseFile), filepath.Join(dir, databaseFile)); err != nil {
		return nil, fmt.Errorf("copying the database: %w", err)
	}
	var report *client.AuditReport
	if err := withLog(ctx, dir, func(_ *store.Store, log *audit.Log) (err error) {
		report, err = log.Verify(ctx, "", nil) // which signs each chain to its end
		return err
	}); err != nil {
		return nil, err
	}
	return report, backup.Pack(to, dir, manifest)
}

func withLog(ctx context.Context, dir string, use func(*store.Store, *audit.Log) error) error {
	key, err := loadKey(filepath.Join(dir, auditKeyFile))
	if err != nil {
		return err
	}
	db, err := store.Open(ctx, filepath.Join(dir, databaseFile), store.Durable)
	if err != nil {
		return err
	}
	return errors.Join(use(db,
		audit.New(db, db, key, filepath.Join(dir, auditAnchorFile), slog.New(slog.DiscardHandler))), db.Close())
}

// Restored says what [Restore] has done.
type Restored struct {
	TakenAt time.Time
	// These were live when the backup was taken, and have been ended.
	Sessions, Execs, Approvals int
	Audit                      *client.AuditReport
	// Disks counts the disks and templates that are lost. A backup holds none, so only those in a bucket remain.
	Disks int
}

// Restore makes a data folder, which must be missing or empty, from a backup. A broker that starts there
// runs no command again, and honours no grant or invitation from before.
func Restore(ctx context.Context, from io.Reader, dataDir string) (_ *Restored, err error) {
	if err := os.MkdirAll(dataDir, 0o700); err != nil {
		return nil, err
	}
	held, err := lock(ctx, dataDir, 0)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", dataDir, err)
	}
	defer held.Close()
	const staging = "restoring"
	entries, err := os.ReadDir(dataDir)
	for _, entry := range entries {
		if name := entry.Name(); name != lockFile && name != staging && name != "lost+found" {
			return nil, fmt.Errorf("%s is not empty; move it aside, or restore to another folder", dataDir)
		}
	}
	dir := filepath.Join(dataDir, staging)
	defer os.RemoveAll(dir)
	if err := errors.Join(err, os.RemoveAll(dir), os.Mkdir(dir, 0o700)); err != nil {
		return nil, err
	}
	manifest, err := backup.Unpack(from, dir, backedUp...)
	if err != nil {
		return nil, err
	}
	var done backup.Settled
	var report *client.AuditReport
	if err := withLog(ctx, dir, func(db *store.Store, log *audit.Log) (err error) {
		done, err = backup.Settle(ctx, db, log, manifest.TakenAt, backup.InBucket)
		if err == nil {
			report, err = log.Verify(ctx, "", nil)
		}
		return err
	}); err != nil {
		return nil, err
	}
	for _, name := range append([]string{auditKeyFile, auditAnchorFile}, backedUp...) { // the database last
		if err := os.Rename(filepath.Join(dir, name), filepath.Join(dataDir, name)); err != nil {
			return nil, err
		}
	}
	return &Restored{done.TakenAt, done.Sessions, done.Execs, done.Approvals, report, done.Disks}, nil
}
