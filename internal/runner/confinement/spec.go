package confinement

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/tree"
)

// The runner's commands that call [Ward] and [Enter].
const (
	WardenCommand = "warden"
	InsideCommand = "confined"
)

// maxFolders bounds the folders of a confinement, and maxEnv its variables.
const maxFolders, maxEnv = 32, 128

// Spec describes one session's confinement.
type Spec struct {
	devicelink.Confinement
	// Runner is the path of remit-runner.
	Runner string
	// WorkDir can be written. It is guarded only if it is among the folders.
	WorkDir string
	// Home is the owner's. Commands find HomeStore there, and TempStore at /tmp. Both are made if they are missing.
	Home, HomeStore, TempStore string
	// Cache holds what can be made again.
	Cache string
	// OwnerEnv holds all the owner's variables, of which commands get a few.
	OwnerEnv []string
	// Private are folders that look empty, and Protected are paths that cannot be changed, even in an allowed folder.
	Private, Protected []string
	// HasAgent gives commands the shell that has the broker review what it runs.
	HasAgent bool
}

// ParseFolder reads DIR or DIR:ro, as a person writes it.
func ParseFolder(text string) (devicelink.Folder, error) {
	name, readOnly := strings.CutSuffix(strings.TrimSuffix(strings.TrimSpace(text), ":rw"), ":ro")
	if name == "" {
		return devicelink.Folder{}, errors.New("a folder's name is empty")
	}
	path, err := tree.ExpandHome(name)
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err != nil {
		return devicelink.Folder{}, err
	}
	return devicelink.Folder{Path: tree.Resolve(path), ReadOnly: readOnly}, nil
}

// ParseFolders is [ParseFolder] for each of several.
func ParseFolders(texts []string) (folders []devicelink.Folder, _ error) {
	for _, text := range texts {
		folder, err := ParseFolder(text)
		if err != nil {
			return nil, err
		}
		folders = append(folders, folder)
	}
	return folders, nil
}

// FolderText is the inverse of [ParseFolder].
func FolderText(folder devicelink.Folder) string {
	if folder.ReadOnly {
		return folder.Path + ":ro"
	}
	return folder.Path
}

// ParseGuards reads the names of guards, as a person writes them. [CheckForm] finds one that is none.
func ParseGuards(names []string) (guards []devicelink.Guard) {
	for _, name := range names {
		guards = append(guards, devicelink.Guard(strings.ToLower(strings.TrimSpace(name))))
	}
	return guards
}

var variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// CheckForm returns what is wrong with a confinement, whatever is on the computer.
func CheckForm(c devicelink.Confinement) error {
	networks := []devicelink.Network{devicelink.NetworkOwn, devicelink.NetworkNone, devicelink.NetworkGate}
	if !slices.Contains(networks, c.Network) {
		return fmt.Errorf("%.80q is not a network; use own, none or gate", c.Network)
	}
	if len(c.Folders) > maxFolders || len(c.Env) > maxEnv {
		return fmt.Errorf("a confinement has at most %d folders and %d variables", maxFolders, maxEnv)
	}
	for i, folder := range c.Folders {
		if !filepath.IsAbs(folder.Path) || filepath.Clean(folder.Path) != folder.Path {
			return fmt.Errorf("the folder %.200q is not a plain path that starts with /", folder.Path)
		}
		if slices.ContainsFunc(c.Folders[:i], func(other devicelink.Folder) bool { return other.Path == folder.Path }) {
			return fmt.Errorf("the folder %s is named twice", folder.Path)
		}
	}
	for _, name := range c.Env {
		if !variableName.MatchString(name) {
			name, _, _ = strings.Cut(name, "=") // a value may be a secret
			return fmt.Errorf("give only the names of variables, as in LANG, with no value; look at %.80q", name)
		}
	}
	for _, guard := range c.Unguarded {
		if guard != devicelink.GuardSecrets && guard != devicelink.GuardGit && guard != devicelink.GuardSettings {
			return fmt.Errorf("%.80q is not a guard; use secrets, git or settings", guard)
		}
	}
	return nil
}

// Check returns why a confinement cannot be had on this computer as it is now.
func (s Spec) Check() error {
	if err := CheckForm(s.Confinement); err != nil {
		return err
	}
	for _, folder := range s.Folders {
		if err := s.checkFolder(folder.Path); err != nil {
			return err
		}
	}
	return nil
}

func (s Spec) checkFolder(path string) error {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("the folder %s does not exist", path)
	case err != nil:
		return fmt.Errorf("the folder %s cannot be used: %w", path, err)
	case !info.IsDir():
		return fmt.Errorf("%s is not a folder", path)
	case tree.Resolve(path) != path:
		return fmt.Errorf("the folder %s is now a link to %s; name that, if it is meant", path, tree.Resolve(path))
	case tree.Within(path, tree.Resolve(s.Home)):
		return fmt.Errorf("%s holds the whole home, with its logins and start-up files; name a folder in the home", path)
	case isSystems(path):
		return fmt.Errorf("%s belongs to the system, and cannot be given to commands", path)
	}
	for _, private := range s.Private {
		if tree.Within(tree.Resolve(private), path) {
			return fmt.Errorf("%s is Remit's own, and cannot be given to commands", path)
		}
	}
	return nil
}

// isSystems reports whether a folder holds the system's programs, settings or sockets.
func isSystems(path string) bool {
	isRemovableDisk := tree.Within("/run/media", path)
	return slices.Contains([]string{"/usr", "/var", layout.Temp}, path) ||
		(tree.WithinAny([]string{"/proc", "/sys", "/dev", "/etc", "/run", layout.Dir}, path) && !isRemovableDisk)
}

// Writable returns the folders that commands can change, without those that are inside another.
func Writable(folders []devicelink.Folder) (outermost []string) {
	for _, folder := range folders {
		isInside := slices.ContainsFunc(folders, func(other devicelink.Folder) bool {
			return !other.ReadOnly && other.Path != folder.Path && tree.Within(other.Path, folder.Path)
		})
		if !folder.ReadOnly && !isInside {
			outermost = append(outermost, folder.Path)
		}
	}
	return outermost
}
