package confinement

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/lib/tree"
)

const maxSurveyed, maxSurveyDepth = 5_000_000, 100

// survey is what a walk through the folders has found. It follows no symlink.
type survey struct {
	entries int

	// secrets are files and folders. closed are sockets, which lead to programs outside, and folders that cannot be listed.
	secrets, closed []string
	// settings holds the paths that each guard keeps as they are.
	settings map[devicelink.Guard][]string
	// dotGits are the files, links and folders named .git. gitDirs are the folders that git would take for a repository.
	dotGits, gitDirs []string
	// ownFolders are those that are neither git's nor an installed package's.
	ownFolders map[string]bool
}

// surveyFolders walks through the folders. One that is inside another is reached on the way.
func surveyFolders(folders []devicelink.Folder) (*survey, error) {
	s := &survey{settings: map[devicelink.Guard][]string{}, ownFolders: map[string]bool{}}
	var walked []string
	byPath := func(a, b devicelink.Folder) int { return strings.Compare(a.Path, b.Path) }
	for _, folder := range slices.SortedFunc(slices.Values(folders), byPath) {
		if tree.WithinAny(walked, folder.Path) {
			continue
		}
		walked = append(walked, folder.Path)
		s.walk(folder.Path, 0, true)
		if s.entries > maxSurveyed {
			return nil, fmt.Errorf("with %s, the folders hold more than %d files, which are too many to guard", folder.Path, maxSurveyed)
		}
	}
	return s, nil
}

// walk surveys a folder. Unless isOwnWork is set, its files are git's or an installed package's, and only repositories count.
func (s *survey) walk(dir string, depth int, isOwnWork bool) {
	entries, err := listFolder(dir)
	if errors.Is(err, fs.ErrPermission) {
		s.closed = append(s.closed, dir)
	}
	s.entries += len(entries)
	if isOwnWork {
		s.ownFolders[dir] = true
	}
	has := func(name string) bool {
		return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return strings.EqualFold(e.Name(), name) })
	}
	isGitDir := has("HEAD") && (has("objects") || has("commondir"))
	if isGitDir {
		s.gitDirs = append(s.gitDirs, dir)
	}
	isInGit := strings.Contains(dir+"/", ".git/")
	for _, entry := range entries {
		name := entry.Name()
		isDotGit := strings.EqualFold(name, ".git")
		if isDotGit {
			s.dotGits = append(s.dotGits, filepath.Join(dir, name))
		}
		if entry.Type() == fs.ModeSocket || entry.Type() == fs.ModeNamedPipe {
			s.closed = append(s.closed, filepath.Join(dir, name))
		}
		isHidden := isOwnWork && s.note(dir, entry)
		isGitsBulk := isGitDir && isInGit && slices.Contains([]string{"objects", "refs", "logs", "lfs"}, name)
		if entry.IsDir() && !isHidden && !isGitsBulk && depth < maxSurveyDepth && s.entries <= maxSurveyed {
			// These names are safe to go by, since a folder above a guarded file cannot be renamed.
			isPackages := name == "node_modules" || name == "site-packages"
			s.walk(filepath.Join(dir, name), depth+1, isOwnWork && !isDotGit && !isPackages)
		}
	}
}

// note notes an entry that needs a guard, and reports whether it is secret.
func (s *survey) note(dir string, entry fs.DirEntry) (isSecret bool) {
	name := entry.Name()
	if guard := guardOf(name); guard != "" {
		s.settings[guard] = append(s.settings[guard], filepath.Join(dir, name))
	}
	if entry.IsDir() {
		isSecret = hasAnySuffix(filepath.Join(dir, name), secretFolders)
	} else {
		isSecret = isSecretFile(dir, name)
	}
	if isSecret {
		s.secrets = append(s.secrets, filepath.Join(dir, name))
	}
	return isSecret
}

// listFolder is [os.ReadDir] without the sorting, and with a bound.
func listFolder(dir string) ([]fs.DirEntry, error) {
	f, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.ReadDir(maxSurveyed)
}
