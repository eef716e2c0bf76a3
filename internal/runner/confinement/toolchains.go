package confinement

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/tree"
)

// maxToolchains bounds the paths that a PATH brings into a confinement.
const maxToolchains = 512

// companions are the folders in which a program keeps its toolchains, far from itself. A variable can move some of them.
var companions = []struct{ program, variable, inHome string }{
	{"rustup", "RUSTUP_HOME", ".rustup"},
	{"volta", "", ".volta/tools"},
	{"mise", "", ".local/share/mise/installs"},
	{"uv", "", ".local/share/uv/python"},
}

// toolchains gathers what the programs on a PATH need of the machine, outside its system folders.
type toolchains struct {
	home string
	// passedOver are the folders that commands have anyway, or must not have. No link in them is followed, since an
	// earlier command may have made it.
	passedOver []string
	found      []string
}

// toolchains returns the paths to show read-only, as the PATH spells them and as they resolve.
func (s Spec) toolchains(home string) []string {
	t := &toolchains{home: home, passedOver: slices.Concat(layout.HostPaths(), s.Private, []string{s.WorkDir})}
	for _, folder := range s.Folders {
		t.passedOver = append(t.passedOver, folder.Path)
	}
	for _, dir := range filepath.SplitList(s.path()) {
		dir = filepath.Clean(dir)
		if dir == "/usr/local/bin" { // installers link their programs there
			t.followLinksIn(dir)
		}
		if !t.mayShow(dir) || !isDir(dir) {
			continue
		}
		t.add(t.installationOf(dir)...)
		t.followLinksIn(dir)
		if tree.Resolve(dir) == filepath.Join(home, ".local/bin") {
			modules, _ := filepath.Glob(filepath.Join(home, ".local/lib/python*")) // of `pip install --user`
			t.add(modules...)
		}
	}
	for _, c := range companions {
		if !s.hasProgram(c.program) {
			continue
		}
		if moved := s.ownerVariable(c.variable); moved != "" {
			t.add(filepath.Clean(moved))
		} else {
			t.add(filepath.Join(home, c.inHome))
		}
	}
	// Sorted, a folder comes before what is in it.
	slices.Sort(t.found)
	var outermost []string
	for _, path := range t.found {
		if !tree.WithinAny(outermost, path) && len(outermost) < maxToolchains {
			outermost = append(outermost, path)
		}
	}
	return outermost
}

func (s Spec) hasProgram(name string) bool {
	return slices.ContainsFunc(filepath.SplitList(s.path()), func(dir string) bool {
		return filepath.IsAbs(dir) && isProgram(filepath.Join(dir, name))
	})
}

// mayShow reports whether a path can be a toolchain's.
func (t *toolchains) mayShow(path string) bool {
	resolved := tree.Resolve(path)
	isPassedOver := tree.WithinAny(t.passedOver, path) || tree.WithinAny(t.passedOver, resolved)
	return filepath.IsAbs(path) && !isPassedOver && !tree.Within(resolved, t.home) && !isSystems(resolved)
}

func (t *toolchains) add(paths ...string) {
	for _, path := range paths {
		if _, err := os.Stat(path); err == nil && t.mayShow(path) {
			t.found = append(t.found, path, tree.Resolve(path))
		}
	}
}

// installationOf returns the folders that the programs in dir need. That is dir's parent if it is laid out as an
// installation. Otherwise it is dir alone, as for ~/.cargo/bin, beside which Cargo keeps its logins.
func (t *toolchains) installationOf(dir string) []string {
	parent := filepath.Dir(dir)
	has := func(name string) bool { return exists(filepath.Join(parent, name)) }
	if !slices.Contains([]string{"bin", "sbin", "shims", "condabin"}, filepath.Base(dir)) || !t.mayShow(parent) {
		return []string{dir}
	}
	inHome, isInHome := strings.CutPrefix(tree.Resolve(parent), t.home+"/")
	// Version managers use hidden folders. Any other may hold the owner's own work.
	mayBeOwnWork := isInHome && !strings.HasPrefix(inHome, ".")
	isLaidOut := has("lib") || has("libexec") || filepath.Base(dir) == "shims" || tree.Within("/opt", parent)
	switch {
	case !isLaidOut, inHome == ".local", mayBeOwnWork && has(".git"):
		return []string{dir}
	case !mayBeOwnWork, slices.ContainsFunc(installationMarks, has):
		return []string{parent}
	}
	parts := []string{dir}
	for _, name := range []string{"lib", "lib64", "libexec", "share", "include"} {
		parts = append(parts, filepath.Join(parent, name))
	}
	return parts
}

// installationMarks are at the top of a conda environment, a Python environment, a JDK and a Go release.
var installationMarks = []string{"conda-meta", "pyvenv.cfg", "release", "go.env"}

// followLinksIn adds what the links in a folder of programs lead to.
func (t *toolchains) followLinksIn(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if path := filepath.Join(dir, entry.Name()); entry.Type() == os.ModeSymlink && isProgram(path) {
			t.followLink(path)
		}
	}
}

func (t *toolchains) followLink(path string) {
	const maxHops = 8
	for range maxHops {
		target, err := os.Readlink(path)
		if err != nil {
			return
		}
		path = tree.From(tree.Resolve(filepath.Dir(path)), target)
		dir := filepath.Dir(path)
		if tree.WithinAny(t.passedOver, path) || !t.mayShow(dir) {
			return
		}
		if tree.WithinAny(t.found, path) {
			continue
		}
		packages, _, isPackage := strings.Cut(path, "/node_modules/")
		switch {
		case isPackage:
			t.add(packages + "/node_modules")
		case filepath.Base(dir) == "bin" || (tree.Within("/opt", dir) && dir != "/opt"):
			t.add(t.installationOf(dir)...)
		default:
			t.add(path)
		}
	}
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func isProgram(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}
