//go:build linux || darwin

package daemon

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/textfile"
	"github.com/remit-exec/remit/internal/lib/tree"
)

// State is the folder in which a device's runner keeps what it knows.
type State string

// What is in it.
const (
	enrolmentFile = "enrolment.json"
	settingsFile  = "settings.json"
	statusFile    = "status.json"
	lockFile      = "lock"
	journalFile   = "log.jsonl"
	// sessionsDir has an empty file for each session whose work directory is owed a clean-up.
	sessionsDir  = "sessions"
	ledgersDir   = "processes"
	snapshotsDir = "snapshots"
	// confinedDir has the home and the /tmp of each confined session.
	confinedDir = "confined"
	cacheDir    = "cache"
	requestsDir = "requests"
)

// format is the version of all that.
const format = 1

// UserState returns the user's folder.
func UserState() (State, error) {
	dir, err := layout.UserState("device")
	return State(dir), err
}

func (s State) path(names ...string) string {
	return filepath.Join(append([]string{string(s)}, names...)...)
}

func (s State) prepare() error {
	return errors.Join(os.MkdirAll(s.path(sessionsDir), 0o700), os.MkdirAll(s.path(ledgersDir), 0o700))
}

// names lists a folder. One that is missing is empty.
func (s State) names(dir string) (names []string) {
	entries, _ := os.ReadDir(s.path(dir))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// load leaves into as it is if there is no such file.
func load[T any](s State, name string, into *T) error {
	text, err := os.ReadFile(s.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(textfile.Decode(text)))
	if name == settingsFile { // where a misspelt field would accept more than the owner meant
		decoder.DisallowUnknownFields()
	}
	if err := decoder.Decode(into); err != nil {
		return fmt.Errorf("%s is damaged: %w; mend it, or start again with `remit-runner uninstall`", s.path(name), err)
	}
	return nil
}

func save[T any](s State, name string, value T) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err := errors.Join(err, s.prepare()); err != nil {
		return err
	}
	return tree.WriteFile(s.path(name), 0o600, bytes.NewReader(append(text, '\n')))
}
