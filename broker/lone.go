package broker

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/service/catalog"
	"github.com/remit-exec/remit/internal/state/audit"
	"github.com/remit-exec/remit/internal/state/replica"
	"github.com/remit-exec/remit/internal/state/space"
	"github.com/remit-exec/remit/internal/state/store"
)

// lone is the [deployment] of a broker that keeps its state in SQLite, in its data folder.
type lone struct{ *Broker }

func (d lone) openState(ctx context.Context) error {
	return d.inDataDir(func() (err error) {
		if err := d.lockDataDir(ctx); err != nil {
			return err
		}
		if err := checkSQLite(d.dir); err != nil {
			return err
		}
		if err := checkDatabaseIsThere(d.dir); err != nil {
			return err
		}
		// On a full disk, SQLite needs the reserve in order to open. When it closes, the room of its log goes back there.
		disk := space.New(d.dir, true)
		disk.Tend()
		d.onClose(func() error {
			disk.Reserve()
			return nil
		})
		d.state, err = store.Open(ctx, filepath.Join(d.dir, databaseFile), store.Durable)
		if err != nil {
			return err
		}
		d.records = d.state
		d.onClose(d.state.Close)
		d.makeShrinkable(ctx, disk)
		// The keys come after the database, so that a folder with keys always has had one.
		return d.openKeys(ctx)
	})
}

// makeShrinkable rewrites a database of an earlier format, once. If that cannot be done now, the database works as it is.
func (d lone) makeShrinkable(ctx context.Context, disk *space.Monitor) {
	pages, err := d.state.Pages(ctx)
	if err != nil || pages.CanShrink {
		return
	}
	const largest = 512 << 20 // which takes some seconds, while sandboxes wait for their broker
	if pages.Bytes-pages.FreeBytes > largest {
		d.cfg.Logger.WarnContext(ctx, "the database is too large to rewrite now, so it does not shrink", "remedy",
			"stop the broker, and run: sqlite3 remit.db 'PRAGMA auto_vacuum = INCREMENTAL; VACUUM'")
		return
	}
	if free, _ := disk.Free(); free < layout.FreeForNewWork+2*(pages.Bytes-pages.FreeBytes) {
		d.cfg.Logger.WarnContext(ctx, "the database cannot shrink until the broker starts with twice its size free")
		return
	}
	d.cfg.Logger.InfoContext(ctx, "rewriting the database, so that it can shrink", "bytes", pages.Bytes)
	if err := d.state.MakeShrinkable(ctx); err != nil {
		d.cfg.Logger.WarnContext(ctx, "cannot rewrite the database, so it does not shrink", "error", err)
	}
}

// openKeys reads the keys, and makes any that is missing.
func (d lone) openKeys(ctx context.Context) error {
	live, err := d.state.LiveSandboxes(ctx)
	if err != nil {
		return err
	}
	isNew, err := isUnused(ctx, d.state)
	if err != nil {
		return err
	}
	d.keys, err = loadKeys(d.dir, func(path string) (ed25519.PrivateKey, error) {
		key, err := readKey(path)
		switch {
		case !errors.Is(err, fs.ErrNotExist):
			return key, err
		case filepath.Base(path) != auditKeyFile && len(live) > 0 && holdsAny(d.dir, sandboxesDir):
			return nil, fmt.Errorf("%s is missing, and without it %d live sandboxes would be lost; put it back, "+
				"or give them up with `openssl genpkey -algorithm ed25519 -out %s`", filepath.Base(path), len(live), path)
		case !isNew:
			d.cfg.Logger.WarnContext(ctx, "a key is missing, so a new one is made, and what the old one protected is lost",
				"key", path)
		}
		return makeKey(path)
	})
	return err
}

func (d lone) installation(context.Context) (string, error) {
	return installationID(d.dir, d.keys.link), nil
}

func (lone) site() string { return "" }

func (lone) join(context.Context) (replica.Cluster, error) { return replica.Lone{}, nil }

func (d lone) openAuditLog(context.Context) (*audit.Log, error) {
	anchors := filepath.Join(d.cfg.DataDir, auditAnchorFile)
	return audit.New(d.records, d.state, d.keys.audit, anchors, d.cfg.Logger, audit.WithObserver(d.metrics.Record)), nil
}

// setUpAdminToken writes a new token if the file is missing, which is also how to recover from losing it.
func (d lone) setUpAdminToken(ctx context.Context) error {
	if _, err := os.Stat(d.AdminTokenPath()); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	secret := catalog.NewSecret()
	if _, err := d.catalog.IssueAdministratorToken(ctx, adminTokenFile, secret); err != nil {
		return err
	}
	return d.writeAdminToken(secret)
}

// takeOver adopts all that the last broker left, since the folder's lock proves that broker to be dead. The sessions are
// loaded side by side, because one that policy now denies is waited for until its processes have ended.
func (d lone) takeOver(ctx context.Context, _ *chores) error {
	ids, err := d.state.UnfinishedSessions(ctx)
	if err != nil {
		return err
	}
	const atOnce = 64
	var adopting errgroup.Group
	adopting.SetLimit(atOnce)
	for _, id := range ids {
		adopting.Go(func() error { return d.adopt(ctx, store.SessionLease{SessionID: id}) })
	}
	return adopting.Wait()
}

func (lone) servePeers(frontDoors) (drain func()) { return func() {} }

func (lone) addGauges() {}
