package hostdir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/runtime"
)

// Remit adds a layer to a writable image. It has the sandbox's user, sudo, the settings with which root's tools use the
// gate, and a point for each mount. Being no change of the sandbox's own, none of that is kept with its disk.

// imageFolders say where an image's files are on this machine.
type imageFolders struct{ root, usr string }

// locate returns where a path of the image is. Its parents must be known to be no symlinks.
func (i imageFolders) locate(path string) string {
	if tree.Within("/usr", path) {
		return i.usr + strings.TrimPrefix(path, "/usr")
	}
	return filepath.Join(i.root, path)
}

// aptSettings has apt trust the gate. Its own user could not read that file, and needs no sandbox within the sandbox.
const aptSettings = `APT::Sandbox::User "root";
Acquire::https::CaInfo "` + layout.TrustedCAs + `";
`

// KernelMounts are the folders at which every engine mounts something of its own.
var KernelMounts = []string{"/proc", "/dev", "/sys"}

var errNoFolder = errors.New("is no folder in the image")

// additions makes the layer in dir.
type additions struct {
	dir   string
	image imageFolders
}

func addToImage(dir string, image imageFolders, user layout.Account, mounts []runtime.Mount) error {
	a := additions{dir, image}
	err := makeDir(dir, 0o755)
	for _, folder := range append([]string{"/usr", "/etc"}, KernelMounts...) {
		err = errors.Join(err, a.folder(folder))
	}
	if err != nil {
		return err
	}
	for _, optional := range []error{
		a.file("/etc/passwd", a.withAccount("/etc/passwd", "root:x:0:0::"+layout.RootHome+":/bin/sh\n", user.Users())),
		a.file("/etc/group", a.withAccount("/etc/group", "root:x:0:\n", user.Groups())),
		a.file("/etc/hostname", layout.Hostname+"\n"),
		a.file("/etc/apt/apt.conf.d/00remit", aptSettings),
		a.file("/etc/ssh/ssh_config.d/00remit.conf", "Include "+layout.SSHConfig+"\n"),
		a.folder(layout.RootHome),
		// The first is still found first once a package has replaced the second.
		a.symlink("/usr/local/bin/"+layout.Sudo, layout.Runner),
		a.symlink("/usr/bin/"+layout.Sudo, layout.Runner),
	} {
		if optional != nil && !errors.Is(optional, errNoFolder) {
			return optional
		}
	}
	for _, mount := range mounts {
		if err := a.mountPoint(mount, mounts); err != nil {
			return fmt.Errorf("cannot mount at %s: %w", mount.Target, err)
		}
	}
	return nil
}

// folder adds a folder and those above it. Each has the mode and owner that it has in the image, since it hides those.
func (a additions) folder(path string) error {
	own := filepath.Join(a.dir, path)
	if info, err := os.Lstat(own); err == nil && info.IsDir() {
		return nil
	}
	if err := a.folder(filepath.Dir(path)); err != nil {
		return err
	}
	info, err := os.Lstat(a.image.locate(path))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return errors.Join(os.Mkdir(own, 0o755), os.Chmod(own, 0o755))
	case err != nil:
		return err
	case !info.IsDir():
		return fmt.Errorf("%s %w", path, errNoFolder)
	}
	owner := info.Sys().(*syscall.Stat_t) //nolint:forcetypeassert // It is always that on these systems.
	return errors.Join(os.Mkdir(own, 0o700), os.Chown(own, int(owner.Uid), int(owner.Gid)), os.Chmod(own, info.Mode()))
}

func (a additions) file(path, text string) error {
	if err := a.folder(filepath.Dir(path)); err != nil {
		return err
	}
	own := filepath.Join(a.dir, path)
	_ = os.Remove(own) // a mount's point may take the place of a symlink
	return writeFile(own, []byte(text), 0o644)
}

func (a additions) symlink(path, target string) error {
	if err := a.folder(filepath.Dir(path)); err != nil {
		return err
	}
	return os.Symlink(target, filepath.Join(a.dir, path))
}

// mountPoint adds a place for one of the mounts, unless that lies inside another.
func (a additions) mountPoint(mount runtime.Mount, all []runtime.Mount) error {
	if slices.ContainsFunc(all, func(other runtime.Mount) bool {
		_, inside := within(other.Target, mount.Target)
		return inside
	}) {
		return nil
	}
	source, err := os.Stat(mount.Source)
	if err != nil {
		return err
	}
	if source.IsDir() {
		return a.folder(mount.Target)
	}
	return a.file(mount.Target, "")
}

// withAccount returns the image's file of users or of groups, or else usual, with own in place of the lines that have the
// same name or id.
func (a additions) withAccount(path, usual, own string) string {
	var content []byte
	if info, err := os.Lstat(a.image.locate(path)); err == nil && info.Mode().IsRegular() {
		content, _ = tree.ReadFile(a.image.locate(path), 1<<20)
	}
	var kept strings.Builder
	for line := range strings.Lines(cmp.Or(string(content), usual)) {
		if !clashes(line, own) {
			kept.WriteString(strings.TrimSuffix(line, "\n") + "\n")
		}
	}
	return kept.String() + own
}

func clashes(line, own string) bool {
	const name, id = 0, 2
	fields := strings.Split(line, ":")
	for ownLine := range strings.Lines(own) {
		ownFields := strings.Split(ownLine, ":")
		if len(fields) > id && (fields[name] == ownFields[name] || fields[id] == ownFields[id]) {
			return true
		}
	}
	return false
}
