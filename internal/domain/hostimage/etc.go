package hostimage

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/domain/version"
	"github.com/remit-exec/remit/internal/lib/tree"
)

// maxFile is the size of the largest file in /etc that is looked at.
const maxFile = 4 << 20

const anyoneMayRead = 0o004

// leftOut are the parts of /etc that Remit replaces, or that would change a sandbox's PATH, time zone or name lookup.
var leftOut = []string{"/etc/ssh", "/etc/profile", "/etc/localtime", "/etc/nsswitch.conf", "/etc/resolv.conf", "/etc/mtab"}

// provided returns the files, by path, that have browsers work in a sandbox.
func provided() map[string]string {
	return map[string]string{
		// Chromium's own sandbox needs user namespaces, which a command cannot make.
		"/etc/chromium.d/remit": `export CHROMIUM_FLAGS="$CHROMIUM_FLAGS --no-sandbox"` + "\n",
		// Firefox has a store of certificates in each profile, to which only a policy can add.
		"/etc/firefox/policies/policies.json": `{"policies": {"Certificates": {"Install": ["` + layout.GateCA + `"]}}}`,
	}
}

// Etc returns a folder to mount read-only as the image's /etc. It is kept in cache until the machine's packages change,
// because making it takes longer than starting a sandbox.
func Etc(ctx context.Context, cache string) (string, error) {
	dir := filepath.Join(cache, bootPrefix()+stamp())
	now := time.Now()
	if os.Chtimes(dir, now, now) == nil {
		return filepath.Join(dir, "etc"), nil
	}
	if err := os.MkdirAll(cache, 0o700); err != nil {
		return "", err
	}
	removeOld(cache)
	partial, err := os.MkdirTemp(cache, bootPrefix()+"partial-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(partial)
	shipped, err := readShipment(ctx)
	if err != nil {
		return "", err
	}
	if err := makeEtc("/", partial, shipped); err != nil {
		return "", err
	}
	if err := os.Rename(partial, dir); err != nil && !errors.Is(err, fs.ErrExist) { // or another was quicker
		return "", err
	}
	return filepath.Join(dir, "etc"), nil
}

// bootPrefix begins the names of this boot's copies. They are not synced, so a later boot does not use them.
func bootPrefix() string { return fmt.Sprintf("etc-%.8s-", layout.KernelBootID()) }

// stamp changes when the machine's packages or Remit do.
func stamp() string {
	state := sha256.New()
	fmt.Fprintln(state, version.String(), layout.HostPaths(), provided())
	for _, path := range packageDatabases {
		if info, err := os.Stat(path); err == nil {
			fmt.Fprintln(state, path, info.Size(), info.ModTime().UnixNano())
		}
	}
	return fmt.Sprintf("%.8x", state.Sum(nil))
}

// removeOld removes the copies of earlier boots, which no sandbox can still have. It waits a week, in case the cache is
// in a home that another machine shares.
func removeOld(cache string) {
	copies, _ := filepath.Glob(filepath.Join(cache, "etc-*"))
	for _, dir := range copies {
		info, err := os.Lstat(dir)
		if err == nil && !strings.HasPrefix(info.Name(), bootPrefix()) && time.Since(info.ModTime()) > 7*24*time.Hour {
			_ = tree.Remove(dir)
		}
	}
}

// makeEtc fills the folder etc beneath to from the one beneath from.
func makeEtc(from, to string, shipped shipment) error {
	links, err := copyUnchanged(from, to, shipped)
	if err != nil {
		return err
	}
	files := provided()
	files["/etc/hostname"] = layout.Hostname + "\n"
	for path := range layout.SystemFiles(layout.Account{}) {
		files[path] = "" // each sandbox has its own mounted here
	}
	for path, text := range files {
		err = errors.Join(err, writeFile(filepath.Join(to, path), []byte(text), 0o644))
	}
	_, mounts := Parts()
	err = errors.Join(err, addMountPoints(to, mounts))

	links["/etc/localtime"] = "/usr/share/zoneinfo/UTC"
	return errors.Join(err, addLinks(to, links), os.Symlink("/proc/mounts", filepath.Join(to, "etc/mtab")))
}

// copyUnchanged copies the files that are as they were shipped and that anybody may read. It returns where the symlinks
// that it has met lead, by path.
func copyUnchanged(from, to string, shipped shipment) (links map[string]string, _ error) {
	links = map[string]string{}
	skipped := append(layout.HostPaths(), leftOut...)
	return links, fs.WalkDir(os.DirFS(from), "etc", func(name string, entry fs.DirEntry, err error) error {
		path, source := "/"+name, filepath.Join(from, name)
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		if err != nil || info.Mode()&anyoneMayRead == 0 || tree.WithinAny(skipped, path) {
			return skip(entry)
		}
		if info.Mode().Type() == fs.ModeSymlink {
			links[path], _ = os.Readlink(source)
		}
		if info.IsDir() && shipped.paths[path] { // a program may read all of a folder, and fail if that is missing
			return makeFolders(filepath.Join(to, path))
		}
		if !info.Mode().IsRegular() || info.Size() > maxFile {
			return nil
		}
		if content, err := os.ReadFile(source); err == nil && shipped.hasFile(content) {
			return writeFile(filepath.Join(to, path), content, info.Mode().Perm())
		}
		return nil
	})
}

// skip has a walk pass over an entry, with all that is beneath it.
func skip(entry fs.DirEntry) error {
	if entry != nil && entry.IsDir() {
		return fs.SkipDir
	}
	return nil
}

// addLinks makes those of the symlinks that lead to something in the image. One may lead to another.
func addLinks(root string, links map[string]string) error {
	mounted := layout.HostPaths()
	for added := true; added; {
		added = false
		for path, target := range links {
			leadsTo := target
			if !filepath.IsAbs(target) {
				leadsTo = filepath.Join(filepath.Dir(path), target)
			}
			_, notCopied := os.Lstat(filepath.Join(root, leadsTo))
			if notCopied != nil && !tree.WithinAny(mounted, leadsTo) {
				continue
			}
			delete(links, path)
			added = true
			link := filepath.Join(root, path)
			if err := makeFolders(filepath.Dir(link)); err != nil {
				return err
			}
			if err := os.Symlink(target, link); err != nil && !errors.Is(err, fs.ErrExist) {
				return err
			}
		}
	}
	return nil
}
