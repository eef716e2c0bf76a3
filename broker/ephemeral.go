package broker

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/internal/state/store"
)

// ephemeral is the [deployment] of a broker that lives for one job. It is a lone broker with a folder of its own, whose
// state and keys are thrown away. Only its audit log lasts, which it shares with the others in its data folder.
type ephemeral struct{ lone }

func (d ephemeral) openState(ctx context.Context) error {
	return d.inDataDir(func() error {
		abandoned, err := d.claimRun(ctx)
		if err != nil {
			return err
		}
		d.clearAbandoned(ctx, abandoned)
		d.state, err = store.OpenScratch(ctx, filepath.Join(d.dir, databaseFile), d.cfg.DataDir)
		if err != nil {
			return err
		}
		d.onClose(d.state.Close)
		d.keys.link = newKey()
		d.keys.vault = newKey()
		return nil
	})
}

// claimRun makes and locks this broker's own folder, and opens the audit log that it shares. The
// shared folder is locked meanwhile, so nobody takes the new one for abandoned.
func (b *Broker) claimRun(ctx context.Context) (abandoned map[string]*os.File, err error) {
	runs := filepath.Join(b.cfg.DataDir, runsDir)
	if err := os.MkdirAll(runs, 0o700); err != nil {
		return nil, err
	}
	shared, err := lock(ctx, b.cfg.DataDir, time.Minute)
	if err != nil {
		return nil, err
	}
	defer shared.Close()
	b.keys.audit, err = loadKey(filepath.Join(b.cfg.DataDir, auditKeyFile))
	if err != nil {
		return nil, err
	}
	b.records, err = store.Open(ctx, filepath.Join(b.cfg.DataDir, auditFile), store.Durable)
	if err != nil {
		return nil, err
	}
	b.onClose(b.records.Close)

	entries, err := os.ReadDir(runs)
	if err != nil {
		return nil, err
	}
	b.dir, err = os.MkdirTemp(runs, "")
	if err != nil {
		return nil, err
	}
	own, err := lock(ctx, b.dir, 0)
	if err != nil {
		return nil, err
	}
	b.onClose(own.Close)
	b.onClose(func() error { return removeRun(b.dir) })

	abandoned = map[string]*os.File{}
	for _, entry := range entries {
		if held, err := lock(ctx, filepath.Join(runs, entry.Name()), 0); err == nil {
			abandoned[filepath.Join(runs, entry.Name())] = held
		}
	}
	return abandoned, nil
}

// runRecord is what a later broker needs to find the sandboxes of an earlier one.
type runRecord struct {
	Installation string  `json:"installation"`
	Runtime      Runtime `json:"runtime"`
}

func (r runRecord) write(dir string) error {
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, runtimeFile), text, 0o600)
}

func readRunRecord(dir string) (r runRecord, _ error) {
	text, err := os.ReadFile(filepath.Join(dir, runtimeFile))
	if err != nil {
		return r, err
	}
	err = json.Unmarshal(text, &r)
	return r, err
}

// clearAbandoned removes what killed brokers left. What it cannot reach now waits for the next.
func (b *Broker) clearAbandoned(ctx context.Context, abandoned map[string]*os.File) {
	for dir, held := range abandoned {
		if err := b.clearRun(ctx, dir); err != nil {
			b.cfg.Logger.DebugContext(ctx, "cannot clear up after an earlier run yet", "folder", dir, "error", err)
		}
		_ = held.Close()
	}
}

func (b *Broker) clearRun(ctx context.Context, dir string) error {
	record, err := readRunRecord(dir)
	if err != nil {
		return removeRun(dir) // it died before it had a runtime, or its sandboxes have ended with it
	}
	cfg := b.cfg
	cfg.Runtime.Driver = nil
	if cfg.Runtime.Name != record.Runtime {
		cfg.Runtime.Name = record.Runtime
		cfg.Runtime.Address = ""
	}
	driver, err := openRuntime(ctx, cfg, record.Installation, dir)
	if err != nil {
		return err
	}
	defer driver.Close()
	ids, err := driver.List(ctx)
	for _, id := range ids {
		err = errors.Join(err, driver.Destroy(ctx, id))
	}
	if err != nil {
		return err
	}
	return removeRun(dir)
}

// removeRun removes a run's folder, unless a sandbox's is still in it: only a driver may remove
// that, as someone's own files may be mounted there.
func removeRun(dir string) error {
	if err := os.Remove(filepath.Join(dir, sandboxesDir)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return errors.New("a sandbox could not be removed; the next run tries again")
	}
	return tree.Remove(dir)
}
