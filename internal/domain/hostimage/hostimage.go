// Package hostimage puts together the image "host" from this machine's own programs.
//
// Programs need their files in /etc, and /etc also holds the machine's secrets. So the image has only what is the
// same on every machine with these packages, by these rules:
//
//   - /usr, and the few generated files of [layout.HostPaths], are mounted as they are.
//   - A file in /etc is copied if it is exactly as a package shipped it, and anybody may read it. So is a
//     folder that a package shipped, even if it is empty.
//   - A symlink in /etc is copied if it leads to something in the image.
package hostimage

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/runtime"
)

// Parts returns the symlinks in the image's root, by path, and its read-only mounts but for that of [Etc].
func Parts() (links map[string]string, mounts []runtime.Mount) {
	links = map[string]string{"/var/tmp": layout.Temp}
	for _, path := range layout.HostPaths() {
		if target, err := os.Readlink(path); err == nil && filepath.Dir(path) == "/" && path != "/usr" {
			links[path] = target
		} else if source, err := filepath.EvalSymlinks(path); err == nil {
			mounts = append(mounts, runtime.Mount{Source: source, Target: path, ReadOnly: true})
		}
	}
	return links, mounts
}

// Env returns the image's variables. Its PATH has the usual folders, and then those of the toolchains that are
// installed beneath /usr/local or are on the broker's own PATH.
func Env() []string {
	path := filepath.SplitList(layout.SystemPath)
	toolchains, _ := filepath.Glob("/usr/local/*/bin")
	shown := layout.HostPaths()
	for _, dir := range slices.Concat(filepath.SplitList(os.Getenv("PATH")), toolchains) {
		dir = filepath.Clean(dir)
		if tree.WithinAny(shown, dir) && !slices.Contains(path, dir) {
			path = append(path, dir)
		}
	}
	return []string{"PATH=" + strings.Join(path, ":")}
}
