package docker

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"

	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/runtime"
	"github.com/remit-exec/remit/runtime/internal/hostdir"
)

// imageFiles returns a folder with what an image has in the places that a new disk starts with, or "" for the host image.
func (d *driver) imageFiles(ctx context.Context, spec runtime.Spec, imageID string) (string, error) {
	if spec.Image == runtime.HostImage {
		return "", nil
	}
	return d.dirs.ImageFiles(ctx, imageID, func(into string) (err error) {
		// The engine reads files only from a container. This one never starts, and has the sandbox's name and labels, so
		// that it is reaped as the sandbox would be.
		lasting, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Minute)
		defer cancel()
		created, err := d.engine.ContainerCreate(lasting, &container.Config{
			Image:      imageID,
			Entrypoint: []string{layout.Runner},
			Labels:     d.labelsOf(spec.ID),
		}, &container.HostConfig{NetworkMode: "none"}, nil, nil, hostdir.Name(spec.ID))
		if err != nil {
			return err
		}
		defer func() {
			err = errors.Join(err, d.engine.ContainerRemove(lasting, created.ID, container.RemoveOptions{RemoveVolumes: true}))
		}()
		for _, place := range hostdir.FromImage() {
			if err := d.copyOut(ctx, created.ID, place, into); err != nil {
				return err
			}
		}
		return nil
	})
}

// copyOut copies a container's folder, if it has one, to the same path beneath root.
func (d *driver) copyOut(ctx context.Context, id, folder, root string) error {
	files, info, err := d.engine.CopyFromContainer(ctx, id, folder)
	if errdefs.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return err
	}
	defer files.Close()
	if !info.Mode.IsDir() {
		return nil
	}
	return tree.Unpack(files, filepath.Join(root, filepath.Dir(folder))) // the archive holds the folder by its name
}
