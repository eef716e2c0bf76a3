package hostimage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/tree"
)

// A sandbox with root installs packages, so its host image also has what a package manager starts from: the list of what
// is installed, the system's own users, the empty folders of /var, and where the distribution's packages come from.

// packageState is copied as far as anybody may read it.
var packageState = []string{"/var/lib/dpkg", "/var/lib/rpm", "/var/lib/ucf"}

// distributionSources are where Debian and Ubuntu name their own archives. Other sources may be a company's.
var distributionSources = []string{
	"/etc/apt/sources.list", "/etc/apt/sources.list.d/debian.sources", "/etc/apt/sources.list.d/ubuntu.sources",
}

// MakeSystem fills root with all of the writable image that is outside /usr. etc is the result of [Etc].
func MakeSystem(etc, root string) error {
	links, mounts := Parts()
	err := copyPublic(etc, filepath.Join(root, "etc"))
	for _, mount := range mounts {
		switch {
		case mount.Target == "/usr":
		case strings.HasPrefix(mount.Target, "/etc/"):
			err = errors.Join(err, copyPublic(mount.Source, filepath.Join(root, mount.Target)))
		default:
			return fmt.Errorf("this machine has programs in %s, outside /usr; name an OCI image", mount.Target)
		}
	}
	for _, path := range packageState {
		err = errors.Join(err, copyPublic(path, filepath.Join(root, path)))
	}
	for path, text := range systemFiles() {
		err = errors.Join(err, writeFile(filepath.Join(root, path), []byte(text), 0o644))
	}
	for _, folder := range []string{"/var/lib", "/var/cache", "/var/log", "/run/lock", "/opt", "/srv", "/mnt", "/home"} {
		err = errors.Join(err, makeFolders(filepath.Join(root, folder)))
	}
	links["/var/run"] = "/run"
	links["/var/lock"] = "/run/lock"
	for _, folder := range shippedVarFolders() {
		if !tree.WithinAny([]string{"/var/tmp", "/var/run", "/var/lock"}, folder) {
			err = errors.Join(err, makeFolders(filepath.Join(root, folder)))
		}
	}
	for path, target := range links {
		err = errors.Join(err, os.Symlink(target, filepath.Join(root, path)))
	}
	return err
}

// systemFiles returns, by path, the files in /etc that differ from the read-only image's.
func systemFiles() map[string]string {
	files := layout.NetworkFiles()
	files["/etc/ssh/ssh_config"] = "Include /etc/ssh/ssh_config.d/*.conf\n"
	files["/etc/passwd"] = systemAccounts("/etc/passwd", func(f []string) string {
		return strings.Join([]string{f[0], "x", f[2], f[3], "", f[5], f[6]}, ":")
	}, 7)
	files["/etc/group"] = systemAccounts("/etc/group", func(f []string) string { return f[0] + ":x:" + f[2] + ":" }, 4)
	for _, path := range distributionSources {
		// An address with an @ may hold a password.
		if text, err := os.ReadFile(path); err == nil && isPublic(path) && !strings.Contains(string(text), "@") {
			files[path] = string(text)
		}
	}
	return files
}

// systemAccounts returns the lines of a file of users or groups that belong to the system and not to a person, as rewrite
// gives them. Each line has so many fields.
func systemAccounts(path string, rewrite func(fields []string) string, count int) string {
	const firstPerson, nobody = 1000, 65534
	content, _ := os.ReadFile(path)
	var kept strings.Builder
	for line := range strings.Lines(string(content)) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) != count {
			continue
		}
		if id, err := strconv.Atoi(fields[2]); err == nil && (id < firstPerson || id == nobody) {
			kept.WriteString(rewrite(fields) + "\n")
		}
	}
	return kept.String()
}

// shippedVarFolders returns the folders beneath /var that dpkg's packages have made.
func shippedVarFolders() (folders []string) {
	lists, _ := filepath.Glob("/var/lib/dpkg/info/*.list")
	for _, list := range lists {
		paths, _ := os.ReadFile(list)
		for line := range strings.Lines(string(paths)) {
			path := strings.TrimSuffix(line, "\n")
			if !strings.HasPrefix(path, "/var/") {
				continue
			}
			if info, err := os.Lstat(path); err == nil && info.IsDir() {
				folders = append(folders, path)
			}
		}
	}
	return folders
}

func isPublic(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode()&anyoneMayRead != 0
}

// copyPublic copies a file or a folder, if it exists, without what some user may not read.
func copyPublic(from, to string) error {
	return filepath.WalkDir(from, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !isPublic(path) {
			return skip(entry)
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		copied := to + path[len(from):]
		switch info.Mode().Type() {
		case fs.ModeDir:
			return makeFolders(copied)
		case fs.ModeSymlink:
			target, err := os.Readlink(path)
			return errors.Join(err, os.Symlink(target, copied))
		case 0:
			content, err := os.ReadFile(path)
			return errors.Join(err, writeFile(copied, content, info.Mode().Perm()))
		}
		return nil
	})
}
