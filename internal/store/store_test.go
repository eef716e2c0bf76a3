package store

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"
)

func TestADatabaseFromANewerReleaseIsLeftAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "remit.db")
	s, err := Open(t.Context(), path, Scratch)
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(s.exec(t.Context(), `INSERT INTO goose_db_version (version_id, is_applied) VALUES (9999, 1)`), s.Close()); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(t.Context(), path, Scratch); err == nil || !strings.Contains(err.Error(), "format 9999, from a newer Remit") {
		t.Errorf("got %v", err)
	}
}
