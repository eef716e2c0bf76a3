package hostimage

import (
	"crypto/md5"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/remit-exec/remit/internal/testengine/expect"
	"github.com/remit-exec/remit/runtime"
)

// makeFrom returns the /etc that the image of a made-up machine has.
func makeFrom(t *testing.T) string {
	t.Helper()
	machine, image := t.TempDir(), t.TempDir()
	for path, file := range map[string]struct {
		text string
		mode fs.FileMode
	}{
		"tool/tool.conf":   {"shipped", 0o644},
		"tool/hook":        {"shipped too", 0o755},
		"tool/edited.conf": {"password = sesame", 0o644},
		"tool/private":     {"shipped", 0o600},
		"locked/file":      {"shipped", 0o644},
		"ssh/moduli":       {"shipped", 0o644},
		"tool/conf.d/mine": {"sesame", 0o644},
		"sites/sesame/key": {"sesame", 0o644},
		"npmrc":            {"_authToken=sesame", 0o644},
		"passwd":           {"sesame:x:1000:1000", 0o644},
	} {
		expect.OK(t, writeFile(filepath.Join(machine, "etc", path), []byte(file.text), file.mode))
	}
	expect.OK(t, os.Chmod(machine+"/etc/locked", 0o700))
	for path, target := range map[string]string{
		"to-usr": "/usr/share/tool", "to-copy": "tool/tool.conf", "to-link": "/etc/to-copy",
		"to-secret": "npmrc", "to-home": "/home/sesame/tool.conf",
	} {
		expect.OK(t, os.Symlink(target, filepath.Join(machine, "etc", path)))
	}
	shipped := newShipment()
	shipped.add([]byte("/etc/tool/conf.d\n/etc/locked\n"))
	// These are lines as dpkg and as rpm give them.
	shipped.add(fmt.Appendf(nil, " /etc/tool/tool.conf %x\n%x\n", md5.Sum([]byte("shipped")), sha256.Sum256([]byte("shipped too"))))
	expect.OK(t, makeEtc(machine, image, shipped))
	return filepath.Join(image, "etc")
}

func TestTheImageHasOnlyWhatPackagesShipped(t *testing.T) {
	etc := makeFrom(t)
	for path, want := range map[string]bool{
		"tool/tool.conf": true, "tool/hook": true, "to-usr": true, "to-copy": true, "to-link": true,
		"tool/edited.conf": false, "tool/private": false, "locked": false, "ssh/moduli": false, "npmrc": false,
		"to-secret": false, "to-home": false, "tool/conf.d": true, "tool/conf.d/mine": false, "sites": false,
	} {
		_, err := os.Lstat(filepath.Join(etc, path))
		expect.Equal(t, path+" is there", err == nil, want)
	}
	expect.Equal(t, "a script's mode", expect.Got(os.Stat(etc+"/tool/hook"))(t).Mode(), 0o755)
	expect.Equal(t, "the machine's users", string(expect.Got(os.ReadFile(etc+"/passwd"))(t)), "")
}

func TestAMountBeneathEtcGetsAPlaceInACopy(t *testing.T) {
	etc := makeFrom(t)
	file := expect.Got(os.Executable())(t)
	existing := []runtime.Mount{{Source: file, Target: "/etc/tool/tool.conf"}, {Source: file, Target: "/data"}}
	expect.Equal(t, "with a place for each", expect.Got(WithMountPoints(etc, t.TempDir(), existing))(t), etc)

	own := expect.Got(WithMountPoints(etc, t.TempDir(), []runtime.Mount{
		{Source: file, Target: "/etc/new/file"},
		{Source: t.TempDir(), Target: "/etc/to-usr"},
	}))(t)
	expect.Equal(t, "a file's place", expect.Got(os.Lstat(own+"/new/file"))(t).Mode().IsRegular(), true)
	expect.Equal(t, "a folder's place, which was a symlink", expect.Got(os.Lstat(own+"/to-usr"))(t).IsDir(), true)
	expect.Equal(t, "the rest", string(expect.Got(os.ReadFile(own+"/to-copy"))(t)), "shipped")
	expect.Equal(t, "the shared one is unchanged", os.IsNotExist(expect.Failure(os.Lstat(etc+"/new"))), true)
}

func TestThePathHasTheBrokersToolchainsThatTheImageShows(t *testing.T) {
	t.Setenv("PATH", "/home/someone/bin:/usr/lib/jvm/bin/:/usr/bin:.")
	path := Env()[0]
	expect.Contains(t, path, "PATH=/usr/local/sbin:/usr/local/bin:", ":/usr/lib/jvm/bin")
	expect.Equal(t, "folders that it does not show", strings.Contains(path, "someone") || strings.Contains(path, ":."), false)
}
