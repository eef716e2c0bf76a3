package broker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/state/store"
	"github.com/remit-exec/remit/internal/target/disk"
)

// A broker destroys every sandbox and disk that its database does not know, and loses those of another runtime. So the checks
// here keep it from starting on the wrong database, or on another runtime than the last broker had.

// checkDatabaseIsThere refuses a folder that has been used, and whose SQLite database is missing or empty.
func checkDatabaseIsThere(dir string) error {
	if info, err := os.Stat(filepath.Join(dir, databaseFile)); err == nil && info.Size() > 0 {
		return nil
	}
	var signs []string
	for _, name := range []string{linkKeyFile, vaultKeyFile, databaseFile + "-wal"} {
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil && info.Size() > 0 {
			signs = append(signs, name)
		}
	}
	for _, name := range []string{sandboxesDir, volumesDir, archivesDir} {
		if holdsAny(dir, name) {
			signs = append(signs, name)
		}
	}
	if len(signs) == 0 {
		return nil
	}
	return fmt.Errorf("%s is missing or empty, although the folder is not new: it has %s; put the database back, "+
		"or use an empty folder to start afresh or to restore a backup", databaseFile, strings.Join(signs, ", "))
}

func holdsAny(dir, folder string) bool {
	entries, _ := os.ReadDir(filepath.Join(dir, folder))
	return len(entries) > 0
}

// countUnknown counts the installation's sandboxes, and its volumes and archives here, that the database does not know.
func (b *Broker) countUnknown(ctx context.Context) (int, error) {
	found, unlisted := b.driver.List(ctx)
	known, unread := b.state.LiveSandboxes(ctx)
	for _, row := range known {
		found = slices.DeleteFunc(found, func(id string) bool { return id == row.ID })
	}
	strays, err := disk.Strays(ctx, disk.VolumesOf(b.driver), b.archiveFolder(), b.state)
	return len(found) + len(strays), errors.Join(unlisted, unread, err)
}

// isUnused reports whether no broker has yet put anything into a database.
func isUnused(ctx context.Context, db *store.Store) (bool, error) {
	records, err := db.AuditRecords(ctx, "", client.AuditQuery{Limit: 1}, 0)
	if err != nil || len(records.Rows) > 0 {
		return false, err
	}
	resources, err := db.AllResources(ctx)
	return len(resources) == 0, err
}

// checkSandboxesAreKnown refuses a new database if the installation has sandboxes or disks already.
func (b *Broker) checkSandboxesAreKnown(ctx context.Context) error {
	if isNew, err := isUnused(ctx, b.state); err != nil || !isNew {
		return err
	}
	if unknown, err := b.countUnknown(ctx); err != nil || unknown == 0 {
		return err
	}
	if isNew, err := isUnused(ctx, b.state); err != nil || !isNew { // another replica may have begun meanwhile
		return err
	}
	return errors.New("the database is new, although this installation has sandboxes or disks, which would be destroyed; " +
		"name the database that it had, or start afresh with a new data folder and new keys")
}

// checkDatabaseIsCurrent refuses an older copy of the database if the installation has what it does not know.
func (b *Broker) checkDatabaseIsCurrent(ctx context.Context) error {
	if behind, _ := b.audit.Behind(ctx); !behind { // `remit audit verify` reports a file that cannot be read
		return nil
	}
	if unknown, err := b.countUnknown(ctx); err != nil || (unknown == 0 && b.cfg.Disks.Bucket == "") {
		return err
	}
	return fmt.Errorf("the database is older than the one that this broker last had, and the sandboxes and disks that it "+
		"does not know would be destroyed; put the newer one back, or give them up by moving %s out of the data folder",
		auditAnchorFile)
}

// runtimeOfLiveSandboxes returns the runtime that the last broker in the folder had, if its sandboxes are still live.
// Otherwise it returns the configured one.
func (b *Broker) runtimeOfLiveSandboxes(ctx context.Context) (Runtime, error) {
	if b.cfg.Runtime.Name != RuntimeAuto {
		return b.cfg.Runtime.Name, nil
	}
	live, err := b.state.LiveSandboxes(ctx)
	if err != nil || len(live) == 0 {
		return RuntimeAuto, err
	}
	if record, err := readRunRecord(b.dir); err == nil && slices.Contains(automatic, record.Runtime) {
		return record.Runtime, nil
	}
	// An earlier release left no record. Only bubblewrap keeps a lock in a sandbox's folder.
	if locks, _ := filepath.Glob(filepath.Join(b.dir, sandboxesDir, "*", "lock")); len(locks) > 0 {
		return RuntimeBubblewrap, nil
	}
	return RuntimeAuto, nil
}
