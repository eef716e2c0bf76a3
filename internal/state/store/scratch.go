package store

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/remit-exec/remit/internal/lib/tree"
)

// OpenScratch makes a database at path that is of no use after a crash. Migrating takes a tenth of the time of a short job, so
// an empty database is kept in the folder cache, and copied.
func OpenScratch(ctx context.Context, path, cache string) (*Store, error) {
	empty := filepath.Join(cache, fmt.Sprintf("empty-%.6x.db", migrationsDigest()))
	if content, err := os.ReadFile(empty); err == nil {
		if err := os.WriteFile(path, content, 0o600); err != nil {
			return nil, err
		}
		if s, err := Open(ctx, path, Scratch); err == nil {
			return s, nil
		}
		if err := os.Remove(path); err != nil { // the copy is damaged, and is made again below
			return nil, err
		}
	}
	s, err := Open(ctx, path, Scratch)
	if err != nil {
		return nil, err
	}
	copied := path + ".copy"
	if Snapshot(ctx, path, copied) == nil { // without it the next job is only slower
		if content, err := os.Open(copied); err == nil {
			defer content.Close()
			_ = tree.WriteFile(empty, 0o600, content)
		}
	}
	return s, nil
}

func migrationsDigest() []byte {
	sum := sha256.New()
	names, _ := fs.Glob(migrations, "migrations/sqlite/*")
	for _, name := range names {
		text, _ := migrations.ReadFile(name) // it is embedded
		sum.Write(text)
	}
	return sum.Sum(nil)
}
