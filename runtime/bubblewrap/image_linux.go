package bubblewrap

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	goruntime "runtime"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/runtime"
	"github.com/remit-exec/remit/runtime/internal/registry"
)

// images keeps each pulled image in a folder of its own, which appears only when it is whole.
type images struct{ dir string }

type unpacked struct {
	root string
	env  []string
	// digest is that of its configuration.
	digest string
}

// image returns the spec's image. The shared folder has no owners, so a sandbox with root has the image pulled once more.
func (d *driver) image(ctx context.Context, spec runtime.Spec) (unpacked, error) {
	image, err := d.images.get(ctx, spec)
	if err != nil || !spec.Root {
		return image, err
	}
	image.root, err = d.dirs.WholeImage(ctx, image.digest, func(w io.Writer) error {
		pulled, err := fetch(ctx, spec)
		if err != nil {
			return registry.PullError(spec.Image, err)
		}
		if config, err := pulled.ConfigName(); err != nil || config.Hex != image.digest {
			return cmp.Or(err, fmt.Errorf("the tag %s has moved since it was pulled; remove %s to take up the new image",
				spec.Image, filepath.Dir(image.root)))
		}
		flattened := mutate.Extract(pulled)
		defer flattened.Close()
		_, err = io.Copy(w, flattened)
		return err
	})
	return image, err
}

func (i images) get(ctx context.Context, spec runtime.Spec) (unpacked, error) {
	ref, err := name.ParseReference(spec.Image)
	if err != nil {
		return unpacked{}, err
	}
	dir := filepath.Join(i.dir, fmt.Sprintf("%.16x", sha256.Sum256([]byte(ref.Name()))))
	config, err := os.ReadFile(filepath.Join(dir, "config.json"))
	if errors.Is(err, fs.ErrNotExist) {
		if err := i.pull(ctx, spec, dir); err != nil {
			return unpacked{}, registry.PullError(spec.Image, err)
		}
		config, err = os.ReadFile(filepath.Join(dir, "config.json"))
	}
	if err != nil {
		return unpacked{}, err
	}
	var file v1.ConfigFile
	err = json.Unmarshal(config, &file)
	return unpacked{root: filepath.Join(dir, "root"), env: file.Config.Env, digest: fmt.Sprintf("%x", sha256.Sum256(config))}, err
}

func fetch(ctx context.Context, spec runtime.Spec) (v1.Image, error) {
	ref, err := name.ParseReference(spec.Image)
	if err != nil {
		return nil, err
	}
	return remote.Image(ref,
		remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain),
		remote.WithTransport(registry.NewMeter(spec)),
		remote.WithPlatform(v1.Platform{OS: "linux", Architecture: goruntime.GOARCH}),
		remote.WithRetryBackoff(remote.Backoff{Steps: 1}))
}

func (i images) pull(ctx context.Context, spec runtime.Spec, dir string) (err error) {
	image, err := fetch(ctx, spec)
	if err != nil {
		return err
	}
	config, err := image.RawConfigFile()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(i.dir, 0o700); err != nil {
		return err
	}
	i.clearAbandoned()
	partial, err := os.MkdirTemp(i.dir, "partial-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, tree.Remove(partial)) }()
	flattened := mutate.Extract(image)
	defer flattened.Close()
	if err := tree.Unpack(flattened, filepath.Join(partial, "root")); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(partial, "config.json"), config, 0o600); err != nil {
		return err
	}
	err = os.Rename(partial, dir)
	if errors.Is(err, fs.ErrExist) {
		return nil // another pull finished first
	}
	return err
}

// clearAbandoned removes what killed pulls have left. It spares recent folders, which may be in use.
func (i images) clearAbandoned() {
	partials, _ := filepath.Glob(filepath.Join(i.dir, "partial-*"))
	for _, partial := range partials {
		if info, err := os.Lstat(partial); err == nil && time.Since(info.ModTime()) > 24*time.Hour {
			_ = tree.Remove(partial)
		}
	}
}
