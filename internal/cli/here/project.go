// Package here has the parts of `remit run --here`, which confines a command to the project that the person is in.
//
// A broker in the same process decides, audits and carries the connections, as for any `remit run`. Its one sandbox is a
// confinement (driver.go). Its questions go to the person's terminal (questions.go). What lasts from one run to the next is
// kept for each project, outside it (project.go).
package here

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/textfile"
	"github.com/remit-exec/remit/internal/lib/tree"
)

// Project is a folder that commands are confined to.
type Project struct {
	// Dir is its real path, and Cwd is where the person is in it.
	Dir, Cwd string
	Home     string
	// State has what Remit keeps for the project.
	State string
}

// Find returns the git work tree that this process is in, or else its current folder.
func Find() (Project, error) {
	cwd, err := os.Getwd()
	if err != nil {
		return Project{}, err
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return Project{}, err
	}
	p := Project{Cwd: tree.Resolve(cwd), Home: tree.Resolve(home)}
	p.Dir = p.Cwd
	for at := p.Cwd; !tree.Within(at, p.Home); at = filepath.Dir(at) { // a home may be a repository of dotfiles
		if _, err := os.Lstat(filepath.Join(at, ".git")); err == nil {
			p.Dir = at
			break
		}
	}
	projects, err := layout.UserState("projects")
	p.State = filepath.Join(projects, fmt.Sprintf("%.64s-%.6x", filepath.Base(p.Dir), sha256.Sum256([]byte(p.Dir))))
	return p, err
}

// Memory is what the person has decided for a project, and what `remit diff` needs.
type Memory struct {
	// Format is the version of this file.
	Format int    `json:"format"`
	Dir    string `json:"dir"`
	// Hosts are always allowed. Approved holds the other questions that are, by their digests.
	Hosts    []string          `json:"hosts,omitempty"`
	Approved map[string]string `json:"approved,omitempty"`
	// Settings is the digest of the project's own settings, as the person has accepted them.
	Settings string `json:"settings,omitempty"`
	// Runs are the latest, oldest first.
	Runs []Run `json:"runs,omitempty"`
}

// Run is one `remit run --here`.
type Run struct {
	SessionID string `json:"sessionId"`
	// Store is the number of the store that has its snapshots.
	Store int `json:"store"`
	// Confinement says which files those snapshots leave out.
	Confinement devicelink.Confinement `json:"confinement"`
}

const memoryFormat, maxMemory = 1, 4 << 20

// MemoryFile returns where the project's [Memory] is.
func (p Project) MemoryFile() string { return filepath.Join(p.State, "project.json") }

// Recall reads the project's memory.
func (p Project) Recall() (Memory, error) {
	memory := Memory{Format: memoryFormat, Dir: p.Dir, Approved: map[string]string{}}
	text, err := tree.ReadFile(p.MemoryFile(), maxMemory)
	if errors.Is(err, fs.ErrNotExist) {
		return memory, nil
	}
	if err != nil {
		return memory, err
	}
	if err := json.Unmarshal(textfile.Decode(text), &memory); err != nil {
		return memory, fmt.Errorf("%s is damaged: %w; mend it, or delete it to be asked everything again", p.MemoryFile(), err)
	}
	if memory.Format > memoryFormat {
		return memory, fmt.Errorf("%s is from a later Remit than this one", p.MemoryFile())
	}
	return memory, nil
}

// Remember changes the project's memory. Another run may be doing so too.
func (p Project) Remember(change func(*Memory)) error {
	held, err := lockFolder(p.State, syscall.LOCK_EX)
	if err != nil {
		return err
	}
	defer held.Close()
	memory, err := p.Recall()
	if err != nil {
		return err
	}
	if memory.Approved == nil {
		memory.Approved = map[string]string{}
	}
	change(&memory)
	text, err := json.MarshalIndent(memory, "", "  ")
	if err != nil {
		return err
	}
	return tree.WriteFile(p.MemoryFile(), 0o600, bytes.NewReader(append(text, '\n')))
}

// lockFolder makes a folder if it is missing, and locks it until the file is closed.
func lockFolder(dir string, how int) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(f.Fd()), how); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}
