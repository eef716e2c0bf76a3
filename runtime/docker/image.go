package docker

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/image"
	dockerregistry "github.com/docker/docker/api/types/registry"

	"github.com/remit-exec/remit/internal/domain/hostimage"
	"github.com/remit-exec/remit/runtime"
	"github.com/remit-exec/remit/runtime/internal/registry"
)

// image returns the spec's image, which it pulls only if the engine lacks it.
func (d *driver) image(ctx context.Context, spec runtime.Spec) (image.InspectResponse, error) {
	if spec.Image == runtime.HostImage {
		return d.hostImage(ctx)
	}
	found, err := d.engine.ImageInspect(ctx, spec.Image)
	if !errdefs.IsNotFound(err) {
		return found, err
	}
	if err := d.pull(ctx, spec); err != nil {
		return found, registry.PullError(spec.Image, err)
	}
	return d.engine.ImageInspect(ctx, spec.Image)
}

func (d *driver) pull(ctx context.Context, spec runtime.Spec) error {
	meter := registry.NewMeter(spec)
	login, err := registry.Login(ctx, spec.Image)
	if err != nil {
		return err
	}
	auth, err := dockerregistry.EncodeAuthConfig(dockerregistry.AuthConfig{
		Username:      login.Username,
		Password:      login.Password,
		IdentityToken: login.IdentityToken,
		RegistryToken: login.RegistryToken,
	})
	if err != nil {
		return err
	}
	events, err := d.engine.ImagePull(ctx, spec.Image, image.PullOptions{RegistryAuth: auth})
	if err != nil {
		return err
	}
	layers := map[string]transferred{}
	return follow(events, func(e event) {
		if e.Status == "Downloading" {
			meter.Add(e.ProgressDetail.Current-layers[e.ID].Current, e.ProgressDetail.Total-layers[e.ID].Total)
			layers[e.ID] = e.ProgressDetail
		}
	})
}

type transferred struct{ Current, Total int64 }

type event struct {
	ID, Status, Error string
	ProgressDetail    transferred
}

// follow reads the progress events of a long request. A failure after the request has begun is one of them.
func follow(events io.ReadCloser, each func(event)) error {
	defer events.Close()
	for decoder := json.NewDecoder(events); ; {
		var e event
		switch err := decoder.Decode(&e); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case e.Error != "":
			return errors.New(e.Error)
		}
		each(e)
	}
}

// hostImage returns the few symlinks that the host's folders are mounted into, as an image named
// after its content.
func (d *driver) hostImage(ctx context.Context) (image.InspectResponse, error) {
	if !d.sharesFiles() {
		return image.InspectResponse{}, errors.New("the host image needs an engine that shares this machine's files; name an OCI image")
	}
	var a archive
	a.dir("/var", 0o755, 0, 0)
	links, _ := hostimage.Parts()
	for _, name := range slices.Sorted(maps.Keys(links)) {
		a.symlink(name, links[name])
	}
	content, err := a.bytes()
	if err != nil {
		return image.InspectResponse{}, err
	}
	name := fmt.Sprintf("remit-host:%.6x", sha256.Sum256(content))

	d.importing.Lock()
	defer d.importing.Unlock()
	found, err := d.engine.ImageInspect(ctx, name)
	if !errdefs.IsNotFound(err) {
		return found, err
	}
	events, err := d.engine.ImageImport(ctx, image.ImportSource{Source: bytes.NewReader(content), SourceName: "-"}, name,
		image.ImportOptions{})
	if err == nil {
		err = follow(events, func(event) {})
	}
	if err != nil {
		return found, fmt.Errorf("importing the host image: %w", err)
	}
	return d.engine.ImageInspect(ctx, name)
}
