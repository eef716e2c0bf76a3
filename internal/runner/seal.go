//go:build linux

package runner

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/runner/capture"
)

// SealConfig describes the pod that [Seal] runs in.
type SealConfig struct {
	// User is the sandbox's user and group.
	User int
	// PodIP and NodeIP are equal in a pod that has the node's own network.
	PodIP, NodeIP string
}

// Seal is the init container of a pod. It takes away the pod's network, and gives the pod what a driver that
// shares a sandbox's files would mount.
func Seal(cfg SealConfig) error {
	if os.Getpid() != 1 || cfg.PodIP == "" || cfg.NodeIP == "" || cfg.PodIP == cfg.NodeIP {
		return errors.New("this command is only for the init container of a pod with a network of its own")
	}
	links, err := netlink.LinkList()
	if err != nil {
		return err
	}
	for _, link := range links {
		// One that cannot be deleted is as good when it is down, since nothing later may bring it up.
		if link.Attrs().Flags&net.FlagLoopback == 0 && netlink.LinkDel(link) != nil {
			err = errors.Join(err, netlink.LinkSetDown(link))
		}
	}
	if open := capture.CheckClosed(); open != nil {
		return fmt.Errorf("cannot seal the pod: %w", errors.Join(open, err))
	}
	_ = capture.Install() // without it, commands get proxy variables
	return furnish(cfg.User)
}

func furnish(user int) error {
	files := map[string]string{layout.LastWords: ""}
	for name, text := range layout.SystemFiles(layout.Account{UID: user, GID: user, Alias: os.Getenv(layout.EnvUserAlias)}) {
		files[layout.Dir+name] = text
	}
	err := errors.Join(os.MkdirAll(layout.Bin, 0o755), os.MkdirAll(filepath.Dir(layout.Shim), 0o755),
		os.MkdirAll(filepath.Dir(layout.LastWords), 0o700))
	for name, text := range files {
		err = errors.Join(err, os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, []byte(text), 0o644))
	}
	for dir, mode := range layout.Writable() {
		err = errors.Join(err, os.Chmod(dir, mode), os.Chown(dir, user, user))
	}
	return errors.Join(err, os.Symlink(layout.Runner, layout.Shim), copySelf(layout.Runner))
}

func copySelf(to string) error {
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer self.Close()
	f, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, self)
	return errors.Join(err, f.Close())
}

// checkSeal takes no container's word: it finds no way out, and no right to make one.
func checkSeal() error {
	err := capture.CheckClosed()
	if privileged(0) || os.Geteuid() == 0 {
		err = errors.Join(err, errors.New("its commands would have privileges, or could gain them"))
	}
	if err != nil {
		return fmt.Errorf("the pod is not sealed: %w", err)
	}
	for _, variable := range os.Environ() { // the address of a server that it cannot reach
		name, _, _ := strings.Cut(variable, "=")
		if strings.HasPrefix(name, "KUBERNETES_PORT") ||
			strings.HasPrefix(name, "KUBERNETES_SERVICE_") {
			_ = os.Unsetenv(name)
		}
	}
	return nil
}

// CopyImageFiles is a pod's second init container. It copies what the image has in the places
// that the sandbox's volumes will cover.
func CopyImageFiles() error {
	alias := os.Getenv(layout.EnvUserAlias)
	return layout.CopyFromImage("/", alias, func(place string) string { return layout.CopyDir + layout.Unalias(place, alias) })
}
