//go:build linux

package testengine

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/crypto/bcrypt"
)

// Images are in a registry on loopback, which takes only the login in DOCKER_CONFIG.
type Images struct {
	// Busybox has a static shell and tools, and neither bash nor a C library. It sets IMAGE_SAYS=hello.
	Busybox string
	// Bare has one file, /hello, and no shell.
	Bare string
	// Blank is for tests that mount all they need. Others count on Bare not having been pulled.
	Blank string
	// Project is Busybox with /workspace/src/main.c, a symlink /workspace/main.c to that, ~/.profile, and
	// /home/user/for-e2b.
	Project string
	// Missing is not in the registry.
	Missing string
}

// Registry returns the images. The engines reach the same registry from their own namespace.
func Registry(tb testing.TB) Images {
	tb.Helper()
	Containerd(tb)
	Require(tb, "docker-registry")
	return must(tb, registry)
}

var registry = sync.OnceValues(func() (Images, error) {
	address, err := startRegistry()
	if err != nil {
		return Images{}, err
	}
	images := Images{
		Busybox: address + "/busybox:1",
		Bare:    address + "/bare:1",
		Blank:   address + "/blank:1",
		Project: address + "/project:1",
		Missing: address + "/missing:1",
	}
	busybox, err := busyboxFiles()
	if err != nil {
		return images, err
	}
	return images, errors.Join(
		push(images.Busybox, busybox),
		push(images.Project, slices.Concat(busybox, []file{
			{tar.Header{Name: "workspace/src/main.c", Mode: 0o600}, []byte("source\n")},
			{header: tar.Header{Name: "workspace/main.c", Typeflag: tar.TypeSymlink, Linkname: "/workspace/src/main.c"}},
			{tar.Header{Name: "home/user/for-e2b", Mode: 0o644}, []byte("e2b\n")},
			{tar.Header{Name: "home/agent/.profile", Mode: 0o644}, []byte("profile\n")},
		})),
		push(images.Bare, []file{{tar.Header{Name: "hello", Mode: 0o644}, []byte("hello\n")}}),
		push(images.Blank, []file{{header: tar.Header{Name: "blank", Mode: 0o644}}}),
	)
})

func startRegistry() (string, error) {
	e, err := containerd()
	if err != nil {
		return "", err
	}
	address, err := FreeAddress()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(root, "registry")
	password := rand.Text()
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
	if err := errors.Join(err, os.MkdirAll(os.Getenv("DOCKER_CONFIG"), 0o700)); err != nil {
		return "", err
	}
	for path, text := range map[string]string{
		dir + ".htpasswd": "tester:" + string(hash) + "\n",
		dir + ".yml": fmt.Sprintf("version: 0.1\nstorage: {filesystem: {rootdirectory: %[1]s}}\nhttp: {addr: '%[2]s'}\nauth: {htpasswd: {realm: test, path: %[1]s.htpasswd}}\n",
			dir, address),
		filepath.Join(os.Getenv("DOCKER_CONFIG"), "config.json"): fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`,
			address, base64.StdEncoding.EncodeToString([]byte("tester:"+password))),
	} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			return "", err
		}
	}
	// Docker pulls from inside its namespace and the others from this one, so one store is served twice.
	serve := []string{"docker-registry", "serve", dir + ".yml"}
	host, port, _ := net.SplitHostPort(address)
	return address, errors.Join(
		daemon("registry", command(serve...), func() bool { return answers("tcp", address) }),
		daemon("registry-inside", e.beside(serve...), func() bool {
			return e.beside("busybox", "nc", host, port, "-e", "true").Run() == nil
		}),
	)
}

type file struct {
	header  tar.Header
	content []byte
}

func busyboxFiles() ([]file, error) {
	path, err := exec.LookPath("busybox")
	if err != nil {
		return nil, err
	}
	program, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	applets, err := command(path, "--list").Output()
	files := []file{
		{header: tar.Header{Name: "bin/", Typeflag: tar.TypeDir, Mode: 0o755}},
		{tar.Header{Name: "bin/busybox", Mode: 0o755}, program},
	}
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			files = append(files, file{
				header: tar.Header{Name: "bin/" + applet, Typeflag: tar.TypeSymlink, Linkname: "busybox"},
			})
		}
	}
	return files, err
}

// busyboxConfig has a user, an entry point and a command that are there to be ignored.
func busyboxConfig() v1.Config {
	return v1.Config{
		Env:        []string{"PATH=/bin", "IMAGE_SAYS=hello"},
		User:       "0",
		Entrypoint: []string{"/bin/false"},
		Cmd:        []string{"ignored"},
	}
}

func imageOf(files []file, config v1.Config) (v1.Image, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, f := range files {
		f.header.Size = int64(len(f.content))
		if err := w.WriteHeader(&f.header); err != nil {
			return nil, err
		}
		if _, err := w.Write(f.content); err != nil {
			return nil, err
		}
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(archive.Bytes())), nil
	})
	if err != nil {
		return nil, err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS:           "linux",
		Architecture: runtime.GOARCH,
		RootFS:       v1.RootFS{Type: "layers"},
		Config:       config,
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, layer)
}

func push(target string, files []file) error {
	image, err := imageOf(files, busyboxConfig())
	if err != nil {
		return err
	}
	ref, err := name.ParseReference(target)
	if err != nil {
		return err
	}
	return remote.Write(ref, image, remote.WithAuthFromKeychain(authn.DefaultKeychain))
}
