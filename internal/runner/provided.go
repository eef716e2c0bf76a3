//go:build linux || darwin

package runner

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/tree"
)

// ownPaths are what Remit keeps in a work directory, and all that it removes from one.
var ownPaths = []string{layout.Attachments, layout.Skills, layout.Instructions}

// mountsAt reports whether something is mounted at a work directory, or between that and name, or
// beneath name. Such a place is a project, whose own files are never touched.
func mountsAt(workDir, name string) bool {
	dir, err := filepath.EvalSymlinks(workDir)
	if err != nil {
		return true
	}
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	return err != nil || slices.ContainsFunc(mounts, func(m *mountinfo.Info) bool {
		return tree.Within(m.Mountpoint, filepath.Join(dir, name)) || tree.Within(filepath.Join(dir, name), m.Mountpoint)
	})
}

// walk returns the first part of name that is missing, or "" if all is there. A symlink at any part,
// or at the work directory, is an error.
func walk(workDir, name string) (missing string, _ error) {
	at := ""
	for part := range strings.SplitSeq("./"+name, "/") {
		at = filepath.Join(at, part)
		switch info, err := os.Lstat(filepath.Join(workDir, at)); {
		case errors.Is(err, fs.ErrNotExist):
			return at, nil
		case err != nil:
			return "", err
		case info.Mode().Type() == fs.ModeSymlink:
			return "", fmt.Errorf("%s is a symlink, which Remit does not write through", filepath.Join(workDir, at))
		}
	}
	return "", nil
}

// provide checks that the platform may write name in the work directory, and notes it if it is new
// to a project.
func (s *Session) provide(name string, inProject bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	missing, err := walk(s.locate("."), name)
	if err != nil || !inProject {
		return err
	}
	if missing == layout.Attachments {
		name = missing
	}
	switch {
	case tree.WithinAny(s.provided, name):
	case missing != "":
		s.provided = append(s.provided, name)
	default:
		return fmt.Errorf("the mounted project has its own %s, which is not replaced", name)
	}
	return nil
}

// Finish ends the session's processes, and takes back what the platform added to a project.
func (s *Session) Finish() {
	s.processes().KillAll()
	s.mu.Lock()
	defer s.mu.Unlock()
	workDir := s.locate(".")
	for _, name := range s.provided {
		if missing, err := walk(workDir, name); err == nil && missing == "" {
			_ = tree.Remove(filepath.Join(workDir, name))
			for dir := filepath.Dir(name); dir != "." && os.Remove(filepath.Join(workDir, dir)) == nil; {
				dir = filepath.Dir(dir)
			}
		}
	}
	s.provided = nil
}

// CleanUp removes Remit's own paths from a work directory. It follows no symlink and enters no mount.
func CleanUp(workDir string) (err error) {
	for _, name := range ownPaths {
		parent := filepath.Dir(name)
		if missing, err := walk(workDir, parent); err != nil || missing != "" || mountsAt(workDir, name) {
			continue
		}
		err = errors.Join(err, tree.Remove(filepath.Join(workDir, name)))
		if parent != "." {
			_ = os.Remove(filepath.Join(workDir, parent)) // if that has left it empty
		}
	}
	return err
}
