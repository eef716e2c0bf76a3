package broker

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/remit-exec/remit/internal/lib/tree"
)

// What a data folder holds. An ephemeral broker has a folder of its own under runsDir for all but
// the audit log's files.
const (
	lockFile        = "lock"
	databaseFile    = "remit.db"
	auditFile       = "audit.db"
	auditKeyFile    = "audit.key"
	auditAnchorFile = "audit.signed"
	linkKeyFile     = "link.key"
	vaultKeyFile    = "vault.key"
	adminTokenFile  = "admin.token"
	// importedFile is the SQLite database once it has moved to PostgreSQL, and replicaFile names the last replica here.
	importedFile = "remit.db.imported"
	replicaFile  = "replica"
	siteFile     = "site"
	sandboxesDir = "sandboxes"
	volumesDir   = "volumes"
	archivesDir  = "archives"
	runsDir      = "runs"
	runtimeFile  = "runtime"
)

var errLocked = errors.New("another broker is using it")

// lock takes a folder for this process, until the returned file is closed or the process dies. It
// waits up to wait for another holder.
func lock(ctx context.Context, dir string, wait time.Duration) (*os.File, error) {
	f, err := os.OpenFile(filepath.Join(dir, lockFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(wait); ; time.Sleep(5 * time.Millisecond) {
		err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		switch {
		case err == nil:
			return f, nil
		case !errors.Is(err, unix.EWOULDBLOCK):
			return nil, errors.Join(err, f.Close())
		case time.Now().After(deadline) || ctx.Err() != nil:
			return nil, errors.Join(errLocked, f.Close())
		}
	}
}

// inDataDir makes the data folder, and does a step in it whose error then names the folder.
func (b *Broker) inDataDir(step func() error) error {
	err := os.MkdirAll(b.cfg.DataDir, 0o700)
	if err == nil {
		err = step()
	}
	if err != nil {
		return fmt.Errorf("the data folder %s: %w", b.cfg.DataDir, err)
	}
	return nil
}

// lockDataDir makes the whole data folder this broker's own, until it closes.
func (b *Broker) lockDataDir(ctx context.Context) error {
	b.dir = b.cfg.DataDir
	held, err := lock(ctx, b.dir, time.Second) // a broker that was just killed may still be dying
	if err != nil {
		return err
	}
	b.onClose(held.Close)
	return nil
}

// loadKey reads a private key, which it makes if there is none. The folder is locked.
func loadKey(path string) (ed25519.PrivateKey, error) {
	key, err := readKey(path)
	if errors.Is(err, fs.ErrNotExist) {
		return makeKey(path)
	}
	return key, err
}

func readKey(path string) (ed25519.PrivateKey, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if block, _ := pem.Decode(text); block != nil {
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if key, ok := parsed.(ed25519.PrivateKey); ok {
			return key, nil
		}
	}
	return nil, fmt.Errorf("%s is not an Ed25519 key in PEM; restore it from a backup", path)
}

func newKey() ed25519.PrivateKey {
	_, key, _ := ed25519.GenerateKey(nil) // the system's source does not fail
	return key
}

func makeKey(path string) (ed25519.PrivateKey, error) {
	key := newKey()
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return key, tree.WriteFile(path, 0o600,
		bytes.NewReader(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})))
}

// checkSQLite refuses a folder whose state is in PostgreSQL. A new database there would have the reaper
// destroy the live sandboxes.
func checkSQLite(dir string) error {
	for _, name := range []string{importedFile, replicaFile} {
		if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
			return errors.New("its broker keeps its state in PostgreSQL; name that database, or use another folder")
		}
	}
	return nil
}

// siteID names a folder on a machine. Neither a copy of it nor another at the same path has the same.
func siteID(dir string) (string, error) {
	path := filepath.Join(dir, siteFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		text = []byte(rand.Text())
		err = tree.WriteFile(path, 0o600, bytes.NewReader(text))
	}
	var file unix.Stat_t
	machine, _ := os.ReadFile("/etc/machine-id")
	err = errors.Join(err, unix.Stat(path, &file))
	return fmt.Sprintf("%.12x", sha256.Sum256(fmt.Append(text, file.Ino, machine))), err
}

// installationID marks the sandboxes of the broker with this key in this folder. A copy of the
// folder is another installation, so its reaper leaves the original's sandboxes alone.
func installationID(dir string, linkKey ed25519.PrivateKey) string {
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		dir = resolved
	}
	return fmt.Sprintf("ins_%.12x", sha256.Sum256(append([]byte(dir), linkKey[ed25519.SeedSize:]...)))
}
