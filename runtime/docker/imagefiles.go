package docker

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"

	"github.com/remit-exec/remit/internal/domain/layout"
	"github.com/remit-exec/remit/internal/lib/tree"
	"github.com/remit-exec/remit/runtime"
	"github.com/remit-exec/remit/runtime/internal/hostdir"
)

// imageFiles returns a folder with what [hostdir.Dirs.Prepare] needs of an image, or "" for the host image.
func (d *driver) imageFiles(ctx context.Context, spec runtime.Spec, imageID string) (string, error) {
	switch {
	case spec.Image == runtime.HostImage:
		return "", nil
	case spec.Root:
		return d.dirs.WholeImage(ctx, imageID, func(w io.Writer) error {
			return d.withContainer(ctx, spec, imageID, func(id string) error { return d.export(ctx, id, w) })
		})
	}
	return d.dirs.ImageFiles(ctx, imageID+spec.UserAlias, func(into string) error {
		return d.withContainer(ctx, spec, imageID, func(id string) error {
			for _, place := range layout.FromImage(spec.UserAlias) {
				if err := d.copyOut(ctx, id, place, into); err != nil {
					return err
				}
			}
			return nil
		})
	})
}

// withContainer calls use with a container of an image, since the engine reads files only from one. It never starts, and
// has the sandbox's name and labels, so that it is reaped as the sandbox would be.
func (d *driver) withContainer(ctx context.Context, spec runtime.Spec, imageID string, use func(id string) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Minute)
	defer cancel()
	created, err := d.engine.ContainerCreate(ctx, &container.Config{
		Image:      imageID,
		Entrypoint: []string{layout.Runner},
		Labels:     d.labelsOf(spec.ID),
	}, &container.HostConfig{NetworkMode: "none"}, nil, nil, hostdir.Name(spec.ID))
	if err != nil {
		return err
	}
	err = use(created.ID)
	return errors.Join(err, d.engine.ContainerRemove(ctx, created.ID, container.RemoveOptions{RemoveVolumes: true}))
}

func (d *driver) export(ctx context.Context, id string, w io.Writer) error {
	files, err := d.engine.ContainerExport(ctx, id)
	if err != nil {
		return err
	}
	defer files.Close()
	_, err = io.Copy(w, files)
	return err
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
